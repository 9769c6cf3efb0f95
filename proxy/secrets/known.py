"""Finds values that are already known to be secret: as whole words, or long random ones in part.

A value is known as it is, percent-encoded, escaped for JSON, HTML or a shell, and in base64. Of a
long random one, any 16 characters are enough.
"""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from proxy.secrets import SecretKind, Span
from proxy.secrets.values import is_jumbled
from proxy.text_search import MultiPatternSearch, as_ascii

_UNSAFE_IN_HTML = re.compile("[&<>]")
_UNSAFE_IN_DOTNET = re.compile("[&<>'+]")
_UNSAFE_IN_A_SHELL = re.compile(r"[^\w@%+=:./-]")


def spellings(value: str) -> set[str]:
    encoded = value.encode(errors="replace")
    spelled = {value, base64.b64encode(encoded).decode()}
    if value.isascii() and value.isalnum():
        return spelled
    in_json = json.dumps(value, ensure_ascii=False)[1:-1]
    in_xml = html.escape(value, quote=False)
    return spelled | {
        # In a URL: by Python, by JavaScript's two functions, and in a form
        *(quote(encoded, safe) for safe in ("", "/", "!'()*", "!'()*;/?:@&=+$,#", "!$&'()*+,%")),
        quote_plus(encoded),
        quote_plus(encoded, "*").replace("~", "%7E"),
        # In JSON: by most, by Python, by PHP, by Go and by .NET
        in_json,
        json.dumps(value)[1:-1],
        json.dumps(value)[1:-1].replace("/", "\\/"),
        _UNSAFE_IN_HTML.sub(lambda sign: f"\\u{ord(sign[0]):04x}", in_json),
        _UNSAFE_IN_DOTNET.sub(lambda sign: f"\\u{ord(sign[0]):04X}", in_json),
        repr(value)[1:-1],
        in_xml,
        *(
            in_xml.replace('"', double).replace("'", single)
            for double in ("&quot;", "&#34;")
            for single in ("'", "&#39;", "&#039;", "&#x27;", "&apos;")
        ),
        # For a shell: inside single quotes, inside double ones, and with none
        *(value.replace("'", quoted) for quoted in ("'\\''", "'\"'\"'", "''")),
        re.sub(r'["$`\\]', r"\\\g<0>", value),
        _UNSAFE_IN_A_SHELL.sub(r"\\\g<0>", value),
        value.replace("$", "$$"),  # Compose and Make
    }


def meanings(spelling: str) -> set[str]:
    """What a value that was found in a file may stand for."""
    meant = {spelling, unquote(spelling), html.unescape(spelling)}
    with suppress(ValueError):
        meant.add(json.loads(f'"{spelling}"'))
    with suppress(ValueError):
        decoded = base64.b64decode(spelling, validate=True).decode("ascii").removesuffix("\n")
        if decoded.isprintable():
            meant.add(decoded)
    return meant


_BLOCK = 8
_SHORTEST_FRAGMENT = 2 * _BLOCK  # so that it holds a whole block, wherever it starts
_MOST_PLACES = 4  # for one block: keys of one vendor share their first
# No letter before it, but for that of `mysql -p` or of an escape
WORD_START = re.compile(r"(?<!\w)|(?<=-p)|(?<=\\[nrt])|(?<=%[0-9A-F]{2})")


class _Piece(NamedTuple):
    """Where in a value's spelling a sought piece stands."""

    spelling: str
    offset: int | None  # None if the piece is all of it


class KnownValues:
    """Nothing is ever forgotten. Only one thread may add, and none may find meanwhile."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: set[str] = set()
        self._places: dict[bytes, list[_Piece]] = {}
        self._unsieved: list[bytes] = []
        self._sieves: list[tuple[list[bytes], MultiPatternSearch]] = []
        self.add(values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, value: str) -> bool:
        return value in self._values

    def add(self, values: Iterable[str]) -> None:
        for value in set(values) - self._values:
            self._values.add(value)
            has_fragments = len(value) >= _SHORTEST_FRAGMENT and is_jumbled(value)
            for spelling in spellings(value):
                self._seek(spelling, _Piece(spelling, None))
                for offset in range(0, len(spelling) - _BLOCK + 1, _BLOCK) if has_fragments else ():
                    if len(set(block := spelling[offset : offset + _BLOCK])) > 2:
                        self._seek(block, _Piece(spelling, offset))
        self._build_sieve()

    def _seek(self, piece: str, place: _Piece) -> None:
        key = as_ascii(piece)[:255].replace(b"\0", b"?")
        if not (places := self._places.setdefault(key, [])):
            self._unsieved.append(key)
        if place.offset is None or len(places) < _MOST_PLACES:
            places.append(place)

    def _build_sieve(self) -> None:
        """A sieve cannot grow. Those of a like size are merged, so each piece is rebuilt seldom."""
        pieces, self._unsieved = self._unsieved, []
        while self._sieves and len(self._sieves[-1][0]) <= 2 * len(pieces):
            pieces += self._sieves.pop()[0]
        if pieces:
            self._sieves.append((pieces, MultiPatternSearch(pieces, literal=True)))

    def find(self, text: str) -> Iterator[Span]:
        encoded = as_ascii(text).replace(b"\0", b"?") if self._sieves else b""
        for pieces, sieve in self._sieves:
            covered = 0
            for number, end in sieve.hits(encoded):
                position = end - len(pieces[number])
                for spelling, offset in self._places[pieces[number]]:
                    if offset is None and _is_whole(text, position, spelling):
                        yield Span(position, position + len(spelling), SecretKind.KNOWN)
                    elif offset is not None and end > covered:
                        first, last = _widened(text, position, spelling, offset, covered)
                        if last - first >= _SHORTEST_FRAGMENT:
                            covered = last
                            yield Span(first, last, SecretKind.KNOWN)


def _is_whole(text: str, start: int, spelling: str) -> bool:
    end = start + len(spelling)
    runs_on = spelling[-1].isalnum() and re.match(r"\w", text[end : end + 1], re.ASCII)
    starts_a_word = not (spelling[0].isalnum() and text[start - 1].isascii())
    starts_a_word = starts_a_word or bool(WORD_START.match(text, start))
    return text.startswith(spelling, start) and starts_a_word and not runs_on


def _widened(text: str, position: int, value: str, offset: int, covered: int) -> tuple[int, int]:
    """As far each way as the text and the value agree."""
    shift, start, end = position - offset, position, position
    earliest = max(shift, covered - _SHORTEST_FRAGMENT, 0)  # or a repeating text is read many times
    while start > earliest and text[start - 1] == value[start - 1 - shift]:
        start -= 1
    while end < min(shift + len(value), len(text)) and text[end] == value[end - shift]:
        end += 1
    return start, end
