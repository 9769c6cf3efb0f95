"""Tells which files and folders have changed since it was last asked, by looking at each.

A request may follow a change within a millisecond, and a network's or a host's file system sends
no events. A look takes a few microseconds, and is never late.
"""

import os
import stat
import time
import zlib
from contextlib import suppress

# A write in the same tick of the clock, or through mapped memory, leaves a file's times alone.
_UNSETTLED_SECONDS, _MAX_COMPARED_BYTES = 120, 64 * 2**20
_FOLDERS_TICK_SECONDS = 0.05

Stamp = tuple[float, ...]


def stamp_of(path: str) -> Stamp:
    with suppress(OSError):
        facts = os.stat(path)
        return facts.st_mtime, facts.st_ctime, facts.st_size, facts.st_ino, facts.st_mode
    return ()


def _checksum(path: str) -> int:
    checksum = 0
    with suppress(OSError), open(path, "rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


class Watch:
    def __init__(self) -> None:
        self._stamps: dict[str, Stamp | None] = {}
        self._checksums: dict[str, int] = {}  # of the files that have changed lately

    def add(self, path: str) -> None:
        """A file, or a folder's list of entries. It must be added before it is read."""
        stamp = self._stamps[path] = stamp_of(path)
        self._checksums.pop(path, None)
        age = time.time() - stamp[1] if stamp else _UNSETTLED_SECONDS
        if stamp and not stat.S_ISREG(int(stamp[4])):
            self._stamps[path] = None if abs(age) < _FOLDERS_TICK_SECONDS else stamp
        elif age < _UNSETTLED_SECONDS and stamp[2] <= _MAX_COMPARED_BYTES:
            self._checksums[path] = _checksum(path)

    def changed(self) -> set[str]:
        """Each must be added again, to be watched further."""
        paths = {path for path, stamp in self._stamps.items() if stamp_of(path) != stamp}
        for path in self._checksums.keys() - paths:
            is_settled = time.time() - (self._stamps[path] or (0, 0))[1] > _UNSETTLED_SECONDS
            if _checksum(path) != self._checksums[path]:
                paths.add(path)
            elif is_settled:
                del self._checksums[path]
        for path in paths:
            del self._stamps[path]
            self._checksums.pop(path, None)
        return paths
