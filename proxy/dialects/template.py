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
_LONGEST_EVENT = 4096
_QUOTE = ord('"')

Place = tuple[Json, str]  # an object, and a key in it


@dataclass(frozen=True, slots=True)
class Template:
    """An event, cut at each place where its text stands. OpenRouter sends reasoning twice over."""

    their_data: list[bytes]
    their_frame: list[bytes]
    their_size: int  # of the frame without its text
    our_frame: list[bytes]
    channel: list[str]  # where the reply notes such text

    def text_of_frame(self, chunk: bytes) -> str | None:
        """The text, if this chunk is exactly one event that fits: the usual case, live."""
        pieces = self.their_frame
        start, size = len(pieces[0]), (len(chunk) - self.their_size) // (len(pieces) - 1)
        quoted = chunk[start : start + size]
        try:
            text = orjson.loads(quoted) if quoted.join(pieces) == chunk else None
        except orjson.JSONDecodeError:
            return None
        return text if isinstance(text, str) and quoted[0] == quoted[-1] == _QUOTE else None

    def texts_of(self, events: list[bytes]) -> list[str] | None:
        """The text of each event, up to the first that does not fit. None if one only seems to."""
        head, *between, tail = self.their_data
        if between or not (events[0].startswith(head) and events[0].endswith(tail)):
            return []
        middles = list(map(bytes.removeprefix, events, repeat(head)))
        middles = list(map(bytes.removesuffix, middles, repeat(tail)))
        cut_off = map(sub, map(len, events), map(len, middles))
        fitting = takewhile(len(head + tail).__eq__, cut_off)
        del middles[len(list(fitting)) :]
        try:  # no string can span a line end, so this many strings means one in each
            texts: list[str] = orjson.loads(b"[%b]" % b",\n".join(middles))
        except orjson.JSONDecodeError:
            return None
        return texts if len(texts) == len(middles) and set(map(type, texts)) <= {str} else None

    def write(self, texts: list[str]) -> tuple[bytes, bytes, bytes]:
        """What `texts_of` has found."""
        before, after = self.our_frame
        # Indented, each string has a line of its own, and none can hold a line end.
        lines = orjson.dumps(texts, option=orjson.OPT_INDENT_2)[len(b"[\n  ") : -len(b"\n]")]
        return before, (after + before).join(lines.split(b",\n  ")), after


def learn(data: bytes, event: Json, places: list[Place], channel: list[str]) -> Template | None:
    """`event` is `data` parsed, and has the same text at each of `places`."""
    if len(data) > _LONGEST_EVENT:
        return None
    holder, key = places[0]
    text = holder[key]
    try:
        _fill(places, _PROBE)
        theirs = data.rsplit(orjson.dumps(text), len(places))
        # The same string may also stand elsewhere, or under a key that a later one overrides.
        if orjson.loads(_QUOTED_PROBE.join(theirs)) != event:
            return None
        ours = _framed(orjson.dumps(event))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    finally:
        _fill(places, text)
    frame = _framed(_QUOTED_PROBE.join(theirs))
    return Template(theirs, frame, sum(map(len, frame)), ours, channel)


def _fill(places: list[Place], text: str) -> None:
    for holder, key in places:
        holder[key] = text


def _framed(data: bytes) -> list[bytes]:
    return (b"data: %b\n\n" % data).split(_QUOTED_PROBE)
