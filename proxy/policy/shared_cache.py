"""Long work runs on other threads, so what outlives a request may be used by two at once."""

from threading import RLock
from typing import Any, TypeVar

from cachetools import FIFOCache

K = TypeVar("K")
V = TypeVar("V")


class SharedCache(FIFOCache[K, V]):
    """Reading one changes nothing, so only writing needs the lock."""

    def __init__(self, maxsize: int) -> None:
        super().__init__(maxsize)
        self._writing = RLock()

    def __setitem__(self, key: K, value: V) -> None:
        with self._writing:
            super().__setitem__(key, value)

    def setdefault(self, key: K, default: Any = None) -> Any:
        with self._writing:
            return super().setdefault(key, default)

    def get(self, key: K, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def snapshot(self) -> list[K]:
        with self._writing:
            return list(self)
