"""The one handler for every wire format. No other code sends a prompt upstream.

It does the I/O around `admission`, which decides: access, admit, budget, send, relay, record.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import ClientResponse, web

from proxy import admission, clients
from proxy.admission import Admitted
from proxy.conversation import ToolCall
from proxy.dialects.base import Dialect, invalid, parse_body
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
from proxy.server.wire import read_body, refusal_response
from proxy.upstream.rulebook import Rulebook
from proxy.upstream.servers import Servers

_LINGER_SECONDS = 0.2


@dataclass(frozen=True)
class Inference:
    """What all exchanges share."""

    access: Access
    rulebook: Rulebook
    servers: Servers
    recorder: Recorder
    sessions: Sessions
    cashier: Cashier


class Exchange:
    """One request, from its arrival to its record."""

    def __init__(self, shared: Inference, dialect: Dialect, http: web.BaseRequest) -> None:
        self._shared = shared
        self._dialect = dialect
        self._http = http
        self._client = clients.identify(http.headers)
        self._account = Account(shared.recorder)
        self._upstream: ClientResponse | None = None
        self._arrived_whole = False

    async def run(self) -> web.StreamResponse:
        try:
            response = await self._answer()
            await self._linger()
            return response
        finally:
            if self._upstream:
                self._upstream.close()  # cancels the request, unless it was read to its end

    async def _answer(self) -> web.StreamResponse:
        try:
            await self._check_access()
            return await self._forward(*await self._admit())
        except Refusal as refusal:
            return self._refuse(refusal)
        except RecursionError:
            return self._refuse(invalid("The body is nested too deeply"))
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

    async def _admit(self) -> tuple[Admitted, str | None, float]:
        """Every check on the way out. Also returns the key to send, and how long to wait."""
        shared, account = self._shared, self._account
        raw = await read_body(self._http)
        began = time.monotonic()
        request = admission.read(
            self._dialect, self._http.headers, parse_body(raw), account.record.user
        )
        account.read(request, raw)
        account.checked_since(began)

        rules = await shared.rulebook.for_model(request.prompt.model)
        began = time.monotonic()
        admitted = admission.admit(rules, shared.sessions, request)
        account.admitted(admitted)
        key = self._key_for(admitted)
        account.checked_since(began)
        await shared.cashier.clear(account.record, admitted.worst_case_usd)
        await shared.servers.check_local(admitted.target)
        return admitted, key, rules.config.server.stall_seconds

    def _key_for(self, admitted: Admitted) -> str | None:
        server = self._shared.servers.of(admitted.target)
        if admitted.target.own_server or (server.key and not server.key_is_borrowed):
            return server.key
        if key := openrouter_key(self._http.headers, self._shared.access.token) or server.key:
            return key
        raise Refusal(Reason.MISSING_KEY)

    async def _forward(
        self, admitted: Admitted, key: str | None, stall_seconds: float
    ) -> web.StreamResponse:
        account, gate = self._account, admitted.gate

        def judge(calls: list[ToolCall]) -> list[ToolCall | str]:
            began = time.monotonic()
            released = gate.release(calls)
            account.checked_since(began)
            return released

        reply = self._dialect.reply(judge)
        relay = Relay(reply, self._client, gate.loops, stall_seconds, account.progressed)
        account.sent(relay)
        response = await self._send(admitted, key, relay, stall_seconds)
        self._arrived_whole = relay.outcome is Outcome.OK
        return response

    async def _send(
        self, admitted: Admitted, key: str | None, relay: Relay, stall_seconds: float
    ) -> web.StreamResponse:
        server = self._shared.servers.of(admitted.target)
        try:
            async with asyncio.timeout(stall_seconds):
                upstream = self._upstream = await server.request(
                    self._dialect.path, admitted.body, admitted.headers, key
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

    async def _linger(self) -> None:
        """A stream's last bytes may trail its last event; reading them keeps the connection."""
        upstream = self._upstream
        if upstream and self._arrived_whole and not upstream.content.is_eof():
            with suppress(Exception):
                await asyncio.wait_for(upstream.content.wait_eof(), _LINGER_SECONDS)
