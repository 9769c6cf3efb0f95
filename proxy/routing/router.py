"""From the model that a client names to the one place where its prompt may go. Never a guess."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

import orjson

from proxy.config import Config
from proxy.reasons import Reason, Refusal
from proxy.routing.budget import FREE, Tariff, agreed_tariff
from proxy.routing.catalogue import Catalog, Endpoint, tariff_of, undated
from proxy.routing.route import OPENROUTER, Route, Routes

_VERSION_NUMBER = re.compile(r"(?<!\d)\d{1,2}(?![\db])")  # not a date, and not a size like 32b
_ALIKE, _MUCH_ALIKE = 0.4, 0.6
_SHOWN = 3


def advice(model: str, usable: Iterable[str]) -> Mapping[str, str | list[str]]:
    """What to suggest for a name that is not served. Another generation is another model."""
    asked = _bare(model)[:64]
    likeness = {each: SequenceMatcher(None, asked, _bare(each)).ratio() for each in usable}
    alike = sorted((m for m in likeness if likeness[m] >= _ALIKE), key=lambda m: -likeness[m])
    generation = _VERSION_NUMBER.findall(asked)

    def is_same_generation(other: str) -> bool:
        same_numbers = generation == _VERSION_NUMBER.findall(_bare(other))
        return not generation or (same_numbers and likeness[other] >= _MUCH_ALIKE)

    nearest = list(filter(is_same_generation, alike))[:_SHOWN]
    alias = f'{orjson.dumps(model).decode()} = "{nearest[0] if nearest else "author/model"}"'
    others = [] if nearest else alike[:_SHOWN]
    return {"model": model, "nearest": nearest, "others": others, "alias": alias}


def _bare(model: str) -> str:
    return undated(model.rpartition("/")[2])


_ZEN_PREFIXES = ("opencode/", "opencode-go/")
ZEN_PATH = re.compile(r"(^|/)(zen|inference)(/|$)", re.IGNORECASE)
_REORDERING = ("nitro", "floor", "exacto")
_TIERS = {"nitro": "priority", "floor": "flex"}  # which these variants also admit
_FULL_ID = re.compile(r"[a-z0-9][\w.-]*/[\w.-]+(:free|:thinking)?", re.ASCII | re.IGNORECASE)
_OLLAMA_CLOUD = re.compile(r":(.*-)?cloud\s*(:|@|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    """Where a model is served. One serves many requests, so what follows from it is kept."""

    route: Route
    id: str  # what allow, deny, metrics and the ledger see
    wire_id: str  # what the upstream is asked for
    endpoints: Sequence[Endpoint] = ()  # those that may serve it, where the catalogue says
    excluded: Sequence[Endpoint] = ()
    blind: bool = False  # there is no catalogue to say

    @cached_property
    def tariff(self) -> Tariff:
        if price := self.route.prices.get(self.id.partition("/")[2]):
            return agreed_tariff(price)
        return FREE if self.route.is_free else tariff_of(self.endpoints)

    @property
    def tier(self) -> str | None:
        return _TIERS.get(self.wire_id.rpartition(":")[2]) if self.route.is_openrouter else None

    @cached_property
    def providers(self) -> frozenset[str]:
        return frozenset(each.provider.casefold() for each in self.endpoints)


def names_at(provider: str, models: Iterable[str]) -> list[str]:
    return [model.partition("/")[2] for model in models if model.partition("/")[0] == provider]


def _refuse_features_in(model: str) -> None:
    if model.startswith(_ZEN_PREFIXES):
        raise Refusal(Reason.ZEN)
    if "@" in model:
        raise Refusal(Reason.PRESET, feature="the @preset from the model's name")
    if "online" in model.split(":")[1:]:
        raise Refusal(Reason.PLUGIN, feature=":online from the model's name")
    if model.startswith(("~", "openrouter/")):
        raise Refusal(Reason.OTHER_MODEL)


class Router:
    def __init__(self, config: Config, routes: Routes, catalog: Catalog | None) -> None:
        self.routes, self._config, self._catalog = routes, config, catalog
        self.has_catalog = catalog is not None
        self._resolve_again = lru_cache(64)(self._resolve)

    def is_named_route(self, model: str) -> bool:
        route, slash, _ = self._config.models.aliases.get(model, model).partition("/")
        return bool(slash) and route in self._config.routes

    def resolve(self, model: str, *, needs_listing: bool = True) -> Target:
        """Raises Refusal."""
        try:
            return self._resolve_again(model, needs_listing)
        except Refusal as refusal:
            if refusal.reason is Reason.UNKNOWN_MODEL:
                refusal.facts = dict(advice(model, [*self.chat_models, *self._agreed]))
            elif refusal.reason is Reason.ZEN:
                name = self._config.models.aliases.get(model, model)
                refusal.facts = {"equivalent": self.equivalent(name)}
            raise

    def serves(self, model: str) -> Target | None:
        try:
            return self._resolve(model, needs_listing=True)
        except Refusal:
            return None

    @cached_property
    def usable(self) -> list[str]:
        """The catalogue's models that would be served as themselves."""
        listed = self._catalog.endpoints if self._catalog else ()
        targets = {model: self.serves(model) for model in listed}
        return sorted(m for m, t in targets.items() if t and t.id == m and t.route.is_openrouter)

    @cached_property
    def chat_models(self) -> list[str]:
        return list(filter(self._catalog.can_chat, self.usable)) if self._catalog else []

    @cached_property
    def _agreed(self) -> list[str]:
        """A contract that names its models covers no others."""
        routes = (each for each in self.routes.values() if each.lists_all_its_models)
        return [f"{route.name}/{model}" for route in routes for model in route.prices]

    def equivalent(self, model: str) -> str | None:
        """The usable OpenRouter ID for a model of Zen's or of its maker's own API."""
        matches = self._catalog.named(model.rpartition("/")[2]) if self._catalog else []
        return matches[0] if len(matches) == 1 and self.serves(matches[0]) else None

    def _resolve(self, asked: str, needs_listing: bool) -> Target:
        model = self._config.models.aliases.get(asked, asked)
        if any(name.strip().lower().startswith(_ZEN_PREFIXES) for name in (asked, model)):
            raise Refusal(Reason.ZEN)
        prefix, _, name = model.partition("/")
        route = self.routes.get(prefix if name and prefix in self._config.routes else OPENROUTER)
        lacks_its_route = not self._catalog and model in (m.partition("/")[2] for m in self._agreed)
        if lacks_its_route or (route and route.lists_all_its_models and model not in self._agreed):
            raise Refusal(Reason.UNKNOWN_MODEL)
        if route is None:
            raise Refusal(Reason.LOCAL_ONLY)
        if route.may_be_ollama and _OLLAMA_CLOUD.search(name):
            raise Refusal(Reason.OLLAMA_CLOUD)
        if route.is_openrouter:
            target = self._on_openrouter(model, needs_listing)
        else:
            target = Target(route, model, model if route.via_gateway else name)
        rules, resolved = self._config.models, target.id.lower()
        allowed = any(fnmatchcase(resolved, glob.lower()) for glob in rules.allow)
        if not allowed or any(fnmatchcase(resolved, glob.lower()) for glob in rules.deny):
            raise Refusal(Reason.MODEL_DENIED, model=target.id)
        return target

    def _on_openrouter(self, model: str, needs_listing: bool) -> Target:
        if model.count("/") > 1:
            model = model.removeprefix("openrouter/")
        _refuse_features_in(model.lower())
        base, _, variant = model.rpartition(":")
        base, suffix = (base, f":{variant}") if variant in _REORDERING else (model, "")

        if self._catalog is None:
            self._check_blind(base)
            return Target(self.routes[OPENROUTER], base, model, blind=True)
        matches = [base] if base in self._catalog.endpoints else self._catalog.named(base)
        if len(matches) == 1:
            return self._listed(matches[0], suffix, self._catalog.endpoints[matches[0]])
        if not needs_listing and _FULL_ID.fullmatch(base):
            return Target(self.routes[OPENROUTER], base, model)
        raise Refusal(Reason.UNKNOWN_MODEL)

    def _check_blind(self, model: str) -> None:
        """Whether a model may be used while there is no catalogue."""
        openrouter = self._config.openrouter
        if openrouter.require_catalog:
            raise Refusal(Reason.NO_CATALOG, fix="openrouter.require_catalog insists on it")
        if not _FULL_ID.fullmatch(model):
            raise Refusal(Reason.NO_CATALOG, fix="Until then, use a full author/model ID")
        if openrouter.safety_retention == "deny" and model.lower().startswith("google/"):
            fix = "Until then Google's models are refused, as they may be under Safety Retention"
            raise Refusal(Reason.NO_CATALOG, fix=fix)

    def _listed(self, model: str, suffix: str, endpoints: list[Endpoint]) -> Target:
        if model.startswith(("~", "openrouter/")):
            raise Refusal(Reason.OTHER_MODEL)
        excluded = []
        if self._config.openrouter.safety_retention == "deny":
            excluded = [endpoint for endpoint in endpoints if endpoint.safety_retention]
        if excluded:
            marked = {endpoint.tag for endpoint in excluded}
            endpoints = [endpoint for endpoint in endpoints if endpoint.tag not in marked]
            if not endpoints:
                raise Refusal(Reason.SAFETY_RETENTION, model=model)
        return Target(self.routes[OPENROUTER], model, model + suffix, endpoints, excluded)
