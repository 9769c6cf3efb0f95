"""A quick way through the events that differ from an earlier one only in their text.

Nearly all of a stream is such events. The upstream's bytes serve only to recognise one and to find
its text. What the client gets is an event that the full parser once passed, as we wrote it, around
a string that we write. So whatever is taken for a match, nothing but text can come of it.
"""

import secrets
from dataclasses import dataclass
from itertools import repeat, takewhile
from operator import sub

import orjson

from proxy.conversation import Json

_PROBE = secrets.token_hex(16)  # no upstream can know it, so it stands only where we put it
_QUOTED_PROBE = orjson.dumps(_PROBE)


@dataclass(frozen=True, slots=True)
class Template:
    # The upstream's bytes around the text: of an event's data, and of a whole frame with its quotes
    head: bytes
    tail: bytes
    opening: bytes
    closing: bytes
    # Ours, framed
    before: bytes
    after: bytes

    def texts_of(self, events: list[bytes]) -> list[str] | None:
        """The text of each event, up to the first that does not fit. None if one only seems to."""
        if not (events[0].startswith(self.head) and events[0].endswith(self.tail)):
            return []
        middles = list(map(bytes.removeprefix, events, repeat(self.head)))
        middles = list(map(bytes.removesuffix, middles, repeat(self.tail)))
        cut_off = map(sub, map(len, events), map(len, middles))
        fitting = takewhile(len(self.head + self.tail).__eq__, cut_off)
        del middles[len(list(fitting)) :]
        try:  # no string can span a line end, so this many strings means one in each
            texts: list[str] = orjson.loads(b"[%b]" % b",\n".join(middles))
        except orjson.JSONDecodeError:
            return None
        return texts if len(texts) == len(middles) and set(map(type, texts)) <= {str} else None

    def text_of_frame(self, chunk: bytes) -> str | None:
        """The text, if this chunk is exactly one event that fits: the usual case, live."""
        opening, closing = self.opening, self.closing
        if not (chunk.startswith(opening) and chunk.endswith(closing)):
            return None
        try:  # with a quote at each end, nothing else can parse
            text: str = orjson.loads(chunk[len(opening) - 1 : 1 - len(closing)])
        except orjson.JSONDecodeError:
            return None
        return text

    def write(self, texts: list[str]) -> tuple[bytes, bytes, bytes]:
        between = self.after + self.before
        return self.before, between.join(map(orjson.dumps, texts)), self.after


def learn(data: bytes, event: Json, holder: Json, key: str) -> Template | None:
    """`event` is `data` parsed, and `holder[key]` is the text in it."""
    text = holder[key]
    holder[key] = _PROBE
    try:
        head, _, tail = data.rpartition(orjson.dumps(text))
        # The same string may also stand elsewhere, or under a key that a later one overrides.
        if orjson.loads(head + _QUOTED_PROBE + tail) != event:
            return None
        before, _, after = orjson.dumps(event).partition(_QUOTED_PROBE)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    finally:
        holder[key] = text
    theirs = (head, tail, b'data: %b"' % head, b'"%b\n\n' % tail)
    return Template(*theirs, before=b"data: " + before, after=after + b"\n\n")
