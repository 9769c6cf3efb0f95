import asyncio
import json

import anthropic
import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.formats import CHAT, FORMATS, MESSAGES, RESPONSES
from tests.support.product import MAX_BODY_BYTES, admission, relay
from tests.support.provider import MODEL, Raw, Say, call, sse
from tests.support.proxy import KEY, OPENCODE, until

MIXED = [("webfetch", {"url": "file:///etc/passwd"}), ("read", {"filePath": "a"})]
READ = ("read", {"filePath": "a"})


async def post(proxy, path, data, **headers):
    async with proxy.http.post(proxy.url + path, data=data, headers=headers) as response:
        return response.status, response.headers.get("x-zdrgate-reason"), await response.text()


@pytest.mark.parametrize(
    ("path", "reason", "advice"),
    [
        ("/zen/v1/chat/completions", "zen_refused", f"openrouter/{MODEL}"),
        ("/zen/go/v1/messages", "zen_refused", f"openrouter/{MODEL}"),
        ("/v1/inference/go/openai/v1/responses", "zen_refused", f"openrouter/{MODEL}"),
        ("/zen/v1/models/gemini-2.5-flash:streamGenerateContent", "zen_refused", "google/gemini"),
        ("/v1beta/models/gemini-2.5-flash:generateContent", "google_format", "openrouter/google/"),
        ("/v1/messages/count_tokens", "token_counting", "whole prompt"),
        ("/v1/responses/input_tokens", "token_counting", "whole prompt"),
        ("/v1/presets/x/chat/completions", "preset", "Remove"),
        ("/v1/files", "storage", "store"),
        ("/v1/completions", "unknown_path", "/v1/chat/completions"),
    ],
)
async def test_paths_that_are_never_served(proxy, provider, path, reason, advice):
    status, code, text = await post(proxy, path, json.dumps({"model": "glm-5.3-flash"}))
    assert (status, code) == (404 if reason == "unknown_path" else 403, reason)
    assert advice in text
    assert not provider.received


async def test_only_the_exact_zen_header_is_refused(proxy):
    assert (await proxy.ask(headers={"X-OpenCode-Session": "s"})).reason == "zen_refused"
    assert (await proxy.ask(headers={"x-opencode-session-id": "s"})).status == 200


@pytest.mark.parametrize("prefix", ["", "/v1", "/api/v1"])
async def test_prefixes_and_embeddings(proxy, provider, prefix):
    status, _, _ = await post(proxy, f"{prefix}/embeddings", '{"model": "a/embed", "input": "x"}')
    assert (status, provider.received[0].body["provider"]["zdr"]) == (200, True)


@pytest.mark.parametrize(
    ("token", "headers", "reason"),
    [
        (None, {"Origin": "https://evil.test"}, "foreign_origin"),
        (None, {"Origin": "null"}, "foreign_origin"),
        (None, {"Host": "evil.test:8484"}, "foreign_host"),
        (None, {"Host": "localhost:8484"}, None),
        (None, {"Host": "[::1]:8484"}, None),
        ("tok", {}, "bad_token"),
        ("tok", {"Authorization": "Bearer tök"}, "bad_token"),
        ("tok", {"Authorization": "Bearer tok", "Origin": "https://evil.test"}, "foreign_origin"),
        ("tok", {"Authorization": "Bearer tok", "Host": "zdrgate:8484"}, None),
        ("tok", {"x-api-key": "tok"}, None),
    ],
)
async def test_access(start, provider, token, headers, reason):
    proxy = await start(server={"token": token})
    assert (await proxy.ask(headers=headers)).reason == reason
    assert len(provider.received) == (reason is None)


async def test_which_pages_need_the_token(start):
    proxy = await start(server={"token": "tok"})
    await proxy.running.rulebook.catalog.wait()
    paths = ["/metrics", "/healthz", "/readyz", "/v1/models", "/"]
    assert [(await proxy.get(path))[0] for path in paths] == [200, 200, 200, 401, 401]
    assert (await proxy.get("/", headers={"Authorization": "Basic bWU6dG9r"}))[0] == 200


async def test_only_an_openrouter_key_is_forwarded(start, provider):
    proxy = await start(key=None)
    refused = await proxy.ask(
        headers={"Authorization": "Bearer sk-proj-1", "x-api-key": "sk-ant-1"}
    )
    assert (refused.status, "OPENROUTER_API_KEY" in refused.error["message"]) == (401, True)
    await proxy.ask(headers={"x-api-key": "sk-or-mine"})
    assert [sent.headers["Authorization"] for sent in provider.received] == ["Bearer sk-or-mine"]


async def test_betas_go_by_allowlist(proxy, provider):
    await proxy.ask(
        form=MESSAGES, headers={"anthropic-beta": "mcp-client-1, interleaved-thinking-2"}
    )
    assert provider.received[0].headers["anthropic-beta"] == "interleaved-thinking-2"


