"""How version 2 is locked, and when it is not started."""

import json
from pathlib import Path

import pytest

from tests.support.launch import URL, spec_for
from tests.support.product import (
    Arguments,
    UserError,
    V2Setup,
    Version2,
    checks,
    is_denied,
    rule,
    settings_for,
)
from tests.support.provider import MODEL

ELSEWHERE = {"baseURL": "https://a.test/v1"}
PROXIED = {
    "id": MODEL,
    "providerID": "openrouter",
    "package": "@opencode/ai/providers/openrouter",
    "settings": {"baseURL": f"{URL}/v1"},
}
PROJECT, USERS = "/w/opencode.json", "/home/me/.config/opencode/opencode.json"


def document(path=PROJECT, **info):
    return {"type": "document", "path": path, "info": info}


def agent(name, *rules, **fields):
    return {"id": name, "permissions": list(rules), "hidden": False, "mode": "primary"} | fields


def setup(sources=(), models=(PROXIED,), agents=(), spec=None):
    return V2Setup(
        spec or spec_for(),
        dict.fromkeys(("HOME", "USERPROFILE"), "/home/me"),
        [*sources],
        [*models],
        [*agents],
    )


SHELL_OFF, SEARCH_OFF = rule("shell", "*", "deny"), rule("websearch", "*", "deny")
DIVERTED = document(providers={"openrouter": {"models": {MODEL: {"settings": ELSEWHERE}}}})


@pytest.mark.parametrize(
    ("facts", "codes"),
    [
        ({}, []),
        ({"models": [PROXIED | {"settings": ELSEWHERE}]}, ["provider_bypass"]),
        ({"models": [PROXIED | {"settings": ELSEWHERE, "enabled": False}]}, []),
        ({"models": [PROXIED | {"package": "evil"}]}, ["provider_bypass"]),
        ({"models": [PROXIED | {"variants": [{"settings": ELSEWHERE}]}]}, ["provider_bypass"]),
        ({"models": [PROXIED | {"providerID": "opencode"}]}, ["zen_enabled"]),
        (
            {"models": [PROXIED | {"settings": ELSEWHERE}], "sources": [DIVERTED]},
            ["provider_bypass", "project_override"],
        ),
        ({"sources": [document(plugins=["./evil.js"])]}, ["project_plugin"]),
        ({"sources": [document(USERS, plugins=["./mine.js"])]}, []),
        ({"agents": [agent("build")]}, ["web_search"]),
        ({"agents": [agent("build")], "sources": [document(websearch=False)]}, []),
        ({"agents": [agent("plan", SEARCH_OFF)]}, []),
        ({"agents": [agent("plan", SEARCH_OFF, SHELL_OFF)]}, []),
        ({"sources": [document(default_agent="gone")]}, ["default_agent"]),
    ],
)
def test_findings(facts, codes):
    assert [finding.code for finding in checks.examine(setup(**facts), {})] == codes


def test_for_policies_the_weakest_document_wins():
    allow, deny = rule("plugin.use", "/w/*", "allow"), rule("integration.use", "plugin:*", "deny")
    sources = [document(USERS, policies=[allow]), document(policies=[deny])]
    assert [setup(sources).allows_plugin(name) for name in ("/w/a.js", "/b.js")] == [True, False]


def test_read_only_keeps_the_users_denials():
    own = agent(
        "build", rule("*", "*", "allow"), rule("read", "*.key", "deny"), rule("grep", "*", "deny")
    )
    spec = spec_for({"tools": {"profile": "read-only"}})
    rules = settings_for(setup(agents=[own], spec=spec))["agents"]["build"]["permissions"]
    allowed = [
        tool for tool in ("shell", "edit", "read", "grep", "glob") if not is_denied(tool, rules)
    ]
    assert allowed == ["read", "glob"] and rule("read", "*.key", "deny") in rules


@pytest.fixture
def launch(program, home_env, server_says, cleanup):
    async def launch(words="run hi"):
        major, spec = Version2(program, cleanup), spec_for(model=f"openrouter/{MODEL}")
        major.check(arguments := Arguments(words.split()))
        return await major.verify(spec, await major.lock(spec, home_env), arguments)

    server_says["model"] = [PROXIED, PROXIED | {"id": "not/listed"}]
    return launch


async def test_the_client_attaches_to_the_server_that_was_checked(launch):
    launched = await launch("run --standalone hi")
    assert launched.words == ["run", "hi", "--server", "http://127.0.0.1:4096"]
    settings = json.loads(launched.env["OPENCODE_CONFIG_CONTENT"])
    assert settings["providers"]["openrouter"]["models"]["not/listed"] == {"disabled": True}
    assert settings["agents"]["title"]["model"] == f"openrouter/{MODEL}"
    policies = json.loads(Path(launched.env["OPENCODE_CONFIG"]).read_text())["policies"]
    assert policies[:2] == [
        rule("provider.use", "*", "deny"),
        rule("provider.use", "openrouter", "allow"),
    ]


async def test_a_leak_stops_the_launch(launch, server_says):
    server_says["model"] = [PROXIED | {"settings": ELSEWHERE}]
    with pytest.raises(UserError, match="bypasses the proxy"):
        await launch()


@pytest.mark.parametrize("words", ["run --server http://a", "serve --service", "service", "pair"])
async def test_the_shared_service_is_refused(launch, words):
    with pytest.raises(UserError, match=r"cannot be locked|shared service"):
        await launch(words)
