"""The keys of the private files' text, and of the text that the project's other files share."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from proxy.policy.private.letters import Hash, Keys, Letters, Places, pieces, unescaped

MAX_FILES = 2**13  # a key's last bits are its file's number
_NUMBER = np.uint64(MAX_FILES - 1)
_STRIDE = 8  # characters; of the windows that start within so many, one is kept
_MAX_TABLES = 4
_BITS_PER_BYTE, _PROBES = 2, 3
_FEWEST_BITS = 2**20


def _letters_of(text: str, hash: Hash) -> Iterator[Letters]:
    text = unescaped(text)
    return (Letters(text[start:end], hash) for start, end in pieces(text))


def private_keys(text: str, hash: Hash) -> Iterator[Keys]:
    """A request is searched at every word, so a part of a file's windows is enough."""
    for letters in _letters_of(text, hash):
        windows = letters.windows
        strides = letters.at[windows] // _STRIDE + letters.line_of(windows)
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
                keys = np.concatenate((letters.window_keys, letters.line_keys))
                np.bitwise_or.at(self._bits, *self._probes(keys))

    def _probes(self, keys: Keys) -> tuple[Places, NDArray[np.uint8]]:
        first, step = (keys >> np.uint64(32)).astype(np.intp), keys.astype(np.uint32)
        bits = (first + np.arange(_PROBES)[:, None] * step) % (8 * len(self._bits))
        return bits >> 3, (1 << (bits & 7)).astype(np.uint8)

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        places, masks = self._probes(keys)
        return np.logical_and.reduce(self._bits[places] & masks > 0)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Index:
    """Keys are only ever added, since a history may hold what a file said before it changed."""

    hash: Hash
    shared: SharedText
    tables: tuple[Keys, ...] = ()  # each sorted

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def files_of(self, keys: Keys) -> Places:
        """The number of a file that has each key, or -1."""
        files, keys = np.full(len(keys), -1), keys & ~_NUMBER
        for table in reversed(self.tables):
            nearest = table.take(np.searchsorted(table, keys), mode="clip")
            is_there = nearest & ~_NUMBER == keys
            files[is_there] = nearest[is_there] & _NUMBER
        return files

    def with_keys(self, keys_by_file: Iterable[tuple[int, Keys]]) -> "Index":
        gathered = array("Q")  # which grows in place, where joining arrays would need twice as much
        for file, keys in keys_by_file:
            new = keys[self.files_of(keys) < 0]
            gathered.frombytes((new & ~_NUMBER | np.uint64(file)).tobytes())
        if not gathered:
            return self
        tables = [*self.tables, np.frombuffer(gathered, np.uint64)]
        if len(tables) > _MAX_TABLES:
            tables[1:] = [np.concatenate(tables[1:])]
        tables[-1].sort()
        return replace(self, tables=tuple(tables))

    def without_files(self, files: list[int]) -> "Index":
        kept = (table[~np.isin(table & _NUMBER, files)] for table in self.tables)
        return replace(self, tables=tuple(filter(len, kept)))
