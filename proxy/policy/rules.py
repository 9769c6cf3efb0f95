"""The settings, in the form in which each guard uses them."""

from dataclasses import dataclass, field
from functools import cached_property

from proxy.config import Config
from proxy.policy.origins.destinations import Destinations
from proxy.policy.origins.egress import EgressPolicy
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.own_files import OwnFiles
from proxy.policy.secrets.scanner import Scanner


@dataclass(frozen=True)
class GuardRules:
    config: Config
    secret: bytes = field(default=b"", repr=False)  # keys the pseudonyms and placeholders
    known_secrets: tuple[str, ...] = field(default=(), repr=False)
    own_secrets: tuple[str, ...] = field(default=(), repr=False)  # never put into a call
    own_paths: tuple[str, ...] = ()  # zdrgate's config and state

    @cached_property
    def destinations(self) -> Destinations:
        return Destinations(self.config.tools, OriginPolicy(self.config.origins))

    @cached_property
    def egress(self) -> EgressPolicy:
        return EgressPolicy(self.config)

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.config.secrets, self.secret, self.known_secrets, self.own_secrets)

    @cached_property
    def own_files(self) -> OwnFiles:
        return OwnFiles(self.own_paths, self.config.tools.workspace)
