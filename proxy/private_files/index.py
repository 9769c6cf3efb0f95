"""The keys of the private files' text, and of the text that the project's other files share."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from proxy.private_files.letters import Hash, Keys, Places

MAX_FILES = 2**13  # a key's last bits are its file's number
_NUMBER = np.uint64(MAX_FILES - 1)
_MAX_TABLES = 2
_BITS_PER_BYTE, _PROBES = 4, 3
_FEWEST_BITS = 2**25
_LARGEST_MAP = 25  # bits of a key, which makes 4 MiB
_MASKS = (1 << np.arange(8)).astype(np.uint8)


def _in_bytes(bits: Keys | Places) -> tuple[Places, NDArray[np.uint8]]:
    places = bits.astype(np.intp)
    return places >> 3, _MASKS[places & 7]


class SharedText:
    """A Bloom filter. It takes under one key in 1,000 for shared that is not."""

    def __init__(self, size: int) -> None:
        """`size` is about how long the texts are in all."""
        self._bits = np.zeros(max(size * _BITS_PER_BYTE, _FEWEST_BITS) // 8, np.uint8)

    def add(self, keys: Keys) -> None:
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
