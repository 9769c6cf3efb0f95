"""The one handler for every wire format. No other code sends a prompt upstream."""

import asyncio
import time
from contextlib import suppress

from aiohttp import ClientResponse, web

from proxy import clients
from proxy.conversation import Action, Caller, Intervention, Prompt, ToolCall
from proxy.dialects.base import Dialect, invalid, parse_body, serialise_body
from proxy.dialects.reply import Reply
from proxy.policy.budget import limits
from proxy.policy.gate import Gate
from proxy.policy.routing.audit import audit
from proxy.policy.routing.privacy import PRIVACY_FIELDS, Sealed
from proxy.policy.routing.routes import Target
from proxy.reasons import Reason, Refusal, printable
from proxy.records.log import log
from proxy.records.record import UNKNOWN, Outcome, Record
from proxy.server import access
from proxy.server.gateway import Gateway
from proxy.server.refused import zen_refusal
from proxy.server.relay import Relay
from proxy.server.wire import read_body, refusal_response

_PRIVACY = ",".join(f"{key}={str(value).lower()}" for key, value in PRIVACY_FIELDS.items())
# These come before any connection is made, so nothing has been sent.
_NEVER_CONNECTED = (Reason.UPSTREAM_UNREACHABLE, Reason.ROUTE_NOT_PRIVATE)
_LINGER_SECONDS = 0.2


