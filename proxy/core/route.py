"""A place where prompts may go, with all that zdrgate holds true of it.

These facts are settled here, once, from the settings. Nothing else infers them from a name or URL.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ada_url import URL
from pydantic import SecretStr

from proxy import hosts
from proxy.config import Config, NamedRoute
from proxy.reasons import Reason, Refusal

OPENROUTER = "openrouter"


class Retention(StrEnum):
    ZDR = "zdr"  # demanded of OpenRouter in each request
    OWN = "own"  # the server is the user's
    UNVERIFIED = "unverified"  # someone else's server, of whose terms we know nothing


@dataclass(frozen=True)
class Login:
    key: SecretStr | None = None
    headers: Mapping[str, SecretStr] = field(default_factory=dict)
    prefers_clients_key: bool = False  # and needs one if there is no other

    def key_for(self, clients_key: str | None) -> str | None:
        """Raises Refusal."""
        own = self.key.get_secret_value() if self.key else None
        if not self.prefers_clients_key:
            return own
        if key := clients_key or own:
            return key
        raise Refusal(Reason.MISSING_KEY)


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    base_url: str
    retention: Retention
    login: Login
    is_free: bool = False
    masks_secrets: bool = True
    must_be_private: bool = False  # checked each time that its name is resolved
    may_be_ollama: bool = False  # which can forward a model to its cloud
    is_a_vendor: bool = False  # a well-known one
    takes_any_option: bool = False  # or else only the known fields, and these:
    pass_fields: frozenset[str] = frozenset()

    @property
    def is_openrouter(self) -> bool:
        return self.name == OPENROUTER


def routes_of(config: Config, openrouter: Login | None) -> dict[str, Route]:
    """The routes that may be used. With no login, OpenRouter is not among them."""
    routes, local_only = {}, config.privacy.local_only
    if openrouter and not local_only:
        base_url = config.openrouter.base_url
        routes[OPENROUTER] = Route(OPENROUTER, base_url, Retention.ZDR, openrouter)
    for name, settings in config.routes.items():
        if not (local_only and _host(settings) in hosts.MODEL_VENDORS):
            routes[name] = _named_route(name, settings)
    return routes


def _host(settings: NamedRoute) -> str:
    return hosts.host_of(URL(settings.base_url))


def _named_route(name: str, settings: NamedRoute) -> Route:
    host = _host(settings)
    is_private = not settings.trusted or hosts.is_private(host) or hosts.is_loopback(host)
    is_a_vendor = host in hosts.MODEL_VENDORS  # which a private link can give a private address
    is_own = settings.kind == "own" or (is_private and not is_a_vendor)
    return Route(
        name,
        settings.base_url,
        Retention.OWN if is_own else Retention.UNVERIFIED,
        Login(settings.api_key, settings.headers),
        is_free=is_own,
        masks_secrets=not is_own if settings.mask_secrets is None else settings.mask_secrets,
        must_be_private=not settings.trusted,
        may_be_ollama=not is_a_vendor,
        is_a_vendor=is_a_vendor,
        takes_any_option=is_own or is_private,
        pass_fields=frozenset(settings.pass_fields),
    )
