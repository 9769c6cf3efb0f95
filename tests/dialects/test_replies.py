import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.formats import CHAT, FORMATS, MESSAGES, RESPONSES, events_in
from tests.support.product import ToolCall, dialects, events, replies
from tests.support.provider import Say, sse
from tests.support.proxy import SHARED
from tests.support.replies import chat, part, relay

recorded = pytest.mark.skipif(not SHARED.exists(), reason="the recordings are not here")


def each_byte(raw):
    return [raw[i : i + 1] for i in range(len(raw))]


@pytest.mark.parametrize("split", [lambda raw: [raw], each_byte], ids=["whole", "bytes"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_sse_framing(split, end):
    raw = b"\xef\xbb\xbfdata: 1\n\n: note\n\nevent: x\nid: 2\ndata:[2,\ndata: 3]"
    raw += b"\n\n\n\ndata: 4\n\ndata: cut"
    parser = events.Parser()
    found = [data for chunk in split(raw.replace(b"\n", end)) for data in parser.feed(chunk)]
    assert list(map(json.loads, found)) == [1, [2, 3], 4]


@recorded
@pytest.mark.parametrize("split", [lambda raw: [raw], each_byte], ids=["whole", "bytes"])
@pytest.mark.parametrize(
    ("name", "tokens", "cost"),
    [
        ("chat-stream-o3-reasoning", (9, 104), 0.00085),
        ("chat-stream-claude-signature", (43, 36), 0.000669),
        ("chat-stream-canonical-slug-empty-choices", (254, 5), 0.000837),
        ("chat-stream-server-tool", (888, 74), 0.0145476),
        ("chat-stream-error-in-200", (43, 10), 0),
        ("responses-stream-tool-call", (42, 12), 0.000036),
    ],
)
def test_recordings_pass_intact(name, tokens, cost, split):
    raw = (SHARED / f"openrouter/{name}.sse").read_bytes()
    out, served = relay(RESPONSES if name.startswith("responses") else CHAT, split(raw))
    assert events_in(out) == events_in(raw)
    assert out.endswith(b"data: [DONE]\n\n")
    assert ((served.usage.input, served.usage.output), served.usage.cost) == (tokens, cost)


@recorded
def test_the_messages_recording():
    raw = (SHARED / "openrouter/messages-stream-anthropic-thinking.sse").read_bytes()
    out, served = relay(MESSAGES, each_byte(raw))
    assert (events_in(out), served.usage.output) == (events_in(raw), 282)


@recorded
def test_the_unstreamed_recording():
    raw = (SHARED / "openrouter/chat-nonstream-tool-call.json").read_bytes()
    out = dialects.CHAT.reply(list).whole(raw)
    assert CHAT.read(out, stream=False).calls == CHAT.read(raw, stream=False).calls != []
    assert json.loads(out)["usage"] == json.loads(raw)["usage"]


A, B = ("a", {"x": 1}), ("b", {"y": 2})
X, Y = '{"x":1}', '{"y":2}'


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (chat(part("a", '{"x"', id="1"), part(None, ":1}"), part("b", Y, id="2")), [A, B]),
        (chat(part("a", X, id="1", index=0), part("b", Y, id="2", index=0)), [A, B]),
        (chat(part("a", X, index=0), part("a", X, index=0), part("b", Y, index=0)), [A, B]),
        (chat(part("a", X, index=0), part("a", X, index=1)), [A, A]),
        (chat(part("a", X, id="1", index=0), part("a", X, id="2", index=0)), [A, A]),
        (chat(part("a", X, index=0), part("a", Y, index=0)), [A, ("a", {"y": 2})]),
        (chat(part("a", X, index=0), part(None, Y, index=0)), [("a", None)]),
        (chat(part("a", X, index=0), part(None, X[:3], index=0)), [("a", None)]),
        (chat(part("a", '{"x":NaN}')), [("a", None)]),
        (chat(part("a", f'{{"x":{2**70}}}')), [("a", {"x": 2**70})]),
        (chat(part("a", {"x": 2**70 + 1})), [("a", {"x": 2**70 + 1})]),
        (chat(part("a", X, id="1", index=3), part("b", Y, id="1", index=7)), [A, B]),
        (chat(part("a", "{", index=0), part("b", Y, index=1), part("", '"x":1}', index=0)), [A, B]),
        (chat(part(None, '{"x"', index=0), part("a", ":1}", index=0), part("a", "", index=0)), [A]),
        (chat(part("a", '{"x":', id="1", index=0), part(None, "1}", id="2", index=0)), [A]),
        (chat(part("a", {"x": 1}), finish="stop", done=False), [A]),
        (chat(part("a", '{"x":0,"x":1}')), [A]),
        (chat(part("a", "")), [("a", {})]),
        (chat(part("a", ""), finish="length"), [("a", None)]),
        (chat(part("a", X, index=0), part(None, "junk", index=0)), [("a", None)]),
        (chat(part("a", '{"x":"\\ud800"}')), [("a", {"x": "\ufffd"})]),
        (chat(part("a", "[1]")), [("a", None)]),
        (chat(part("a", '{"x":' * 300 + "1" + "}" * 300)), [("a", None)]),
    ],
)
def test_calls_as_real_servers_send_them(stream, expected):
    assert CHAT.read(relay(CHAT, stream)[0]).calls == expected


