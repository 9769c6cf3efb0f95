"""OpenCode's `provider/model` names against what the proxy serves."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from proxy.config import Config
from proxy.conversation import Json
from proxy.policy.routing.routes import OPENROUTER, Router
from proxy.reasons import Refusal, UserError


class Menu(NamedTuple):
    """One provider's part of the model picker."""

    shown: list[str]
    # The names that OpenCode may not know. The real ID brings the real model's limits and prices.
    ids: dict[str, str]


@dataclass
class Picker:
    config: Config
    router: Router
    # From OpenCode's config:
    main: str | None
    small: str | None
    declared: Mapping[str, str]  # each `provider/name`, with the ID that is sent for it

    def _sent_as(self, model: str) -> str:
        provider, _, name = model.partition("/")
        name = self.declared.get(model, name)
        if provider in self.config.routes:
            return f"{provider}/{name.removeprefix(f'{provider}/')}"
        return name

    def why_unusable(self, model: str, proxied: Collection[str]) -> str | None:
        """`proxied` are the providers that point at the proxy."""
        provider = model.partition("/")[0]
        if provider not in proxied:
            instead = self.router.equivalent(model) or "AUTHOR/MODEL"
            return f"Its provider does not go through zdrgate; use openrouter/{instead}."
        try:
            self.router.resolve(self._sent_as(model))
        except Refusal as refusal:
            return refusal.explanation
        return None

    def choose(self, asked: str | None) -> None:
        """Settle the main and small models. Raises UserError if the main one is not served."""
        providers = [OPENROUTER, *self.config.routes]
        self.main = asked or self.main
        if self.main and (why := self.why_unusable(self.main, providers)):
            raise UserError(f"the model {self.main} is not served. {why}")
        if not self.small or self.why_unusable(self.small, providers):
            self.small = self.main

    def chosen(self, provider: str) -> list[str]:
        return _names_at(provider, [model for model in (self.main, self.small) if model])

    def menu(self, provider: str, served: Mapping[str, str]) -> Menu:
        """Only what would be served."""
        # An alias is OpenRouter's, even one for a named route.
        offered = [
            name
            if self.router.is_named_route(name) and name == resolved
            else f"{OPENROUTER}/{name}"
            for name, resolved in served.items()
        ]
        aliases = self.config.models.aliases if provider == OPENROUTER else {}
        ids = {}
        for name in (*_names_at(provider, self.declared), *self.chosen(provider), *aliases):
            if target := self.router.serves(self._sent_as(f"{provider}/{name}")):
                ids[name] = target.id if target.own_server else target.wire_id
        return Menu(list(dict.fromkeys([*_names_at(provider, offered), *ids])), ids)


def _names_at(provider: str, models: Collection[str]) -> list[str]:
    return [model.partition("/")[2] for model in models if model.partition("/")[0] == provider]


def route_models(route: str, models: Mapping[str, int | None], id_key: str) -> Json:
    """OpenCode leaves the provider out of the name that it sends, so each needs its full ID."""
    entries: Json = {}
    for name, context in models.items():
        entries[name] = {id_key: f"{route}/{name}"}
        if context:  # without this it never compacts in time
            entries[name]["limit"] = {"context": context, "output": min(context // 4, 32_000)}
    return entries
