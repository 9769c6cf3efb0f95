"""Each request repeats the history of the last, so what is worked out of a part is remembered."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Unlike `lru_cache` alone, it does not keep the input. Any thread may use it."""

    def __init__(self, size: int) -> None:
        self._place_for: Callable[[Hashable], list[T]] = lru_cache(size)(lambda _: [])

    def get(self, key: Hashable, work_out: Callable[..., T], *given: object) -> T:
        place = self._place_for(key)
        if not place:
            place.append(work_out(*given))
        return place[0]
