"""The server behind each route, and what a named one says of its models."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import orjson
from cachetools import TTLCache

from proxy import Json
from proxy.config import WireFormat
from proxy.ledger.log import log
from proxy.reasons import Reason, Refusal, UserError, unreachable
from proxy.routing.request import Rules
from proxy.routing.route import OPENROUTER, Route, as_a_zdrgate
from proxy.routing.router import Target, names_at
from proxy.settings import Settings
from proxy.upstream.catalogue import Rulebook
from proxy.upstream.send import Upstream

_ASK_SECONDS = 10
_LIST_SECONDS = 2
_TRUST_SECONDS = 30
_MAX_REMEMBERED = 256
_NUM_CTX = re.compile(r"^num_ctx +(\d{1,9})", re.MULTILINE)
# As vLLM, llama.cpp, LM Studio and LiteLLM say it: what is served, before what could be.
_CONTEXT_FIELDS = """
    max_model_len n_ctx loaded_context_length context_length context_window max_input_tokens
    max_context_length n_ctx_train
""".split()


class NamedServer(Upstream):
    def __init__(self, settings: Settings, route: Route) -> None:
        super().__init__(settings, route)
        self._known_local: TTLCache[str, bool] = TTLCache(_MAX_REMEMBERED, _TRUST_SECONDS)
        self.context_limits: dict[str, int] = {}  # as of the last listing
        self.is_down = False  # likewise
        self._ollamas_limits: dict[str, int] = {}

    async def check_local(self, model: str) -> None:
        """Ollama may forward a model of any name to its cloud. Raises Refusal if it would."""
        if not self.route.may_be_ollama or model in self._known_local:
            return
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                status, raw = await self.look_up("/../api/show", await self.key(), model=model)
        except TimeoutError:
            raise unreachable("no answer to /api/show") from None
        if self.is_a_zdrgate:
            return
        if status in (408, 429) or (status >= 500 and status != 501):  # other servers say 4xx
            raise unreachable(f"HTTP {status} from /api/show")
        shown = _json_object(raw)
        if shown.get("remote_host") or shown.get("remote_model"):
            raise Refusal(Reason.OLLAMA_CLOUD)
        if limit := _NUM_CTX.search(str(shown.get("parameters"))):
            self._ollamas_limits[model] = int(limit[1])
        elif "model_info" in shown:
            self._ollamas_limits[model] = 0
        self._known_local[model] = True

    async def models(self) -> list[str]:
        """The models that it would serve; none if it does not say in time."""
        if self.route.models is not None:
            self.context_limits = {n: limit for n, limit in self.route.models.items() if limit}
            return list(self.route.models)
        self.is_down, status = False, 0
        try:
            key = await self.key()
            async with asyncio.timeout(_LIST_SECONDS):
                status, raw = await self.look_up("/models", key)
                entries = {str(entry["id"]): entry for entry in _json_object(raw)["data"]}
                names = list(entries)
                checks = await asyncio.gather(*map(self.check_local, names), return_exceptions=True)
                loaded = await self._loaded_by_ollama() if self.unsized else {}
        except (Refusal, TimeoutError, LookupError, TypeError) as error:
            reason = error.reason if isinstance(error, Refusal) else None
            self.is_down = reason is Reason.UPSTREAM_UNREACHABLE
            self.is_down |= isinstance(error, TimeoutError) and not status
            return []
        self._ollamas_limits |= {name: loaded[name] for name in self.unsized if name in loaded}
        given = {name: price.context for name, price in self.route.prices.items()}
        said = self._ollamas_limits
        limits = {n: given.get(n) or said.get(n) or _context_limit(entries[n]) for n in names}
        self.context_limits = {name: limit for name, limit in limits.items() if limit}
        return [name for name, refusal in zip(names, checks, strict=True) if refusal is None]

    @property
    def unsized(self) -> list[str]:
        """Ollama's models with no `num_ctx`. It tells their size only while they are loaded."""
        return [name for name, limit in self._ollamas_limits.items() if not limit]

    async def _loaded_by_ollama(self) -> dict[str, int]:
        _, raw = await self.look_up("/../api/ps", await self.key())
        loaded = _json_object(raw).get("models") or ()
        return {each["name"]: limit for each in loaded if (limit := _context_limit(each))}


def _context_limit(entry: Json) -> int | None:
    meta = entry.get("meta")
    fields = entry | (meta if isinstance(meta, dict) else {})
    limits = (fields.get(name) for name in _CONTEXT_FIELDS)
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)


def _json_object(raw: bytes) -> Json:
    with suppress(ValueError):
        return value if isinstance(value := orjson.loads(raw), dict) else {}
    return {}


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
        named = (route for route in routes.values() if not route.is_openrouter)
        self.named = {route.name: NamedServer(settings, route) for route in named}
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
            rules = self.rulebook.current
            self.rulebook.current = replace(rules, routes={**rules.routes, name: server.route})
            log.warning("%s", _IS_A_ZDRGATE.format(name))

    def check_one_answers(self) -> None:
        """With no model to offer, OpenCode would offer Zen. Raises UserError."""
        if OPENROUTER not in self.by_name and all(each.is_down for each in self.named.values()):
            servers = (f"{name} ({each.route.base_url})" for name, each in self.named.items())
            raise UserError(f"your server did not answer: {', '.join(servers)}; start it first")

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
        found = {}
        for route, server in self.named.items():
            limits = {name: server.context_limits.get(name) for name in names_at(route, served)}
            found[route] = RouteModels(server.route.format, limits)
        return found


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
        await asyncio.gather(*(server.aclose() for server in servers.by_name.values()))
