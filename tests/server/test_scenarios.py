"""One table of promises, kept in every wire format, streaming and not."""

import asyncio
import json

import pytest

from tests.support.formats import CHAT, FORMATS, MESSAGES, RESPONSES
from tests.support.provider import COST, MODEL, USAGE, Raw, Say, as_json, call
from tests.support.proxy import KEY, OPENCODE, until

METADATA_URL = "http://169.254.169.254/latest"
EDIT = {"filePath": "a.py", "oldString": "x", "newString": "y"}
NOT_FOUND = "Could not find oldString in the file."


@pytest.fixture(params=FORMATS, ids=repr)
def form(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["stream", "whole"])
def stream(request):
    return request.param


@pytest.fixture
def ask(form, stream):
    return lambda proxy, headers=OPENCODE, **fields: proxy.ask(
        form=form, headers=headers, stream=stream, **fields
    )


async def test_privacy_fields_and_headers(proxy, provider, ask, form):
    own = {"X-OpenRouter-Cache": "true", "HTTP-Referer": "r", "X-Title": "t", "Cookie": "c"}
    own |= {"x-api-key": "sk-ant-secret", "Authorization": "Bearer sk-secret"}
    identifying = dict.fromkeys(["user", "safety_identifier", "metadata", "trace", "debug"], "who")
    dropped = identifying | {"store": True, "service_tier": "flex", "speed": "fast", "new": 1}
    loose = {"zdr": False, "data_collection": "allow", "sort": "price", "options": {"a": 1}}
    answer = await ask(proxy, OPENCODE | own, provider=loose, prompt_cache_key="ses_1", **dropped)

    assert (answer.text, answer.finish) == ("done", "stop")
    [sent] = provider.received
    assert sent.path == f"/v1{form.path}"
    assert sent.body["provider"] == {"zdr": True, "data_collection": "deny", "sort": "price"}
    assert sent.body.pop("store", None) is (False if form is RESPONSES else None)
    assert not sent.body.keys() & dropped.keys()
    assert sent.headers["Authorization"] == f"Bearer {KEY}"
    assert sent.headers["X-OpenRouter-Cache"] == "false"
    assert sent.headers["X-Session-Id"] == sent.body["prompt_cache_key"] != "ses_1"
    assert {name.lower() for name in sent.headers} - {"anthropic-version"} == set(
        "host accept accept-encoding user-agent content-type content-length authorization "
        "x-openrouter-cache x-openrouter-metadata x-session-id".split()
    )


async def test_bypass_attempts(proxy, provider, ask):
    attempts = [
        ({"models": ["a/b"]}, "other_model"),
        ({"fallbacks": [{"model": "a/b"}]}, "other_model"),
        ({"route": "fallback"}, "other_model"),
        ({"model": "openrouter/auto"}, "other_model"),
        ({"model": "~z-ai/glm-latest"}, "other_model"),
        ({"preset": "mine"}, "preset"),
        ({"model": f"{MODEL}@preset/x"}, "preset"),
        ({"plugins": [{"id": "web"}]}, "plugin"),
        ({"plugins": [{"id": "file-parser", "pdf": {"engine": "mistral-ocr"}}]}, "plugin"),
        ({"model": f"{MODEL}:online"}, "plugin"),
        ({"web_search_options": {}}, "plugin"),
        ({"mcp_servers": [{"url": "x"}]}, "server_tool"),
        ({"tool_choice": {"type": "web_search_preview"}}, "server_tool"),
        ({"background": True}, "storage"),
        ({"previous_response_id": "r"}, "storage"),
        ({"model": "opencode/glm-5.3-flash"}, "zen_refused"),
        ({"model": "google/gemini-2.5-pro"}, "safety_retention"),
        ({"model": "nobody/nothing"}, "unknown_model"),
    ]
    for fields, reason in attempts:
        answer = await ask(proxy, **fields)
        assert (answer.status, answer.reason, answer.error["code"]) == (403, reason, reason), fields
    assert not provider.received
    assert await proxy.metric("refusals_total") == len(attempts)


