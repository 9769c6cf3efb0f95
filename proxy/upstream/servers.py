"""The server behind each route."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from proxy.config import WireFormat
from proxy.core.route import OPENROUTER, as_a_zdrgate
from proxy.core.router import Target
from proxy.core.rules import Rules
from proxy.records.log import log
from proxy.settings import Settings
from proxy.upstream.named_route import NamedServer
from proxy.upstream.rulebook import Rulebook
from proxy.upstream.send import Upstream

_IS_A_ZDRGATE = (
    "the route {} leads to another zdrgate, so it is not taken for your own server;"
    " `zdrgate run --gateway URL` is made for that"
)
_UNSIZED = (
    "Ollama does not say how long a prompt {} takes, and cuts a longer one in silence;"
    " give the model a num_ctx, so that OpenCode compacts in time"
)


class RouteModels(NamedTuple):
    format: WireFormat
    limits: Mapping[str, int | None]  # each model's context, if that is known


OwnModels = Mapping[str, RouteModels]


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
        self.rulebook = Rulebook(settings, self.by_name.get(OPENROUTER))
        for server in self.named.values():
            server.on_new_key = self.rulebook.add_own_secret

    async def check_local(self, target: Target) -> None:
        """Raises Refusal if a named route's server would forward this model elsewhere."""
        if server := self.named.get(target.route.name):
            await server.check_local(target.wire_id)
            self._note_a_zdrgate(server)

    def _note_a_zdrgate(self, server: NamedServer) -> None:
        """Each side would leave masking to the other. A request under way is judged again."""
        if server.is_a_zdrgate and server.route.may_be_ollama:
            name = server.route.name
            server.route = as_a_zdrgate(server.route, self.rulebook.current.config.routes[name])
            self.rulebook.replace_route(server.route)
            log.warning("%s", _IS_A_ZDRGATE.format(name))

    def warnings(self, model: str | None) -> Iterator[str]:
        """Of what the look-ups have shown. `model` is the one that will be used."""
        for name, server in self.named.items():
            if server.is_a_zdrgate and not server.route.via_gateway:
                yield _IS_A_ZDRGATE.format(name)
            if model in [f"{name}/{each}" for each in server.unsized]:
                yield _UNSIZED.format(model)

    async def served_models(self, rules: Rules) -> dict[str, str]:
        """Each name that would be served, with the ID that it resolves to."""
        lists = await asyncio.gather(*(server.models() for server in self.named.values()))
        for server in self.named.values():
            self._note_a_zdrgate(server)
        own = [f"{r}/{m}" for r, models in zip(self.named, lists, strict=True) for m in models]
        names = [*rules.router.usable, *own, *rules.config.models.aliases]
        return {name: target.id for name in names if (target := rules.router.serves(name))}

    def own_models(self, served: Collection[str]) -> OwnModels:
        """The models among these that are on each named route, with their context limits."""
        return {
            route: RouteModels(
                server.route.format,
                {
                    name: server.context_limits.get(name)
                    for name in (model.partition("/")[2] for model in served)
                    if f"{route}/{name}" in served
                },
            )
            for route, server in self.named.items()
        }

    async def close(self) -> None:
        for server in self.by_name.values():
            await server.aclose()


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[tuple[Servers, Rulebook]]:
    """The catalogue is kept fresh for as long as this lasts."""
    servers = Servers(settings)
    rulebook = servers.rulebook
    refreshing = asyncio.create_task(rulebook.catalog.run())
    try:
        yield servers, rulebook
    finally:
        refreshing.cancel()
        await asyncio.wait([refreshing])
        await servers.close()
