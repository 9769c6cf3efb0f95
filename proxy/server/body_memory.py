"""The bound on the memory that large bodies take, from their first megabyte until they are sent.

A body that must wait stays unread, and so with its sender.
"""

import asyncio
import ctypes
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from proxy.reasons import Reason, Refusal

LARGE_BYTES = 2**20
_LIMIT_BYTES = 128 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _give_large_blocks_back() -> None:
    """Left to itself, glibc learns to keep freed blocks of up to 32 MiB, in each thread."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)


class BodyMemoryLimit:
    def __init__(self) -> None:
        _give_large_blocks_back()
        self.free = _LIMIT_BYTES
        self.unpacking = asyncio.Lock()  # a parsed body is several times its size
        self._line = asyncio.Lock()  # so that small ones cannot keep a large one out
        self._freed = asyncio.Event()

    async def take(self, size: int) -> None:
        async with self._line:
            while size > self.free:
                self._freed.clear()
                await self._freed.wait()
            self.free -= size

    def give_back(self, size: int) -> None:
        self.free += size
        self._freed.set()


class BodyMemory:
    """One request's share, which is nothing unless its body is large."""

    def __init__(self, limit: BodyMemoryLimit, patience_seconds: float) -> None:
        self._limit = limit
        self._patience_seconds = patience_seconds
        self.size = 0

    async def take(self, size: int) -> None:
        """Once at most. Raises Refusal."""
        try:
            async with asyncio.timeout(self._patience_seconds):
                await self._limit.take(size)
                self.size = size
        except TimeoutError:
            raise Refusal(Reason.OUT_OF_MEMORY) from None

    def turn_to_unpack(self) -> AbstractAsyncContextManager[None]:
        """Only one large body is in its parsed form at a time."""
        return self._limit.unpacking if self.size else nullcontext()

    def shrink(self, size: int = 0) -> None:
        if size < self.size:
            self._limit.give_back(self.size - size)
            self.size = size
