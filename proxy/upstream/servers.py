"""The server behind each route."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from proxy.policy.routing.routes import OPENROUTER, Target
from proxy.policy.rules import Rules
from proxy.settings import Settings
from proxy.upstream.client import Upstream
from proxy.upstream.own_server import OwnServer
from proxy.upstream.rulebook import Rulebook

OwnModels = Mapping[str, Mapping[str, int | None]]


class Servers:
    def __init__(self, settings: Settings) -> None:
        self.openrouter = Upstream(settings, OPENROUTER)
        self.own = {name: OwnServer(settings, name) for name in settings.config.routes}

    def of(self, target: Target) -> Upstream:
        return self.own[target.route] if target.own_server else self.openrouter

    async def check_local(self, target: Target) -> None:
        """Raises Refusal if the user's own server would forward this model elsewhere."""
        if target.own_server:
            await self.own[target.route].check_local(target.wire_id)

    async def served_models(self, rules: Rules) -> dict[str, str]:
        """Each name that would be served, with the ID that it resolves to."""
        lists = await asyncio.gather(*(server.models() for server in self.own.values()))
        own = [f"{r}/{m}" for r, models in zip(self.own, lists, strict=True) for m in models]
        names = [*rules.router.usable, *own, *rules.config.models.aliases]
        return {name: target.id for name in names if (target := rules.router.serves(name))}

    def own_models(self, served: Collection[str]) -> OwnModels:
        """The models among these that are on each named route, with their context limits."""
        return {
            route: {
                name: server.context_limits.get(name)
                for name in (model.partition("/")[2] for model in served)
                if f"{route}/{name}" in served
            }
            for route, server in self.own.items()
        }

    async def close(self) -> None:
        for server in (self.openrouter, *self.own.values()):
            await server.close()


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[tuple[Servers, Rulebook]]:
    """The catalogue is kept fresh for as long as this lasts."""
    servers = Servers(settings)
    rulebook = Rulebook(settings, servers.openrouter)
    refreshing = asyncio.create_task(rulebook.catalog.run())
    try:
        yield servers, rulebook
    finally:
        refreshing.cancel()
        await asyncio.wait([refreshing])
        await servers.close()
