"""What works on a direct connection, however untidy, works through the proxy."""

import json

import pytest

from tests.support import untidy
from tests.support.formats import CHAT, FORMATS, MESSAGES, RESPONSES, events_in
from tests.support.product import lenient_json
from tests.support.provider import COST, MODEL, Raw, Say, as_json, sse

LS = {"command": "ls"}
OVERFLOW = {"code": "context_length_exceeded", "message": "The prompt is too long"}
every_format = pytest.mark.parametrize("form", FORMATS, ids=repr)


@pytest.mark.parametrize(("form", "case"), untidy.CASES, ids=str)
async def test_the_call_runs_once(proxy, provider, form, case):
    provider.script = [untidy.play(form, case, "bash", LS)]
    answer = await proxy.ask(form=form, stream=True)
    assert (answer.calls, answer.finish) == ([("bash", LS)], "calls")
    assert json.dumps(answer.text).startswith(json.dumps(untidy.TEXT)[:-1])
    if case == "usage_after_done":
        assert events_in(answer.raw)[-1]["usage"]["cost"] == proxy.records[0].cost == COST
    if case == "unknown_fields":
        assert b'"thought_signature":"SIGNED"' in answer.raw and b"other" not in answer.raw


@every_format
async def test_a_character_split_between_two_pieces_of_arguments(proxy, provider, form):
    provider.script = [Say(calls=[("bash", '{"command":"\ud83d\ude00"}')], piece=1)]
    assert (await proxy.ask(form=form, stream=True)).calls == [("bash", {"command": "😀"})]


def interleaved(form):
    """[thinking, call, thinking, call], whole and as events."""
    key, parts = ("output_index", "output") if form is RESPONSES else ("index", "content")
    says = (Say(calls=[("bash", {"command": n})], reasoning=f"thought {n}") for n in "ab")
    (whole, first), (more, second) = (getattr(say, form.path[1:])() for say in says)
    whole[parts] += more[parts]
    later = [event | {key: event[key] + 2} for event in second[1:-2]]
    return whole, [*first[:-2], *later, *first[-2:]]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("form", [RESPONSES, MESSAGES], ids=repr)
async def test_signed_thinking_keeps_its_place(proxy, provider, form, stream):
    whole, events = interleaved(form)
    provider.script = [Raw(list(map(sse, events))) if stream else as_json(whole)]
    answer = await proxy.ask(form=form, stream=stream)
    if stream:
        starts = [e for e in events_in(answer.raw) if e["type"].endswith(("k_start", "item.added"))]
        parts = [event.get("item") or event["content_block"] for event in starts]
    else:
        parts = json.loads(answer.raw)["output" if form is RESPONSES else "content"]
    assert [part["type"] for part in parts] == [
        part["type"] for part in whole.get("output") or whole["content"]
    ]
    assert len(answer.calls) == 2 and "thought b" in answer.assembled


@pytest.mark.parametrize(
    ("form", "reply"),
    [
        (
            CHAT,
            Raw([sse({"choices": [{"delta": {}, "finish_reason": "error", "error": OVERFLOW}]})]),
        ),
        (
            CHAT,
            as_json({"choices": [{"message": {}, "finish_reason": "error", "error": OVERFLOW}]}),
        ),
        *((form, Raw([b"error: %b\n\n" % json.dumps(OVERFLOW).encode()])) for form in FORMATS),
        *((form, Raw([json.dumps({"error": OVERFLOW}).encode()])) for form in FORMATS),
        *(
            (
                RESPONSES,
                Raw(
                    [
                        sse(
                            {
                                "type": kind,
                                "response": {
                                    "error": OVERFLOW | {"code": "server_error"},
                                    "error_type": OVERFLOW["code"],
                                },
                            }
                        )
                    ]
                ),
            )
            for kind in ("response.failed", "response.completed")
        ),
    ],
)
async def test_the_upstreams_own_error_arrives(proxy, provider, form, reply):
    provider.script = [reply]
    answer = await proxy.ask(form=form, stream=reply.content_type != "application/json")
    assert answer.error.items() >= OVERFLOW.items()


@every_format
async def test_json_that_javascript_writes(proxy, provider, form):
    assert (await proxy.ask(form=form, history=["cut \ud83d"], seed=2**70)).status == 200
    assert (await proxy.ask(form=form, seed=-(2**63) - 1)).status == 200
    assert [sent.body["seed"] for sent in provider.received] == [2**70, -(2**63) - 1]
    assert "cut \\ufffd" in provider.received[0].text


async def test_commas_in_a_string_are_no_values(proxy, monkeypatch):
    monkeypatch.setattr(lenient_json, "MAX_VALUES", 100_000)
    monkeypatch.setattr(lenient_json, "LARGE_BYTES", 0)
    assert (await proxy.ask(history=['1,"a,b",[{\\\n' * 100_000])).status == 200
    assert (await proxy.ask(history=["\\"], stop=[""] * 100_000)).reason == "body_too_large"


async def test_fields_and_items_of_the_newest_api(start, provider):
    proxy = await start(tools={"profile": "mine", "profiles": {"mine": {"deny": ["bash"]}}})
    offered = {"type": "additional_tools", "role": "developer"}
    items = [
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
        {"type": "compaction_trigger"},
        offered | {"tools": [RESPONSES.tool("read"), RESPONSES.tool("bash")]},
    ]
    await proxy.ask({"model": MODEL, "input": items, "stop": ["x"]}, RESPONSES)
    await proxy.ask(modalities=["text"])
    responses, chat = (sent.body for sent in provider.received)
    assert responses["input"] == [*items[:2], offered | {"tools": [RESPONSES.tool("read")]}]
    assert (responses["stop"], chat["modalities"]) == (["x"], ["text"])

    search = {"type": "web_search_20250305", "name": "web_search"}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": search}}
    for form, body in (
        (RESPONSES, {"model": MODEL, "input": [offered | {"tools": [search]}]}),
        (MESSAGES, {"model": MODEL, "messages": [{"role": "system", "content": [added]}]}),
    ):
        assert (await proxy.ask(body, form)).reason == "server_tool"


@every_format
async def test_a_tool_is_sent_in_its_plain_form(proxy, provider, form):
    tool = form.tool("read")
    tool.pop("type", None)
    tool.get("function", tool)["defer_loading"] = True
    await proxy.ask(form.body() | {"tools": [tool]}, form)
    assert provider.received[0].body["tools"] == [form.tool("read")]
    assert proxy.records[0].dropped == ["defer_loading"]
