"""OpenRouter's list of ZDR endpoints, and whether a reply's account of itself fits it."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from proxy.conversation import Served
from proxy.reasons import Reason
from proxy.routing.budget import Price, Tariff


def unlisted_provider(served: Served, listed: frozenset[str]) -> str | None:
    """`listed` are in lower case. With none, there is no catalogue to go by."""
    names = filter(None, (served.provider, *sorted(served.attempted)) if listed else ())
    return next((name for name in names if name.casefold() not in listed), None)


def audit(
    served: Served, listed: frozenset[str], plugins_asked_for: frozenset[str]
) -> list[tuple[Reason, str]]:
    """Each finding, with the first name that it is about."""
    findings = []
    if name := unlisted_provider(served, listed):
        findings.append((Reason.UNLISTED_PROVIDER, name))
    if unexpected := served.plugins - plugins_asked_for:
        findings.append((Reason.UNEXPECTED_PLUGIN, min(unexpected)))
    return findings


class Endpoint(NamedTuple):
    tag: str  # what routing takes
    provider: str  # what a reply says
    safety_retention: bool
    prices: tuple[Price, ...]  # the usual one first; none if the row does not say
    context_length: int | None
    longest_output: int | None  # in tokens
    tier: str = ""  # a service tier, which serves only those who name its tag
    takes_tools: bool | None = None  # None if the row does not say
    can_chat: bool = True  # a reranker is listed too, and takes no parameters


def tariff_of(endpoints: Sequence[Endpoint]) -> Tariff:
    """Enough for whichever of them serves a request."""
    unknown = Tariff()
    return Tariff(
        tuple({price for each in endpoints for price in each.prices}) or unknown.prices,
        max(filter(None, (e.context_length for e in endpoints)), default=unknown.context_length),
        max(filter(None, (e.longest_output for e in endpoints)), default=unknown.longest_output),
    )


def normalise(name: str) -> str:
    return re.sub(r"[._]", "-", name.lower())


def undated(name: str) -> str:
    return re.sub(r"-20\d\d-?[01]\d-?[0-3]\d$", "", normalise(name))


class Catalog:
    def __init__(self, raw: bytes) -> None:
        """Read `/endpoints/zdr`. Raises ValueError if it lists nothing."""
        body = orjson.loads(raw)
        self.packed = zlib.compress(raw, 1)  # a gateway passes it on
        rows = body.get("data") if isinstance(body, dict) else None
        self.endpoints: dict[str, list[Endpoint]] = {}
        self._by_slug: dict[str, set[str]] = {}  # a row's name ends in its model's dated one
        for row in rows if isinstance(rows, list) else ():
            row = row if isinstance(row, dict) else {}
            model, tag = row.get("model_id"), row.get("tag")
            if isinstance(model, str) and "/" in model and tag and isinstance(tag, str):
                self.endpoints.setdefault(model, []).append(_endpoint(row))
                slug = normalise(str(row.get("name")).rpartition("/")[2])
                self._by_slug.setdefault(slug, set()).add(model)
        if not self.endpoints:
            raise ValueError("the catalogue lists no endpoint")
        self._by_name = defaultdict(list)
        for model in self.endpoints:
            self._by_name[normalise(model.partition("/")[2])].append(model)

    def named(self, name: str) -> list[str]:
        """The IDs that a maker's own name for a model may mean.

        An author, if given, must agree: `ollama/qwen3-32b` with no such route is not Qwen's.
        """
        author, _, bare = name.rpartition("/")
        dated = re.sub(r"(?<=-20\d\d)-(\d\d)-(\d\d)$", r"\1\2", plain := normalise(bare))
        by_slug = sorted(self._by_slug.get(plain) or self._by_slug.get(dated) or ())
        models = self._by_name.get(plain) or by_slug or self._by_name.get(undated(bare), [])
        return [m for m in models if not author or _author(author) == _author(m.partition("/")[0])]

    def can_chat(self, model: str) -> bool:
        return any(endpoint.can_chat for endpoint in self.endpoints[model])


def _author(name: str) -> str:
    return normalise(name).replace("-", "").removesuffix("ai")


def _endpoint(row: dict[str, Any]) -> Endpoint:
    length, parameters = _count(row, "context_length"), row.get("supported_parameters")
    return Endpoint(
        tag=row["tag"],
        provider=str(row.get("provider_name") or row["tag"]),
        safety_retention=bool(row.get("safety_retention")),
        prices=_prices(row.get("pricing")),
        context_length=length,
        longest_output=_count(row, "max_completion_tokens") or length,
        tier=str(row.get("service_tier") or ""),
        takes_tools="tools" in parameters if isinstance(parameters, list) else None,
        can_chat=parameters != [],
    )


def _count(row: dict[str, Any], key: str) -> int | None:
    value = row.get(key)
    return value if isinstance(value, int) and value > 0 else None


def _prices(pricing: Any) -> tuple[Price, ...]:
    """An override has only the prices that differ. One that names no length may always apply."""
    if not (isinstance(pricing, dict) and (base := _usd(pricing))):
        return ()
    listed = pricing.get("overrides")
    overrides = [o for o in listed if isinstance(o, dict)] if isinstance(listed, list) else []
    # A cache write that costs less than reading the prompt is a charge for storage, on top.
    is_storage = 0 < _cache_write(base) < base.get("prompt", 0)
    return tuple(
        _price(base | _usd(each), is_storage, _count(each, "min_prompt_tokens") or 0)
        for each in [dict[str, Any](), *overrides]
    )


def _price(usd: dict[str, float], is_storage: bool, from_tokens: int) -> Price:
    prompt = usd.get("prompt", Price().input)
    output = max(usd.get("completion", Price().output), usd.get("internal_reasoning", 0))
    write = _cache_write(usd)
    if write and is_storage:
        write += prompt
    return Price(prompt, output, write, usd.get("request", 0), from_tokens)


def _cache_write(usd: dict[str, float]) -> float:
    return max((value for kind, value in usd.items() if "cache_write" in kind), default=0)


def _usd(pricing: dict[str, Any]) -> dict[str, float]:
    found = {}
    for kind, value in pricing.items():
        with suppress(TypeError, ValueError):
            if 0 <= float(value) < (100 if kind == "request" else 1):  # -1 stands for "varies"
                found[kind] = float(value)
    return found
