"""The keys of what has been withheld, kept for later runs.

A session that is resumed may hold text that its file no longer has. Each entry is two keyed hashes,
of its file's path and of a stretch of text.
"""

import hmac
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from proxy.policy.private.letters import Keys

_ENTRY_BYTES, _MAX_BYTES = 16, 4 * 2**20


class WithheldHashes:
    def __init__(self, state_dir: Path, secret: bytes, project: str) -> None:
        self._secret = secret
        self._file = state_dir / "withheld" / f"{self.key_of(project):016x}"

    def key_of(self, path: str) -> int:
        return int.from_bytes(hmac.digest(self._secret, b"path:" + os.fsencode(path), "sha256")[:8])

    def add(self, path: str, keys: Keys) -> None:
        entries = np.column_stack((np.full(len(keys), self.key_of(path), np.uint64), keys))
        with suppress(OSError):  # as in a read-only container
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                file.write(entries.astype("<u8").tobytes())
            if self._file.stat().st_size > 2 * _MAX_BYTES:
                self._file.write_bytes(self._file.read_bytes()[-_MAX_BYTES:])

    def by_file(self) -> Iterator[tuple[int, Keys]]:
        """With the key of each file's path."""
        with suppress(OSError):
            stored = self._file.read_bytes()
            whole = stored[: len(stored) - len(stored) % _ENTRY_BYTES]
            files, keys = np.frombuffer(whole, "<u8").reshape(-1, 2).T
            for file in np.unique(files):
                yield int(file), np.unique(keys[files == file])
