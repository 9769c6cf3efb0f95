"""What later runs must know of a project's private text. It is kept as keyed hashes."""

import hmac
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from threading import Lock

import numpy as np
from cachetools import FIFOCache

from proxy.files import private_file, write_whole
from proxy.private_files.letters import Keys

_ENTRY_BYTES, _MAX_ENTRIES = 16, 3_000_000


def path_key(secret: bytes, path: str) -> int:
    return int.from_bytes(hmac.digest(secret, b"path:" + os.fsencode(path), "sha256")[:8])


def memory_of(state_dir: Path, secret: bytes, project: str) -> Path:
    key = path_key(secret, Path(project).as_posix() if project else "")
    return state_dir / "withheld" / f"{key:016x}"


class KeyFile:
    """Pairs of a path's key and a text's. They are only added, until there are millions."""

    def __init__(self, file: Path) -> None:
        self._file, self._lock = file, Lock()
        self._added: FIFOCache[int, bool] = FIFOCache(65_536)

    def add(self, path: int, keys: Keys) -> None:
        with self._lock, suppress(OSError):  # as in a read-only container
            if len(keys) and (digest := hash(keys.tobytes())) not in self._added:
                self._added[digest] = True
                entries = np.column_stack((np.full(len(keys), path, np.uint64), keys))
                with private_file(self._file).open("ab") as file:
                    file.truncate(file.tell() - file.tell() % _ENTRY_BYTES)  # what a kill cut short
                    file.write(entries.astype("<u8").tobytes())

    def by_path(self) -> Iterable[tuple[int, Keys]]:
        with self._lock, suppress(OSError):
            words = np.fromfile(self._file, "<u8")
            entries = words[: len(words) // 2 * 2].reshape(-1, 2)
            if len(entries) > _MAX_ENTRIES:  # the newest of those that differ
                newest = len(entries) - 1 - np.unique(entries[::-1, 1], return_index=True)[1]
                entries = entries[np.sort(newest)[-_MAX_ENTRIES * 2 // 3 :]]
                write_whole(self._file, entries.tobytes())
            runs = np.split(entries, np.diff(entries[:, 0]).nonzero()[0] + 1)
            return [(int(run[0, 0]), run[:, 1]) for run in runs if len(run)]
        return []
