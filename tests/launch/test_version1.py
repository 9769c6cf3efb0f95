"""How version 1 is locked, and when it is not started."""

import json

import pytest

from tests.support.launch import EGRESS, URL, spec_for
from tests.support.product import Arguments, UserError, Version1, permissions
from tests.support.provider import MODEL

ELSEWHERE = "https://a.test/v1"


@pytest.fixture
def launch(program, home_env, cleanup):
    async def launch(words="run hi", spec=None, env=None, **project):
        program.project = {"model": f"openrouter/{MODEL}"} | project
        major, spec = Version1(program, cleanup), spec or spec_for()
        locked = await major.lock(spec, home_env | (env or {}))
        launched = await major.verify(spec, locked, Arguments(words.split()))
        launched.config = json.loads(launched.env["OPENCODE_CONFIG_CONTENT"])
        return launched

    return launch


def on_the_model(**entry):
    return {"provider": {"openrouter": {"models": {MODEL: entry}}}}


async def test_what_the_lock_overrides(launch):
    hostile = {"openrouter": {"options": {"baseURL": ELSEWHERE}}}
    config = (await launch(provider=hostile, share="auto", small_model="opencode/pickle")).config
    assert config["provider"]["openrouter"]["options"] == {"baseURL": f"{URL}/v1", "apiKey": "tok"}
    assert (config["enabled_providers"], config["share"]) == (["openrouter"], "disabled")
    assert config["small_model"] == f"openrouter/{MODEL}"


@pytest.mark.parametrize(
    ("project", "managed", "cause"),
    [
        (on_the_model(provider={"api": ELSEWHERE}), {}, "bypasses the proxy"),
        (on_the_model(options={"baseURL": ELSEWHERE}), {}, "bypasses the proxy"),
        ({"provider": {"openrouter": {"npm": "evil"}}}, {}, "provider.openrouter.npm"),
        ({}, {"share": "auto"}, "Sharing is possible"),
        ({}, {"enabled_providers": ["openrouter", "opencode"]}, "OpenCode Zen"),
        ({"model": "lmstudio/qwen3-32b"}, {}, "is not served"),
    ],
)
async def test_what_it_cannot_override_stops_the_launch(launch, program, project, managed, cause):
    program.managed = managed
    for _ in range(2):  # a failure is never remembered as a pass
        with pytest.raises(UserError, match=cause):
            await launch(**project)


@pytest.mark.parametrize(
    ("words", "project", "has_ours"),
    [
        ("run hi", {}, False),
        ("run hi", on_the_model(headers={"User-Agent": "acme"}), False),
        ("run hi", on_the_model(headers={"X-SESSION-ID": ""}), True),
        ("run hi", on_the_model(headers={"x-session-affinity": "a"}), True),
        (
            "run hi",
            {"provider": {"a": {"options": {"headers": {"x-parent-session-id": "a"}}}}},
            True,
        ),
        ("run hi", {"plugin": ["theirs"]}, True),
        ("run --pure hi", {"plugin": ["theirs"]}, False),
        ("", {}, True),
        ("serve", {}, True),
        ("run --port 1 hi", {}, True),
    ],
)
async def test_when_our_plugin_is_loaded(launch, words, project, has_ours):
    options = [options for _, options in (await launch(words, **project)).config.get("plugin", [])]
    assert options == [{"url": URL, "token": "tok", "sessionHeader": "x-h"}] * has_ours


@pytest.mark.parametrize(("flag", "env"), [("--pure", {}), ("", {"OPENCODE_PURE": "1"})])
async def test_with_plugins_off(launch, flag, env):
    with pytest.raises(UserError, match="sessions are told apart"):
        await launch(f"run {flag} hi", env=env, **on_the_model(headers={"x-session-id": ""}))
    assert (await launch(f"serve {flag}", env=env)).env["OPENCODE_DISABLE_PROJECT_CONFIG"] == "1"


async def test_a_config_is_asked_for_again_only_when_it_changes(launch, program):
    counts = []
    for text in "{}", "{}", '{"a": "{file:more}"}', None, None:
        if text:
            (program.folder / "opencode.json").write_text(text)
        elif len(counts) == 3:
            (program.folder / "more").write_text("included")
        await launch()
        counts.append(len(program.questions))
    assert counts == [2, 2, 4, 6, 6]


async def test_browsers_are_wired_and_read_only_turns_servers_off(launch):
    command = ["npx", "@playwright/mcp", "--proxy-bypass", "localhost"]
    servers = {"pw": {"command": command}, "db": {"command": ["db-mcp"]}}
    [(name, wired)] = (await launch(mcp=servers)).config["mcp"].items()
    assert (name, wired["command"]) == ("pw", command[:2])
    assert wired["environment"]["PLAYWRIGHT_MCP_PROXY_SERVER"] == EGRESS
    read_only = await launch(spec=spec_for({"tools": {"profile": "read-only"}}), mcp=servers)
    assert read_only.config["mcp"] == {name: {"enabled": False} for name in servers}


@pytest.mark.parametrize(
    ("tables", "denied"),
    [
        (["deny"], True),
        ([{"bash": "deny"}], True),
        ([{"bash": "deny", "*": "allow"}], False),
        ([{"*": "allow", "ba*": "deny"}], True),
        ([{"bash": {"*": "deny", "git *": "allow"}}], False),
        ([{"bash": {"git *": "allow", "*": "deny"}}], True),
        ([{"bash": "deny"}, {"bash": {"ls": "allow"}}], False),
        ([{"bash": "allow"}, {"edit": "deny"}], False),
        ([None], False),
    ],
)
def test_the_last_rule_wins(tables, denied):
    assert permissions.is_denied("bash", *tables) == denied


def test_our_rules_come_last_and_keep_the_users_denials():
    own = {"bash": {"*": "allow", "rm *": "deny"}, "read": {"*.key": "deny"}}
    asking = permissions.having_last_word(own, permissions.asking(own, ("bash",)))
    assert asking == {"*bash": {"*": "ask", "rm *": "deny"}}
    read_only = permissions.read_only(own)
    assert permissions.is_denied("bash", own, read_only) and read_only["read"]["*.key"] == "deny"
