"""Finds values that are already known to be secret: as whole words, or random ones in part.

A value is known as it is, with its signs escaped in any way, and in base64. Of a random one, as it
is or in base64, any 16 characters are enough, and so is half of it, down to 10.
"""

import base64
import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from proxy.secrets import SecretKind, Span
from proxy.secrets.values import is_distinctive, is_jumbled
from proxy.text_search import MultiPatternSearch, as_ascii

_NEEDS_NO_ESCAPE = re.compile(r"[\w.-]*", re.ASCII)
_UNSAFE_IN_HTML = re.compile("[&<>]")
_UNSAFE_IN_DOTNET = re.compile("[&<>'+]")
_UNSAFE_IN_A_SHELL = re.compile(r"[^\w@%+=:./-]")
_ESCAPES = (
    re.compile(r"\\(\W)"),
    re.compile(r"[`^](\W)"),  # PowerShell's and cmd's
    re.compile(r"""([$%'"])\1"""),  # doubled, as by Compose, INI files and YAML
    re.compile(r"""'["\\](')"?'"""),  # a shell's apostrophe, inside single quotes
)
_STARTS_AN_ESCAPE = re.compile(r"""[\\`^$%&'"]""")


def _in_base64(value: str) -> str:
    return base64.b64encode(value.encode(errors="replace")).decode()


def _within_base64(value: str) -> list[str]:
    """The characters that it alone decides, at each alignment, as in that of `user:password`."""
    return [_in_base64(" " * shift + value).rstrip("=")[2 * shift : -1] for shift in range(3)]


@lru_cache(64)  # a value's word may be common in a text
def spellings(value: str) -> set[str]:
    encoded, spelled = value.encode(errors="replace"), {value, _in_base64(value)}
    if _NEEDS_NO_ESCAPE.fullmatch(value):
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
        repr(encoded)[2:-1],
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
    """What a value that was found in a file may stand for. A URL in a string is escaped twice."""
    meant = {twice for once in _unescaped(spelling) for twice in _unescaped(once)}
    with suppress(ValueError):
        decoded = base64.b64decode(spelling, validate=True).decode("ascii").removesuffix("\n")
        if decoded.isprintable():
            meant.add(decoded)
    return meant


def _unescaped(text: str) -> set[str]:
    """By the rules of each kind of file, since a tool's output may not say which it is."""
    if not _STARTS_AN_ESCAPE.search(text):
        return {text}
    meant = {text, unquote(text), html.unescape(text), *(e.sub(r"\1", text) for e in _ESCAPES)}
    with suppress(ValueError):
        meant.add(json.loads(f'"{text}"'))
    return meant


def all_spellings(spelling: str) -> set[str]:
    return {each for meant in meanings(spelling) for each in spellings(meant)}


_CUT_AT = re.compile(r"[&;|@#$()<> =]")  # by a shell, a URL's parser or `cut`, which show a part
_BLOCK, _SHORTEST_FRAGMENT, _SURE_FRAGMENT = 6, 10, 16
_WORD, _SIGNS_AND_A_WORD = re.compile(r"\w+", re.ASCII), re.compile(r"(\W*)(\w*)", re.ASCII)
_BY_NUMBER = r"(?:%25|%|\\x|\\u[0-9a-f]{2}|\\[0-3])[0-9a-f]{2}|&#?\w{2,6};"
_ESCAPED_SIGNS = re.compile(rf"(?ai)(?:(?P<number>{_BY_NUMBER})|\\ |[^\w\s]){{1,64}}")
_LONGEST_ESCAPE = 12
_MOST_PLACES = 4  # for one block: keys of one vendor share their first
_LONGEST_PIECE = 255
_LARGEST_SIEVE = 4096  # pieces; to compile more at once takes much memory
# No letter before it, but for that of `mysql -p` or of an escape
WORD_START = re.compile(
    r"(?<!\w)|(?<=-p)|(?<=\\[nrt])|(?i:(?<=%[0-9a-f]{2})|(?<=%25[0-9a-f]{2})|(?<=\\u00[0-9a-f]{2}))"
)


