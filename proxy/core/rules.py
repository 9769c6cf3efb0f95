"""All that the settings and the catalogue decide, and nothing that a request can change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from proxy.core.catalog import Catalog
from proxy.core.route import Route
from proxy.core.router import Router
from proxy.policy.rules import GuardRules


@dataclass(frozen=True, kw_only=True)
class Rules(GuardRules):
    """To change anything, make another."""

    routes: Mapping[str, Route]
    catalog: Catalog | None = None
    needs_token: bool = False  # once true it stays so, since a reload must never open access
    places: Mapping[str, str] = field(default_factory=dict)  # where the user raises each budget

    @cached_property
    def router(self) -> Router:
        return Router(self.config, self.routes, self.catalog)
