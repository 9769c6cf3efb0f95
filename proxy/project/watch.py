"""Tells which files and folders have changed since it was last asked, by looking at each.

A request may follow a change within a millisecond, and a network's or a host's file system sends
no events. A look takes a few microseconds, and is never late.
"""

import os
import time

_FEW = 64
_CLOCK_TICK_NS = 50_000_000
_TOO_FRESH = (-1,)  # it may change again and keep its times

Stamp = tuple[int, ...]


def _stamp_of(path: str) -> Stamp:
    try:
        facts = os.stat(path)
    except OSError:
        return ()
    return facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size, facts.st_ino


class Watch:
    """By looking at each path, which takes a few microseconds."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}

    def add(self, path: str) -> None:
        stamp = _stamp_of(path)
        is_fresh = stamp and abs(time.time_ns() - max(stamp[:2])) < _CLOCK_TICK_NS
        self._stamps[path] = _TOO_FRESH if is_fresh else stamp

    def is_quiet(self) -> bool:
        """Whether it takes no time to see that nothing has changed."""
        stamps = self._stamps.items()
        return len(stamps) <= _FEW and all(_stamp_of(path) == stamp for path, stamp in stamps)

    def changed(self) -> set[str]:
        """Each must be added again, to be watched further."""
        paths = {path for path, stamp in self._stamps.items() if _stamp_of(path) != stamp}
        for path in paths:
            del self._stamps[path]
        return paths
