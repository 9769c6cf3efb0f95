"""All that the settings and the catalogue decide, and nothing that a request can change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from proxy.config import Config
from proxy.policy.origins.destinations import Destinations
from proxy.policy.origins.egress import EgressPolicy
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.own_files import OwnFiles
from proxy.policy.routing.catalog import Catalog
from proxy.policy.routing.privacy import Privacy
from proxy.policy.routing.routes import Router
from proxy.policy.secrets.scanner import Scanner


@dataclass(frozen=True)
class Rules:
    """A request reads one of these from start to end. To change anything, make another."""

    config: Config
    catalog: Catalog | None = None
    secret: bytes = field(default=b"", repr=False)  # keys the pseudonyms and placeholders
    known_secrets: tuple[str, ...] = field(default=(), repr=False)
    own_paths: tuple[str, ...] = ()  # zdrgate's config and state
    places: Mapping[str, str] = field(default_factory=dict)  # where the user raises each budget

    @cached_property
    def router(self) -> Router:
        return Router(self.config, self.catalog)

    @cached_property
    def privacy(self) -> Privacy:
        return Privacy(self.config, self.secret)

    @cached_property
    def destinations(self) -> Destinations:
        return Destinations(self.config.tools, OriginPolicy(self.config.origins))

    @cached_property
    def egress(self) -> EgressPolicy:
        return EgressPolicy(self.config)

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.config.secrets, self.secret, self.known_secrets)

    @cached_property
    def own_files(self) -> OwnFiles:
        return OwnFiles(self.own_paths, self.config.tools.workspace)