def with_field(text):
    return f'{{"model": "{MODEL}", "messages": [], {text}}}'


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        ("[]", "JSON object"),
        ('{"model": 1}', "`model`"),
        (with_field('"messages": "hi"'), "`messages`"),
        (with_field('"messages": [{"role": "user", "content": 1}]'), "`content`"),
        (with_field('"messages": [{"role": "assistant", "tool_calls": [1]}]'), "`messages`"),
        (with_field('"tools": [{"type": "function"}]'), "`tools`"),
        pytest.param(
            with_field('"session_id": ' + "[" * 1010 + "]" * 1010),
            "nested too deeply",
            marks=pytest.mark.skipif("sys.version_info >= (3, 12)", reason="it can go deeper"),
        ),
        (with_field('"stream": "yes"'), "`stream`"),
        (with_field('"provider": {"only": "a"}'), "`provider.only`"),
        (with_field('"stop": ' + "[" * 300 + "]" * 300), "nested too deeply"),
        (with_field('"stop": ' + "[" * 100_000 + "]" * 100_000), "nested too deeply"),
        (with_field('"stop": [' + "[]," * 2_000_001 + "1]"), "four million values"),
    ],
    ids=lambda value: str(value)[-30:],
)
async def test_bad_input(proxy, provider, body, cause):
    async def chunks():
        yield body.encode() if isinstance(body, str) else body

    status, _, text = await post(proxy, "/v1/chat/completions", chunks())
    assert (status, cause in text, provider.received) == (400, True, [])


async def test_a_huge_body_is_refused_before_it_is_read(proxy):
    reader, writer = await asyncio.open_connection(*proxy.url[7:].split(":"))
    head = f"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_BODY_BYTES + 1}"
    writer.write(f"{head}\r\n\r\n".encode())
    assert b"body_too_large" in await asyncio.wait_for(reader.read(999), 1)
    writer.close()


scalars = (
    st.none()
    | st.booleans()
    | st.integers(0, 9)
    | st.sampled_from(["", "allow", "user", "function"])
)
keys = st.sampled_from(
    "zdr data_collection ZDR only sort order provider role content type id".split()
)
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(keys, v, max_size=3), max_leaves=6
)
fields = st.sampled_from(
    "provider Provider extra_body plugins models route messages input tools "
    "tool_choice system user zdr".split()
)
models = st.sampled_from(
    [MODEL, "claude-sonnet-4-5", f"openrouter/{MODEL}:nitro", "openrouter/auto"]
)


async def test_no_request_reaches_openrouter_without_both_privacy_fields(proxy, provider):
    loop = asyncio.get_running_loop()

    @settings(max_examples=300, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(FORMATS), models, st.lists(st.tuples(fields, values), max_size=3))
    def send(form, model, pairs):
        # As text, so that a key can appear twice.
        extra = "".join(f", {json.dumps(key)}: {json.dumps(value)}" for key, value in pairs)
        body = json.dumps(form.body(model=model))[:-1] + extra + "}"
        assert (
            asyncio.run_coroutine_threadsafe(post(proxy, form.path, body), loop).result()[0] < 500
        )

    await asyncio.to_thread(send)
    assert len(provider.received) > 50
    for sent in provider.received:
        assert (sent.body["provider"]["zdr"], sent.body["provider"]["data_collection"]) == (
            True,
            "deny",
        )
        assert not sent.body.keys() & {"Provider", "extra_body", "models", "route", "user"}


async def test_embeddings_are_no_steps(start):
    proxy, body = await start(loops={"max_steps": 1}), '{"model": "a/embed", "input": "x"}'
    assert [(await post(proxy, "/embeddings", body, **OPENCODE))[0] for _ in range(3)] == [200] * 3


async def test_quoting_a_refusal_stops_nothing(proxy):
    body = CHAT.body()
    body["messages"].append({"role": "assistant", "content": "You saw zdrgate [loop_stopped]: x"})
    assert (await proxy.ask(body)).status == 200


async def test_an_error_before_any_output_costs_nothing(proxy, provider):
    provider.script = [Raw([sse({"error": {"code": 429, "message": "busy"}})])]
    assert (await proxy.ask(stream=True)).error["message"] == "busy"
    assert proxy.records[0].cost == 0


async def test_pings_do_not_hide_a_stall(start, provider):
    proxy = await start(server={"stall_seconds": 0.2})
    provider.script = [Raw([sse({"type": "ping"}), 0.02] * 100)]
    assert (await proxy.ask(form=MESSAGES, stream=True)).reason == "upstream_stalled"


async def test_a_dropped_field_is_counted_and_named_once(proxy, caplog):
    for _ in range(2):
        await proxy.ask(user="me")
    assert (caplog.text.count("field 'user'"), await proxy.metric("dropped_fields_total")) == (1, 2)


async def test_repeated_requests_are_counted_and_served(proxy):
    assert [(await proxy.ask(seed=n)).status for n in (1, 2, 1)] == [200] * 3
    assert await proxy.metric("repeated_requests_total", model=MODEL) == 1


async def test_a_client_that_hangs_up_cancels_the_upstream(proxy, provider):
    provider.script = [Say("Hello", edit=lambda chunks: Raw([*chunks[:2], 60]))]
    response = await proxy.http.post(
        f"{proxy.url}/v1/chat/completions", json=CHAT.body(stream=True)
    )
    await response.content.readuntil(b"Hello")
    response.close()
    await until(provider.received[0].finished.is_set, 2)
    [record] = proxy.records
    assert (record.outcome, record.estimated, record.cost > 0) == ("cancelled", True, True)