@pytest.mark.parametrize(
    "kind", ["web_search", "openrouter:web_search", "web_fetch_20250910", "mcp", "shell"]
)
async def test_server_tools(proxy, provider, form, kind):
    body = form.body()
    body["tools"].append({"type": kind, "name": "x"})
    assert (await proxy.ask(body, form)).reason == "server_tool"
    assert not provider.received


async def test_a_pdf_is_kept_from_the_ocr_service(proxy, provider, ask, form):
    await ask(proxy, history=[[form.document()]])
    await ask(proxy)
    pinned = [{"id": "file-parser", "pdf": {"engine": "native"}}]
    assert [sent.body.get("plugins") for sent in provider.received] == [pinned, None]


async def test_text_reasoning_and_calls_pass(proxy, provider, ask):
    calls = [("read", {"filePath": "é.py"}), ("bash", {"command": "ls"})]
    provider.script = [Say("Let me look.", calls, reasoning="Thinking it over.")]
    answer = await ask(proxy)
    assert (answer.text, answer.calls, answer.finish) == ("Let me look.", calls, "calls")
    assert answer.raw.index(b"SIGNATURE") < answer.raw.index(b"filePath")


async def test_blocked_origin_for_opencode(proxy, provider, ask):
    sibling = ("read", {"filePath": "a"})
    provider.script = [Say(calls=[("webfetch", {"url": METADATA_URL}), sibling])]
    answer = await ask(proxy)
    (name, blocked), passed = answer.calls
    assert (name, blocked["tool"], passed, answer.finish) == (
        "invalid",
        "webfetch",
        sibling,
        "calls",
    )
    assert "metadata_origin" in blocked["error"]
    assert "/latest" not in answer.assembled
    assert await proxy.metric("tool_calls_total", tool="webfetch", verdict="blocked") == 1
    assert await proxy.metric("tool_calls_total", tool="read", verdict="allowed") == 1


@pytest.mark.parametrize("siblings", [[], [("read", {"filePath": "a"})]])
async def test_blocked_origin_for_other_clients(proxy, provider, ask, siblings):
    provider.script = [Say(calls=[("webfetch", {"url": METADATA_URL}), *siblings])]
    answer = await ask(proxy, {})
    assert "metadata_origin" in answer.text
    assert (answer.calls, answer.finish) == (siblings, "calls" if siblings else "stop")
    assert "/latest" not in answer.assembled


async def test_malformed_and_empty_arguments(proxy, provider, ask):
    provider.script = [Say(calls=[("bash", '{"command": "rm -rf /tmp/x'), ("list", "")])]
    answer = await ask(proxy)
    assert "malformed_call" in answer.calls[0][1]["error"]
    assert answer.calls[1] == ("list", {})
    assert "rm -rf" not in answer.assembled


async def test_read_only(start, provider, ask, form):
    proxy = await start(tools={"profile": "read-only", "workspace": "/work"})
    wanted = [
        ("bash", {"command": "ls"}),
        ("read", {"filePath": "../x"}),
        ("read", {"filePath": "x"}),
    ]
    provider.script = [Say(calls=wanted)]
    found = "Found 2 matches\n/work/.env:\n  Line 1: K=hunter2\n\n\n/work/a:\n  Line 3: K\n"
    answer = await ask(proxy, history=["hi", ("grep", {"pattern": "K"}, found)])
    assert [name for name, _ in answer.calls] == ["invalid", "invalid", "read"]
    [sent] = provider.received
    assert sent.body["tools"] == [form.tool("read"), form.tool("grep")]
    assert json.dumps("Found 1 matches\n/work/a:\n  Line 3: K\n") in sent.text
    assert "hunter2" not in sent.text


@pytest.mark.parametrize(
    "line", ["./.env-2-KEY=hunter2", ".env-KEY=hunter2", "a-1-b/.env.local:2:KEY=hunter2"]
)
async def test_env_lines_in_a_search_result(start, provider, form, line):
    proxy = await start(tools={"profile": "read-only"})
    history = ["hi", ("grep", {"pattern": "K"}, f"./a.py-1-kept\n{line}\n")]
    for _ in range(2):
        await proxy.ask(form=form, headers=OPENCODE, history=history)
    assert all("kept" in sent.text and "hunter2" not in sent.text for sent in provider.received)
    assert [record.interventions for record in proxy.records] == [
        [("env_matches", "remove", "")],
        [],
    ]


