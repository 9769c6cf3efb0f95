"""Tells which files and folders have changed since it was last asked. It is never late.

A request may follow a change within a millisecond, so no thread waits for events. Either the kernel
has queued one by the time that we ask, or the path is looked at.
"""

import os
import posixpath
import select
import sys
import time
from contextlib import suppress
from functools import cache

import psutil

_MAX_WATCHES = 4000  # editors and build tools need the user's others
_REPORT_EVERY_CHANGE = ("ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")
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


@cache
def _local_devices() -> set[int]:
    """A network's or a host's file system says nothing of what others do to it."""
    devices = set()
    for each in psutil.disk_partitions(all=True):
        with suppress(OSError):
            if each.fstype in _REPORT_EVERY_CHANGE:
                devices.add(os.stat(each.mountpoint).st_dev)
    return devices


class Watch:
    """By looking at each path, which takes a few microseconds."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}

    def add_folder(self, path: str) -> None:
        """Its list of entries. Like a file, it must be added before it is read."""
        self.add_file(path)

    def add_file(self, path: str) -> None:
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

    def close(self) -> None:
        self._stamps.clear()


class _KernelWatch(Watch):
    """By inotify, wherever that is sure to tell."""

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        super().__init__()
        self._of_entries = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        self._events = self._of_entries | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
        self._moved, self._overflow, self._kernel = flags.MOVED_FROM, flags.Q_OVERFLOW, INotify()
        self._by_number: dict[int, set[str]] = {}
        self._folders: set[str] = set()
        self._files: set[str] = set()

    def add_folder(self, path: str) -> None:
        with suppress(OSError):
            if len(self._folders) < _MAX_WATCHES and os.stat(path).st_dev in _local_devices():
                number = self._kernel.add_watch(path, self._events)
                self._by_number.setdefault(number, set()).add(path)
                if posixpath.dirname(path) not in self._folders or os.path.islink(path):
                    super().add_file(path)  # nobody would tell of another in its place
                return self._folders.add(path)
        return super().add_file(path)

    def add_file(self, path: str) -> None:
        with suppress(OSError):
            has_one_name = os.lstat(path).st_nlink == 1 and not os.path.islink(path)
            if has_one_name and posixpath.dirname(path) in self._folders:
                return self._files.add(path)
        return super().add_file(path)

    def is_quiet(self) -> bool:
        events = select.poll()
        events.register(self._kernel)
        return not events.poll(0) and super().is_quiet()

    def changed(self) -> set[str]:
        paths = super().changed()
        for event in self._kernel.read(timeout=0):
            if event.mask & self._overflow:
                paths |= self._folders | self._files
            for folder in self._by_number.get(event.wd, ()):
                paths |= self._touched(folder, posixpath.join(folder, event.name), event.mask)
        self._folders -= paths
        self._files -= paths
        return paths

    def _touched(self, folder: str, entry: str, events: int) -> set[str]:
        if not events & self._of_entries:
            return self._files & {entry}
        if events & self._moved and entry in self._folders:  # with all that is in it
            inside = (each for each in self._folders | self._files if each.startswith(f"{entry}/"))
            return {folder, entry, *inside}
        return {folder, entry} if entry in self._files or entry in self._folders else {folder}

    def close(self) -> None:
        self._kernel.close()


def new_watch() -> Watch:
    with suppress(OSError):
        if sys.platform == "linux":
            return _KernelWatch()
    return Watch()
