"""What a named route's server says of its models.

A route never gets the OpenRouter key. Unless it is a vendor's, it may be Ollama, whose cloud models
are refused by their tag, and by asking `/api/show`, whose answer is trusted for 30 s. Options that
could make a gateway send the prompt on (`api_base`) pass only if the route's `pass_fields` names
them.
"""

import asyncio
import re

import orjson
from cachetools import TTLCache

from proxy.conversation import Json
from proxy.core.route import Route
from proxy.reasons import Reason, Refusal
from proxy.settings import Settings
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
        self._ollamas_limits: dict[str, int] = {}

    async def check_local(self, model: str) -> None:
        """Ollama may forward a model of any name to its cloud. Raises Refusal if it would."""
        if not self.route.may_be_ollama or model in self._known_local:
            return
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                status, raw = await self.look_up("/../api/show", await self.key(), model=model)
        except TimeoutError:
            raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause="no answer to /api/show") from None
        if self.is_a_zdrgate:
            return
        if status in (408, 429) or (status >= 500 and status != 501):  # other servers say 4xx
            raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause=f"HTTP {status} from /api/show")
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
        try:
            key = await self.key()
            async with asyncio.timeout(_LIST_SECONDS):
                _, raw = await self.look_up("/models", key)
                entries = {str(entry["id"]): entry for entry in _json_object(raw)["data"]}
                names = list(entries)
                checks = await asyncio.gather(*map(self.check_local, names), return_exceptions=True)
                loaded = await self._loaded_by_ollama() if self.unsized else {}
        except (Refusal, TimeoutError, LookupError, TypeError):
            return []
        self._ollamas_limits |= {name: loaded[name] for name in self.unsized if name in loaded}
        given = {name: price.context for name, price in self.route.prices.items()}
        limits = (
            given.get(n) or self._ollamas_limits.get(n) or _context_limit(entries[n]) for n in names
        )
        self.context_limits = {
            name: limit for name, limit in zip(names, limits, strict=True) if limit
        }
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
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}