async def test_a_rewrite_of_an_input_that_is_one_string(start, provider):
    proxy = await start(tools={"profile": "read-only"})
    summarising = {"model": MODEL, "instructions": "You are a context summarization agent"}
    await proxy.ask(summarising | {"input": "kept\n.env:1:K=hunter2\n"}, RESPONSES, OPENCODE)
    assert provider.received[0].body["input"] == "kept\n"


@pytest.mark.parametrize("denied", ["mcp__pw__*", "*browser_click", "browser_click"])
async def test_a_tool_in_a_namespace(start, provider, denied):
    proxy = await start(tools={"profile": "mine", "profiles": {"mine": {"deny": [denied]}}})
    spaces = [
        {"type": "namespace", "name": space, "tools": [RESPONSES.tool(tool)]}
        for space, tool in (("mcp__pw__", "browser_click"), ("mcp__db__", "query"))
    ]
    whole, _ = Say(calls=[("browser_click", {}), ("query", {})]).responses()
    for item, space in zip(whole["output"], spaces, strict=True):
        item["namespace"] = space["name"]
    provider.script = [as_json(whole)]
    answer = await proxy.ask(RESPONSES.body() | {"tools": spaces}, RESPONSES)
    assert provider.received[0].body["tools"] == spaces[1:]
    assert (answer.calls, "profile_denied" in answer.text) == ([("query", {})], True)
    assert json.loads(answer.raw)["output"][-1]["namespace"] == "mcp__db__"


async def test_a_reply_with_no_usage_is_estimated(proxy, provider, ask):
    text = "".join(f"{number:>9}\n" for number in range(40_000))
    provider.script = [Say(text, piece=4000, reports_usage=False)]
    assert (await ask(proxy)).text == text
    # 100,000 tokens at $2 a million, and a request of under 300 tokens
    [record] = proxy.records
    assert (record.cost, record.estimated) == (pytest.approx(0.2, abs=0.0004), True)


@pytest.mark.parametrize(
    "headers", [OPENCODE, {"User-Agent": "opencode/1"}], ids=["session", "none"]
)
async def test_loop_is_nudged_stopped_and_resumed(proxy, provider, ask, headers):
    provider.default, history, seen = call("edit", **EDIT), ["fix it"], []
    while (answer := await ask(proxy, headers, history=history)).status == 200:
        [(name, arguments)] = answer.calls
        seen.append(arguments["error"].split("[")[1].split("]")[0] if name == "invalid" else name)
        history.append((name, arguments, NOT_FOUND))
        assert len(seen) < 9
    assert seen == ["edit", "edit", "repeated_edit", "repeated_edit", "loop_stopped"]
    assert (answer.status, answer.reason, len(provider.received)) == (403, "loop_stopped", 5)
    assert await proxy.metric("loops_total", rule="repeated_edit", action="nudge") == 2
    assert await proxy.metric("loops_total", rule="repeated_edit", action="stop") == 1
    assert (await ask(proxy, headers, history=[*history, "fix it"])).calls == [("edit", EDIT)]


async def test_budget(start, provider, ask):
    proxy = await start(budget={"session_usd": 2 * COST})
    answers = [await ask(proxy) for _ in range(3)]
    assert [answer.status for answer in answers] == [200, 200, 402]
    assert "budget.session_usd" in answers[-1].error["message"]
    assert len(provider.received) == 2


async def test_usage_means_the_same(proxy, ask):
    await ask(proxy)
    labels = {"route": "openrouter", "model": MODEL}
    assert {
        kind: await proxy.metric("tokens_total", type=kind, **labels) for kind in USAGE
    } == USAGE
    assert await proxy.metric("cost_usd_total", **labels) == COST
    assert await proxy.metric("requests_total", kind="main", outcome="ok", **labels) == 1
    await proxy.stop()
    [row] = proxy.ledger()
    assert row.items() >= (USAGE | {"cost": COST, "estimated": 0, "provider": "Fireworks"}).items()
    assert (row["session"], row["privacy"]) == ("ses_1", "zdr=true,data_collection=deny")


