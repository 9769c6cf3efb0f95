"""Long work leaves the event loop, so that other streams go on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from cachetools import LRUCache
from xxhash import xxh3_64_intdigest

from proxy.lenient_json import expecting_large_values
from proxy.policy.sessions import MAX_SESSIONS

LARGE_BYTES = 2**20
_QUICK_BYTES = 96 * 2**10  # of a request that has not been seen before
_TAIL_BYTES = 64 * 2**10  # the tools and the latest messages, which move or change

T = TypeVar("T")


class Workload:
    def __init__(self) -> None:
        self._for_requests = ThreadPoolExecutor(2, "request")
        self._for_large_requests = ThreadPoolExecutor(1, "large")  # each is copied twice over
        self._for_replies = ThreadPoolExecutor(4, "reply")  # which never wait behind a request

    async def on_request(self, work: Callable[[], T], size: int) -> T:
        threads = self._for_large_requests if size > LARGE_BYTES else self._for_requests
        return await _aside(threads, work, size)

    async def on_reply(self, work: Callable[[], T], size: int) -> T:
        return await _aside(self._for_replies, work, size)


async def _aside(threads: Executor, work: Callable[[], T], size: int) -> T:
    job = threads.submit(partial(_sparingly, work) if size > LARGE_BYTES else work)
    done = asyncio.wrap_future(job)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        if not job.cancel():  # a thread cannot be stopped, and what it does must be recorded
            await asyncio.gather(done, return_exceptions=True)
        raise


def _sparingly(work: Callable[[], T]) -> T:
    with expecting_large_values():
        return work()


class Histories:
    """How each session's last request began. What has been checked costs little to check again."""

    def __init__(self) -> None:
        self._starts: LRUCache[object, tuple[int, int]] = LRUCache(MAX_SESSIONS)

    def is_mostly_new(self, session: object, raw: bytearray) -> bool:
        if len(raw) <= _QUICK_BYTES:
            return False
        length, digest = self._starts.get(session, (0, 0))
        seen = length if xxh3_64_intdigest(memoryview(raw)[:length]) == digest else 0
        return len(raw) - seen > _QUICK_BYTES

    def note(self, session: object, raw: bytearray) -> None:
        if (length := len(raw) - _TAIL_BYTES) > 0:
            self._starts[session] = length, xxh3_64_intdigest(memoryview(raw)[:length])
