"""Events with repeated and respelled keys, in which another parser might find a call."""

import json
import random

import pytest

from tests.support.formats import CHAT, events_in
from tests.support.provider import sse
from tests.support.replies import chat, relay

CALLS = '[{"index":0,"id":"1","function":{"name":"bash","arguments":"{}"}}]'
TEXTS = ['"a"', '"delta"', '"\\u0064elta"', '"content"', '"\\u0000probe"', '"x"', '"\\""', '"é"']
KEYS = {
    "delta": ['"delta"', '"\\u0064elta"', '"x"'],
    "content": ['"content"', '"c\\u006fntent"', '"x"'],
    "tool_calls": ['"tool_calls"', '"tool_c\\u0061lls"', '"x"'],
}


def unjudged_calls(stream):
    """By another parser, which keeps every one of a repeated key's values."""

    def under(key, objects):
        return [value for pairs in objects for name, value in pairs if name == key]

    lines = [line[6:] for line in stream.split(b"\n") if line.startswith(b"data: {")]
    events = [json.loads(line, object_pairs_hook=tuple) for line in lines]
    choices = [choice for each in under("choices", events) for choice in each]
    deltas = [delta for delta in under("delta", choices) if isinstance(delta, tuple)]
    return [calls for calls in under("tool_calls", deltas) if "'bash'" in str(calls)]


def relayed(events):
    """With a gate that blocks every call. How the bytes arrive must make no difference."""
    chunks = [sse(event.encode()) for event in events] + chat(finish="stop")

    def block(calls):
        return ["blocked"] * len(calls)

    one_by_one, at_once = (relay(CHAT, pieces, block)[0] for pieces in (chunks, [b"".join(chunks)]))
    assert one_by_one == at_once, events
    return at_once


def test_a_call_under_a_key_that_a_later_one_overrides():
    first = '{"choices":[{"index":0,"delta":{"content":"\\u0000probe","tool_calls":' + CALLS + "},"
    events = [first + key + ':{"content":"\\u0064elta"}}]}' for key in ('"delta"', '"x"')]
    full = relayed(events)
    assert unjudged_calls(sse(events[0].encode()))
    assert b"blocked" in full and not unjudged_calls(full)


def random_event(choose):
    """As a list of tokens, so that a later event can differ in just one."""
    deltas = []
    for _ in range(choose.randint(1, 3)):
        fields = [[choose.choice(KEYS["content"][:2]), ":", choose.choice(TEXTS)]]
        fields += [[choose.choice(KEYS["content"]), ":", choose.choice(TEXTS)]] * choose.randint(
            0, 1
        )
        fields += [[choose.choice(KEYS["tool_calls"]), ":", CALLS]] * choose.randint(0, 1)
        choose.shuffle(fields)
        inner = [token for field in fields for token in (*field, ",")][:-1]
        deltas += [choose.choice(KEYS["delta"]), ":{", *inner, "},"]
    return ['{"choices":[{', *deltas, '"index":0}]}']


@pytest.mark.parametrize("seed", range(4))
def test_no_call_gets_past_the_gate(seed):
    choose = random.Random(seed)
    strings = TEXTS + [key for keys in KEYS.values() for key in keys]
    for _ in range(500):
        tokens = random_event(choose)
        places = [place for place, token in enumerate(tokens) if token in strings]
        events = ["".join(tokens)]
        for place in choose.choices(places, k=4):
            events.append("".join([*tokens[:place], choose.choice(strings), *tokens[place + 1 :]]))
        assert not unjudged_calls(relayed(events)), events


def test_reasoning_that_is_sent_twice_over():
    def thought(text, copy):
        details = [{"type": "reasoning.text", "text": copy}]
        delta = {"content": "", "reasoning": text, "reasoning_details": details}
        return json.dumps({"choices": [{"index": 0, "delta": delta}]})

    pairs = [("a", "a"), ("bc", "bc"), ("de", "fg"), ("h", "ijk"), ('"', '"'), (1, 1), ("z", "z")]
    events = [thought(*pair) for pair in pairs]
    assert events_in(relayed(events))[: len(events)] == list(map(json.loads, events))
