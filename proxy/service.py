"""Starts and stops the API, the status page and the egress proxy together."""

import asyncio
import errno
import gc
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Container, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from proxy import hosts, memory
from proxy.clients import Run
from proxy.config import Config
from proxy.egress import ConnectToPort, EgressProxy
from proxy.egress.connections import MAX_HEAD_BYTES
from proxy.git import project_folder, project_key
from proxy.ledger.recorder import Recorder, restored_values
from proxy.ledger.sent import Entry, SentRecord
from proxy.ledger.store import LedgerStore
from proxy.ledger.writer import Ledger
from proxy.reasons import UserError, printable
from proxy.server import Addon
from proxy.server.access import Access
from proxy.server.app import Api
from proxy.server.budget import Budget
from proxy.server.exchange import Proxy
from proxy.server.gateway import GatewayApi
from proxy.server.sent_log import SentLog
from proxy.sessions import Sessions
from proxy.settings import Settings
from proxy.status_page import StatusPage
from proxy.upstream.servers import connect
from proxy.workspaces import Workspaces

Connection = web.RequestHandler
Handle = Callable[[web.BaseRequest], Coroutine[Any, Any, web.StreamResponse]]


class RequestDeadlineServer(web.Server):
    """Closes a connection that keeps us waiting for a request. aiohttp would hold it for good."""

    def __init__(self, handle: Handle, patience_seconds: Callable[[], float]) -> None:
        # A client that hangs up cancels its handler, and with it the upstream request.
        super().__init__(
            self._handle, handler_cancellation=True, access_log=None, max_field_size=MAX_HEAD_BYTES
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
            seconds = self._patience_seconds()
            self._deadlines[handler] = loop.call_later(seconds, handler.transport.abort)

    def _stop_waiting(self, handler: Connection) -> None:
        if deadline := self._deadlines.pop(handler, None):
            deadline.cancel()


_BACKLOG = 2048
T = TypeVar("T")


def local_url(host: str, port: int) -> str:
    """Where a program on this machine reaches a listener."""
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    return f"http://{hosts.authority(reachable, port)}"


def _bind(host: str, port: int, setting: str, *, or_any_port: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        if or_any_port and port:
            return _bind(host, 0, setting, or_any_port=False)
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        is_taken = getattr(error, "errno", None) == errno.EADDRINUSE  # Windows words it otherwise
        cause, where = "Address already in use" if is_taken else cause, hosts.authority(host, port)
        fix = f"see server.host and {setting}"
        raise UserError(f"cannot listen on {where}: {cause}; {fix}") from None


def _recorder(ledger: Ledger, settings: Settings, run: Run | None) -> Recorder:
    if not run:
        return Recorder(ledger)
    key = project_key(project_folder(run.folder.resolve())) if run.folder else ""
    sandbox = "on" if settings.config.sandbox.enabled else "off"
    return Recorder(ledger, printable(run.project, 64), project_key=key, sandbox=sandbox)


def _workspace(config: Config) -> Path | None:
    """It may be a folder of another machine's."""
    folder = Path(config.tools.workspace or "\0")
    if folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
        raise UserError(f"cannot read tools.workspace, {folder}, to learn what is private there")
    return folder if folder.is_dir() else None


@asynccontextmanager
async def prepare(settings: Settings, run: Run | None = None) -> AsyncIterator[Proxy]:
    config = settings.config
    async with AsyncExitStack() as stack:
        bind = partial(_bind, config.server.host, or_any_port=bool(run))
        ports = {"server.port": config.server.port, "egress.port": config.egress.port}
        sockets = [stack.enter_context(bind(port, setting)) for setting, port in ports.items()]
        url, egress_url = (local_url(config.server.host, s.getsockname()[1]) for s in sockets)

        store = LedgerStore.of(config.ledger, settings.state_dir)
        ledger = Ledger(store, config.ledger.retention_days)
        stack.push_async_callback(ledger.close)
        ledger.start()
        recorder = _recorder(ledger, settings, run)
        servers, rulebook = await stack.enter_async_context(connect(settings))
        access = Access(lambda: rulebook.current, run)
        sessions = Sessions(shared=[restored_values(settings.state_dir)])
        budget = Budget(ledger, lambda: rulebook.current, run.budget_usd if run else None)
        rulebook.add_own_secret(access.page_key)
        folder = run.folder if run else _workspace(config)
        workspaces = Workspaces(config, folder, settings.state_dir, rulebook.current.secret)
        stack.callback(workspaces.close)
        workspaces.read_ahead()
        key = workspaces.usual.project and project_key(workspaces.usual.project)
        traffic = Entry("", "", route="egress", session=run.session if run else "", project_key=key)
        sent_log = SentLog(SentRecord(settings.state_dir), rulebook.current.secret, traffic)
        stack.push_async_callback(sent_log.close)
        ledger.on_prune = sent_log.record.prune
        shared = access, rulebook, servers, recorder, sessions, budget, workspaces, sent_log
        yield Proxy(settings, sockets, url, egress_url, *shared)


@asynccontextmanager
async def listen(
    proxy: Proxy,
    addons: Sequence[Addon] = (),
    grace_seconds: float = 600,
    closed_ports: Container[int] = (),
    this_machine: ConnectToPort | None = None,
) -> AsyncIterator[web.Server]:
    """On leaving, open requests get `grace_seconds` to finish. The rest is for egress."""
    access, rulebook, recorder = proxy.access, proxy.rulebook, proxy.recorder
    addons = [proxy.budget, StatusPage(proxy), *addons]
    addons += [] if access.run else [GatewayApi(proxy)]
    recorder.listeners += [addon.on_record for addon in addons]
    proxy.addons.extend(addons)
    api, bound = Api(proxy, addons), [each.getsockname()[:2] for each in proxy.sockets]

    def is_own_port(host: str, port: int) -> bool:
        """For a sandbox, every address of this machine leads to the same ports."""
        ours = (address for address, our_port in bound if our_port == port)
        is_ours = any(this_machine or not hosts.are_apart(host, address) for address in ours)
        return is_ours or port in closed_ports

    egress = EgressProxy(
        proxy.settings,
        lambda: rulebook.current.egress,
        recorder,
        access.is_basic_token,
        is_own_port,
        this_machine,
        [addon.on_egress_refusal for addon in addons],
        proxy.sent_log.count_traffic,
    )
    server = RequestDeadlineServer(api.handle, lambda: rulebook.current.config.server.stall_seconds)
    # aiohttp waits twice over before it cancels a handler.
    runner = web.ServerRunner(server, shutdown_timeout=grace_seconds / 2)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(egress.close)
        await egress.start(proxy.sockets[1])
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, proxy.sockets[0], backlog=_BACKLOG).start()
        yield server


def hang_up(server: web.Server) -> None:
    """End the open requests now. Each is still recorded."""
    for connection in server.connections:
        if connection.transport:
            connection.transport.abort()


def run(main: Coroutine[Any, Any, T]) -> T:
    """With room for thousands of sockets."""
    # What is loaded by now lives for good, and a parsed request is thousands of acyclic objects.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    memory.keep_no_large_blocks()
    sys.setswitchinterval(0.001)  # how long the loop waits, at each wake, for a thread's long work
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    return asyncio.run(main)
