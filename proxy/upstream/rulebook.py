"""The rules that are in force."""

import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from proxy.core.catalog import Catalog
from proxy.core.route import Route
from proxy.core.rules import Rules
from proxy.settings import Settings
from proxy.upstream.catalog import CatalogKeeper
from proxy.upstream.send import Upstream

_SECRET_BYTES = 32
_BUDGETS = ("budget.session_usd", "budget.daily_usd")


class Rulebook:
    """A change is one assignment to `current`, so no request ever sees half of it."""

    def __init__(self, settings: Settings, openrouter: Upstream | None) -> None:
        shared = settings.config.server.shared_key
        secret = (
            shared.get_secret_value().encode() if shared else _pseudonym_secret(settings.state_dir)
        )
        self.current = Rules(settings.config, secret, routes=settings.routes)
        self.apply(settings)
        self.catalog = CatalogKeeper(settings, openrouter, self._adopt)

    def apply(self, settings: Settings) -> None:
        self.current = replace(
            self.current,
            config=settings.config,
            needs_token=self.current.needs_token or settings.config.has_tokens,
            # A key that has been replaced may still be valid.
            known_secrets=_joined(self.current.known_secrets, settings.nearby_secrets),
            own_secrets=_joined(self.current.own_secrets, settings.own_secrets),
            own_paths=settings.own_paths,
            places={name: settings.where_set(name) for name in _BUDGETS},
        )

    def add_own_secret(self, key: str) -> None:
        self.current = replace(self.current, own_secrets=_joined(self.current.own_secrets, (key,)))

    def replace_route(self, route: Route) -> None:
        self.current = replace(self.current, routes={**self.current.routes, route.name: route})

    async def settled(self) -> Rules:
        """Once the catalogue has loaded, or has had its chance to."""
        await self.catalog.wait()
        return self.current

    async def for_model(self, model: str) -> Rules:
        """A request for the user's own server does not wait for OpenRouter's catalogue."""
        if self.catalog.settled or self.current.router.is_named_route(model):
            return self.current
        return await self.settled()

    def _adopt(self, catalog: Catalog) -> None:
        self.current = replace(self.current, catalog=catalog)


def _joined(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(old + new))


def _pseudonym_secret(state_dir: Path) -> bytes:
    """Kept on disk so that a restart does not cost the prompt caches; fresh if it cannot be."""
    file, secret = state_dir / "pseudonym-secret", secrets.token_bytes(_SECRET_BYTES)
    with suppress(OSError):
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        if len(stored := file.read_bytes()) == _SECRET_BYTES:
            return stored
        file.write_bytes(secret)
    return secret
