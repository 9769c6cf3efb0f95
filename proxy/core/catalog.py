"""OpenRouter's list of ZDR endpoints."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from proxy.policy.budget.billing import Tariff


class Endpoint(NamedTuple):
    tag: str  # what routing takes
    provider: str  # what a reply says
    safety_retention: bool
    input_usd: float | None  # a token
    output_usd: float | None
    context_length: int | None
    longest_output: int | None  # in tokens
    tier: str = ""  # a service tier, which serves only those who name its tag
    takes_tools: bool | None = None  # None if the row does not say
    can_chat: bool = True  # a reranker is listed too, and takes no parameters


def tariff_of(endpoints: Sequence[Endpoint]) -> Tariff:
    """The largest figure of each kind, where any of them gives one."""
    largest = {}
    for figure in ("input_usd", "output_usd", "context_length", "longest_output"):
        given = [getattr(each, figure) for each in endpoints]
        if known := [value for value in given if value is not None]:
            largest[figure] = max(known)
    return Tariff(**largest)


def normalise(name: str) -> str:
    return re.sub(r"[._]", "-", name.lower())


def undated(name: str) -> str:
    return re.sub(r"-20\d\d-?[01]\d-?[0-3]\d$", "", normalise(name))


class Catalog:
    def __init__(self, raw: bytes) -> None:
        """Read `/endpoints/zdr`. Raises ValueError if it lists nothing."""
        body = orjson.loads(raw)
        rows = body.get("data") if isinstance(body, dict) else None
        self.endpoints: dict[str, list[Endpoint]] = {}
        for row in rows if isinstance(rows, list) else ():
            model, tag = (
                (row.get("model_id"), row.get("tag")) if isinstance(row, dict) else ("", "")
            )
            if isinstance(model, str) and "/" in model and tag and isinstance(tag, str):
                self.endpoints.setdefault(model, []).append(_endpoint(row))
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
        models = self._by_name.get(normalise(bare)) or self._by_name.get(undated(bare), [])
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
        input_usd=_price(row, "prompt"),
        output_usd=_price(row, "completion"),
        context_length=length,
        longest_output=_count(row, "max_completion_tokens") or length,
        tier=str(row.get("service_tier") or ""),
        takes_tools="tools" in parameters if isinstance(parameters, list) else None,
        can_chat=parameters != [],
    )


def _count(row: dict[str, Any], key: str) -> int | None:
    value = row.get(key)
    return value if isinstance(value, int) and value > 0 else None


def _price(row: dict[str, Any], kind: str) -> float | None:
    try:
        price = float(row["pricing"][kind])
    except (LookupError, TypeError, ValueError):
        return None
    return price if 0 <= price < 1 else None