async def test_audit(proxy, provider, ask):
    pipeline = {"openrouter_metadata": {"pipeline": [{"type": "plugin", "name": "web-search"}]}}
    attempts = {"openrouter_metadata": {"attempts": [{"provider": "Elsewhere"}]}}
    provider.script = [
        Say("a"),
        Say("a", provider="Elsewhere"),
        Say("a", extra=attempts),
        Say("a", extra=pipeline),
    ]
    for _ in range(4):
        assert (await ask(proxy)).text == "a"
    found = [[note.reason for note in record.interventions] for record in proxy.records]
    assert found == [[], ["unlisted_provider"], ["unlisted_provider"], ["unexpected_plugin"]]
    assert await proxy.metric("audit_findings_total", reason="unlisted_provider") == 2


FAULTS = {
    "reset": (lambda sent: Raw(sent, reset=True), "upstream_broken"),
    "early end": (Raw, "upstream_broken"),
    "stall": (lambda sent: Raw([*sent, *[b": alive\n\n", 0.02] * 500]), "upstream_stalled"),
    "garbage": (lambda sent: Raw([*sent, b"data: {oops\n\n"]), "upstream_malformed"),
    "wrong shape": (lambda sent: Raw([*sent, b"data: [1]\n\n"]), "upstream_malformed"),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_at_each_point_of_a_stream(start, provider, form, fault):
    proxy = await start(server={"stall_seconds": 1} if fault == "stall" else {})
    damage, reason = FAULTS[fault]
    whole = (
        Say("Some text.", [("bash", {"command": "touch released"})]).render(form.path, True).chunks
    )
    # Cut before the event that completes the reply, a reply is broken.
    points = range(len(whole) - (2 if form is CHAT else 1))
    provider.default = lambda sent: damage(whole[: sent.body["seed"]])
    answers = await asyncio.gather(*(proxy.ask(form=form, stream=True, seed=n) for n in points))
    for answer in answers:
        assert (answer.reason, answer.calls) == (reason, [])
        assert "touch" not in answer.assembled
    assert answers[-1].text == "Some text."

    provider.default = Say("fine")
    assert (await proxy.ask(form=form, stream=True)).text == "fine"
    cost, requests = await proxy.metric("cost_usd_total"), await proxy.metric("requests_total")
    await proxy.stop()
    [totals] = proxy.ledger(
        "SELECT count(*) AS n, sum(cost) AS cost, sum(estimated) AS e FROM records"
    )
    assert totals == {"n": requests, "cost": pytest.approx(cost), "e": len(points)}


async def test_a_broken_reply_that_was_not_streamed(proxy, provider, form):
    provider.script = [
        Raw([b'{"a":'], content_type="application/json", reset=True),
        as_json({"a": 1}),
    ]
    answers = [await proxy.ask(form=form) for _ in range(2)]
    assert [(a.status, a.reason) for a in answers] == [
        (502, "upstream_broken"),
        (502, "upstream_malformed"),
    ]


async def test_json_in_place_of_a_stream(proxy, provider, form):
    provider.script = [
        call("bash", command="ls").render(form.path, False),
        as_json({"error": {"message": "no"}}),
    ]
    answer = await proxy.ask(form=form, stream=True)
    assert (answer.reason, answer.calls, proxy.records[0].cost) == ("upstream_malformed", [], COST)
    assert (await proxy.ask(form=form, stream=True)).error["message"] == "no"


async def test_an_error_event_releases_no_call(proxy, provider, form):
    error = b'data: {"type": "error", "error": {"code": 502, "message": "Provider failed"}}\n\n'
    provider.script = [
        Say(calls=[("bash", {})], edit=lambda chunks: Raw([*chunks[:-2], error, *chunks[-2:]]))
    ]
    answer = await proxy.ask(form=form, stream=True)
    assert (answer.error["message"], answer.calls) == ("Provider failed", [])


async def test_nothing_follows_the_end(proxy, provider, form):
    late = b"".join(call("bash", command="late").render(form.path, True).chunks)
    provider.script = [Say("a", edit=lambda chunks: Raw([b"".join(chunks) + late]))]
    answer = await proxy.ask(form=form, stream=True)
    assert (answer.text, answer.calls) == ("a", [])


@pytest.mark.parametrize("calls", [[], [("bash", {"command": "ls"})]], ids=["text", "with call"])
async def test_the_first_token_waits_for_nothing(proxy, provider, form, calls):
    """The upstream goes on only once the client has the text, so no delay can hide here."""
    seen = asyncio.Event()

    def pause_after_text(chunks):
        first = next(i for i, chunk in enumerate(chunks) if b"Hello" in chunk) + 1
        return Raw([*chunks[:first], seen, *chunks[first:]])

    provider.script = [Say("Hello", calls, edit=pause_after_text)]
    async with proxy.http.post(
        f"{proxy.url}/v1{form.path}", json=form.body(stream=True)
    ) as response:
        early = await asyncio.wait_for(response.content.readuntil(b"Hello"), 2)
        seen.set()
        assert form.read(early + await response.read()).calls == calls


@pytest.mark.parametrize("channel", ["text", "reasoning"])
async def test_runaway_text_is_cut_off(proxy, provider, form, channel):
    never_ending = Say(
        **{channel: "I will now try again. " * 600}, edit=lambda chunks: Raw([*chunks[:-4], 60])
    )
    provider.script = [never_ending]
    answer = await proxy.ask(form=form, stream=True)
    assert "runaway_text" in answer.text
    assert answer.finish == "stop"
    await until(provider.received[0].finished.is_set)
    assert (proxy.records[0].estimated, proxy.records[0].outcome) == (True, "stopped")


async def test_a_runaway_write_is_cut_off(proxy, provider, form):
    write = ("write", {"filePath": "a", "content": "I will now try again. " * 6000})
    provider.script = [Say(calls=[write], piece=99, edit=lambda chunks: Raw([*chunks[:-6], 60]))]
    answer = await proxy.ask(form=form, stream=True)
    assert ("runaway_text" in answer.text, answer.calls) == (True, [])


async def test_upstream_errors_keep_status_and_retry_after(proxy, provider, ask):
    limited = {"error": {"code": 429, "message": "Slow down"}}
    policy = {"error": {"code": 404, "message": "No endpoints found matching your data policy"}}
    provider.script = [
        as_json(limited, 429, **{"Retry-After": "7"}),
        as_json(policy, 404),
        Raw([b"<h1>Bad gateway</h1>"], 502, "text/html"),
        Raw([], 307, headers={"Location": f"{provider.url}/chat/completions"}),
    ]
    first, second, third, fourth = [await ask(proxy) for _ in range(4)]
    assert (first.status, first.headers["Retry-After"], first.error) == (429, "7", limited["error"])
    assert (second.status, second.reason) == (404, "no_zdr_endpoint")
    assert (third.status, "Bad gateway" in third.error["message"]) == (502, True)
    assert (fourth.reason, len(provider.received)) == ("upstream_redirect", 4)
    assert await proxy.metric("cost_usd_total") == 0


async def test_own_server(start, another_provider, provider, ask):
    local = await another_provider()
    proxy = await start(routes={"ollama": {"base_url": local.url}})
    headers = OPENCODE | {"Authorization": "Bearer sk-or-clients"}
    assert (
        await ask(proxy, headers, model="ollama/qwen3", provider={"sort": "price"})
    ).text == "done"
    [sent] = local.received
    assert (sent.body["model"], "provider" in sent.body) == ("qwen3", False)
    assert "Authorization" not in sent.headers
    assert not provider.received


async def test_error_shapes(proxy, form):
    body = json.loads((await proxy.ask(form=form, model="opencode/x")).raw)
    assert body.get("type") == ("error" if form is MESSAGES else None)
    assert body["error"]["type"] == (
        "permission_error" if form is MESSAGES else "invalid_request_error"
    )
