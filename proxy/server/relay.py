"""Carries one upstream response to the client."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aiohttp import ClientResponse, web

from proxy import lenient_json
from proxy.clients.generic import Client
from proxy.dialects import sse
from proxy.dialects.reply import Reply
from proxy.policy.loops.guard import LoopGuard
from proxy.reasons import Reason, Refusal
from proxy.records.log import log
from proxy.records.record import Outcome
from proxy.server.wire import refusal_response
from proxy.server.workload import LARGE_BYTES, Workload
from proxy.upstream.client import read_some, read_whole

KEEP_ALIVE_SECONDS = 5
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_NO_ZDR_ENDPOINT = re.compile(rb"data policy|privacy_restricted")
_LATE_USAGE_SECONDS = 0.5
_QUICK_TO_JUDGE = 1024  # bytes of calls; a script can take long, for its size
_WATCH_EVERY = 64  # pieces of text
_WATCH_EVERY_BYTES = 1024

T = TypeVar("T")


class Relay:
    def __init__(
        self,
        reply: Reply,
        client: Client,
        loops: LoopGuard,
        stall_seconds: float,
        on_event: Callable[[float], None],
        workload: Workload,
    ) -> None:
        self.reply = reply
        # How it went, so far as it has gone
        self.upstream_status = 0
        self.status = 0
        self.outcome = Outcome.CANCELLED
        self.failure: Reason | None = None

        self._client = client
        self._loops = loops
        self._stall_seconds = stall_seconds
        self._on_event = on_event
        self._workload = workload
        self._last_event = time.monotonic()
        self._quiet = True  # nothing written since the watchdog last looked
        self._writing = False

    def _failed(self, reason: Reason) -> None:
        self.outcome, self.failure = Outcome.UPSTREAM_ERROR, reason

    async def error(self, upstream: ClientResponse, *, own_server: bool) -> web.Response:
        """Clients decide what to do from an error's status and words, so both are kept."""
        raw, status = await read_whole(upstream), upstream.status if upstream.status >= 400 else 502
        refusal = Refusal(Reason.UPSTREAM_ERROR, text=raw[:300].decode(errors="replace"))
        if status == 404 and not own_server and _NO_ZDR_ENDPOINT.search(raw):
            refusal = Refusal(Reason.NO_ZDR_ENDPOINT)
        body = self.reply.error_body(refusal.reason, self._client.message(refusal))
        if refusal.reason is Reason.UPSTREAM_ERROR:
            body["error"]["type"] = "upstream_error"  # "server_error" would make any status a retry
            with suppress(ValueError):
                theirs = await self._reading(lenient_json.loads, raw)
                if isinstance(theirs, dict) and theirs.get("error"):
                    body = theirs
        self.status = status
        self._failed(refusal.reason)
        response = refusal_response(refusal.reason, body, status)
        if "Retry-After" in upstream.headers:
            response.headers["Retry-After"] = upstream.headers["Retry-After"]
        return response

    async def whole(self, upstream: ClientResponse) -> web.Response:
        raw = await read_whole(upstream)
        body = await self._reading(self.reply.whole, raw)
        self.status = 200
        self._ended()
        return web.Response(body=body, content_type="application/json")

    async def _reading(self, read: Callable[[bytes], T], raw: bytes) -> T:
        if len(raw) > 2 * _QUICK_TO_JUDGE:  # calls, and the envelope around them
            return await self._workload.on_reply(partial(read, raw), len(raw))
        return read(raw)

    def _ended(self) -> None:
        if self.reply.failed:
            self._failed(Reason.UPSTREAM_ERROR)
        else:
            self.outcome = Outcome.OK
            self._loops.replied()

    async def stream(
        self, upstream: ClientResponse, request: web.BaseRequest
    ) -> web.StreamResponse:
        """Never raises once it has begun: whatever happens, the stream gets a proper end."""
        response = web.StreamResponse(headers=_STREAM_HEADERS)
        self.status, self._last_event = 200, time.monotonic()
        try:
            await response.prepare(request)
            await self._pump_and_end(upstream, response)
            async with asyncio.timeout(self._stall_seconds):
                await response.write_eof(self.reply.take())
        except (ConnectionError, TimeoutError):  # the client has gone, or has stopped reading
            if request.transport:
                request.transport.abort()
        finally:
            self.reply.drain()
        return response

    async def _pump_and_end(self, upstream: ClientResponse, response: web.StreamResponse) -> None:
        reply = self.reply
        try:
            if runaway := await self._pump(upstream, response):
                upstream.close()
                reply.cut(runaway.explanation)
                self.outcome = Outcome.STOPPED
            else:
                if reply.awaits_usage:
                    await self._read_late_usage(upstream)
                if reply.held_bytes > _QUICK_TO_JUDGE:
                    await self._workload.on_reply(reply.close, reply.held_bytes)
                else:
                    reply.close()
                self._ended()
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("a stream failed inside zdrgate")
            refusal = error if isinstance(error, Refusal) else Refusal(Reason.PROXY_FAULT)
            upstream.close()
            if reply.complete:  # a retry would pay twice for what the client already has
                reply.close()
            else:
                reply.fail(refusal.reason, self._client.message(refusal))
            self._failed(refusal.reason)

    async def _pump(self, upstream: ClientResponse, response: web.StreamResponse) -> Refusal | None:
        """Pass events on until the last. Returns a refusal if the text has run away."""
        reply = self.reply
        deadline = asyncio.timeout(None)
        watchdog = asyncio.create_task(self._keep_watch(response, deadline))
        try:
            async with deadline:
                chunk = await self._first_bytes(upstream)
                while chunk:
                    if (size := reply.unread_bytes) > LARGE_BYTES:
                        runaway = await self._workload.on_reply(partial(self._take_in, chunk), size)
                    else:
                        runaway = self._take_in(chunk)
                    if runaway:
                        return runaway
                    if not reply.ended and (ready := reply.take()):
                        self._writing, self._quiet = True, False
                        await response.write(ready)  # waits for a slow client
                        self._writing = False
                    chunk = b"" if reply.ended else await read_some(upstream)
        except TimeoutError:
            if self._writing:
                raise
            raise Refusal(Reason.UPSTREAM_STALLED) from None
        finally:
            watchdog.cancel()
        return None

    async def _first_bytes(self, upstream: ClientResponse) -> bytes:
        """Servers mislabel a stream as JSON and an error as a stream, so the bytes must tell."""
        while (chunk := await read_some(upstream)).isspace():
            pass
        if not chunk.lstrip().startswith(b"{"):
            return chunk
        await self._reading(self.reply.note_unstreamed, chunk + await read_whole(upstream))
        return b""

    async def _read_late_usage(self, upstream: ClientResponse) -> None:
        with suppress(TimeoutError, Refusal):
            async with asyncio.timeout(_LATE_USAGE_SECONDS):
                while self.reply.awaits_usage and (chunk := await read_some(upstream)):
                    self.reply.feed(chunk)

    async def _keep_watch(self, response: web.StreamResponse, deadline: asyncio.Timeout) -> None:
        """Keep a quiet stream alive and end a stalled one, with no timer for each event."""
        while time.monotonic() - self._last_event < self._stall_seconds:
            await asyncio.sleep(min(KEEP_ALIVE_SECONDS, self._stall_seconds / 4))
            if self._quiet and not self._writing:
                with suppress(ConnectionError):
                    await response.write(sse.KEEP_ALIVE)
            self._quiet = True
        deadline.reschedule(0)

    def _take_in(self, chunk: bytes) -> Refusal | None:
        """Returns a refusal if the text has run away."""
        reply = self.reply
        is_long = reply.unread_bytes + len(chunk) > _WATCH_EVERY_BYTES
        if reply.feed(chunk):
            self._last_event = time.monotonic()
            self._on_event(self._last_event)
        if is_long or len(reply.text) + len(reply.reasoning) + len(reply.arguments) >= _WATCH_EVERY:
            for channel, text in reply.drain().items():
                if not reply.failed and (runaway := self._loops.watch(channel, text)):
                    return runaway
        return None
