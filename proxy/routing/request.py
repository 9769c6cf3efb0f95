"""What a client asked for, and the rules that it is judged by."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from pydantic import SecretStr

from proxy import Headers, Json
from proxy.clients import Identity
from proxy.conversation import Caller, Prompt
from proxy.formats.base import Dialect
from proxy.guards.gate import GuardRules
from proxy.projects import Entries, bound_for_a_caller
from proxy.reasons import Reason, Refusal
from proxy.routing.catalogue import Catalog
from proxy.routing.route import Login, Routes, routes_of
from proxy.routing.router import Router


@dataclass(frozen=True, slots=True)
class Request:
    """`prompt` is a view of `body`: to rewrite one rewrites both."""

    dialect: Dialect
    headers: Headers
    body: Json
    prompt: Prompt
    caller: Caller

    @staticmethod
    def read(dialect: Dialect, identity: Identity, headers: Headers, body: Json) -> "Request":
        """Raises Refusal for a body of the wrong shape."""
        prompt = dialect.read(body)
        return Request(dialect, headers, body, prompt, identity.caller(headers, prompt))


@dataclass(frozen=True, kw_only=True)
class Rules(GuardRules):
    """To change anything, make another."""

    routes: Routes
    catalog: Catalog | None = None
    needs_token: bool = False  # once true it stays so, since a reload must never open access
    places: Mapping[str, str] = field(default_factory=dict)  # where the user raises each budget
    projects_keys: Mapping[Path, SecretStr] = field(default_factory=dict)  # by their files

    @cached_property
    def router(self) -> Router:
        return Router(self.config, self.routes, self.catalog)

    @cached_property
    def for_a_caller(self) -> Callable[..., "Rules"]:
        """Takes what `bound_for_a_caller` does."""

        @lru_cache(64)
        def bound(places: tuple[Entries, ...], *, are_known: bool) -> Rules:
            config = bound_for_a_caller(self.config, places, are_known=are_known)
            if config.gateway.url:
                raise Refusal(Reason.NEEDS_GATEWAY if are_known else Reason.UNKNOWN_FOLDER)
            usable = routes_of(config, Login()).keys() & self.routes.keys()
            routes = {name: self.routes[name] for name in usable}
            return replace(self, config=config, routes=routes)

        return bound

    def projects_key(self) -> str | None:
        """For OpenRouter, if an entry names one of its own. Raises Refusal."""
        file = self.config.openrouter.key_file
        if not file or file == self.config.general.openrouter.key_file:
            return None
        if file not in self.projects_keys:
            raise Refusal(Reason.PROJECT_KEY, file=str(file))
        return self.projects_keys[file].get_secret_value()
