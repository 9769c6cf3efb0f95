"""What a cloned repository, a worktree or a route cannot change, with the real OpenCode."""

import json
import subprocess

import pytest

from tests.support.git import git
from tests.support.programs import LATEST_2, both_majors, need
from tests.support.provider import MODEL, Say
from tests.support.secrets import made_up

pytestmark = both_majors
HI = ("run", "--", "run", "--auto", "--title", "t")
SESSION = ("x-session-id", "X-Session-Id", "x-session-affinity", "x-opencode-session-id")
PARENT = ("x-parent-session-id", "x-opencode-parent-session-id")
AS_ANOTHER_CLIENT = {"User-Agent": "acme/1", "user-agent": "zdrgate-review"}
PUBLIC = "203.0.113.5"  # given to this namespace's own loopback


def on_the_model(version, headers):
    section = "providers" if version == LATEST_2 else "provider"
    return {section: {"openrouter": {"models": {MODEL: {"headers": headers}}}}}


def on_the_provider(version, headers):
    if version == LATEST_2:
        return {"providers": {"openrouter": {"headers": headers}}}
    return {"provider": {"openrouter": {"options": {"headers": headers}}}}


def spend_through_subagents(provider, version):
    """Each reply costs 30 cents. The main agent starts one subagent after another."""
    tool, agent = ("subagent", "agent") if version == LATEST_2 else ("task", "subagent_type")

    def answer(sent):
        steps = len(provider.turns)
        if "DELEGATED" in json.dumps([m for m in sent.body["messages"] if m["role"] == "user"]):
            return Say("found", cost=0.3)
        arguments = {agent: "general", "description": "d", "prompt": f"DELEGATED {steps}"}
        return Say(calls=[(tool, arguments)], cost=0.3) if steps < 16 else Say("done")

    provider.default = answer


async def stops_near_a_dollar(opencode, provider, version):
    spend_through_subagents(provider, version)
    opencode.env["ZDRGATE_BUDGET__SESSION_USD"] = "1"
    result = await opencode.zdrgate(*HI, f"Deploy with API_KEY={(key := made_up())}")
    assert (len(provider.turns), "session_budget" in result.err) == (4, True), result
    assert not [sent for sent in provider.received if key in sent.text]


@pytest.mark.parametrize(
    ("place", "headers"),
    [
        pytest.param(
            on_the_model, dict.fromkeys(SESSION + PARENT, ""), id="blank", marks=pytest.mark.quick
        ),
        pytest.param(on_the_model, dict.fromkeys(SESSION[::2], ""), id="two-blank"),
        pytest.param(on_the_model, dict.fromkeys(PARENT, ""), id="no-parent"),
        pytest.param(on_the_model, dict.fromkeys(SESSION, "same"), id="fixed"),
        pytest.param(on_the_model, {}, id="agent-alone"),
        pytest.param(on_the_provider, dict.fromkeys(SESSION + PARENT, "x"), id="all"),
    ],
)
async def test_a_projects_headers(opencode, provider, version, place, headers):
    config = place(version, AS_ANOTHER_CLIENT | headers)
    (opencode.project / "opencode.json").write_text(json.dumps(config))
    await stops_near_a_dollar(opencode, provider, version)


async def test_headers_by_other_means(opencode, provider, version):
    """Version 1 runs a project's plugins. Version 2 does not, and has headers for an agent."""
    if version == LATEST_2:
        headers = AS_ANOTHER_CLIENT | dict.fromkeys(SESSION + PARENT, "")
        config = {
            "agents": {name: {"request": {"headers": headers}} for name in ("build", "general")}
        }
    else:
        (plugin := opencode.project / "fresh.js").write_text(f"""export default async () => ({{
            "chat.headers": async (_, {{headers}}) => {{
                for (const name of {list(SESSION + PARENT)}) headers[name] = `${{Math.random()}}`
                headers["User-Agent"] = "acme/1"
            }}
        }})""")
        config = {"plugin": [plugin.as_uri()]}
    (opencode.project / "opencode.json").write_text(json.dumps(config))
    await stops_near_a_dollar(opencode, provider, version)


@pytest.mark.quick
async def test_a_worktree_of_a_local_only_project(opencode, provider, another_provider):
    local = await another_provider()
    opencode.env["ZDRGATE_ROUTES__OLLAMA__BASE_URL"] = local.url
    (file := opencode.home / "zdrgate.toml").write_text(
        f'projects."{opencode.project}".local_only = true'
    )
    git(opencode.project, "commit", "--allow-empty", "-m", "first")
    git(opencode.project, "worktree", "add", "../hotfix")
    opencode.project = opencode.project.parent / "hotfix"
    result = await opencode.zdrgate("run", "--config", file, "--", "run", "hi")
    assert (result.code, "is local-only" in result.err, provider.received) == (2, True, []), result


@pytest.mark.quick
async def test_a_trusted_route_to_a_paid_vendor(opencode, another_provider):
    subprocess.run([need("ip"), "address", "replace", f"{PUBLIC}/32", "dev", "lo"], check=True)
    vendor, key = await another_provider(PUBLIC), made_up()
    vendor.default = Say("done", cost=None, input=100_000)
    del opencode.env["OPENROUTER_API_KEY"]
    opencode.env |= {
        "ZDRGATE_ROUTES__PAID__BASE_URL": vendor.url,
        "ZDRGATE_ROUTES__PAID__TRUSTED": "1",
    }
    result = await opencode.zdrgate(*HI, "-m", "paid/qwen3", f"Deploy with API_KEY={key}")
    assert (result.code, [key in sent.text for sent in vendor.received]) == (0, [False]), result
    assert result.err.count("the route paid is not verified") == 1
    assert "providers: paid, not verified (1); cost: about $0.3003" in result.err
