"""What worked with the first release, and what it stored, against today's code."""

import json
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest

from proxy.config import Config
from proxy.records.report import Report, reading
from proxy.records.store import Store
from proxy.settings import load
from tests.support.provider import COST, Say, call
from tests.support.proxy import OPENCODE, ROOT, ZDRGATE, execute, until

RELEASE = "ac1b56c"
DESCRIBE = """
import json, typer.main
from proxy.cli import app
from proxy.reasons import Reason
from proxy.settings import setting_names
commands = typer.main.get_command(app).commands
options = [
    f"{name} {spelling} {choice}"
    for name, command in commands.items()
    for option in command.params
    for spelling in option.opts
    for choice in getattr(getattr(option, "type", None), "choices", [""])
]
print(json.dumps([*options, *setting_names(), *(f"{r} {r.status}" for r in Reason)]))
"""


def checkout_of(commit, folder):
    archive = (
        shutil.which("git")
        and subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True).stdout
    )
    if not archive:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return checkout_of(RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture
def old(released, env):
    """The command and the environment of the release."""
    return [sys.executable, "-P", "-m", "proxy"], env | {"PYTHONPATH": str(released)}


async def test_commands_flags_settings_and_reasons(old, env, released):
    then, now = [
        json.loads((await execute([sys.executable, "-P", "-c", DESCRIBE], each)).out)
        for each in (old[1], env)
    ]
    assert len(then) > 120 and set(then) - set(now) == set() and then != now
    assert load(released / "config/zdrgate.example.toml").config == Config()


async def test_routes_and_metrics(old, start_process, provider):
    seen = []
    for command, env in old, (ZDRGATE, old[1] | {"PYTHONPATH": str(ROOT)}):
        proxy = await start_process([*command, "serve"], env)
        provider.script = [call("webfetch", url="file:///x")]
        await proxy.ask(headers=OPENCODE, stream=True, user="me")
        answers = {}
        for prefix in "/v1", "/api/v1", "":
            for path in "/chat/completions", "/responses", "/messages", "/embeddings":
                body = {"model": "openai/gpt-5", "messages": [], "input": "a"}
                answers[prefix + path] = (
                    await proxy.http.post(proxy.url + prefix + path, json=body)
                ).status
            answers[f"{prefix}/models"] = await proxy.get(f"{prefix}/models")
        for path in "/healthz", "/readyz":
            answers[path] = sorted(json.loads((await proxy.get(path))[1]))
        series = {(each.name, str(sorted(each.labels.items()))) for each in await proxy.samples()}
        seen.append((answers, series, (await proxy.get("/"))[0]))
    (answers, series, page), now = seen
    assert (answers, series - now[1], page) == (now[0], set(), now[2])


async def reports(command, env):
    groupings = ("day", "model", "provider", "session")
    return [
        json.loads((await execute([*command, "report", "--by", by, "--json"], env)).out)
        for by in groupings
    ]


async def test_a_state_folder_gives_the_same_reports_and_budgets(old, env, start_process, provider):
    budget = {"session_usd": 3 * COST}
    before = await start_process([*old[0], "serve"], old[1], budget=budget)
    provider.script = [call("webfetch", url="file:///x"), Say("a", provider="Elsewhere")]
    child = OPENCODE | {"x-session-id": "child", "x-parent-session-id": "ses_1"}
    for headers in OPENCODE, child, child, OPENCODE, {}:
        await before.ask(headers=headers)
    await until(lambda: len(before.ledger()) == 5)
    expected = await reports(*old)
    assert await reports(ZDRGATE, env) == expected
    assert before.ledger("PRAGMA user_version") == [{"user_version": 1}]  # a report changes nothing

    after = await start_process(budget=budget)
    await until(lambda: after.ledger("PRAGMA user_version") == [{"user_version": 2}])
    assert await reports(ZDRGATE, env) == expected
    assert (await after.ask(headers=child)).reason == "session_budget"
    await after.ask(headers={"x-session-id": "ses_2"})
    assert (
        provider.received[-1].headers["X-Session-Id"]
        != provider.received[0].headers["X-Session-Id"]
    )

    # The old one is still running on the same file.
    assert (await before.ask(headers={"x-session-id": "ses_2"})).status == 200
    assert (
        provider.received[-1].headers["X-Session-Id"]
        == provider.received[-2].headers["X-Session-Id"]
    )
    await until(lambda: len(after.ledger()) == 8)
    assert (await reports(ZDRGATE, env))[0][0]["cost_usd"] == 6 * COST


KILLED_AT = """
import os, sys
from pathlib import Path
from proxy.records import totals
from proxy.records.sqlite import Sqlite
execute, left = Sqlite.execute, int(sys.argv[2])
def counting(*given):
    global left
    if (left := left - 1) < 0:
        os._exit(9)
    return execute(*given)
Sqlite.execute = counting
totals.catch_up(Sqlite(Path(sys.argv[1]), 1))
"""


async def test_the_upgrade_survives_a_kill_at_any_point(old, env, start_process, tmp_path):
    before = await start_process([*old[0], "serve"], old[1])
    await before.ask()
    before.process.terminate()
    await before.process.wait()
    # One process forks for each point, which spares an import each time.
    each_point = f"""
import os, shutil, sys
import proxy.records.totals, proxy.records.sqlite
for point in range(40):
    sys.argv = ["", f"{tmp_path}/killed-{{point}}", str(point)]
    shutil.copy("{tmp_path}/state/ledger.sqlite3", sys.argv[1])
    if not os.fork():
        exec({KILLED_AT!r})
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    codes = (await execute([sys.executable, "-c", each_point], env)).out.split()
    assert (codes[0], codes[20], codes[-1]) == ("9", "9", "0")
    for point in range(40):
        with reading(Store(tmp_path / f"killed-{point}")) as db:
            assert Report(db, 1).total()["cost_usd"] == COST
