"""Bodies in and JSON out, with a bound on the memory that large bodies take.

A body that must wait for its share stays unread, and so with its sender.
"""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy import Json
from proxy.formats.base import MAX_BODY_BYTES
from proxy.lenient_json import dumps
from proxy.reasons import Reason, Refusal, invalid
from proxy.upstream.send import REASON_HEADER

LARGE_BYTES = 2**20
_LIMIT_BYTES = 128 * 2**20


class BodyMemoryLimit:
    def __init__(self) -> None:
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
        self._limit, self._patience_seconds, self.size = limit, patience_seconds, 0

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


async def read_body(
    request: web.BaseRequest, stall_seconds: float, memory: BodyMemory | None
) -> bytearray:
    """A body that turns out large takes its share of `memory`, or with none is refused."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise invalid("The body must be plain, gzip or deflate")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise Refusal(Reason.BODY_TOO_LARGE)
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl waits a second for it
    body = bytearray()
    try:
        while not request.content.at_eof():
            async with asyncio.timeout(stall_seconds):
                body += await request.content.readany()  # which unpacks a little at a time
            if len(body) > (MAX_BODY_BYTES if memory else LARGE_BYTES):
                raise Refusal(Reason.BODY_TOO_LARGE)
            if memory and len(body) > LARGE_BYTES and not memory.size:
                is_known = encoding == "identity" and request.content_length
                await memory.take(is_known or MAX_BODY_BYTES)
    except (web.RequestPayloadError, HttpProcessingError):
        raise invalid("The body's encoding is broken") from None
    except TimeoutError:
        raise Refusal(Reason.REQUEST_STALLED) from None
    return body


def json_response(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=dumps(value), status=status, content_type="application/json")


def refusal_response(reason: Reason, body: Json, status: int | None = None) -> web.Response:
    """`status` is the upstream's, if the refusal is too."""
    response = json_response(body, status or reason.status)
    response.headers[REASON_HEADER] = reason.value
    if reason.status < 500:
        # Some clients go by an error's words otherwise.
        response.headers["x-should-retry"] = "false"
    return response
