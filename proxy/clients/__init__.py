"""The conventions of whoever is calling."""

from collections.abc import Mapping

from proxy.clients.generic import Client
from proxy.clients.opencode import OpenCode

_GENERIC, _OPENCODE = Client(), OpenCode()


def identify(headers: Mapping[str, str]) -> Client:
    return _OPENCODE if headers.get("user-agent", "").startswith("opencode/") else _GENERIC