@pytest.mark.parametrize("finish", ["tool_calls", "eos", "end_turn"])
def test_a_finish_that_would_make_opencode_ask_again(finish):
    assert CHAT.read(relay(CHAT, chat(finish=finish))[0]).finish == "stop"


@pytest.mark.parametrize(
    "choices",
    [
        [{"delta": {"function_call": {"name": "bash"}}}],
        [{"delta": {}}, {"delta": {"tool_calls": [part("bash", X)]}}],
        [{"delta": {}, "message": {"tool_calls": [part("bash", X)]}}],
    ],
)
def test_no_call_slips_through_in_another_shape(choices):
    assert b"bash" not in relay(CHAT, [sse({"choices": choices}), *chat(finish="stop")])[0]


@pytest.mark.parametrize(
    "middles",
    [
        [b'"a", "tool_calls": [{"function": {"name": "bash"}}], "x": "b"'],
        [b'"a', b'b", "c"'],
        [b'"a"}, "delta": {"tool_calls": [{"function": {"name": "bash"}}]', b'"b"'],
    ],
)
def test_an_event_that_only_looks_like_plain_text_is_parsed(middles):
    plain = sse({"choices": [{"delta": {"content": "x"}}]})
    stream = [plain, *(plain.replace(b'"x"', middle) for middle in middles), plain, *chat()]
    whole = relay(CHAT, [b"".join(stream)], lambda calls: ["no"] * len(calls))[0]
    assert whole == relay(CHAT, stream, lambda calls: ["no"] * len(calls))[0]
    assert b"bash" not in whole


