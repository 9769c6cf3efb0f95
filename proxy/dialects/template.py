"""A quick, exact way to recognise an event that differs from an earlier one only in its text.

Nearly all of a stream is such events. One that is the same bytes around one valid JSON string has
the same structure, so only that string needs parsing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

_PROBE = "\x00probe"


class Template(NamedTuple):
    head: bytes
    tail: bytes


def learn(data: bytes, text: str, text_in: Callable[[Any], Any]) -> Template | None:
    """The bytes around an event's text. `text_in` finds the text in a parsed event."""
    head, found, tail = data.rpartition(orjson.dumps(text))
    if not found or text == _PROBE:
        return None
    try:  # the same string may also stand elsewhere, so prove that this is the place
        is_the_place = text_in(orjson.loads(head + orjson.dumps(_PROBE) + tail)) == _PROBE
    except (LookupError, TypeError, ValueError):
        return None
    return Template(head, tail) if is_the_place else None


def texts_of(template: Template, events: list[bytes], start: int) -> list[str]:
    """The text of each event from `start` on, up to the first that does not fit."""
    head, tail = template
    begin, end, loads = len(head), -len(tail), orjson.loads
    texts: list[str] = []
    try:
        for position in range(start, len(events)):
            data = events[position]
            if data[:begin] != head or data[end:] != tail:
                break
            if (text := loads(data[begin:end])).__class__ is not str:
                break
            texts.append(text)
    except orjson.JSONDecodeError:
        pass
    return texts
