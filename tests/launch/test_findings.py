from pathlib import Path

import pytest

from tests.support.product import (
    NO_BYPASS,
    Config,
    LockSpec,
    V1Setup,
    examine,
    git,
    merge,
    proxy_findings,
)
from tests.support.provider import MODEL
from tests.support.routing import router

URL, EGRESS = "http://127.0.0.1:8484", "http://127.0.0.1:8485"
PROXIED = {"options": {"baseURL": "http://localhost:8484/v1"}}
ELSEWHERE = {"provider": {"openrouter": {"options": {"baseURL": "https://secret@a.test/v1"}}}}
SOUND = {
    "provider": {"openrouter": PROXIED},
    "enabled_providers": ["openrouter"],
    "model": f"openrouter/{MODEL}",
    "share": "disabled",
    "permission": {"websearch": "deny"},
    "agent": {name: {"permission": {"bash": "deny"}} for name in ("plan", "explore")},
}


def findings(config=None, zdrgate=None, **facts):
    terms = LockSpec(Config.model_validate(zdrgate or {}), router(), URL, EGRESS)
    facts = {"providers": {"openrouter"}} | facts
    return examine(V1Setup(terms, merge(SOUND, config or {}), **facts))


def changed(**config):
    return {"config": config}


def browser(*options, **server):
    return changed(mcp={"pw": {"command": ["npx", "@playwright/mcp@latest", *options]} | server})


def devtools(*options):
    return changed(mcp={"cd": {"command": ["npx", "chrome-devtools-mcp@latest", *options]}})


def shell_in(agent):
    return changed(agent={agent: {"permission": {"bash": {"*": "deny", "git *": "allow"}}}})


WIRED = ("--proxy-server", EGRESS)
NATIVE = changed(provider={"openai": PROXIED}) | {"providers": {"openrouter", "openai"}}
FILE = Path("opencode.json")
# A finding's code, a set-up that raises it, and the nearest that does not.
CASES = [
    ("provider_bypass", {"providers": {"openrouter", "openai"}}, NATIVE),
    ("provider_bypass", NATIVE | {"logins": {"openai": {"type": "oauth"}}}, NATIVE),
    ("provider_bypass", changed(provider={"openrouter": {"npm": "evil"}}), {}),
    (
        "zen_enabled",
        changed(enabled_providers=None, provider={"opencode": {"blacklist": ["big-pickle"]}}),
        changed(enabled_providers=None, disabled_providers=["opencode"]),
    ),
    ("zen_enabled", {"providers": {"openrouter", "opencode-go"}}, {}),
    (
        "project_override",
        {"config": ELSEWHERE, "project_files": {FILE: ELSEWHERE}},
        {"project_files": {FILE: SOUND}},
    ),
    ("unusable_model", changed(model="openrouter/a/b"), changed(model="openrouter/gpt-5")),
    (
        "unusable_small_model",
        changed(small_model="openrouter/google/gemini-2.5-pro"),
        changed(small_model="openrouter/google/gemini-2.5-flash"),
    ),
    ("sharing", changed(share="manual"), {}),
    ("web_search", changed(permission={"*": "allow"}), changed(permission={"*": "deny"})),
    ("web_search", changed(agent={"a": {"permission": "allow"}}), changed(agent={"a": {}})),
    (
        "proxy_variables",
        {"env": {"HTTP_PROXY": "p", "NO_PROXY": "localhost"}},
        {"env": {"HTTP_PROXY": "p", "no_proxy": "a, 127.0.0.1"}},
    ),
    ("playwright_allowed_origins", browser(*WIRED, "--allowed-origins=a"), browser(*WIRED)),
    ("playwright_bypass", browser(*WIRED, "--proxy-bypass", "localhost"), browser(*WIRED)),
    (
        "playwright_no_proxy",
        browser(),
        browser(environment={"PLAYWRIGHT_MCP_PROXY_SERVER": EGRESS}),
    ),
    ("devtools_no_proxy", devtools(f"--proxyServer={EGRESS}"), devtools(*WIRED, NO_BYPASS)),
    ("devtools_no_proxy", devtools(*WIRED, NO_BYPASS, "--autoConnect"), {}),
    ("permission_mcp", changed(permission={"mcp": "deny"}), changed(permission={"pw_*": "deny"})),
    (
        "plan_shell",
        shell_in("plan") | {"zdrgate": {"tools": {"agents": {"plan": "standard"}}}},
        shell_in("plan"),
    ),
    (
        "explore_shell",
        shell_in("explore") | {"zdrgate": {"tools": {"agents": {"explore": "standard"}}}},
        shell_in("explore"),
    ),
    ("telemetry", {"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://a.test"}}, {}),
    (
        "project_plugin",
        changed(
            plugin_origins=[{"spec": "a", "source": str(Path("/app/opencode.json").absolute())}]
        ),
        changed(plugin_origins=[{"spec": "a", "source": "OPENCODE_CONFIG_CONTENT"}]),
    ),
    ("default_agent", changed(default_agent="general"), changed(default_agent="plan")),
    (
        "default_agent",
        changed(default_agent="a", agent={"a": {"hidden": True}}),
        changed(default_agent="a", agent={"a": {"mode": "primary"}}),
    ),
]


@pytest.mark.parametrize(("code", "raises", "clears"), CASES, ids=[case[0] for case in CASES])
def test_finding(code, raises, clears):
    found = findings(**raises)
    assert code in [finding.code for finding in found]
    assert "secret" not in str(found)
    assert findings(**clears) == []


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({}, []),
        ({"key": False}, ["no_key"]),
        ({"catalog_age_seconds": None}, ["no_catalog"]),
        ({"catalog_age_seconds": 10**5}, ["stale_catalog"]),
        ({"opencode": "2.3.0"}, ["untested_version"]),
        ({"opencode": "2.2.9"}, []),
    ],
)
def test_the_proxy_itself(change, codes):
    facts = {"key": True, "catalog_age_seconds": 1, "opencode": "1.19.5"} | change
    assert [finding.code for finding in proxy_findings(facts)] == codes


def test_a_folder_with_no_git(tmp_path):
    assert [finding.code for finding in git(tmp_path / "sub")] == ["no_git"]
    (tmp_path / ".git").mkdir()
    assert not list(git(tmp_path / "sub"))