def test_signatures_precede_calls_and_usage_is_last():
    signed = {"google": {"thought_signature": "SIG"}}
    stream = chat(part("a", X, extra_content=signed), done=False)
    stream += [sse({"choices": [{"delta": {"reasoning_details": [{"signature": "LATE"}]}}]})]
    stream += [
        sse({"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "usage": {"cost": 1}})
    ]
    late, released, finish, usage = events_in(relay(CHAT, stream)[0])
    assert "LATE" in str(late)
    assert released["choices"][0]["delta"]["tool_calls"][0]["extra_content"] == signed
    assert (finish["choices"][0]["finish_reason"], usage["usage"]) == ("tool_calls", {"cost": 1})


def test_a_byok_reply_costs_the_fee_and_the_providers_charge():
    usage = {"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}
    usage["prompt_tokens_details"] = None
    assert relay(CHAT, [sse({"usage": usage})])[1].usage.cost == 3


@pytest.mark.parametrize("form", [RESPONSES, MESSAGES], ids=repr)
def test_text_after_a_held_call_is_renumbered(form):
    key = "output_index" if form is RESPONSES else "index"
    whole, stream = getattr(Say("after", [A]), form.path[1:])()
    text, call = ([e | {key: 1 - n} for e in stream[:-1] if e.get(key) == n] for n in (0, 1))
    whole.get("output", []).reverse()
    answer = form.read(relay(form, map(sse, [stream[0], *call, *text, *stream[-2:]]))[0])
    assert (answer.text, answer.calls) == ("after", [A])


@pytest.mark.parametrize("usage", [None, {"output_tokens": None}])
def test_endings_that_would_make_opencode_ask_again(usage):
    response = {"usage": usage, "incomplete_details": {"reason": "odd"}}
    out, _ = relay(RESPONSES, [sse({"type": "response.incomplete", "response": response})])
    response = events_in(out)[-1]["response"]
    assert response["usage"] == {"input_tokens": 0, "output_tokens": 0}
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}

    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage}
    ending = events_in(relay(MESSAGES, [sse(ending)])[0])[0]
    assert (ending["delta"]["stop_reason"], ending["usage"]) == ("end_turn", {"output_tokens": 0})


def test_a_call_that_only_the_final_response_shows_is_judged():
    _, stream = Say(calls=[A]).responses()
    out, _ = relay(
        RESPONSES, map(sse, [stream[0], *stream[-2:]]), lambda calls: ["no"] * len(calls)
    )
    assert (RESPONSES.read(out).text, b"function_call" in out) == ("no", False)


@pytest.mark.parametrize(
    ("item", "name"),
    [
        ({"type": "custom_tool_call", "name": "patch", "input": "SECRET"}, "patch"),
        ({"type": "local_shell_call", "action": {"command": ["SECRET"]}}, "local_shell"),
        ({"type": "apply_patch_call", "operation": {"path": "SECRET"}}, "apply_patch"),
    ],
)
def test_other_client_tools_are_gated(item, name):
    item |= {"id": "i", "call_id": "c", "status": "completed"}
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    end = {"type": "response.completed", "response": {"status": "completed", "output": [item]}}
    assert events_in(relay(RESPONSES, map(sse, [done, end]))[0])[-1]["response"]["output"] == [item]
    out, _ = relay(
        RESPONSES, map(sse, [done, end]), lambda c: [ToolCall("c", "invalid", {"tool": c[0].name})]
    )
    assert (RESPONSES.read(out).calls, b"SECRET" in out) == ([("invalid", {"tool": name})], False)


@pytest.mark.parametrize("form", FORMATS, ids=repr)
def test_limits(form, monkeypatch):
    def reason(say):
        return form.read(relay(form, say.render(form.path, True).chunks)[0]).reason

    assert reason(Say(calls=[A] * (replies.MAX_PARTS + 1))) == "reply_too_large"
    monkeypatch.setattr(replies, "MAX_HELD_BYTES", 2000)
    assert reason(Say(calls=[("a", {"x": "y" * 2000})])) == "reply_too_large"
    endless = [b"data: " + b"x" * 2**20] * (events.MAX_EVENT_BYTES // 2**20 + 1)
    assert form.read(relay(form, endless)[0]).reason == "reply_too_large"


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(max_size=12),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=5,
)
calls = st.tuples(
    st.sampled_from(["good", "bad"]), st.dictionaries(st.text(max_size=4), values, max_size=3)
)


@settings(max_examples=100)
@given(
    st.sampled_from(FORMATS),
    st.lists(calls, min_size=1, max_size=4),
    st.integers(1, 30),
    st.randoms(use_true_random=True),
)
def test_what_is_released_is_what_was_judged(form, sent, delta_size, random):
    judged = []

    def judge(held):
        judged.extend((call.name, call.arguments) for call in held)
        return [call if call.name == "good" else "blocked" for call in held]

    texts = [
        (name, json.dumps(arguments, ensure_ascii=random.random() < 0.5))
        for name, arguments in sent
    ]
    raw = b"".join(Say("é", texts, piece=delta_size).render(form.path, True).chunks)
    cuts = sorted(random.sample(range(len(raw)), random.randint(0, 60)))
    out, _ = relay(form, [raw[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)], judge)
    assert judged == sent
    assert form.read(out).calls == [each for each in sent if each[0] == "good"]
    assert b'"name":"bad"' not in out.replace(b" ", b"")
