"""Streams as real servers have been seen to send them. Each says "Hi 😀" and makes one call."""

import json

from tests.support.formats import CHAT, MESSAGES, RESPONSES
from tests.support.provider import Raw, Say, sse

TEXT, DONE = "Hi 😀", b"[DONE]"
CASES = {}  # (format, name): a function from the tidy events and the call's arguments to a reply


def untidy(*forms):
    def register(change):
        CASES.update({(form, change.__name__): change for form in forms})

    return register


def play(form, name, tool, arguments):
    say = Say(TEXT, [(tool, arguments)], piece=1000)
    events = getattr(say, form.path.rpartition("/")[2])()[1]
    changed = CASES[form, name](events, tool, json.dumps(arguments))
    return changed if isinstance(changed, Raw) else Raw(list(map(sse, changed)))


def then(events, **part):
    """One more delta for the call at index 0, before the finish."""
    delta = {"tool_calls": [{"index": 0} | part]}
    return [*events[:-3], events[0] | {"choices": [{"index": 0, "delta": delta}]}, *events[-3:]]


def with_text(events, *pieces):
    """The event that holds the text, once for each piece of JSON that is put in its place."""
    chunks, whole = list(map(sse, events)), json.dumps(TEXT).encode()
    at = next(place for place, chunk in enumerate(chunks) if whole in chunk)
    return Raw([*chunks[:at], *(chunks[at].replace(whole, p) for p in pieces), *chunks[at + 1 :]])


@untidy(CHAT, RESPONSES, MESSAGES)
def tidy(events, tool, arguments):
    return events


@untidy(CHAT)
def call_again_with_no_id(events, tool, arguments):
    return then(events, function={"name": tool, "arguments": arguments})


@untidy(CHAT)
def arguments_again(events, tool, arguments):
    return then(events, function={"arguments": arguments})


@untidy(CHAT)
def arguments_again_in_pieces(events, tool, arguments):
    first = then(events, function={"arguments": arguments[:5]})
    return then(first, function={"arguments": arguments[5:]})


@untidy(CHAT)
def empty_arguments_after(events, tool, arguments):
    return then(events, function={"arguments": "{}"})


@untidy(CHAT)
def empty_delta_with_a_new_id(events, tool, arguments):
    return then(events, id="new", type="function", function={"arguments": ""})


@untidy(CHAT)
def name_again_with_a_new_id(events, tool, arguments):
    return then(events, id="new", type="function", function={"name": tool, "arguments": ""})


@untidy(CHAT)
def arguments_again_as_a_string(events, tool, arguments):
    return then(events, function={"arguments": json.dumps(arguments)})


@untidy(CHAT)
def new_id_and_name_on_each_fragment(events, tool, arguments):
    events = [*events[:-4], *events[-3:]]
    for at in range(0, len(arguments), 4):
        events = then(
            events, id=f"id{at}", function={"name": tool, "arguments": arguments[at : at + 4]}
        )
    return events


@untidy(CHAT)
def last_fragment_named_null(events, tool, arguments):
    return then(events, id="null", function={"name": "null", "arguments": ""})


@untidy(CHAT)
def empty_second_choice(events, tool, arguments):
    empty = {"index": 1, "delta": {"content": ""}, "finish_reason": "stop"}
    doubled = [event | {"choices": [*event["choices"], empty]} for event in events[:-1]]
    return [events[0] | {"choices": [empty]}, *doubled, DONE]


@untidy(CHAT)
def unknown_fields(events, tool, arguments):
    return then(events, thought_signature="SIGNED", input="other", function={"arguments": ""})


@untidy(CHAT, RESPONSES, MESSAGES)
def no_finish_reason(events, tool, arguments):
    endings = ('"finish_reason": "tool', '"response.completed"', '"message_delta"')
    return [e for e in events if e == DONE or not any(end in json.dumps(e) for end in endings)]


@untidy(CHAT)
def usage_after_done(events, tool, arguments):
    return Raw([*map(sse, events[:-2]), sse(DONE), 0.05, sse(events[-2])])


@untidy(CHAT, RESPONSES, MESSAGES)
def labelled_as_json(events, tool, arguments):
    return Raw(list(map(sse, events)), content_type="application/json")


@untidy(CHAT, RESPONSES, MESSAGES)
def split_character(events, tool, arguments):
    return with_text(events, rb'"Hi \ud83d"', rb'"\ude00"')


@untidy(CHAT, RESPONSES, MESSAGES)
def invalid_utf8(events, tool, arguments):
    return with_text(events, json.dumps(TEXT).encode(), b'"\xff"')


@untidy(RESPONSES)
def arguments_only_at_their_end(events, tool, arguments):
    return [e for e in events if e == DONE or not e["type"].endswith("arguments.delta")]


@untidy(MESSAGES)
def empty_object_before(events, tool, arguments):
    empty = events[-4] | {"delta": {"type": "input_json_delta", "partial_json": "{}"}}
    return [*events[:-4], empty, *events[-4:]]
