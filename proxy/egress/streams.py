"""A connection as plain bytes, and the copying between two of them."""

import asyncio
from collections.abc import Callable

_CHUNK = 64 * 1024


class Stream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.on_data: Callable[[int], None] = lambda size: None
        self.has_left = False
        self._reader = reader

    async def read(self) -> bytes:
        try:
            data = await self._reader.read(_CHUNK)
        except ConnectionError:
            self.has_left = True
            raise
        self.has_left = not data
        self.on_data(len(data))
        return data

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)
        await self.writer.drain()

    async def copy_bytes(self, to: "Stream") -> None:
        while data := await self.read():
            await to.write(data)
        if not to.writer.is_closing():
            to.writer.write_eof()


async def splice(one: Stream, other: Stream) -> None:
    """Copy both ways until both have ended, or either fails."""
    tasks = [asyncio.create_task(one.copy_bytes(other)), asyncio.create_task(other.copy_bytes(one))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
