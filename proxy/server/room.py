"""Back-pressure: large bodies share a fixed room, from their first megabyte until they are sent.

A body that must wait stays unread, and so with its sender.
"""

import asyncio

from proxy.reasons import Reason, Refusal

_ROOM_BYTES = 160 * 2**20


class Room:
    def __init__(self) -> None:
        self.free = _ROOM_BYTES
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


class Lease:
    """One request's share."""

    def __init__(self, room: Room, patience_seconds: float) -> None:
        self._room = room
        self._patience_seconds = patience_seconds
        self.size = 0

    async def take(self, size: int) -> None:
        """Once at most. Raises Refusal."""
        try:
            async with asyncio.timeout(self._patience_seconds):
                await self._room.take(size)
                self.size = size
        except TimeoutError:
            raise Refusal(Reason.OUT_OF_MEMORY) from None

    def shrink(self, size: int = 0) -> None:
        if size < self.size:
            self._room.give_back(self.size - size)
            self.size = size
