"""Who may use the proxy, and whose key pays."""

import hmac
import re
import secrets
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress

from proxy import hosts
from proxy.config import OPENROUTER_KEY_PREFIX, Server
from proxy.reasons import Reason, Refusal

_PORT = re.compile(r":\d*$")


def _keys(headers: Mapping[str, str]) -> list[str]:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    return [bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]


def openrouter_key(headers: Mapping[str, str], token: str) -> str | None:
    """The client's key, if it is OpenRouter's. No other is ever sent on."""
    for key in _keys(headers):
        if key.startswith(OPENROUTER_KEY_PREFIX) and key.isascii() and key != token:
            return key
    return None


class Access:
    def __init__(self, server: Server) -> None:
        self.token = server.token.get_secret_value() if server.token else ""
        self.page_key = secrets.token_urlsafe(12)  # opens the status page, and nothing else

    def check_not_a_web_page(self, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "").lower()
        # With no token, a page could reach us under a name of its own that it points here.
        if not self.token and not hosts.is_loopback(_PORT.sub("", host).strip("[]")):
            raise Refusal(Reason.FOREIGN_HOST)
        if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
            raise Refusal(Reason.FOREIGN_ORIGIN)

    def check_token(self, headers: Mapping[str, str]) -> None:
        if self.token and not any(self.is_token(key) for key in _keys(headers)):
            raise Refusal(Reason.BAD_TOKEN)

    def is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.encode(errors="replace"), self.token.encode())

    def is_basic_token(self, header: str) -> bool:
        password = _basic_password(header)
        return password is not None and self.is_token(password)

    def opens_the_page(self, header: str) -> bool:
        is_its_key = hmac.compare_digest(
            (_basic_password(header) or "").encode(), self.page_key.encode()
        )
        return is_its_key or self.is_basic_token(header)


def _basic_password(header: str) -> str | None:
    """HTTP Basic, with any user name."""
    scheme, _, encoded = header.partition(" ")
    with suppress(ValueError):
        return b64decode(encoded).decode().partition(":")[2] if scheme.lower() == "basic" else None
    return None
