"""OpenCode's `provider/model` names against what the proxy serves."""

from collections.abc import Collection
from dataclasses import dataclass

from proxy.config import Config
from proxy.conversation import Json
from proxy.policy.routes import OPENROUTER, Router
from proxy.reasons import Refusal, UserError


def provider_config(opencode: Json, provider: str) -> Json:
    return dict((opencode.get("provider") or {}).get(provider) or {})


@dataclass
class Picker:
    config: Config
    router: Router
    opencode: Json  # its resolved config

    def _sent_as(self, model: str) -> str:
        provider, _, name = model.partition("/")
        declared = (provider_config(self.opencode, provider).get("models") or {}).get(name, {})
        name = str(declared.get("id", name))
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

    def overlay(self, asked: str | None, served: dict[str, str], *, has_catalog: bool) -> Json:
        """The main and small models, and a picker that shows only what would be served."""
        providers = [OPENROUTER, *self.config.routes]
        main, small = asked or self.opencode.get("model"), self.opencode.get("small_model")
        if main and (why := self.why_unusable(main, providers)):
            raise UserError(f"the model {main} is not served. {why}")
        if not small or self.why_unusable(small, providers):
            small = main
        # An alias is OpenRouter's, even one for a named route.
        offered = [
            name
            if self.router.is_named_route(name) and name == resolved
            else f"{OPENROUTER}/{name}"
            for name, resolved in served.items()
        ]
        chosen = [model for model in (main, small) if model]
        entries = {provider: self._entry(provider, offered, chosen) for provider in providers}
        if not has_catalog:  # then any full ID is served
            del entries[OPENROUTER]["whitelist"]
        return {"provider": entries, "small_model": small or ""} | ({"model": main} if main else {})

    def _entry(self, provider: str, offered: list[str], chosen: list[str]) -> Json:
        def own(models: list[str]) -> list[str]:
            return [m.partition("/")[2] for m in models if m.partition("/")[0] == provider]

        current = provider_config(self.opencode, provider)
        aliases = self.config.models.aliases if provider == OPENROUTER else {}
        # OpenCode may not know these names; `id` brings the real model's limits and prices.
        models = {}
        for name in (*(current.get("models") or {}), *own(chosen), *aliases):
            if target := self.router.serves(self._sent_as(f"{provider}/{name}")):
                models[name] = {"id": target.id if target.own_server else target.wire_id}
        shown = list(dict.fromkeys([*own(offered), *models]))
        wanted = [*current.get("whitelist", shown), *own(chosen)]
        return {"models": models, "whitelist": [name for name in shown if name in wanted]}
