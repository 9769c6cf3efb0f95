"""Finds values that are already known to be secret, whole or as a long fragment."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

import orjson
from cachetools import FIFOCache

from proxy.policy.secrets.values import LongWords, SecretKind, Span

_BLOCK = 8
_SHORTEST_FRAGMENT = 2 * _BLOCK  # so that it holds a whole block, wherever it starts
_LONG_WORDS = LongWords(r"\S")
_BLOCKS = re.compile(rf"\S{{{_BLOCK}}}", re.ASCII)
_MAX_SHORT_VALUES = 256
_MAX_BLOCKS = 50_000


def spellings(value: str) -> set[str]:
    """As it is, in JSON and in a URL."""
    return {value, orjson.dumps(value).decode()[1:-1], quote(value, safe="")}


class Known:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._short: FIFOCache[str, None] = FIFOCache(_MAX_SHORT_VALUES)
        # Every run of eight characters in a long value, with the places where it stands
        self._blocks: dict[str, tuple[tuple[str, int], ...]] = {}
        for value in values:
            self.add(value)

    def __bool__(self) -> bool:
        return bool(self._short or self._blocks)

    def add(self, value: str) -> None:
        for spelling in spellings(value):
            is_one_word = _LONG_WORDS.spans(spelling) == [(0, len(spelling))]
            if not is_one_word or len(self._blocks) + len(spelling) > _MAX_BLOCKS:
                self._short[spelling] = None
                continue
            for offset in range(len(spelling) - _BLOCK + 1):
                block = spelling[offset : offset + _BLOCK]
                places = self._blocks.get(block, ())
                if (spelling, offset) not in places:  # keys of one vendor share their first blocks
                    self._blocks[block] = (*places[-3:], (spelling, offset))

    def find(self, text: str) -> Iterator[Span]:
        for value in self._short:
            position = text.find(value)
            while position >= 0:
                yield Span(position, position + len(value), SecretKind.KNOWN)
                position = text.find(value, position + len(value))
        words = _LONG_WORDS.spans(text) if self._blocks else []
        # Most texts have no block at all, which a set tells at a third of the cost.
        blocks = _BLOCKS.findall(" ".join([text[start:end] for start, end in words]))
        if not self._blocks.keys().isdisjoint(blocks):
            for word in words:
                yield from self._fragments(text, *word)

    def _fragments(self, text: str, first: int, last: int) -> Iterator[Span]:
        covered = 0
        for position in range(first, last - _BLOCK + 1, _BLOCK):
            if position + _BLOCK <= covered:
                continue
            earliest = covered - _SHORTEST_FRAGMENT  # or a text that repeats is read many times
            for value, offset in self._blocks.get(text[position : position + _BLOCK], ()):
                start, end = _widened(text, position, value, offset, earliest)
                if end - start >= _SHORTEST_FRAGMENT:
                    covered = max(covered, end)
                    yield Span(start, end, SecretKind.KNOWN)


def _widened(text: str, position: int, value: str, offset: int, earliest: int) -> tuple[int, int]:
    """As far each way as the text and the value agree."""
    shift, start, end = position - offset, position, position + _BLOCK
    while start > max(shift, earliest, 0) and text[start - 1] == value[start - 1 - shift]:
        start -= 1
    while end < min(shift + len(value), len(text)) and text[end] == value[end - shift]:
        end += 1
    return start, end
