"""What a client asked for, and the rules that it is judged by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from proxy import Headers, Json
from proxy.clients import Identity
from proxy.conversation import Caller, Prompt
from proxy.formats.base import Dialect
from proxy.guards.gate import GuardRules
from proxy.routing.catalogue import Catalog
from proxy.routing.route import Routes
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

    @cached_property
    def router(self) -> Router:
        return Router(self.config, self.routes, self.catalog)