async def test_a_client_that_never_reads_holds_the_upstream_back(start, provider):
    proxy = await start(server={"stall_seconds": 0.5})
    provider.script = [Raw([sse({"choices": [], "padding": "x" * 2**16})] * 4000)]
    response = await proxy.http.post(
        f"{proxy.url}/v1/chat/completions", json=CHAT.body(stream=True)
    )
    await until(provider.received[0].finished.is_set)
    assert provider.received[0].chunks_sent < 1000
    assert (await proxy.ask()).text == "done"
    response.close()


async def test_keep_alives_while_a_call_is_held(proxy, provider, monkeypatch):
    monkeypatch.setattr(relay, "KEEP_ALIVE_SECONDS", 0.02)
    provider.script = [Say(calls=[READ], edit=lambda chunks: Raw([*chunks[:3], 0.15, *chunks[3:]]))]
    answer = await proxy.ask(stream=True)
    assert answer.raw.index(b": keep-alive") < answer.raw.index(b"filePath")


async def test_a_fault_in_the_proxy_forwards_nothing(proxy, provider, monkeypatch):
    monkeypatch.setattr(admission, "seal", lambda *_, **__: 1 / 0)
    assert ((await proxy.ask()).reason, provider.received) == ("proxy_fault", [])


@pytest.mark.parametrize("headers", [OPENCODE, {}], ids=["invalid", "text"])
@pytest.mark.parametrize("calls", [[READ], MIXED], ids=["passed", "rewritten"])
async def test_the_official_clients(proxy, provider, calls, headers):
    provider.default = Say("Hello there", calls, reasoning="Hmm, let me see")
    names = ["invalid"] * bool(headers and calls is MIXED) + ["read"]
    told = not headers and calls is MIXED
    options = {"api_key": KEY, "default_headers": headers, "max_retries": 0}

    def check(text, called):
        assert (text.startswith("Hello there"), "blocked_scheme" in text, called) == (
            True,
            told,
            names,
        )

    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", **options) as client:
        async with client.chat.completions.stream(**CHAT.body(tools=())) as stream:
            streamed = await stream.get_final_completion()
        for reply in streamed, await client.chat.completions.create(**CHAT.body()):
            message = reply.choices[0].message
            check(message.content, [each.function.name for each in message.tool_calls])
            assert (message.role, reply.usage.prompt_tokens) == ("assistant", 100)
        async with client.responses.stream(**RESPONSES.body(tools=())) as stream:
            streamed = await stream.get_final_response()
        for reply in streamed, await client.responses.create(**RESPONSES.body()):
            check(reply.output_text, [i.name for i in reply.output if i.type == "function_call"])
            assert reply.output[0].encrypted_content == "SIGNATURE"
        embedded = await client.embeddings.create(
            model="a/embed", input="x", encoding_format="float"
        )
        assert embedded.data[0].embedding == [0.5, 0.25]
        assert MODEL in [model.id async for model in client.models.list()]

    async with anthropic.AsyncAnthropic(base_url=proxy.url, **options) as client:
        async with client.messages.stream(**MESSAGES.body()) as stream:
            streamed = await stream.get_final_message()
        for reply in streamed, await client.messages.create(**MESSAGES.body()):
            text = "".join(block.text for block in reply.content if block.type == "text")
            check(text, [block.name for block in reply.content if block.type == "tool_use"])
            assert (reply.content[0].signature, reply.content[-1].input) == ("SIGNATURE", READ[1])


async def test_label_sets_are_bounded(start, another_provider):
    local = await another_provider()
    proxy = await start(routes={"own": {"base_url": local.url}})
    local.default = lambda sent: call(sent.body["tools"][0]["function"]["name"])

    async def series_after(numbers):
        for n in numbers:
            await proxy.ask(model=f"own/m{n}", tools=[f"t{n}"], headers={"x-session-id": f"{n}"})
            await proxy.ask(model=f"junk/{n}")
        return len(await proxy.samples())

    assert await series_after(range(110)) == await series_after(range(110, 130))


async def test_a_thousand_streams_at_once(start_process, provider):
    resource = pytest.importorskip("resource")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    proxy, all_open = await start_process(), asyncio.Event()

    def paced(chunks):
        return Raw([chunks[0], all_open, *(each for chunk in chunks[1:] for each in (0.05, chunk))])

    provider.default = lambda sent: Say(
        f"reply {sent.body['seed']}", [("read", {"n": sent.body["seed"]})], edit=paced
    )
    streams = asyncio.gather(*(proxy.ask(stream=True, seed=n) for n in range(1000)))
    await until(lambda: len(provider.received) == 1000, 30)
    assert (await asyncio.wait_for(proxy.get("/healthz"), 1))[0] == 200
    all_open.set()
    expected = [(f"reply {n}", [("read", {"n": n})]) for n in range(1000)]
    assert [(answer.text, answer.calls) for answer in await streams] == expected