class _Piece(NamedTuple):
    """Where in a value's spelling a sought piece stands."""

    spelling: str
    offset: int | None  # None if the piece is all of it
    may_be_escaped: bool = False  # then the piece is its longest word


class KnownValues:
    """Nothing is ever forgotten. One thread may add, while others find."""

    def __init__(self, values: Iterable[str] = (), *, as_they_are: bool = False) -> None:
        self._as_they_are = as_they_are
        self._values: set[str] = set()
        self._places: dict[bytes, tuple[_Piece, ...]] = {}
        self._sieves: list[tuple[list[bytes], MultiPatternSearch]] = []
        self.add(values)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __contains__(self, value: str) -> bool:
        return value in self._values

    def add(self, values: Iterable[str]) -> None:
        unsieved = []
        for value in set(values) - self._values:
            self._values.add(value)
            for key, piece in self._pieces_of(value):
                if not (places := self._places.get(key, ())):
                    unsieved.append(key)
                self._places[key] = (*places, piece)
        self._sieve(unsieved)

    def _pieces_of(self, value: str) -> Iterator[tuple[bytes, _Piece]]:
        if self._as_they_are:
            yield _key(value)[:_LONGEST_PIECE], _Piece(value, None)
            return
        sought = {value, _in_base64(value), *filter(is_jumbled, _CUT_AT.split(value))}
        if not _NEEDS_NO_ESCAPE.fullmatch(value):
            word = max(_WORD.findall(value), key=len, default="")
            if len(word) > 1 and len(value) <= _LONGEST_PIECE and self._has_room_for(_key(word)):
                yield _key(word), _Piece(value, value.index(word), may_be_escaped=True)
            else:
                sought |= spellings(value)
        for within in _within_base64(value):
            offset = len(within) - _SHORTEST_FRAGMENT
            if offset >= 0 and self._has_room_for(its_end := _key(within[offset:])):
                yield its_end, _Piece(within, offset)
        with_fragments = (value, _in_base64(value)) if is_jumbled(value) else ()
        for spelling in sought:
            blocks = list(self._blocks_of(spelling)) if spelling in with_fragments else []
            yield from blocks or [(_key(spelling)[:_LONGEST_PIECE], _Piece(spelling, None))]

    def _blocks_of(self, spelling: str) -> Iterator[tuple[bytes, _Piece]]:
        whole, stride = _key(spelling), _enough_of(spelling) - _BLOCK + 1
        for offset in range(0, len(whole) - _BLOCK + 1, stride):  # so that any fragment holds one
            block = whole[offset : offset + _BLOCK]
            if len(set(block)) > 2 and self._has_room_for(block):
                yield block, _Piece(spelling, offset)

    def _has_room_for(self, key: bytes) -> bool:
        return len(self._places.get(key, ())) < _MOST_PLACES

    def _sieve(self, keys: list[bytes]) -> None:
        """A sieve cannot grow. Small ones of a like size are merged, so each is rebuilt seldom."""
        sieves = list(self._sieves)
        while sieves and len(sieves[-1][0]) <= min(2 * len(keys), _LARGEST_SIEVE // 2):
            keys += sieves.pop()[0]
        batches = (keys[at : at + _LARGEST_SIEVE] for at in range(0, len(keys), _LARGEST_SIEVE))
        self._sieves = sieves + [(each, MultiPatternSearch(each, literal=True)) for each in batches]

    def find(self, text: str) -> Iterable[Span]:
        if not (sieves := self._sieves):
            return ()
        encoded = _key(text)
        hits = [(end, keys[n]) for keys, sieve in sieves for n, end in sieve.hits(encoded)]
        return self._around(text, sorted(hits)) if hits else ()

    def _around(self, text: str, hits: list[tuple[int, bytes]]) -> Iterator[Span]:
        covered = defaultdict[str, int](int)  # by spelling, since two may start alike
        for end, key in hits:
            position = end - len(key)
            for spelling, offset, may_be_escaped in self._places[key]:
                if may_be_escaped:
                    is_as_it_is = text.startswith(spelling, position - (offset or 0))
                    is_as_it_is &= not _STARTS_AN_ESCAPE.search(spelling[0] + spelling[-1])
                    if not (is_as_it_is or _WORD.match(text, end, end + 1)):
                        yield from _with_escapes(text, position, key.decode(), spelling)
                elif offset is None and _is_whole(text, position, spelling):
                    yield Span(position, position + len(spelling), SecretKind.KNOWN)
                elif offset is not None and end > covered[spelling]:
                    first, last = _widened(text, position, spelling, offset, covered[spelling])
                    if _is_enough(text[first:last], spelling):
                        covered[spelling] = last
                        yield Span(first, last, SecretKind.KNOWN)


def _key(piece: str) -> bytes:
    return as_ascii(piece).replace(b"\0", b"?")


def _is_whole(text: str, start: int, spelling: str) -> bool:
    end = start + len(spelling)
    runs_on = spelling[-1].isalnum() and re.match(r"\w", text[end : end + 1], re.ASCII)
    starts_a_word = not (spelling[0].isalnum() and text[start - 1].isascii())
    starts_a_word = starts_a_word or bool(WORD_START.match(text, start))
    return text.startswith(spelling, start) and starts_a_word and not runs_on


def _with_escapes(text: str, position: int, word: str, value: str) -> Iterator[Span]:
    """One of its words stands at that position. No spelling changes a word."""
    reach, words = _LONGEST_ESCAPE * len(value), _WORD.findall(value)
    earliest = max(position - reach, 0)
    if not all(text.find(each, earliest, position + reach) >= 0 for each in words):
        return
    for spelling in spellings(value):
        if (start := position - spelling.find(word)) >= 0 and _is_whole(text, start, spelling):
            yield Span(start, start + len(spelling), SecretKind.KNOWN)
    # In any other spelling, it is not known where the signs before and after its words end.
    rest, start = value[value.index(words[0]) :], position + 1
    if is_distinctive(rest) and not _NEEDS_NO_ESCAPE.fullmatch(rest):
        while (start := text.rfind(words[0], earliest, start + len(words[0]) - 1)) >= 0:
            end = _end_of_its_words(text, start, rest)
            if end > position and (rest != value or _is_whole(text, start, text[start:end])):
                yield Span(start, end, SecretKind.KNOWN)


def _end_of_its_words(text: str, start: int, value: str) -> int:
    """0 unless the value stands there, with its signs escaped in some way."""
    position = end = start
    for signs, word in _SIGNS_AND_A_WORD.findall(value):
        if text.startswith(signs + word, position):
            position += len(signs)
        elif escaped := signs and _ESCAPED_SIGNS.match(text, position):
            if not (escaped["number"] or signs[0] in escaped[0]):
                return 0
            position = escaped.end()
        elif signs:
            return 0
        if not text.startswith(word, position):
            return 0
        position += len(word)
        end = position if word else end
    return end


def _enough_of(spelling: str) -> int:
    return max(_SHORTEST_FRAGMENT, min(len(spelling) // 2, _SURE_FRAGMENT))


def _is_enough(fragment: str, spelling: str) -> bool:
    """A short one may be an ordinary word, such as the project's name."""
    is_sure = len(fragment) >= min(len(spelling), _SURE_FRAGMENT) or is_jumbled(fragment)
    return is_sure and len(fragment) >= _enough_of(spelling)


def _widened(text: str, position: int, value: str, offset: int, covered: int) -> tuple[int, int]:
    """As far each way as the text and the value agree."""
    shift, start, end = position - offset, position, position
    earliest = max(shift, covered - _SURE_FRAGMENT, 0)  # or a repeating text is read many times
    if earliest == shift and text.startswith(value, shift):
        return shift, shift + len(value)
    while start > earliest and text[start - 1] == value[start - 1 - shift]:
        start -= 1
    while end < min(shift + len(value), len(text)) and text[end] == value[end - shift]:
        end += 1
    return start, end
