"""A text as a stream of its letters and digits, and keys for its stretches, lines and values.

Case, spacing, punctuation and escapes are left out, since those are what a tool or a script changes
when it prints a file. A character stands in the stream as often as it is telling: a letter once, a
digit twice, an ideograph three times. So stretches of one length are about equally rare.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from proxy.commands.output import unescaped, without_colours

Keys = NDArray[np.uint64]
Places = NDArray[np.intp]

WINDOW = 20  # the length of a stretch: about four words
_SHORTEST_LINE, _LONG_WORD = 8, 24  # of two words or more, and of one
_PIECE = 2**16  # characters; working on one takes about a hundred bytes for each
_FIRST_IDEOGRAPH, _LAST_CODE = 0x2E80, 0xFFFF
_MIXER = np.uint64(0x9E3779B97F4A7C15)

_CHARACTERS = list(map(chr, range(_LAST_CODE + 1)))
_FOLDED = np.array([ord(each.lower()[0]) for each in _CHARACTERS], np.uint16)
_TIMES = np.array([each.isalnum() + each.isdecimal() for each in _CHARACTERS], np.uint8)
_TIMES[_FIRST_IDEOGRAPH:][_TIMES[_FIRST_IDEOGRAPH:] > 0] = 3
_TIMES[0x80:0x250] = 0  # accented letters, which a tool may show in another encoding, or drop
# What a name, a number or an address has, and an ordinary word has not
_STANDS_OUT = np.array([c == "@" or (c.isalnum() and not "a" <= c <= "z") for c in _CHARACTERS])
del _CHARACTERS


def pieces(text: str, size: int = _PIECE) -> Iterator[tuple[int, int]]:
    """Cut at line ends, where there are any."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or end
        yield start, end
        start = end


class Hash:
    """A polynomial modulo 2**64, whose base is secret."""

    def __init__(self, seed: int) -> None:
        base = seed % 2**64 | 3
        self.powers = np.cumprod(np.full(3 * _PIECE + 1, base, np.uint64))
        self.inverses = np.cumprod(np.full(3 * _PIECE + 1, pow(base, -1, 2**64), np.uint64))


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
        words = np.diff(self.words.searchsorted(self.line_bounds))
        lengths = np.diff(self.line_bounds)
        return ((words > 1) & (lengths >= _SHORTEST_LINE)) | (lengths >= _LONG_WORD)

    def counts(self, is_one: NDArray[np.bool_], starts: Places, ends: Places) -> Places:
        """How many such characters each stretch has. The table is by a character's code."""
        before = np.append(0, is_one[self.codes].cumsum())
        return before[self.at[ends - 1] + 1] - before[self.at[starts]]  # type: ignore[no-any-return]

    def stands_out(self, starts: Places, ends: Places) -> NDArray[np.bool_]:
        return self.counts(_STANDS_OUT, starts, ends) > 0


_SHORTEST, _LONGEST, _MOST_WORDS = 2, 80, 7  # of a value
_OF_A_VALUE = np.uint64(0x5851F42D4C957F2D)  # so that no other kind of key is taken for one
_STRIDE, _TABLES_STRIDE = 8, 14  # characters; of the windows that start within so many, one is kept
Values = tuple[Places, Places, Keys]  # the start, the end and the key of each


def any_of(characters: bytes) -> NDArray[np.bool_]:
    return np.isin(np.arange(_LAST_CODE + 1), list(characters))


_ENDS_A_FIELD, _ENDS_A_TOKEN = any_of(b",;|\t\n\"'<>:"), any_of(b",;|\t\n\"'<>: ()[]{}=")


def letters_of(text: str, hash: Hash) -> Letters:
    """Of one piece of a file."""
    return Letters(unescaped(without_colours(text)), hash)


def _values(letters: Letters, starts: Places, ends: Places) -> Values:
    fits = (ends - starts >= _SHORTEST) & (ends - starts <= _LONGEST)
    return starts[fits], ends[fits], letters.keys(starts[fits], ends[fits]) * _OF_A_VALUE


def _between(letters: Letters, is_an_end: NDArray[np.bool_]) -> Values:
    found = letters.at.searchsorted(is_an_end[letters.codes].nonzero()[0])
    bounds = np.concatenate(([0], found, [len(letters.at)]))
    return _values(letters, bounds[:-1], bounds[1:])


def candidates(letters: Letters, most_words: int = _MOST_WORDS) -> Values:
    """Each few words in a row, and each token, however many words it has."""
    bounds, sizes = np.append(letters.words, len(letters.at)), range(1, most_words + 1)
    token_starts, token_ends, _ = _between(letters, _ENDS_A_TOKEN)
    starts, ends = [bounds[:-size] for size in sizes], [bounds[size:] for size in sizes]
    starts, ends = [*starts, token_starts], [*ends, token_ends]
    return _values(letters, np.concatenate(starts), np.concatenate(ends))


def private_keys(letters: Letters, *, is_code: bool) -> tuple[Keys, Keys]:
    """Those of lines and values, and those of windows.

    A value is a field of a table or a word of one, and in prose a name, a number or an address.
    A request is searched at every word, so a part of the windows is enough.
    """
    fields, tokens = _between(letters, _ENDS_A_FIELD), _between(letters, _ENDS_A_TOKEN)
    is_short = letters.words.searchsorted(fields[1]) - letters.words.searchsorted(fields[0]) <= 4
    is_a_table = not is_code and (fields[1] - fields[0])[is_short].sum() > 0.6 * len(letters.at)
    found = [letters.line_keys[letters.is_telling_line]]
    for starts, ends, keys in () if is_code else (tokens, fields) if is_a_table else (tokens,):
        # A plain word that comes again and again is a field's name or a category.
        plain, times = np.unique(keys, return_counts=True)
        found += [keys[letters.stands_out(starts, ends)], plain[is_a_table & (times <= 2)]]
    windows, stride = letters.windows, _TABLES_STRIDE if is_a_table else _STRIDE
    strides = letters.at[windows] // stride + letters.line_of(windows)
    return np.unique(np.concatenate(found)), letters.window_keys[np.diff(strides, prepend=-1) > 0]


def public_keys(letters: Letters) -> list[tuple[Places, Keys]]:
    """Where each starts, for lines, for tokens, and for the rest."""
    lines = letters.is_telling_line
    tokens = _between(letters, _ENDS_A_TOKEN)
    others = _between(letters, _ENDS_A_FIELD), candidates(letters, 1)
    rest = [(letters.windows, letters.window_keys), *(each[::2] for each in others)]
    rest.append((letters.line_bounds[:-1][~lines], letters.line_keys[~lines]))
    return [(letters.line_bounds[:-1][lines], letters.line_keys[lines]), tokens[::2], *rest]
