"""Long work runs on other threads, so what outlives a request may be used by two at once."""

from collections import OrderedDict
from threading import RLock
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class SharedCache(OrderedDict[K, V]):
    """Drops what was written longest ago. Reading changes nothing, so only writing is locked.

    It is read for each step of a history, and cachetools reads several times slower than a dict.
    """

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit
        self._writing = RLock()

    def __setitem__(self, key: K, value: V) -> None:
        with self._writing:
            super().__setitem__(key, value)
            self.move_to_end(key)
            if len(self) > self._limit:
                self.popitem(last=False)

    def setdefault(self, key: K, default: Any = None) -> Any:
        with self._writing:
            return super().setdefault(key, default)

    def snapshot(self) -> list[K]:
        with self._writing:
            return list(self)