class Exchange:
    """One request, from its arrival to its record."""

    _prompt: Prompt
    _caller: Caller
    _target: Target
    _gate: Gate
    _sealed: Sealed

    def __init__(self, gateway: Gateway, dialect: Dialect, request: web.BaseRequest) -> None:
        self._gateway = gateway
        self._dialect = dialect
        self._request = request
        self._client = clients.identify(request.headers)
        self._record = Record()
        self._started = gateway.last_activity = time.monotonic()
        self._raw = b""
        self._sent_bytes = 0
        self._relay: Relay | None = None
        self._upstream: ClientResponse | None = None

    async def run(self) -> web.StreamResponse:
        try:
            try:
                response = await self._forward(*await self._admit())
            except Refusal as refusal:
                response = self._refuse(refusal)
            except RecursionError:
                response = self._refuse(invalid("The body is nested too deeply"))
            except Exception:
                log.exception("a request failed inside zdrgate")
                response = self._refuse(Refusal(Reason.PROXY_FAULT))
            finally:
                self._account()
            await self._linger()
            return response
        finally:
            self._relay = None  # or a reference cycle would keep the request in memory
            if self._upstream:
                self._upstream.close()  # cancels the request, unless it was read to its end

    async def _admit(self) -> tuple[bytes, dict[str, str], str | None]:
        """Every check on the way out. Returns the body, headers and key to send."""
        gateway, dialect, record = self._gateway, self._dialect, self._record
        headers = self._request.headers
        gateway.access.check_not_a_web_page(headers)
        if self._client.is_for_zen(headers):
            raise await zen_refusal(gateway, self._request)
        gateway.access.check_token(headers)
        raw = await read_body(self._request)

        began = time.monotonic()
        body = parse_body(raw)
        prompt = self._prompt = dialect.read(body)
        caller = self._caller = self._client.describe(headers, prompt)
        record.session, record.parent = caller.session, caller.parent
        record.kind, record.asked = caller.kind.value, printable(prompt.model, 128)
        self._raw = raw

        router = gateway.catalog.router
        if not gateway.catalog.settled and not router.is_named_route(prompt.model):
            router, began = await gateway.catalog.wait(), time.monotonic()
        target = self._target = router.resolve(prompt.model, needs_listing=dialect.needs_listing)
        record.route, record.model = target.route, printable(target.id, 128)
        record.listed = bool(target.endpoints)

        sealed = self._sealed = gateway.privacy.seal(
            body, prompt, dialect.fields, target, caller.session
        )
        record.dropped = sealed.dropped
        own_server = gateway.own_servers.get(target.route)
        key = own_server.key if own_server else gateway.openrouter.key
        if not (own_server or key):
            key = access.openrouter_key(headers, gateway.access.token)

        gate = self._gate = Gate(gateway.guards, caller, record.interventions, began)
        gate.admit(prompt)
        self._client.explain_blocks(prompt)
        if gate.profiles.active:
            dialect.keep_tools(sealed.body, gate.offers)
        dialect.complete(sealed.body, own_server=target.own_server)
        outgoing = serialise_body(sealed.body)
        sealed.body = {}

        if limits.is_set(gateway.config.budget):
            spend = await gateway.ledger.spend(caller.session, caller.parent)
            limits.check(gateway.config.budget, spend)
        record.overhead_seconds = time.monotonic() - began
        if own_server:
            await own_server.check_local(target.wire_id)
        return outgoing, dialect.headers(headers) | sealed.headers, key

    async def _forward(
        self, body: bytes, headers: dict[str, str], key: str | None
    ) -> web.StreamResponse:
        gateway, record, target = self._gateway, self._record, self._target
        server = gateway.own_servers.get(target.route, gateway.openrouter)
        self._sent_bytes, record.privacy = len(body), "" if target.own_server else _PRIVACY
        reply = self._dialect.reply(self._judge)
        relay = self._relay = Relay(
            gateway, self._dialect, self._client, reply, self._gate.loops, record
        )
        try:
            async with asyncio.timeout(gateway.config.server.stall_seconds):
                self._upstream = await server.request(self._dialect.path, body, headers, key)
                if self._upstream.status != 200:
                    return await relay.error(self._upstream, own_server=target.own_server)
                if not self._prompt.stream:
                    return await relay.whole(self._upstream)
        except TimeoutError:
            raise Refusal(Reason.UPSTREAM_STALLED) from None
        return await relay.stream(self._upstream, self._request, self._started)

    def _judge(self, calls: list[ToolCall]) -> list[ToolCall | str]:
        began, verdicts = time.monotonic(), []
        for call in calls:
            refusal = self._gate.judge(call)
            verdict = self._client.in_place_of(call, refusal.explanation) if refusal else call
            verdicts.append(verdict)
            # A name that was not on offer is the model's own text.
            offered = call.name in self._prompt.tools
            self._record.tool_calls.append((call.name if offered else UNKNOWN, not refusal))
        self._record.overhead_seconds += time.monotonic() - began
        return verdicts

    def _refuse(self, refusal: Refusal) -> web.StreamResponse:
        record, reason = self._record, refusal.reason
        if reason in _NEVER_CONNECTED:
            self._sent_bytes, record.privacy = 0, ""
        failed = bool(self._sent_bytes) or reason.status >= 500
        record.status = reason.status
        record.outcome = Outcome.UPSTREAM_ERROR if failed else Outcome.REFUSED
        record.interventions.append(Intervention(reason, Action.FAIL if failed else Action.REFUSE))
        return refusal_response(reason, self._dialect.error(reason, self._client.message(refusal)))

    def _account(self) -> None:
        record, now = self._record, time.monotonic()
        record.seconds, self._gateway.last_activity = now - self._started, now
        record.repeated = bool(self._raw) and self._gateway.recent_bodies.repeats(self._raw, now)
        if self._relay and self._sent_bytes:
            self._note(self._relay.reply)
        if record.outcome is Outcome.OK:
            self._gate.loops.replied()
        self._gateway.record(record)

    def _note(self, reply: Reply) -> None:
        record, target, service = self._record, self._target, reply.served
        record.usage = service.usage or record.usage
        record.provider = printable(service.provider, 64)
        # A request that was accepted, or abandoned while it waited, may be billed with no usage.
        billable = self._upstream.status == 200 if self._upstream else record.status in (0, 504)
        if reply.failed and not (service.characters or service.usage):
            billable = False  # an error status in all but name
        if record.usage.cost is not None:
            record.cost = record.usage.cost
        elif billable and not target.own_server:
            record.cost, record.estimated = limits.estimate(service, target, self._sent_bytes), True
        for finding in audit(service, target, self._sealed.plugins):
            record.interventions.append(Intervention(finding, Action.WARN))

    async def _linger(self) -> None:
        """A stream's last bytes may trail its last event; reading them keeps the connection."""
        upstream = self._upstream
        if upstream and self._record.outcome is Outcome.OK and not upstream.content.is_eof():
            with suppress(Exception):
                await asyncio.wait_for(upstream.content.wait_eof(), _LINGER_SECONDS)
