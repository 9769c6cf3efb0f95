"""The long-lived parts that every request uses."""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from proxy.policy.budget import limits
from proxy.policy.gate import Guards
from proxy.policy.routing.privacy import Privacy
from proxy.policy.routing.routes import OPENROUTER
from proxy.policy.sessions import RecentBodies
from proxy.records.ledger import Ledger
from proxy.records.log import RequestLog
from proxy.records.metrics import Metrics
from proxy.records.record import Record
from proxy.server.access import Access
from proxy.settings import Settings
from proxy.upstream.catalog import CatalogKeeper
from proxy.upstream.client import Upstream
from proxy.upstream.own_server import OwnServer

_SECRET_BYTES = 32


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.config = config = settings.config
        self.access = Access(config.server)
        self.privacy = Privacy(config, _pseudonym_secret(settings.state_dir))
        self.guards = Guards(config)
        self.recent_bodies = RecentBodies()
        self.openrouter = Upstream(settings, OPENROUTER)
        self.own_servers = {name: OwnServer(settings, name) for name in config.routes}
        self.catalog = CatalogKeeper(settings, self.openrouter)
        self.metrics = Metrics()
        self.ledger = Ledger(
            settings.state_dir, config.ledger.retention_days, urgent=limits.is_set(config.budget)
        )
        self.recorders: list[Callable[[Record], None]] = [
            self.metrics.add,
            self.ledger.add,
            RequestLog().add,
        ]
        self.last_activity = time.monotonic()

        gauge, keeper = self.metrics.gauge, self.catalog
        gauge("catalog_loaded", "Whether there is a ZDR catalogue", lambda: bool(keeper.catalog))
        gauge(
            "catalog_age_seconds", "Its age", lambda: math.nan if keeper.age is None else keeper.age
        )
        gauge(
            "ledger_healthy", "Whether the ledger can be written", lambda: not self.ledger.problem
        )

    def record(self, record: Record) -> None:
        for recorder in self.recorders:
            recorder(record)

    async def served_models(self) -> dict[str, str]:
        """Each name that would be served, with the ID that it resolves to."""
        router = await self.catalog.wait()
        lists = await asyncio.gather(*(server.models() for server in self.own_servers.values()))
        own = [
            f"{r}/{m}" for r, models in zip(self.own_servers, lists, strict=True) for m in models
        ]
        names = [*router.usable, *own, *self.config.models.aliases]
        return {name: target.id for name in names if (target := router.serves(name))}


@asynccontextmanager
async def open_gateway(settings: Settings) -> AsyncIterator[Gateway]:
    gateway = Gateway(settings)
    refreshing = asyncio.create_task(gateway.catalog.run())
    try:
        yield gateway
    finally:
        refreshing.cancel()
        await asyncio.wait([refreshing])
        for upstream in (gateway.openrouter, *gateway.own_servers.values()):
            await upstream.close()
        await gateway.ledger.close()


def _pseudonym_secret(state_dir: Path) -> bytes:
    """Kept on disk so that a restart does not cost the prompt caches; fresh if it cannot be."""
    file, secret = state_dir / "pseudonym-secret", secrets.token_bytes(_SECRET_BYTES)
    with suppress(OSError):
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        if len(stored := file.read_bytes()) == _SECRET_BYTES:
            return stored
        file.write_bytes(secret)
    return secret
