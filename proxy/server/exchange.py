"""The path of one request, the same for every wire format, size and route.

It does the I/O, and `routing` decides: identify, read, admit, reserve, send, relay, record.
"""

import asyncio
import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

from aiohttp import ClientResponse, web

from proxy.clients import Identity
from proxy.formats.base import Dialect, parse_body
from proxy.formats.held import TextRewriting
from proxy.ledger import Outcome
from proxy.ledger.log import log
from proxy.ledger.recorder import Recorder
from proxy.ledger.writing import day_of
from proxy.lenient_json import text_of
from proxy.reasons import Reason, Refusal, invalid
from proxy.routing.admission import Admission
from proxy.routing.catalogue import unlisted_provider
from proxy.routing.request import Request
from proxy.routing.seal import Sealed
from proxy.server import Addon, wire, workers
from proxy.server.access import Access, openrouter_key
from proxy.server.budget import Budget
from proxy.server.folders import folders_of, is_from_this_machine, rules_for
from proxy.server.record_builder import NEVER_CONNECTED, RecordBuilder
from proxy.server.relay import Relay
from proxy.server.sent_log import SentLog
from proxy.server.wire import BodyMemory, BodyMemoryLimit
from proxy.sessions import Session, Sessions
from proxy.settings import Settings
from proxy.upstream.catalogue import Rulebook
from proxy.upstream.servers import Servers
from proxy.workspaces import Workspaces

_LINGER_SECONDS = 0.2
_BUFFERED_BYTES = 32 * 2**10


@dataclass(frozen=True)
class Proxy:
    """What all exchanges and addons share. `service.listen` makes it answer."""

    settings: Settings
    sockets: list[socket.socket]  # the API's and the egress proxy's
    url: str
    egress_url: str
    access: Access
    rulebook: Rulebook
    servers: Servers
    recorder: Recorder
    sessions: Sessions
    budget: Budget
    workspaces: Workspaces
    sent_log: SentLog
    addons: list[Addon] = field(default_factory=list)
    body_memory: BodyMemoryLimit = field(default_factory=BodyMemoryLimit)
    _locks: WeakKeyDictionary[Session, asyncio.Lock] = field(default_factory=WeakKeyDictionary)

    def lock_of(self, session: Session) -> asyncio.Lock:
        """Only its holder may touch the state of this session, or of any in its family."""
        return self._locks.setdefault(session.root, asyncio.Lock())


