"""The server behind each route."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from proxy.core.route import OPENROUTER
from proxy.core.router import Target
from proxy.core.rules import Rules
from proxy.settings import Settings
from proxy.upstream.named_route import NamedServer
from proxy.upstream.rulebook import Rulebook
from proxy.upstream.send import Upstream

OwnModels = Mapping[str, Mapping[str, int | None]]


class Servers:
    def __init__(self, settings: Settings) -> None:
        routes = settings.routes
        self.named = {
            name: NamedServer(settings, route)
            for name, route in routes.items()
            if not route.is_openrouter
        }
        self.by_name: dict[str, Upstream] = dict(self.named)
        if OPENROUTER in routes:
            self.by_name[OPENROUTER] = Upstream(settings, routes[OPENROUTER])

    async def check_local(self, target: Target) -> None:
        """Raises Refusal if a named route's server would forward this model elsewhere."""
        if server := self.named.get(target.route.name):
            await server.check_local(target.wire_id)

    async def served_models(self, rules: Rules) -> dict[str, str]:
        """Each name that would be served, with the ID that it resolves to."""
        lists = await asyncio.gather(*(server.models() for server in self.named.values()))
        own = [f"{r}/{m}" for r, models in zip(self.named, lists, strict=True) for m in models]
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
            for route, server in self.named.items()
        }

    async def close(self) -> None:
        for server in self.by_name.values():
            await server.close()


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[tuple[Servers, Rulebook]]:
    """The catalogue is kept fresh for as long as this lasts."""
    servers = Servers(settings)
    rulebook = Rulebook(settings, servers.by_name.get(OPENROUTER))
    refreshing = asyncio.create_task(rulebook.catalog.run())
    try:
        yield servers, rulebook
    finally:
        refreshing.cancel()
        await asyncio.wait([refreshing])
        await servers.close()
