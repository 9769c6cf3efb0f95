"""Bodies in and JSON out."""

from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy.conversation import Json
from proxy.dialects.base import MAX_BODY_BYTES, invalid
from proxy.lenient_json import dumps
from proxy.reasons import Reason, Refusal

REASON_HEADER = "x-zdrgate-reason"


async def read_body(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise Refusal(Reason.BODY_TOO_LARGE)
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl waits a second for it
    chunks, size, content = [], 0, request.content
    try:
        while not content.at_eof():
            chunks.append(await content.readany())
            size += len(chunks[-1])
            if size > MAX_BODY_BYTES:
                raise Refusal(Reason.BODY_TOO_LARGE)
    except (web.RequestPayloadError, HttpProcessingError):
        raise invalid("The body's encoding is broken") from None
    return b"".join(chunks)


def json_response(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=dumps(value), status=status, content_type="application/json")


def refusal_response(reason: Reason, body: Json, status: int | None = None) -> web.Response:
    """`status` is the upstream's, if the refusal is too."""
    response = json_response(body, status or reason.status)
    response.headers[REASON_HEADER] = reason.value
    if reason.status < 500:
        response.headers["x-should-retry"] = (
            "false"  # some clients go by an error's words otherwise
        )
    return response