class Exchange:
    """One request, from its arrival to its record."""

    def __init__(self, shared: Proxy, dialect: Dialect, http: web.BaseRequest) -> None:
        self._shared, self._dialect, self._http = shared, dialect, http
        self._client = shared.access.client_of(http.headers)
        self._builder = RecordBuilder(shared.recorder)
        self._upstream: ClientResponse | None = None
        self._general = shared.rulebook.current  # the rules that it was last judged under
        self._stall_seconds = shared.rulebook.current.config.server.stall_seconds
        self._memory = BodyMemory(shared.body_memory, self._stall_seconds)

    async def run(self) -> web.StreamResponse:
        try:
            response = await self._answer()
            await self._deliver(response)
            await self._linger()
            return response
        finally:
            if self._upstream:
                self._upstream.close()  # cancels the request, unless it was read to its end

    async def _answer(self) -> web.StreamResponse:
        try:
            relay, self._upstream = await self._send(await self._identify())
            self._memory.shrink()  # nothing of the request is left, and its reply may take minutes
            response = await relay.carry(self._upstream, self._http)
            await self._check_for_a_new_provider(relay)
            return response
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
            self._memory.shrink()
            self._builder.finish(self._shared.sent_log.add)

    async def _check_for_a_new_provider(self, relay: Relay) -> None:
        builder, rulebook = self._builder, self._shared.rulebook
        if name := unlisted_provider(relay.reply.served, builder.listed_providers):
            # A client that has its whole reply may hang up, and the record must still wait.
            looking = asyncio.create_task(rulebook.catalog.look_again_for(name))
            try:
                await asyncio.shield(looking)
            finally:
                await workers.wait_ignoring_cancel(looking)
                if target := rulebook.current.router.serves(builder.record.model):
                    builder.listed_providers |= target.providers

    async def _identify(self) -> Identity:
        access, headers = self._shared.access, self._http.headers
        access.check_not_a_web_page(headers)
        if self._client.is_for_zen(headers):
            self._builder.named_by(access, headers)
            raise await zen_refusal(self._shared.rulebook, self._http)
        identity = access.identify(headers)
        self._builder.record.user = identity.user
        return identity

    async def _send(self, identity: Identity) -> tuple[Relay, ClientResponse]:
        shared = self._shared
        raw = await wire.read_body(self._http, self._stall_seconds, self._memory)
        self._memory.shrink(len(raw))
        self._builder.record.repeated = shared.recorder.is_repeat(raw)
        # Every step may wait, and a reload, a new catalogue or midnight may come meanwhile.
        while not (cleared := await self._admit_and_reserve(identity, raw)):
            identity = await self._identify()
        raw.clear()
        sealed, key, relay = cleared
        self._builder.relay = relay
        has_left = True
        try:
            async with asyncio.timeout(self._stall_seconds):
                return relay, await shared.servers.by_name[sealed.route.name].send(sealed, key)
        except TimeoutError:
            raise Refusal(Reason.UPSTREAM_STALLED) from None
        except Refusal as refusal:
            has_left = refusal.reason not in NEVER_CONNECTED
            raise
        finally:
            if has_left:
                shared.sent_log.departed(relay.admission, self._builder.record, sealed)
                for addon in shared.addons:
                    addon.on_departure(sealed)

    async def _admit_and_reserve(
        self, identity: Identity, raw: bytearray
    ) -> tuple[Sealed, str | None, Relay] | None:
        """All that is needed to send it. None if what it was judged by no longer holds."""
        shared, record, headers = self._shared, self._builder.record, self._http.headers
        began = time.monotonic()
        async with self._memory.turn_to_unpack():
            admission, sealed, relay = await self._admit(identity, raw)
        record.overhead_seconds += time.monotonic() - began
        server = shared.servers.by_name[sealed.route.name]
        key = admission.rules.projects_key() if sealed.route.takes_an_openrouter_key else None
        key = key or await server.key(openrouter_key(headers, shared.access.token))
        await shared.budget.reserve(record, admission.worst_case_usd, admission.rules)
        await shared.servers.check_local(admission.target)

        is_the_same_caller = shared.access.identify(headers) == identity
        is_the_same_day = day_of(record.time) == day_of(time.time())
        has_the_same_rules = self._general is shared.rulebook.current
        still_holds = is_the_same_caller and is_the_same_day and has_the_same_rules
        return (sealed, key, relay) if still_holds else None

    async def _admit(self, identity: Identity, raw: bytearray) -> tuple[Admission, Sealed, Relay]:
        """A large request lives no longer than this in its parsed form."""
        shared, size = self._shared, len(raw)
        read = partial(Request.read, self._dialect, identity, self._http.headers)
        request = await workers.run(lambda: read(parse_body(raw)), size, wire.LARGE_BYTES)
        self._builder.read(request)
        session = shared.sessions.get(request.caller.session, request.caller.parent)
        is_local = not shared.access.run and is_from_this_machine(self._http, request)
        folders = await folders_of(request, session) if is_local else []
        rules = self._general = await shared.rulebook.for_model(request.prompt.model)
        rules = rules_for(rules, request, folders) if is_local else rules
        workspace = shared.workspaces.at(folders, rules.config)
        session.project = workspace.project or session.folder or session.root.project
        if folders and workspace.root:
            request = replace(request, caller=replace(request.caller, root=workspace.root))
        private = await workspace.current()
        async with (lock := shared.lock_of(session)):
            disk = private, workspace.secrets, workspace.reach
            admission = Admission(rules, request, session, *disk)
            self._builder.routed(admission)
            sealed = await workers.run(partial(admission.admit, request), size)
        self._builder.sealed(sealed)
        reply, stall_seconds = self._dialect.reply(admission.gate.release), self._stall_seconds
        reply.output_limit = request.prompt.output_limit or reply.output_limit
        if restorer := admission.gate.restoring.text_restorer():
            reply.rewriting = TextRewriting(restorer)
        is_streamed, on_event = request.prompt.stream, self._builder.progressed
        relay = Relay(reply, self._client, admission, lock, is_streamed, stall_seconds, on_event)
        relay.addons = shared.addons
        return admission, sealed, relay

    def _refuse(self, refusal: Refusal) -> web.StreamResponse:
        self._builder.refused(refusal)
        body = self._dialect.error(refusal.reason, self._client.message(refusal))
        return wire.refusal_response(refusal.reason, body)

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
        upstream, arrived_whole = self._upstream, self._builder.record.outcome is Outcome.OK
        if upstream and arrived_whole and not upstream.content.is_eof():
            with suppress(Exception):
                await asyncio.wait_for(upstream.content.wait_eof(), _LINGER_SECONDS)


GOOGLE_PATH = re.compile(r"/models/([^/:]{1,256}):\w+$")


async def zen_refusal(rulebook: Rulebook, request: web.BaseRequest) -> Refusal:
    model, stall_seconds = "", rulebook.current.config.server.stall_seconds
    if in_path := GOOGLE_PATH.search(request.path):
        model = in_path[1]
    else:
        with suppress(Refusal):  # the name is only for a hint, and not worth a large body's memory
            body = parse_body(await wire.read_body(request, stall_seconds, memory=None))
            model = text_of(body.get("model"))[:256]
    return Refusal(Reason.ZEN, equivalent=(await rulebook.settled()).router.equivalent(model))
