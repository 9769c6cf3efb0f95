"""A place where prompts may go, with all that zdrgate holds true of it.

These facts are settled here, once, from the settings. Nothing else infers them from a name or URL.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from ada_url import URL
from pydantic import BaseModel, ConfigDict, SecretStr

from proxy import hosts
from proxy.config import Config, GatewayTable, ModelPrice, NamedRoute, WireFormat
from proxy.reasons import Reason, Refusal

OPENROUTER = "openrouter"


class Retention(StrEnum):
    ZDR = "zdr"  # demanded of OpenRouter in each request
    OWN = "own"  # the server is the user's
    CONTRACT = "contract"  # the user says that the vendor has agreed to keep nothing
    UNVERIFIED = "unverified"  # someone else's server, of whose terms we know nothing


@dataclass(frozen=True)
class Login:
    key: SecretStr | None = None
    headers: Mapping[str, SecretStr] = field(default_factory=dict)
    prefers_clients_key: bool = False  # and needs one if there is no other
    command: tuple[str, ...] = ()  # which prints the key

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
    format: WireFormat = "chat"  # in which `run` has OpenCode speak to it
    prices: Mapping[str, ModelPrice] = field(default_factory=dict)
    models: Mapping[str, int | None] | None = None  # with context limits; None if it must be asked
    via_gateway: bool = False  # the team's zdrgate is sent the request, and has the route itself

    @property
    def is_openrouter(self) -> bool:
        return self.name == OPENROUTER

    @property
    def takes_an_openrouter_key(self) -> bool:
        return self.is_openrouter and not self.via_gateway

    @property
    def withholds(self) -> bool:
        """Private text goes only to a server of the user's own."""
        return self.masks_secrets or self.retention is not Retention.OWN

    @property
    def lists_all_its_models(self) -> bool:
        return self.retention is Retention.CONTRACT and bool(self.prices)


Routes = Mapping[str, Route]  # by name


def routes_of(config: Config, openrouter: Login | None, offer: "Offer | None" = None) -> Routes:
    """The routes that may be used. With no login, OpenRouter is not among them."""
    routes, local_only = {}, config.privacy.local_only
    if openrouter and not (local_only or offer):
        base_url = config.openrouter.base_url
        routes[OPENROUTER] = Route(OPENROUTER, base_url, Retention.ZDR, openrouter)
    offered = offer.routes if offer else {}
    for name, settings in config.routes.items():
        is_a_vendor = settings.kind == "contract" or _host(settings) in hosts.MODEL_VENDORS
        if name not in offered and not (local_only and is_a_vendor):
            routes[name] = _named_route(name, settings)
    for name, theirs in offered.items():
        retention = next((r for r in Retention if r == theirs.retention), Retention.UNVERIFIED)
        if retention is Retention.OWN or not local_only:
            routes[name] = replace(
                gateway_route(config.gateway),
                name=name,
                retention=retention,
                is_free=retention is Retention.OWN,
                takes_any_option=retention is Retention.OWN,
                format=theirs.format,
                prices=theirs.prices,
                models=theirs.models,
            )
    return routes


def gateway_route(gateway: GatewayTable) -> Route:
    """It is another machine, so it gets no secret, whatever server is behind it."""
    url, login = str(gateway.url), Login(gateway.token)
    is_plain = url.startswith("http:")
    return Route("", url, Retention.UNVERIFIED, login, must_be_private=is_plain, via_gateway=True)


def as_a_zdrgate(route: Route, settings: NamedRoute) -> Route:
    """A route that has turned out to lead to another zdrgate, which may pass a prompt on."""
    masks = settings.mask_secrets is not False
    unverified = replace(route, retention=Retention.UNVERIFIED, is_free=False)
    return replace(unverified, masks_secrets=masks, may_be_ollama=False)


def _host(settings: NamedRoute) -> str:
    return hosts.host_of(URL(settings.base_url))


def _named_route(name: str, settings: NamedRoute) -> Route:
    host, is_by_contract = _host(settings), settings.kind == "contract"
    is_private = not settings.may_be_public or hosts.is_private(host) or hosts.is_loopback(host)
    # A private link can give a vendor a private address.
    is_a_vendor = is_by_contract or host in hosts.MODEL_VENDORS
    is_own = settings.kind == "own" or (is_private and not is_a_vendor)
    retention = Retention.OWN if is_own else Retention.UNVERIFIED
    priced = {model: price.context for model, price in settings.prices.items()}
    return Route(
        name,
        settings.base_url,
        Retention.CONTRACT if is_by_contract else retention,
        Login(settings.api_key, settings.headers, command=tuple(settings.api_key_command)),
        is_free=is_own,
        masks_secrets=not is_own if settings.mask_secrets is None else settings.mask_secrets,
        must_be_private=not settings.may_be_public,
        may_be_ollama=not is_a_vendor,
        is_a_vendor=is_a_vendor,
        takes_any_option=(is_own or is_private) and not is_by_contract,
        pass_fields=frozenset(settings.pass_fields),
        format=settings.format,
        prices=settings.prices,
        # A cloud lists every model that it sells, and not those that are deployed or agreed.
        models=priced if is_by_contract and priced else None,
    )


class _GatewayMessage(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)  # a newer gateway may say more


class OfferedRoute(_GatewayMessage):
    retention: str
    format: WireFormat = "chat"
    prices: dict[str, ModelPrice] = {}
    models: dict[str, int | None] = {}  # with their context limits


class Offer(_GatewayMessage):
    """What a team's zdrgate says of itself to a member's."""

    user: str
    routes: dict[str, OfferedRoute]
    aliases: dict[str, str] = {}
    allow: list[str] = ["*"]
    deny: list[str] = []
    allows_safety_retention: bool = False
    stops_loops: bool = False
    restates: bool = False
