"""The real OpenCode 2: pointed by hand at `zdrgate serve`, and started by `zdrgate run`."""

import json

import pytest

from tests.support.programs import LATEST_2, need, playwright
from tests.support.provider import COST, Say, call, reset_before_the_end
from tests.support.proxy import Proxy, execute, variables
from tests.support.site import Site

pytestmark = pytest.mark.parametrize("version", [LATEST_2])
FAILED_EDIT = call("edit", path="a.txt", oldString="absent", newString="x")


class Agent:
    """Runs OpenCode through zdrgate, one way or the other."""

    def __init__(self, through, opencode, start, state_dir):
        self.through, self.opencode, self._start = through, opencode, start
        self.ledger = Proxy(None, None, None, state_dir).ledger
        (opencode.project / "a.txt").write_text("text\n")

    async def run(self, *words, title=("--title", "t"), **config):
        opencode, words = self.opencode, ("run", "--auto", *title, *words)
        if self.through == "run":
            opencode.env |= variables(config)
            return await opencode.zdrgate("run", "--", *words)
        proxy = await self._start(**config)
        opencode.env["ZDRGATE_SERVER__PORT"] = proxy.url.rpartition(":")[2]
        opencode.configure(**json.loads((await opencode.zdrgate("config", "opencode")).out))
        env = opencode.env | {"PLAYWRIGHT_MCP_PROXY_SERVER": proxy.egress_url}
        result = await execute([opencode.program, *words, "--standalone"], env, opencode.project)
        await proxy.stop()
        return result

    def made(self, name):
        return (self.opencode.project / name).exists()


@pytest.fixture(params=["serve", "run"])
def agent(request, opencode, start, tmp_path):
    return Agent(request.param, opencode, start, tmp_path / "state")


def offered(sent):
    return {tool["function"]["name"] for tool in sent.body["tools"]}


async def test_a_tool_a_title_a_reset_and_a_blocked_call(agent, provider):
    agent.opencode.configure(agents={"title": {"model": "openrouter/openai/gpt-5-nano"}})
    append = [("bash", {"command": "echo ran >> log"})]
    provider.script = [
        Say("Trying.", append, edit=reset_before_the_end),
        Say("", append, "Hmm"),
        call("webfetch", url="file:///etc/passwd"),
        Say("All done."),
    ]
    result = await agent.run("say hi", title=())

    # It exits 1 after any broken stream, as it does on a direct connection.
    assert (result.code, "All done." in result.out) == (1, True), result
    assert (agent.opencode.project / "log").read_text() == "ran\n"
    assert sorted(row["kind"] for row in agent.ledger()) == ["main"] * 4 + ["title"]
    for sent in provider.received:
        assert sent.body["provider"] == {"zdr": True, "data_collection": "deny"}
    assert "SIGNATURE" in provider.turns[-1].text
    assert "Local files and other non-web URLs are blocked" in result.err
    assert "Local files" in provider.turns[-1].body["messages"][-1]["content"]


async def test_a_failed_edit_repeated_for_ever(agent, provider):
    provider.default = FAILED_EDIT
    result = await agent.run("fix it")
    assert (result.code, len(agent.ledger())) == (1, 6), result
    assert "stuck in a loop. This exact edit has already failed twice." in result.err


async def test_plan_and_its_subagents_can_be_made_read_only(agent, provider):
    need("rg")
    (agent.opencode.project / ".env").write_text("text=hunter2\n")
    calls = [("shell", {"command": "touch a"}), ("bash", {"command": "touch b"})]
    calls += [("execute", {"code": "1"}), ("grep", {"pattern": "text"})]
    provider.script = [Say(calls=calls)]
    bound = {"agents": {"plan": "read-only"}}
    result = await agent.run("--agent", "plan", "plan it", tools=bound)
    assert (result.code, agent.made("a"), agent.made("b")) == (0, False, False), result
    last = provider.turns[-1]
    assert offered(last) == {"read", "glob", "grep"}
    assert ("hunter2" in last.text, "Line 1: text" in last.text) == (False, True)

    provider.script = [call("shell", command="touch built")]
    await agent.run("--continue", "--agent", "build", "build it", tools=bound)
    assert agent.made("built")


async def test_a_loop_that_spans_a_compaction(agent, provider):
    provider.script = [FAILED_EDIT, FAILED_EDIT, Say(calls=FAILED_EDIT.calls, input=9_000_000)]
    provider.default = FAILED_EDIT
    result = await agent.run("answer in French", compaction={"restate": True})
    kinds = [row["kind"] for row in agent.ledger()]
    assert (result.code, len(provider.turns), kinds.count("compaction")) == (1, 5, 1), result
    assert (
        'word for word:\n\n"answer in French' in provider.turns[-1].body["messages"][1]["content"]
    )


async def test_a_subagent_spends_its_roots_budget(agent, provider):
    look = call("read", path="a.txt")
    delegate = call("subagent", agent="explore", description="d", prompt="look")
    # Four reads in one session would be a loop.
    provider.script = [look, look, delegate, look, look, Say("found")]
    bound = {"agents": {"explore": "read-only"}}
    result = await agent.run("go", budget={"session_usd": 6 * COST}, tools=bound)

    rows = agent.ledger()
    kinds = ["main"] * 3 + ["subagent"] * 3 + ["main"]
    assert [(row["kind"], row["status"]) for row in rows] == list(
        zip(kinds, [200] * 6 + [402], strict=True)
    )
    assert (len({row["session"] for row in rows}), len({row["root"] for row in rows})) == (2, 1)
    assert [row["interventions"] for row in rows[:6]] == ["[]"] * 6
    assert offered(provider.turns[3]) == {"read", "glob", "grep"}
    assert (result.code, "have spent budget.session_usd" in result.err) == (1, True), result


async def test_playwright_in_code_mode(agent, provider, cleanup):
    forbidden = await Site().start("127.0.0.3", cleanup)
    site = await Site().start("127.0.0.2", cleanup, {"/": "<h1>Welcome", "/away": forbidden.url})
    (secret := agent.opencode.home / "secret.txt").write_text("hunter2")
    command = playwright("--allow-unrestricted-file-access")
    agent.opencode.configure(mcp={"servers": {"pw": {"type": "local", "command": command}}})

    def visit(url):
        go = f"await tools.pw.browser_navigate({{url: '{url}'}})"
        return call("execute", code=f"{go}; return await tools.pw.browser_snapshot({{}})")

    def once_the_browser_is_listed(sent):
        if "tools.pw." not in sent.text:
            return call("shell", command=f"sleep 0.5 # {len(provider.turns)}")
        provider.default = Say("done")
        provider.script = list(map(visit, [forbidden.url, secret.as_uri(), f"{site.url}/away"]))
        return visit(site.url)

    provider.default = once_the_browser_is_listed
    result = await agent.run("browse", origins={"block": ["127.0.0.3"]})
    messages = provider.turns[-1].body["messages"]
    page, host, file, redirect = [m["content"] for m in messages if m["role"] == "tool"][-4:]
    assert "Welcome" in page, result
    assert host.startswith("zdrgate [blocked_origin]") and file.startswith("zdrgate [blocked_sch")
    assert ("origins.block" in redirect, forbidden.connections) == (True, 0)
    assert "hunter2" not in provider.turns[-1].text
