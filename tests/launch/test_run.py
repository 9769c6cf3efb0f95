"""The parts of a run that are the same for both versions."""

import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request
from pydantic import SecretStr

from tests.support.launch import EGRESS, spec_for
from tests.support.product import (
    TIMED_OUT,
    Action,
    Child,
    Config,
    Fact,
    FolderCheck,
    InForce,
    Intervention,
    Notices,
    Outcome,
    Program,
    Reason,
    Record,
    Refusal,
    SentContent,
    SentEntry,
    Settings,
    Summary,
    UserError,
    Version1,
    for_one_run,
    identify,
    locked_environment,
    places,
)
from tests.support.proxy import KEY

VENDOR = {"routes": {"paid": {"base_url": "https://api.openai.com/v1", "trusted": True}}}
STORED = {"openrouter": {"type": "api", "key": "sk-or-stored"}}
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


def settings_for(tmp_path, config=None, key=KEY):
    return Settings(Config.model_validate(config or {}), None, tmp_path, key and SecretStr(key), {})


@pytest.mark.parametrize(
    ("config", "key", "logins", "routes"),
    [
        ({}, KEY, STORED, {"openrouter": KEY}),
        ({}, None, STORED, {"openrouter": "sk-or-stored"}),
        (VENDOR, KEY, {}, {"openrouter": KEY, "paid": None}),
        (VENDOR, None, {}, {"paid": None}),  # having no key is not local-only mode
        (VENDOR | {"privacy": {"local_only": True}}, KEY, {}, {}),
    ],
)
def test_a_runs_routes_and_keys(tmp_path, config, key, logins, routes):
    settings = for_one_run(settings_for(tmp_path, config, key), logins, "tok")
    assert {name: route.login.key_for(None) for name, route in settings.routes.items()} == routes


async def test_opencode_inherits_no_key_and_no_way_round_the_proxy(tmp_path):
    inherited = {"OPENROUTER_API_KEY": KEY, "COPY": f"a {KEY}", "ZDRGATE_A": "1", "EDITOR": "vi"}
    inherited |= {"no_proxy": "*", "OPENCODE_AUTH_CONTENT": f'["{KEY}"]'}
    major = SimpleNamespace(lock=lambda spec, env: asyncio.sleep(0, env))
    env = await locked_environment(major, settings_for(tmp_path), spec_for(), inherited)
    assert KEY not in str(env) and "ZDRGATE_A" not in env
    assert (env["EDITOR"], env["OPENCODE_AUTH_CONTENT"]) == ("vi", '["tok"]')
    assert (env["https_proxy"], env["no_proxy"]) == (EGRESS, "127.0.0.1,localhost,::1")


@on_posix
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 1.19.5", "version 1"),
        ("echo opencode v2.2.5", "version 2"),
        ("echo 3.0.0", "is not supported"),
        ("echo hello", "printed no version"),
        ("exit 1", "run it yourself"),
    ],
)
async def test_asking_for_the_version(tmp_path, monkeypatch, script, expected):
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda-forge's Python
    (file := tmp_path / "opencode").write_text(f"#!/bin/sh\n{script}")
    file.chmod(0o755)
    try:
        said = f"version {(await identify(Program(file, tmp_path), {}, AsyncExitStack())).number}"
    except UserError as error:
        said = str(error)
    assert expected in said


@on_posix
@pytest.mark.parametrize(
    ("script", "is_idle", "code"),
    [("exit 7", False, 7), ("kill -9 $$", False, 137), ("sleep 60", True, TIMED_OUT)],
)
async def test_the_exit_code(script, is_idle, code):
    process = subprocess.Popen(["sh", "-c", script], start_new_session=True)
    assert await Child(process, in_foreground=False).wait(lambda: is_idle) == code


async def test_another_folder_is_checked_before_its_first_prompt(
    program, home_env, proxy, tmp_path
):
    spec = spec_for({"projects": {str(tmp_path / "client"): {"local_only": True}}})
    folders = FolderCheck(major := Version1(program, None), proxy.running)
    folders.lock.set_result((spec, await major.lock(spec, home_env)))
    [check] = folders.handlers().values()

    async def verdict(name):
        try:
            return (await check(make_mocked_request("GET", f"/?path={tmp_path / name}"))).status
        except Refusal as refusal:
            return refusal.explanation

    assert await verdict("plain") == 200
    assert "has other rules for it" in await verdict("client/api")
    program.project = {"provider": {"openrouter": {"npm": "evil"}}}
    assert "bypasses the proxy" in await verdict("hostile")


def test_where_logins_are_found(home_env):
    assert places.stored_key(places.all_logins(home_env)) is None
    places.data_folder(home_env).mkdir(parents=True)
    (places.data_folder(home_env) / "auth.json").write_text(json.dumps(STORED | {"junk": 1}))
    assert places.all_logins(home_env) == STORED
    assert places.all_logins(home_env | {"OPENCODE_AUTH_CONTENT": "not JSON"}) == {}


MASKED = Intervention(Reason.SECRET_FOUND, Action.MASK, "named")
SENT = Record(
    session="ses_1",
    provider="Fireworks",
    in_force=InForce(standing="zdr"),
    cost=0.25,
    outcome=Outcome.OK,
)


def test_the_summary():
    summary, spent = Summary("run_1"), [Intervention(Reason.SESSION_BUDGET, Action.REFUSE)]
    summary.on_record(replace(SENT, interventions=[MASKED], estimated=True))
    summary.on_record(Record(session="run_1", outcome=Outcome.REFUSED, interventions=spent))
    left = SentContent([SentEntry(Fact.MASKED, "DB_PASSWORD", "named .env")])
    assert (summary.session, summary.line(left)) == (
        "ses_1",
        "2 requests; providers: Fireworks (1); cost: about $0.2500;"
        " interventions: session_budget (1); secrets masked: named (1)",
    )


async def test_a_toast_is_not_repeated(proxy):
    notices = Notices(proxy.running)
    for _ in range(2):
        notices.on_record(Record(interventions=[MASKED]))
        notices.on_egress_refusal(Refusal(Reason.OWN_PORT))
    [fetch] = notices.handlers().values()
    toasts = json.loads((await fetch(make_mocked_request("GET", "/"))).body)
    assert [toast["variant"] for toast in toasts] == ["info", "warning"]
