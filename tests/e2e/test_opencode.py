"""The real OpenCode, pointed at the proxy by hand, under --pure --auto."""

import pytest

from tests.support.programs import LATEST_2, both_majors, need
from tests.support.provider import Raw, Say, call, reset_before_the_end, sse
from tests.support.proxy import execute

FAILED_EDIT = call("edit", filePath="a.txt", oldString="absent", newString="x")
METADATA_URL = "http://169.254.169.254/latest"  # only ever handed to a stub that records it
NATIVE = {"openai": "openai/gpt-5", "anthropic": "anthropic/claude-sonnet-4-5"}


@pytest.fixture(autouse=True)
def project(opencode):
    (opencode.project / "a.txt").write_text("text\n")


@pytest.mark.quick
async def test_a_run_with_a_tool_call_and_a_reset(opencode, proxy, provider):
    opencode.point_at(proxy)
    opencode.configure(small_model="openrouter/openai/gpt-5-nano")
    append = [("bash", {"command": "echo ran >> log"})]
    provider.script = [
        Say("Trying.", append, edit=reset_before_the_end),
        Say("", append, "Hmm"),
        Say("All done."),
    ]
    result = await opencode.run("say hi")

    assert (result.code, "All done." in result.out) == (0, True), result
    assert (opencode.project / "log").read_text() == "ran\n"
    assert (len(provider.turns), sum(sent.is_title for sent in provider.received)) == (3, 1)
    for sent in provider.received:
        assert sent.body["provider"] == {"zdr": True, "data_collection": "deny"}
    assert "SIGNATURE" in provider.turns[-1].text
    assert await proxy.metric("requests_total", kind="title", outcome="ok") == 1
    assert [await proxy.metric("tokens_total", type=kind) for kind in ("input", "output")] == [
        300,
        60,
    ]


@pytest.mark.quick
async def test_zen_is_refused_after_one_request(opencode, proxy, provider):
    opencode.point_at(proxy, "opencode")
    result = await opencode.run("--title", "t", "-m", "opencode/claude-sonnet-4-5", "hi")
    assert result.code == 1, result
    assert "The same model on a ZDR route is openrouter/anthropic/claude-sonnet-4.5" in result.err
    assert (len(proxy.records), provider.received) == (1, [])


async def test_a_blocked_navigation_and_an_mcp_loop(opencode, proxy, provider):
    opencode.point_at(proxy)
    stub_calls = opencode.add_stub_mcp()
    provider.script = [call("Pw_browser_navigate", url=METADATA_URL)]
    provider.default = call("Pw_browser_navigate", url="https://example.com")
    result = await opencode.run("--title", "t", "browse")
    assert stub_calls() == [{"url": "https://example.com"}] * 3
    assert "Cloud metadata" in provider.turns[1].body["messages"][-1]["content"]
    assert (result.code, len(provider.turns[1:])) == (1, 6), result
    assert "stuck in a loop" in result.err


async def test_read_only(opencode, start, provider):
    need("rg")
    opencode.point_at(
        await start(tools={"profile": "read-only", "workspace": str(opencode.project)})
    )
    (opencode.project / ".env").write_text("PASSWORD=hunter2\n")
    (opencode.project / "b.txt").write_text("PASSWORD is in the environment\n")
    calls = [("bash", {"command": "touch x"}), ("write", {"filePath": "y", "content": "y"})]
    calls += [("read", {"filePath": ".env"}), ("grep", {"pattern": "PASSWORD"})]
    provider.script = [Say(calls=calls)]
    assert (await opencode.run("--title", "t", "look")).code == 0
    assert not any((opencode.project / name).exists() for name in "xy")
    last = provider.turns[-1]
    assert ("hunter2" in last.text, "is in the environment" in last.text) == (False, True)
    assert {tool["function"]["name"] for tool in last.body["tools"]} == {"read", "glob", "grep"}


async def test_plan_mode_changes_nothing_but_its_plan(opencode, start, provider):
    opencode.point_at(await start())
    plan = ("write", {"filePath": ".opencode/plans/a.md", "content": "a"})
    shell = [("bash", {"command": each}) for each in ("echo > planned", "git status --short")]
    provider.script = [Say(calls=[*shell, plan]), Say("a"), call("bash", command="touch built")]
    await opencode.run("--title", "t", "--agent", "plan", "plan it")
    await opencode.run("--continue", "--agent", "build", "build it")
    made = [
        (opencode.project / name).exists() for name in ("planned", plan[1]["filePath"], "built")
    ]
    assert (made, "?? a.txt" in provider.turns[1].text) == ([False, True, True], True)


