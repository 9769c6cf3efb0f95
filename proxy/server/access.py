"""Who may use the proxy, who they are, and whose key pays."""

import hashlib
import hmac
import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress

from proxy import Headers, clients, hosts
from proxy.clients import Identity, Run
from proxy.clients.generic import Client
from proxy.config import OPENROUTER_KEY_PREFIX
from proxy.reasons import Reason, Refusal
from proxy.routing.request import Rules

_PORT = re.compile(r":\d*$")


def _keys(headers: Headers) -> list[str]:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    return [bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]


def openrouter_key(headers: Headers, token: str) -> str | None:
    """The client's key, if it is OpenRouter's. No other is ever sent on."""
    for key in _keys(headers):
        if key.startswith(OPENROUTER_KEY_PREFIX) and key.isascii() and key != token:
            return key
    return None


class Access:
    """A user is known by name. The empty name is whoever has `server.token`, or needs none."""

    def __init__(self, rules: Callable[[], Rules], run: Run | None) -> None:
        self._rules, self.run = rules, run
        # It opens the status page and nothing else, and outlasts a restart, as an open tab does.
        self.page_key = hashlib.sha256(b"page:" + rules().secret).hexdigest()[:20]

    @property
    def token(self) -> str:
        token = self._rules().config.server.token
        return token.get_secret_value() if token else ""

    @property
    def _is_open(self) -> bool:
        return not self._rules().needs_token

    def check_not_a_web_page(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        # With no token, a page could reach us under a name of its own that it points here.
        if self._is_open and not _names_this_machine(host):
            raise Refusal(Reason.FOREIGN_HOST)
        if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
            raise Refusal(Reason.FOREIGN_ORIGIN)

    def client_of(self, headers: Headers) -> Client:
        """A run's client is what the launcher started, whatever its headers say."""
        return self.run.client if self.run else clients.guess(headers)

    def identify(self, headers: Headers) -> Identity:
        """Raises Refusal."""
        if self.run and is_token(_keys(headers)[0], self.run.reviewers_token):
            return Identity(clients.REVIEWER, run=self.run)
        return Identity(self.client_of(headers), self.check_token(headers), self.run)

    def check_token(self, headers: Headers) -> str:
        """Whose it is."""
        if self._is_open:
            return ""
        for key in _keys(headers):
            if (user := self.owner_of(key)) is not None:
                return user
        raise Refusal(Reason.BAD_TOKEN)

    def is_admin(self, headers: Headers) -> bool:
        """Whether they have `server.token`, in any of the ways that Prometheus can send it."""
        offered = (*_keys(headers), _basic_password(headers.get("authorization", "")))
        return any(self.owner_of(each) == "" for each in offered)

    def owner_of(self, offered: str) -> str | None:
        raw = offered.encode(errors="replace")
        if self.token and is_token(offered, self.token):
            return ""
        digest = hashlib.sha256(raw).hexdigest()  # so the time that this takes tells nothing
        users = self._rules().config.users
        return next((name for name in users if raw and users[name].token_sha256 == digest), None)

    def is_basic_token(self, header: str) -> bool:
        return self.owner_of(_basic_password(header)) is not None

    def check_reader(self, headers: Headers) -> str:
        """Who is asking for the status page."""
        password = _basic_password(headers.get("authorization", ""))
        if is_token(password, self.page_key):
            return ""
        user = self.owner_of(password)
        return self.check_token(headers) if user is None else user

    def has_a_password(self, headers: Headers) -> bool:
        """One that opens what a session has sent. `server.token` does not: the agent has it."""
        password = _basic_password(headers.get("authorization", ""))
        return is_token(password, self.page_key) or bool(self.owner_of(password))


def is_token(offered: str, token: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), token.encode())


def _names_this_machine(host_header: str) -> bool:
    return hosts.is_loopback(_PORT.sub("", host_header).strip("[]"))


def _basic_password(header: str) -> str:
    """HTTP Basic, with any user name."""
    scheme, _, encoded = header.partition(" ")
    with suppress(ValueError):
        return b64decode(encoded).decode().partition(":")[2] if scheme.lower() == "basic" else ""
    return ""
