"""The one handler for every wire format. No other code sends a prompt upstream.

It does the I/O around `admission`, which decides: access, admit, budget, send, relay, record.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from aiohttp import ClientResponse, web

from proxy import admission, clients
from proxy.admission import Admitted
from proxy.conversation import ToolCall
from proxy.dialects.base import Dialect, invalid, parse_body
from proxy.policy.rules import Rules
from proxy.policy.sessions import Sessions
from proxy.reasons import Reason, Refusal
from proxy.records.log import log
from proxy.records.record import Outcome
from proxy.records.recorder import Recorder
from proxy.server.access import Access, openrouter_key
from proxy.server.account import Account
from proxy.server.cashier import Cashier
from proxy.server.refused import zen_refusal
from proxy.server.relay import Relay
from proxy.server.room import Lease, Room
from proxy.server.wire import read_body, refusal_response
from proxy.server.workload import LARGE_BYTES, Histories, Workload
from proxy.upstream.client import SentOnce
from proxy.upstream.rulebook import Rulebook
from proxy.upstream.servers import Servers

_LINGER_SECONDS = 0.2
_BUFFERED_BYTES = 32 * 2**10


@dataclass(frozen=True)
class Inference:
    """What all exchanges share."""

    access: Access
    rulebook: Rulebook
    servers: Servers
    recorder: Recorder
    sessions: Sessions
    cashier: Cashier
    workload: Workload = field(default_factory=Workload)
    histories: Histories = field(default_factory=Histories)
    room: Room = field(default_factory=Room)


class Exchange:
    """One request, from its arrival to its record."""

    def __init__(self, shared: Inference, dialect: Dialect, http: web.BaseRequest) -> None:
        self._shared = shared
        self._dialect = dialect
        self._http = http
        self._client = clients.identify(http.headers)
        self._account = Account(shared.recorder)
        self._upstream: ClientResponse | None = None
        self._parsed: admission.Request | None = None  # kept until sent: freeing it takes time
        self._arrived_whole = False
        self._stall_seconds = shared.rulebook.current.config.server.stall_seconds
        self._lease = Lease(shared.room, self._stall_seconds)

    async def run(self) -> web.StreamResponse:
        try:
            response = await self._answer()
            await self._deliver(response)
            await self._linger()
            return response
        finally:
            self._lease.shrink()
            if self._upstream:
                self._upstream.close()  # cancels the request, unless it was read to its end

    async def _answer(self) -> web.StreamResponse:
        try:
            await self._check_access()
            admitted, body = await self._admit()
            key = self._key_for(admitted)
            await self._shared.cashier.clear(self._account.record, admitted.worst_case_usd)
            await self._shared.servers.check_local(admitted.target)
            return await self._forward(admitted, body, key)
        except Refusal as refusal:
            return self._refuse(refusal)
        except RecursionError:
            return self._refuse(invalid("The body is nested too deeply"))
        except MemoryError:
            return self._refuse(Refusal(Reason.OUT_OF_MEMORY))
        except Exception:
            log.exception("a request failed inside zdrgate")
            return self._refuse(Refusal(Reason.PROXY_FAULT))
        finally:
            self._account.close()

    async def _check_access(self) -> None:
        access, headers = self._shared.access, self._http.headers
        access.check_not_a_web_page(headers)
        if self._client.is_for_zen(headers):
            raise await zen_refusal(self._shared.rulebook, self._http)
        self._account.record.user = access.check_token(headers)

    async def _admit(self) -> tuple[Admitted, SentOnce]:
        """Of the three forms that a request takes here, none is kept once it has left."""
        raw = await read_body(self._http, self._stall_seconds, self._lease)
        self._lease.shrink(len(raw))
        self._account.received(raw)
        return await (self._admit_small if len(raw) <= LARGE_BYTES else self._admit_large)(raw)

    async def _admit_small(self, raw: bytearray) -> tuple[Admitted, SentOnce]:
        shared, request = self._shared, self._read(raw)
        rules = await shared.rulebook.for_model(request.prompt.model)
        session = request.caller.session, rules.scanner.salt  # under new rules, all is new
        if shared.histories.is_mostly_new(session, raw):
            admitted, body = await shared.workload.on_request(
                partial(self._judged_and_let_go, rules, request), len(raw)
            )
        else:
            admitted, body = self._judged(rules, request)
            self._parsed = request
        shared.histories.note(session, raw)
        return admitted, SentOnce(body, on_sent=partial(self._let_go, admitted))

    async def _admit_large(self, raw: bytearray) -> tuple[Admitted, SentOnce]:
        loop = asyncio.get_running_loop()

        def in_one_go() -> tuple[Admitted, bytes]:
            """So that only one large body is ever unpacked."""
            request = self._read(raw)
            waiting = self._shared.rulebook.for_model(request.prompt.model)
            rules = asyncio.run_coroutine_threadsafe(waiting, loop).result()
            return self._judged_and_let_go(rules, request)

        admitted, body = await self._shared.workload.on_request(in_one_go, len(raw))
        return admitted, SentOnce(body, on_sent=self._lease.shrink)

    def _read(self, raw: bytearray) -> admission.Request:
        began, account = time.monotonic(), self._account
        body = parse_body(raw)
        if len(raw) > LARGE_BYTES:
            raw.clear()
        request = admission.read(self._dialect, self._http.headers, body, account.record.user)
        account.read(request)
        account.checked_since(began)
        return request

    def _judged(self, rules: Rules, request: admission.Request) -> tuple[Admitted, bytes]:
        """The body comes apart from the rest, which lives until the reply has ended."""
        began = time.monotonic()
        admitted = admission.admit(rules, self._shared.sessions, request)
        self._account.admitted(rest := replace(admitted, body=b""))
        self._account.checked_since(began)
        return rest, admitted.body

    def _judged_and_let_go(
        self, rules: Rules, request: admission.Request
    ) -> tuple[Admitted, bytes]:
        """On another thread, where all long work belongs."""
        admitted, body = self._judged(rules, request)
        self._let_go(admitted)
        return admitted, body

    def _let_go(self, admitted: Admitted) -> None:
        """The work that the upstream need not wait for."""
        began = time.monotonic()
        admitted.gate.let_go()
        self._parsed = None
        self._account.checked_since(began)

    def _key_for(self, admitted: Admitted) -> str | None:
        server = self._shared.servers.of(admitted.target)
        if admitted.target.own_server or (server.key and not server.key_is_borrowed):
            return server.key
        if key := openrouter_key(self._http.headers, self._shared.access.token) or server.key:
            return key
        raise Refusal(Reason.MISSING_KEY)

    async def _forward(
        self, admitted: Admitted, body: SentOnce, key: str | None
    ) -> web.StreamResponse:
        account, gate = self._account, admitted.gate

        def judge(calls: list[ToolCall]) -> list[ToolCall | str]:
            began = time.monotonic()
            released = gate.release(calls)
            account.checked_since(began)
            return released

        reply = self._dialect.reply(judge)
        relay = Relay(
            reply,
            self._client,
            gate.loops,
            self._stall_seconds,
            account.progressed,
            self._shared.workload,
        )
        account.sent(relay)
        response = await self._send(admitted, body, key, relay)
        self._arrived_whole = relay.outcome is Outcome.OK
        return response

    async def _send(
        self, admitted: Admitted, body: SentOnce, key: str | None, relay: Relay
    ) -> web.StreamResponse:
        server = self._shared.servers.of(admitted.target)
        try:
            async with asyncio.timeout(self._stall_seconds):
                upstream = self._upstream = await server.request(
                    self._dialect.path, body, admitted.headers, key
                )
                relay.upstream_status = upstream.status
                if upstream.status != 200:
                    return await relay.error(upstream, own_server=admitted.target.own_server)
                if not admitted.stream:
                    return await relay.whole(upstream)
        except TimeoutError:
            raise Refusal(Reason.UPSTREAM_STALLED) from None
        return await relay.stream(upstream, self._http)

    def _refuse(self, refusal: Refusal) -> web.StreamResponse:
        self._account.refused(refusal)
        body = self._dialect.error(refusal.reason, self._client.message(refusal))
        return refusal_response(refusal.reason, body)

    async def _deliver(self, response: web.StreamResponse) -> None:
        """aiohttp would wait for good on a client that does not read a long reply."""
        if isinstance(response, web.Response) and (response.content_length or 0) > _BUFFERED_BYTES:
            try:
                async with asyncio.timeout(self._stall_seconds):
                    await response.prepare(self._http)
                    await response.write_eof()
            except (TimeoutError, ConnectionError):
                if self._http.transport:
                    self._http.transport.abort()

    async def _linger(self) -> None:
        """A stream's last bytes may trail its last event; reading them keeps the connection."""
        upstream = self._upstream
        if upstream and self._arrived_whole and not upstream.content.is_eof():
            with suppress(Exception):
                await asyncio.wait_for(upstream.content.wait_eof(), _LINGER_SECONDS)
