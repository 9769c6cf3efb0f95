"""The quick way through text events against the full parser, on events built to confuse it."""

import json
import random

import pytest

from proxy.dialects import template
from tests.dialects.test_replies import chat, relay
from tests.support.formats import CHAT
from tests.support.provider import sse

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


def both_ways(events, monkeypatch):
    chunks = [sse(event.encode()) for event in events] + chat(finish="stop")

    def block(calls):
        return ["blocked"] * len(calls)

    quick = [relay(CHAT, pieces, block)[0] for pieces in (chunks, [b"".join(chunks)])]
    with monkeypatch.context() as patch:
        patch.setattr(template, "learn", lambda *_: None)
        return quick, relay(CHAT, chunks, block)[0]


def test_a_call_under_a_key_that_a_later_one_overrides(monkeypatch):
    first = '{"choices":[{"index":0,"delta":{"content":"\\u0000probe","tool_calls":' + CALLS + "},"
    events = [first + key + ':{"content":"\\u0064elta"}}]}' for key in ('"delta"', '"x"')]
    quick, full = both_ways(events, monkeypatch)
    assert quick == [full, full]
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
def test_both_ways_agree_and_release_nothing(seed, monkeypatch):
    choose, learned, learn = random.Random(seed), [], template.learn
    monkeypatch.setattr(template, "learn", lambda *given: learned.append(t := learn(*given)) or t)
    strings = TEXTS + [key for keys in KEYS.values() for key in keys]
    for _ in range(500):
        tokens = random_event(choose)
        places = [place for place, token in enumerate(tokens) if token in strings]
        events = ["".join(tokens)]
        for place in choose.choices(places, k=4):
            events.append("".join([*tokens[:place], choose.choice(strings), *tokens[place + 1 :]]))
        quick, full = both_ways(events, monkeypatch)
        assert quick == [full, full], events
        assert not unjudged_calls(full), events
    assert sum(map(bool, learned)) > 100  # or the quick way was never taken


def test_reasoning_that_is_sent_twice_over(monkeypatch):
    def thought(text, copy):
        details = [{"type": "reasoning.text", "text": copy}]
        delta = {"content": "", "reasoning": text, "reasoning_details": details}
        return json.dumps({"choices": [{"index": 0, "delta": delta}]})

    pairs = [("a", "a"), ("bc", "bc"), ("de", "fg"), ("h", "ijk"), ('"', '"'), (1, 1), ("z", "z")]
    events = [thought(*pair) for pair in pairs]
    found, read = [], template.Template.text_of_frame
    monkeypatch.setattr(
        template.Template, "text_of_frame", lambda *given: found.append(t := read(*given)) or t
    )
    quick, full = both_ways(events[:2] + events, monkeypatch)
    assert quick == [full, full]
    assert "bc" in found and "de" not in found
