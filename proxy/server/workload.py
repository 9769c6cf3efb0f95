"""Keeps one request from holding up the rest, in time or in memory."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cachetools import LRUCache
from xxhash import xxh3_64_intdigest

from proxy.lenient_json import expecting_large_values
from proxy.policy.sessions import MAX_SESSIONS

LARGE_BYTES = 2**20
_ROOM_BYTES = 160 * 2**20  # for large bodies, from their first byte until they have been sent
_QUICK_BYTES = 96 * 2**10  # of a request that has not been seen before
_TAIL_BYTES = 64 * 2**10  # the tools and the latest messages, which move or change

T = TypeVar("T")


class Workload:
    def __init__(self) -> None:
        self._room = _ROOM_BYTES
        self._freed = asyncio.Event()
        self._starts: LRUCache[str, tuple[int, int]] = LRUCache(MAX_SESSIONS)
        self._threads = ThreadPoolExecutor(4, "long-work")
        self._for_large_bodies = ThreadPoolExecutor(1, "large-body")  # each is copied twice over

    async def take_room(self, size: int) -> None:
        """Until there is some, the body stays unread, and so with its sender."""
        while size > self._room:
            await self._freed.wait()
        self._room -= size

    def give_back(self, size: int) -> None:
        if size:
            self._room += size
            self._freed.set()
            self._freed = asyncio.Event()

    def is_mostly_new(self, session: str, raw: bytearray) -> bool:
        """A history that has been seen costs little, whatever its size."""
        if len(raw) <= _QUICK_BYTES:
            return False
        with memoryview(raw) as view:
            length, digest = self._starts.get(session, (0, 0))
            seen = length if xxh3_64_intdigest(view[:length]) == digest else 0
            self._starts[session] = len(raw) - _TAIL_BYTES, xxh3_64_intdigest(view[:-_TAIL_BYTES])
        return len(raw) - seen > _QUICK_BYTES

    async def aside(self, work: Callable[[], T], size: int = 0) -> T:
        """Off the event loop, so that other streams go on."""
        loop = asyncio.get_running_loop()
        if size > LARGE_BYTES:
            return await loop.run_in_executor(self._for_large_bodies, _sparingly, work)
        return await loop.run_in_executor(self._threads, work)


def _sparingly(work: Callable[[], T]) -> T:
    with expecting_large_values():
        return work()
