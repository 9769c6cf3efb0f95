"""Bodies in and JSON out."""

import asyncio
import zlib
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy.conversation import Json
from proxy.dialects.base import MAX_BODY_BYTES, invalid
from proxy.lenient_json import dumps
from proxy.reasons import Reason, Refusal
from proxy.server.body_memory import LARGE_BYTES, BodyMemory
from proxy.upstream.send import REASON_HEADER

_ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS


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
    inflater = None if encoding == "identity" else zlib.decompressobj(_ANY_ZLIB_HEADER)
    body, left_over = bytearray(), b""
    try:
        while (left_over or not request.content.at_eof()) and not (inflater and inflater.eof):
            chunk = left_over or await _next_chunk(request, stall_seconds)
            if inflater:
                chunk, left_over = inflater.decompress(chunk, LARGE_BYTES), inflater.unconsumed_tail
                await asyncio.sleep(0)
            body += chunk
            if len(body) > (MAX_BODY_BYTES if memory else LARGE_BYTES):
                raise Refusal(Reason.BODY_TOO_LARGE)
            if memory and len(body) > LARGE_BYTES and not memory.size:
                await memory.take((not inflater and request.content_length) or MAX_BODY_BYTES)
        body += inflater.flush() if inflater and not inflater.eof else b""
    except (web.RequestPayloadError, HttpProcessingError, zlib.error):
        raise invalid("The body's encoding is broken") from None
    return body


async def _next_chunk(request: web.BaseRequest, stall_seconds: float) -> bytes:
    try:
        async with asyncio.timeout(stall_seconds):
            return await request.content.readany()
    except TimeoutError:
        raise Refusal(Reason.REQUEST_STALLED) from None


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
