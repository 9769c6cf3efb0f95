"""Carries one upstream response to the client."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from aiohttp import ClientResponse, web

from proxy import lenient_json
from proxy.clients.generic import Client
from proxy.formats import sse
from proxy.formats.reply import Reply
from proxy.ledger import Outcome
from proxy.ledger.log import log
from proxy.reasons import Reason, Refusal, by_code
from proxy.routing.admission import Admission
from proxy.server import Addon, workers
from proxy.server.wire import LARGE_BYTES, refusal_response
from proxy.upstream.send import REASON_HEADER, read_some, read_whole

KEEP_ALIVE_SECONDS = 5
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
_STREAM_HEADERS["X-Accel-Buffering"] = "no"  # for nginx
_NO_ZDR_ENDPOINT = re.compile(rb"data policy|privacy_restricted")
_FROM_UPSTREAM = (Reason.UPSTREAM_ERROR, Reason.NO_ZDR_ENDPOINT)
_LATE_USAGE_SECONDS = 0.5
_SHORTEST_KEY = 8
_WATCH_EVERY = 64  # pieces of text
_WATCH_EVERY_BYTES = 1024

T = TypeVar("T")


@dataclass
class Relay:
    reply: Reply
    _client: Client
    admission: Admission
    _session_lock: asyncio.Lock
    _is_streamed: bool
    _stall_seconds: float
    _on_event: Callable[[float], None]
    addons: Sequence[Addon] = ()

    # How it went, so far as it has gone
    upstream_status: int = 0
    status: int = 0
    outcome: Outcome = Outcome.CANCELLED
    failure: Reason | None = None
    declined: Reason | None = None  # by a gateway, which then passed nothing on
    judging_seconds: float = 0

    _last_event: float = 0
    _quiet: bool = True  # nothing written since the watchdog last looked
    _writing: bool = False

    def _failed(self, reason: Reason) -> None:
        self.outcome, self.failure = Outcome.UPSTREAM_ERROR, reason

    async def carry(self, upstream: ClientResponse, http: web.BaseRequest) -> web.StreamResponse:
        """Raises Refusal, unless a stream has begun."""
        self.upstream_status = upstream.status
        if upstream.status == 200 and self._is_streamed:
            return await self._stream(upstream, http)
        try:
            async with asyncio.timeout(self._stall_seconds):
                raw = await read_whole(upstream)
        except TimeoutError:
            raise Refusal(Reason.UPSTREAM_STALLED) from None
        if upstream.status != 200:
            return await self._error(upstream, raw)
        body = await self._judged(partial(self.reply.whole, raw), len(raw))
        self.status = 200
        return web.Response(body=body, content_type="application/json")

    async def _error(self, upstream: ClientResponse, raw: bytes) -> web.Response:
        """Clients decide what to do from an error's status and words, so both are kept."""
        status = upstream.status if upstream.status >= 400 else 502
        login = upstream.request_info.headers
        key = login.get("x-api-key") or login.get("Authorization", "").removeprefix("Bearer ")
        if len(key) >= _SHORTEST_KEY:  # a server may quote the one that it refuses
            raw = raw.replace(key.encode(), b"[key]")
        refusal = Refusal(Reason.UPSTREAM_ERROR, text=raw[:300].decode(errors="replace"))
        route = self.admission.target.route
        if status == 404 and route.is_openrouter and _NO_ZDR_ENDPOINT.search(raw):
            refusal = Refusal(Reason.NO_ZDR_ENDPOINT)
        body = self.reply.error_body(refusal.reason, self._client.message(refusal))
        if refusal.reason is Reason.UPSTREAM_ERROR:
            body["error"]["type"] = "upstream_error"  # "server_error" would make any status a retry
            with suppress(ValueError):
                theirs = await workers.run(partial(lenient_json.loads, raw), len(raw))
                if isinstance(theirs, dict) and theirs.get("error"):
                    body = theirs
        self.status = status
        reason = by_code(upstream.headers.get(REASON_HEADER)) if route.via_gateway else None
        if reason and reason.status < 500 and reason not in _FROM_UPSTREAM:
            self.declined = reason
        self._failed(reason := reason or refusal.reason)
        response = refusal_response(reason, body, status)
        if "Retry-After" in upstream.headers:
            response.headers["Retry-After"] = upstream.headers["Retry-After"]
        return response

    async def _judged(self, end_the_reply: Callable[[], T], size: int) -> T:
        """Ending a reply puts its calls through the gate."""
        began = time.monotonic()
        async with self._session_lock:
            quick_up_to = 0 if self.admission.has_a_project else workers.QUICK_BYTES  # git is asked
            result = await workers.run(end_the_reply, size, quick_up_to)
            if self.reply.failed:
                self._failed(Reason.UPSTREAM_ERROR)
            else:
                self.outcome = Outcome.OK
                self.admission.gate.loops.replied()
        self.judging_seconds = time.monotonic() - began
        for addon in self.addons if self.admission.gate.verdicts else ():
            await addon.before_calls(self.admission)
        return result

    async def _stream(self, upstream: ClientResponse, http: web.BaseRequest) -> web.StreamResponse:
        """Never raises once it has begun: whatever happens, the stream gets a proper end."""
        response = web.StreamResponse(headers=_STREAM_HEADERS)
        self.status, self._last_event = 200, time.monotonic()
        try:
            await response.prepare(http)
            await self._pump_and_end(upstream, response)
            async with asyncio.timeout(self._stall_seconds):
                await response.write_eof(self.reply.take())
        except (ConnectionError, TimeoutError):  # the client has gone, or has stopped reading
            if http.transport:
                http.transport.abort()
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
                await self._judged(reply.close, reply.held_bytes)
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
                        runaway = await workers.run(partial(self._take_in, chunk), size)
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
        raw = chunk + await read_whole(upstream)
        await workers.run(partial(self.reply.note_unstreamed, raw), len(raw))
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
        # A gateway sends only comments while it holds a call, and watches for a stall itself.
        if reply.feed(chunk) or self.admission.target.route.via_gateway:
            self._last_event = time.monotonic()
            self._on_event(self._last_event)
        if is_long or len(reply.text) + len(reply.reasoning) + len(reply.arguments) >= _WATCH_EVERY:
            for channel, text in reply.drain().items():
                runaway = None if reply.failed else self.admission.gate.loops.watch(channel, text)
                if runaway:
                    return runaway
        return None
