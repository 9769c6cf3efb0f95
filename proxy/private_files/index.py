"""A text as a stream of its letters and digits, keys for its stretches, and an index of such keys.

Case, spacing, punctuation and escapes are left out, since those are what a tool or a script changes
when it prints a file. A character stands in the stream as often as it is telling: a letter once, a
digit twice, an ideograph three times. So stretches of one length are about equally rare.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from proxy.commands.output import unescaped, without_colours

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


MAX_FILES = 2**13  # a key's last bits are its file's number
_NUMBER = np.uint64(MAX_FILES - 1)
_STRIDE, _TABLES_STRIDE = 8, 14  # characters; of the windows that start within so many, one is kept
_MAX_TABLES = 2
_BITS_PER_BYTE, _PROBES = 2, 3
_FEWEST_BITS = 2**20
_LARGEST_MAP = 25  # bits of a key, which makes 4 MiB
_MASKS = (1 << np.arange(8)).astype(np.uint8)


def _in_bytes(bits: Keys | Places) -> tuple[Places, NDArray[np.uint8]]:
    places = bits.astype(np.intp)
    return places >> 3, _MASKS[places & 7]


def _letters_of(text: str, hash: Hash) -> Iterator[Letters]:
    text = unescaped(without_colours(text))
    return (Letters(text[start:end], hash) for start, end in pieces(text))


def private_keys(text: str, hash: Hash, *, is_a_table: bool) -> Iterator[Keys]:
    """A request is searched at every word, so a part of a file's windows is enough."""
    for letters in _letters_of(text, hash):
        windows = letters.windows
        if is_a_table:
            yield keys_in_a_table(letters)
        stride = _TABLES_STRIDE if is_a_table else _STRIDE
        strides = letters.at[windows] // stride + letters.line_of(windows)
        yield letters.window_keys[np.diff(strides, prepend=-1) > 0]
        yield letters.line_keys[letters.is_telling_line]


class SharedText:
    """A Bloom filter. It takes under one key in 200 for shared that is not, and never errs the
    other way."""

    def __init__(self, texts: Iterable[str], size: int, hash: Hash) -> None:
        """`size` is about how long the texts are in all."""
        self._bits = np.zeros(max(size * _BITS_PER_BYTE, _FEWEST_BITS) // 8, np.uint8)
        for text in texts:
            for letters in _letters_of(text, hash):
                of_fields = keys_between_separators(letters)
                keys = np.concatenate((letters.window_keys, letters.line_keys, of_fields))
                np.bitwise_or.at(self._bits, *self._probes(keys))

    def _probes(self, keys: Keys) -> tuple[Places, NDArray[np.uint8]]:
        first, step = (keys >> np.uint64(32)).astype(np.intp), keys.astype(np.uint32)
        bits = (first + np.arange(_PROBES)[:, None] * step) % (8 * len(self._bits))
        return _in_bytes(bits)

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        places, masks = self._probes(keys)
        return np.logical_and.reduce(self._bits[places] & masks > 0)  # type: ignore[no-any-return]


class _KeyTable:
    """Sorted keys. A search among millions is slow, so a map of their first bits goes before it."""

    def __init__(self, keys: Keys) -> None:
        keys.sort()
        self.keys, bits = keys, min(len(keys).bit_length() + 4, _LARGEST_MAP)
        self._shift, self._map = np.uint64(64 - bits), np.zeros(2**bits // 8, np.uint8)
        for start in range(0, len(keys), 2**16):
            np.bitwise_or.at(self._map, *_in_bytes(keys[start : start + 2**16] >> self._shift))

    def note_files(self, keys: Keys, files: Places) -> None:
        places, masks = _in_bytes(keys >> self._shift)
        likely = (self._map[places] & masks).nonzero()[0]
        sought = keys[likely] & ~_NUMBER
        nearest = self.keys.take(self.keys.searchsorted(sought), mode="clip")
        is_there = nearest & ~_NUMBER == sought
        files[likely[is_there]] = nearest[is_there] & _NUMBER


@dataclass(frozen=True)
class Index:
    """Keys are only ever added, since a history may hold what a file said before it changed."""

    hash: Hash
    shared: SharedText
    tables: tuple[_KeyTable, ...] = ()
    has_fields: bool = False

    def __len__(self) -> int:
        return sum(len(table.keys) for table in self.tables)

    def files_of(self, keys: Keys) -> Places:
        """The number of a file that has each key, or -1."""
        files = np.full(len(keys), -1)
        for table in self.tables:
            table.note_files(keys, files)
        return files

    def with_keys(self, keys_by_file: Iterable[tuple[int, Keys]]) -> "Index":
        gathered = array("Q")  # which grows in place, where joining arrays would need twice as much
        for file, keys in keys_by_file:
            new = keys[self.files_of(keys) < 0]
            gathered.frombytes((new & ~_NUMBER | np.uint64(file)).tobytes())
        if not gathered:
            return self
        kept = self.tables if len(self.tables) < _MAX_TABLES else self.tables[:1]
        for table in self.tables[len(kept) :]:
            gathered.frombytes(table.keys.tobytes())
        return replace(self, tables=(*kept, _KeyTable(np.frombuffer(gathered, np.uint64))))

    def without_files(self, files: list[int]) -> "Index":
        kept = (table.keys[~np.isin(table.keys & _NUMBER, files)] for table in self.tables)
        return replace(self, tables=tuple(_KeyTable(keys) for keys in kept if len(keys)))
