"""A text as a stream of its letters and digits, and keys for stretches and fields of that stream.

Case, spacing, punctuation and escapes are left out, since those are what a tool or a script changes
when it prints a file. A character stands in the stream as often as it is telling: a letter once, a
digit twice, an ideograph three times. So stretches of one length are about equally rare.
"""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
Places = NDArray[np.intp]

WINDOW = 20  # the length of a stretch: about four words
WORDS_OF_A_LINE, LENGTH_OF_A_LINE = 5, 32  # with either, a whole line is too much to be chance
_PIECE = 2**16  # characters; working on one takes about a hundred bytes for each
_FIRST_IDEOGRAPH, _LAST_CODE = 0x2E80, 0xFFFF
_MIXER = np.uint64(0x9E3779B97F4A7C15)

_CHARACTERS = list(map(chr, range(_LAST_CODE + 1)))
_FOLDED = np.array([ord(each.lower()[0]) for each in _CHARACTERS], np.uint16)
_TIMES = np.array([each.isalnum() + each.isdecimal() for each in _CHARACTERS], np.uint8)
_TIMES[_FIRST_IDEOGRAPH:][_TIMES[_FIRST_IDEOGRAPH:] > 0] = 3
_TIMES[0x80:0x250] = 0  # accented letters, which a file in a Windows code page loses when read
del _CHARACTERS


def pieces(text: str) -> Iterator[tuple[int, int]]:
    """Cut at line ends, where there are any."""
    start = 0
    while start < len(text):
        end = start + _PIECE
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or end
        yield start, end
        start = end


class Hash:
    """A polynomial modulo 2**64, whose base is secret."""

    def __init__(self, seed: int) -> None:
        base = seed % 2**64 | 3
        self.powers, self.inverses = (
            np.cumprod(np.full(3 * _PIECE + 1, each, np.uint64))
            for each in (base, pow(base, -1, 2**64))
        )


class Letters:
    """Of one piece. A place is an index into the stream, and `at` has its position in the text."""

    def __init__(self, text: str, hash: Hash) -> None:
        self.text, self._hash = text, hash
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        codes = self.codes = np.minimum(codes, _LAST_CODE)
        self.at: Places = np.arange(len(codes)).repeat(_TIMES.take(codes))
        stream = _FOLDED.take(codes.take(self.at))
        self._sums = np.zeros(len(stream) + 1, np.uint64)
        np.cumsum(hash.powers[: len(stream)] * stream, out=self._sums[1:])

        starts_a_word = np.ones(len(stream), bool)
        steps = self.at[1:] - self.at[:-1]
        starts_a_word[1:] = steps + (stream[1:] >= _FIRST_IDEOGRAPH) > 1
        self.words: Places = starts_a_word.nonzero()[0]
        line_ends = self.at.searchsorted((codes == ord("\n")).nonzero()[0])
        self.line_bounds: Places = np.concatenate(([0], line_ends, [len(stream)]))

    def keys(self, starts: Places, ends: Places) -> Keys:
        keys: Keys = (self._sums[ends] - self._sums[starts]) * self._hash.inverses[starts]
        return (keys ^ (keys >> np.uint64(32))) * _MIXER

    def line_of(self, places: Places) -> Places:
        return np.searchsorted(self.line_bounds, places, "right") - 1

    @cached_property
    def windows(self) -> Places:
        """One starts at each word."""
        return self.words[self.words <= len(self.at) - WINDOW]

    @cached_property
    def window_keys(self) -> Keys:
        return self.keys(self.windows, self.windows + WINDOW)

    @cached_property
    def line_keys(self) -> Keys:
        return self.keys(self.line_bounds[:-1], self.line_bounds[1:])

    @cached_property
    def is_telling_line(self) -> NDArray[np.bool_]:
        words = np.diff(np.searchsorted(self.words, self.line_bounds))
        return (words >= WORDS_OF_A_LINE) | (np.diff(self.line_bounds) >= LENGTH_OF_A_LINE)


_TABLE = re.compile(r"\.([ctp]sv|jsonl?|ndjson|sql|ya?ml|xml|dat)\Z", re.IGNORECASE)
_SEPARATORS = np.zeros(2**16, bool)
_SEPARATORS[list(b",;|\t\n\"'<>:")] = True
_SHORTEST, _LONGEST, _MOST_WORDS = 10, 80, 6
_NEAR = 200  # characters
_OF_A_FIELD = np.uint64(0x5851F42D4C957F2D)  # so that no other kind of key is taken for one


def is_a_table(path: str) -> bool:
    return bool(_TABLE.search(path))


def _keys(letters: Letters, starts: Places, ends: Places) -> tuple[Places, Places, Keys]:
    fits = (ends - starts >= _SHORTEST) & (ends - starts <= _LONGEST)
    return starts[fits], ends[fits], letters.keys(starts[fits], ends[fits]) * _OF_A_FIELD


def keys_between_separators(letters: Letters) -> Keys:
    separators = letters.at.searchsorted(_SEPARATORS[letters.codes].nonzero()[0])
    bounds = np.append(separators, len(letters.at))
    return _keys(letters, bounds[:-1], bounds[1:])[2]


def keys_in_a_table(letters: Letters) -> Keys:
    """What comes again and again is a field's name or a category, and tells of no row."""
    keys, times = np.unique(keys_between_separators(letters), return_counts=True)
    return keys[times <= 2]


def candidates(letters: Letters) -> tuple[Places, Places, Keys]:
    """The start, the end and the key of each few words in a row."""
    bounds = np.append(letters.words, len(letters.at))
    sizes = range(1, _MOST_WORDS + 1)
    starts, ends = [bounds[:-size] for size in sizes], [bounds[size:] for size in sizes]
    return _keys(letters, np.concatenate(starts), np.concatenate(ends))


def rows(starts: Places, ends: Places, keys: Keys, files: Places) -> Iterator[NDArray[np.intp]]:
    """Which of these hits belong together. They are in order, and by their place in the text."""
    for file in np.unique(files):
        own = (files == file).nonzero()[0]
        apart = starts[own[1:]] - ends[own[:-1]] > _NEAR
        for group in np.split(own, apart.nonzero()[0] + 1):
            if starts[group[-1]] >= ends[group].min() and len(np.unique(keys[group])) > 1:
                yield group
