"""What OpenCode is to be locked to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ada_url import URL

from proxy import Json, hosts
from proxy.config import READ_ONLY, Config
from proxy.routing.router import Router
from proxy.upstream.servers import OwnModels


@dataclass(frozen=True)
class LockSpec:
    """The proxy that OpenCode should be using, and what is asked of a launch."""

    config: Config
    router: Router
    url: str
    egress_url: str | None
    token: str = ""
    served: Mapping[str, str] = field(default_factory=dict)  # each name, with the ID it resolves to
    own_models: OwnModels = field(default_factory=dict)
    model: str | None = None  # from the command line
    default_models: Sequence[str] = ()  # if none is named anywhere
    reviewed: bool = False  # whether commands must be asked about
    session_header: str = ""  # in which our plugin names each request's session

    @property
    def read_only(self) -> bool:
        return self.config.tools.profile == READ_ONLY

    @property
    def providers(self) -> list[str]:
        return list(self.router.routes)

    @property
    def plugin_options(self) -> Json:
        return {"url": self.url, "token": self.token, "sessionHeader": self.session_header}

    def is_proxy(self, url: Any) -> bool:
        paths = ("", "/v1", "/api/v1")
        return same_server(url, self.url) and URL(url).pathname.rstrip("/") in paths


def same_server(url: Any, other: str | None) -> bool:
    try:
        one, two = URL(str(url)), URL(str(other))
    except ValueError:
        return False
    names = {hosts.host_of(one), hosts.host_of(two)}
    same_host = len(names) == 1 or names <= {"127.0.0.1", "localhost"}
    return same_host and (one.protocol, one.port) == (two.protocol, two.port)
