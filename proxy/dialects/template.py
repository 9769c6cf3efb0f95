"""A quick, exact way to recognise an event that differs from an earlier one only in its text.

Nearly all of a stream is such events. One that is the same bytes around one valid JSON string has
the same structure, so only that string needs parsing.
"""

from collections.abc import Callable, Iterable
from itertools import takewhile
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import orjson

_PROBE = "\x00probe"


class Template(NamedTuple):
    head: bytes
    tail: bytes
    opening: bytes  # the same with the framing and the quotes
    closing: bytes


def learn(data: bytes, text: str, text_in: Callable[[Any], Any]) -> Template | None:
    """The bytes around an event's text. `text_in` finds the text in a parsed event."""
    head, found, tail = data.rpartition(orjson.dumps(text))
    if not found or text == _PROBE:
        return None
    try:  # the same string may also stand elsewhere, so prove that this is the place
        is_the_place = text_in(orjson.loads(head + orjson.dumps(_PROBE) + tail)) == _PROBE
    except (LookupError, TypeError, ValueError):
        return None
    return Template(head, tail, b'data: %b"' % head, b'"%b\n\n' % tail) if is_the_place else None


def texts_of(template: Template, events: Iterable[bytes]) -> list[str] | None:
    """The text of each event, up to the first that does not fit. None if one only seems to."""
    head, tail = template.head, template.tail
    fitting = takewhile(methodcaller("startswith", head), events)
    fitting = takewhile(methodcaller("endswith", tail), fitting)
    middles = list(map(itemgetter(slice(len(head), -len(tail))), fitting))
    try:  # no string can span a line end, so this many strings means one in each
        texts: list[str] = orjson.loads(b"[%b]" % b",\n".join(middles))
    except orjson.JSONDecodeError:
        return None
    return texts if len(texts) == len(middles) and set(map(type, texts)) <= {str} else None


def text_of_frame(template: Template, chunk: bytes) -> str | None:
    """The text, if this chunk is exactly one event that fits: the usual case in a live stream."""
    opening, closing = template.opening, template.closing
    if chunk.startswith(opening) and chunk.endswith(closing):
        try:  # with a quote at each end, nothing else can parse
            text: str = orjson.loads(chunk[len(opening) - 1 : 1 - len(closing)])
        except orjson.JSONDecodeError:
            return None
        return text
    return None
