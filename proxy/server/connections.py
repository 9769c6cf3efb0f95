"""Closes the connections that keep us waiting for a request, which aiohttp would hold for good."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

Connection = web.RequestHandler
Handle = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class RequestDeadlineServer(web.Server):
    def __init__(self, handle: Handle, patience_seconds: Callable[[], float]) -> None:
        # A client that hangs up cancels its handler, and with it the upstream request.
        super().__init__(
            self._handle, handler_cancellation=True, access_log=None, auto_decompress=False
        )
        self._answer, self._patience_seconds = handle, patience_seconds
        self._deadlines: dict[Connection, asyncio.TimerHandle] = {}

    def connection_made(self, handler: Connection, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._wait_for_a_request(handler)

    def connection_lost(self, handler: Connection, exc: BaseException | None = None) -> None:
        self._stop_waiting(handler)
        super().connection_lost(handler, exc)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._stop_waiting(request.protocol)
        try:
            return await self._answer(request)
        finally:
            self._wait_for_a_request(request.protocol)

    def _wait_for_a_request(self, handler: Connection) -> None:
        if handler.transport:
            loop = asyncio.get_running_loop()
            self._deadlines[handler] = loop.call_later(
                self._patience_seconds(), handler.transport.abort
            )

    def _stop_waiting(self, handler: Connection) -> None:
        if deadline := self._deadlines.pop(handler, None):
            deadline.cancel()
