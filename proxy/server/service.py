"""Starts and stops the API and the egress proxy together."""

import asyncio
import gc
import math
import socket
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from aiohttp import web

from proxy import hosts
from proxy.egress.proxy import EgressProxy
from proxy.policy.sessions import Sessions
from proxy.reasons import UserError, printable
from proxy.records import fingerprints
from proxy.records.ledger import Ledger
from proxy.records.metrics import Metrics
from proxy.records.recorder import Recorder
from proxy.records.store import Store
from proxy.server.access import Access
from proxy.server.app import Api
from proxy.settings import Settings
from proxy.upstream.rulebook import Rulebook
from proxy.upstream.servers import Servers, connect

_BACKLOG = 2048
T = TypeVar("T")


@dataclass(frozen=True)
class RunningProxy:
    settings: Settings
    access: Access
    rulebook: Rulebook
    servers: Servers
    recorder: Recorder
    api: Api
    egress: EgressProxy
    url: str
    egress_url: str
    _server: web.Server

    def hang_up(self) -> None:
        """End the open requests now. Each is still recorded."""
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()


def local_url(host: str, port: int) -> str:
    """Where a program on this machine reaches a listener."""
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    return f"http://{hosts.authority(reachable, port)}"


def _listen(host: str, port: int, setting: str, *, or_any_port: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        if or_any_port and port:
            return _listen(host, 0, setting, or_any_port=False)
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        where = hosts.authority(host, port)
        raise UserError(
            f"cannot listen on {where}: {cause}; see server.host and {setting}"
        ) from None


@asynccontextmanager
async def serve(
    settings: Settings, *, or_any_port: bool = False, grace_seconds: float = 600, project: str = ""
) -> AsyncIterator[RunningProxy]:
    """On leaving, open requests get `grace_seconds` to finish."""
    config, host = settings.config, settings.config.server.host
    async with AsyncExitStack() as stack:
        listen = partial(_listen, host, or_any_port=or_any_port)
        api_socket = stack.enter_context(listen(config.server.port, "server.port"))
        egress_socket = stack.enter_context(listen(config.egress.port, "egress.port"))
        api_port, egress_port = api_socket.getsockname()[1], egress_socket.getsockname()[1]

        ledger = Ledger(Store.of(config.ledger, settings.state_dir), config.ledger.retention_days)
        stack.push_async_callback(ledger.close)
        ledger.start()
        recorder = Recorder(ledger, printable(project, 64))
        servers, rulebook = await stack.enter_async_context(connect(settings))
        access = Access(lambda: rulebook.current.config)
        _watch_catalog(recorder.metrics, rulebook)

        own_ports = {api_port, egress_port}
        egress = EgressProxy(
            settings, lambda: rulebook.current.egress, own_ports, access.is_basic_token, recorder
        )
        stack.push_async_callback(egress.close)
        await egress.start(egress_socket)

        sessions = Sessions(restored=fingerprints.load(settings.state_dir))
        api = Api(access, rulebook, servers, recorder, sessions)
        # A client that hangs up cancels its handler, and with it the upstream request.
        server = web.Server(
            api.handle, handler_cancellation=True, access_log=None, auto_decompress=False
        )
        # aiohttp waits twice over before it cancels a handler.
        runner = web.ServerRunner(server, shutdown_timeout=grace_seconds / 2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, api_socket, backlog=_BACKLOG).start()

        urls = local_url(host, api_port), local_url(host, egress_port)
        yield RunningProxy(
            settings, access, rulebook, servers, recorder, api, egress, *urls, server
        )


def _watch_catalog(metrics: Metrics, rulebook: Rulebook) -> None:
    def age() -> float:
        return math.nan if rulebook.catalog.age is None else rulebook.catalog.age

    def is_loaded() -> bool:
        return rulebook.current.catalog is not None

    metrics.gauge("catalog_loaded", "Whether there is a ZDR catalogue", is_loaded)
    metrics.gauge("catalog_age_seconds", "Its age", age)


def run(main: Coroutine[Any, Any, T]) -> T:
    """Run on the fastest event loop that there is, with room for thousands of sockets."""
    # What is loaded by now lives for good, and a parsed request is thousands of acyclic objects.
    gc.freeze()
    gc.set_threshold(5000)
    gc.enable()
    sys.setswitchinterval(0.001)  # how long the loop waits, at each wake, for a thread's long work
    if sys.platform == "win32":
        return asyncio.run(main)
    import resource

    import uvloop

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    return uvloop.run(main)