@both_majors
async def test_a_compaction_after_every_step(opencode, proxy, provider, version):
    opencode.point_at(proxy)
    path = "path" if version == LATEST_2 else "filePath"
    provider.default = Say(calls=[("read", {path: "a.txt"})], input=9_000_000)
    own = ["--standalone"] if version == LATEST_2 else []
    command = [opencode.program, "run", *own, "--title", "t", "read it"]
    result = await execute(command, opencode.env, opencode.project)
    assert (result.code, len(provider.turns), "stuck in a loop" in result.err) == (1, 6, True), (
        result
    )
    assert await proxy.metric("compactions_total") >= 3


async def test_a_failed_edit_repeated_for_ever(opencode, proxy, provider):
    opencode.point_at(proxy)
    provider.default = FAILED_EDIT
    result = await opencode.run("--title", "t", "fix it")
    assert (result.code, len(proxy.records)) == (1, 6), result
    assert provider.turns[-1].text.count("Could not find oldString") == 2
    assert "stuck in a loop. This exact edit has already failed twice." in result.err


async def test_changing_course_after_a_nudge(opencode, proxy, provider):
    opencode.point_at(proxy)
    opencode.add_stub_mcp()
    provider.script = [FAILED_EDIT] * 3 + [
        call("Pw_browser_navigate", url="https://example.com")
    ] * 4
    provider.script.append(call("edit", filePath="a.txt", oldString="text", newString="new"))
    assert (await opencode.run("--title", "t", "fix it")).code == 0
    assert (opencode.project / "a.txt").read_text() == "new\n"
    assert await proxy.metric("loops_total", action="nudge") == 2


async def test_a_loop_that_spans_a_compaction(opencode, start, provider):
    proxy = await start(compaction={"restate": True})
    opencode.point_at(proxy)
    provider.script = [FAILED_EDIT, FAILED_EDIT, Say(calls=FAILED_EDIT.calls, input=9_000_000)]
    provider.default = FAILED_EDIT
    result = await opencode.run("--title", "t", "answer in French")
    assert (result.code, len(provider.turns), await proxy.metric("compactions_total")) == (
        1,
        5,
        1,
    ), result
    assert "French" in provider.turns[-1].text


@pytest.mark.parametrize("native", NATIVE)
async def test_the_other_wire_formats(opencode, proxy, provider, native):
    opencode.point_at(proxy, native)
    append = [("bash", {"command": "echo ran >> log"})]
    provider.script = [
        Say("Trying.", append, edit=reset_before_the_end),
        Say("Again.", append, reasoning="Hmm"),
        call("webfetch", url="file:///etc/passwd"),
    ]
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-absent\n+x\n*** End Patch"
    provider.default = call("apply_patch", patchText=patch) if native == "openai" else FAILED_EDIT
    result = await opencode.run("--title", "t", "-m", NATIVE[native], "go")

    assert (opencode.project / "log").read_text() == "ran\n", result
    assert "SIGNATURE" in provider.turns[2].text
    assert "are invalid: zdrgate [blocked_scheme]" in provider.turns[3].text
    assert (result.code, len(provider.turns), "stuck in a loop" in result.err) == (1, 8, True), (
        result
    )
    assert all(sent.body["provider"]["zdr"] is True for sent in provider.received)


ODD_ENDINGS = {
    "openai": [b"response.completed", b"response.incomplete", b'"status": "completed", "output"',
               b'"status": "incomplete", "incomplete_details": {"reason": "odd"}, "output"'],
    "anthropic": [b"end_turn", b"odd", b"", b""],
}  # fmt: skip


@pytest.mark.parametrize("native", NATIVE)
async def test_an_odd_ending_does_not_make_it_ask_again(opencode, proxy, provider, native):
    opencode.point_at(proxy, native)
    a, b, c, d = ODD_ENDINGS[native]
    odd = Say(
        "Hi.", edit=lambda chunks: Raw([chunk.replace(a, b).replace(c, d) for chunk in chunks])
    )
    provider.script = [Raw([sse(b"[DONE]")]), odd]
    result = await opencode.run("--title", "t", "-m", NATIVE[native], "go")
    assert (result.code, len(provider.turns)) == (0, 2), result
