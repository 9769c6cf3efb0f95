"""The HTTP client. It follows no redirect, keeps no cookie, and fails only with a Refusal."""

import asyncio
import json
import math
import re
import socket
import ssl
import subprocess
import time
from base64 import urlsafe_b64decode
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import aiohttp
import orjson
import truststore
from ada_url import URL
from aiohttp.abc import ResolveResult

from proxy import __version__, hosts
from proxy.files import program
from proxy.ledger.log import log
from proxy.reasons import Reason, Refusal, unreachable
from proxy.routing.route import Retention, Route
from proxy.routing.seal import Sealed
from proxy.settings import CA_VARIABLE, Settings

MAX_REPLY_BYTES = 64 * 2**20
REASON_HEADER, VERSION_HEADER = _OUR_HEADERS = "x-zdrgate-reason", "x-zdrgate-version"
_ACCESS_TOKENS = ("eyJ", "ya29.")
_CONNECT_SECONDS = 30
_WRITTEN_AT_ONCE = 2**20  # aiohttp warns of more, and writes a file in pieces


class _NotPrivate(OSError):
    pass


class _PrivateResolver(aiohttp.ThreadedResolver):
    """Checks the very answers that are then connected to."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        answers = await super().resolve(host, port, family)
        if not all(hosts.is_private(answer["host"]) for answer in answers):
            raise _NotPrivate
        return answers


@cache
def _trust(extra_certificates: str) -> ssl.SSLContext:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if extra_certificates:
            context.load_verify_locations(extra_certificates)
    except OSError as error:  # OpenCode goes on without it, too
        log.warning("%s is ignored: %s", CA_VARIABLE, error.strerror)
    return context


class Upstream:
    """One route's server."""

    def __init__(self, settings: Settings, route: Route) -> None:
        self.route = route
        self.is_a_zdrgate = False  # as far as a look-up has shown
        self.on_new_key: Callable[[str], None] = lambda _: None
        command = route.login.command
        self._command = KeyCommand(command, lambda key: self.on_new_key(key)) if command else None
        url = URL(route.base_url)
        host = hosts.host_of(url)
        is_direct = route.must_be_private or hosts.is_private(host)
        port = int(url.port or (443 if url.protocol == "https:" else 80))
        self._proxy = None if is_direct else settings.proxy_for(url.protocol[:-1], host, port)
        connector = aiohttp.TCPConnector(
            limit=0,
            force_close=route.is_free,  # llama.cpp hangs up after a stream, and does not say so
            ssl=_trust(settings.extra_certificates) if url.protocol == "https:" else True,
            resolver=_PrivateResolver() if route.must_be_private else None,
        )
        jar = aiohttp.DummyCookieJar()
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=jar, timeout=timeout)
        self._session.headers["User-Agent"] = f"zdrgate/{__version__}"
        for header, value in route.login.headers.items():
            self._session.headers[header] = value.get_secret_value()

    async def key(self, clients_key: str | None = None) -> str | None:
        """Raises Refusal."""
        return await self._command.key() if self._command else self.route.login.key_for(clients_key)

    async def send(self, sealed: Sealed, key: str | None) -> aiohttp.ClientResponse:
        """The one way in which a prompt leaves."""
        if type(sealed) is not Sealed or sealed.route is not self.route:
            raise TypeError("only a request that was sealed for this route can be sent")
        response = await self._request(sealed.path, sealed.body, dict(sealed.headers), key)
        if response.status == 401 and self._command:
            with closing(response):
                key = await self._command.key(refused=key)
            response = await self._request(sealed.path, sealed.body, dict(sealed.headers), key)
        return response

    async def look_up(
        self, path: str, key: str | None = None, *, model: str | None = None
    ) -> tuple[int, bytes]:
        """GET, or POST a model's name. The path may climb out of the base URL's: `/../api/show`."""
        body = None if model is None else orjson.dumps({"model": model})
        async with await self._request(path, body, {}, key) as response:
            self.is_a_zdrgate |= any(name in response.headers for name in _OUR_HEADERS)
            return response.status, await read_whole(response)

    async def _request(
        self, path: str, body: bytes | None, headers: dict[str, str], key: str | None
    ) -> aiohttp.ClientResponse:
        if self._proxy and not self._proxy.lower().startswith(("http://", "https://")):
            raise unreachable("a proxy variable that is not http://", fix="Set HTTPS_PROXY")
        if body is not None:
            headers["Content-Type"] = "application/json"
        headers |= self._login_headers(path, key) if key else {}
        method, url = "GET" if body is None else "POST", self.route.base_url + path
        data = BytesIO(body) if body and len(body) > _WRITTEN_AT_ONCE else body
        try:
            response = await self._session.request(
                method, url, data=data, headers=headers, allow_redirects=False, proxy=self._proxy
            )
        except (aiohttp.ClientError, OSError) as error:
            raise _refusal_for(error) from None
        if 300 <= response.status < 400:
            response.close()
            raise Refusal(Reason.UPSTREAM_REDIRECT)
        return response

    def _login_headers(self, path: str, key: str) -> dict[str, str]:
        route = self.route
        is_messages = path == "/messages" or (path == "/models" and route.format == "messages")
        if not (is_messages and route.retention is Retention.CONTRACT) or route.via_gateway:
            return {"Authorization": f"Bearer {key}"}
        version = {"anthropic-version": "2023-06-01"} if path == "/models" else {}
        # A cloud's own access token, such as Entra's, is a bearer token in any format.
        is_a_token = key.startswith(_ACCESS_TOKENS)
        return version | ({"Authorization": f"Bearer {key}"} if is_a_token else {"x-api-key": key})

    async def aclose(self) -> None:
        await self._session.close()


def _refusal_for(error: Exception) -> Refusal:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            fix = f"To add a CA, name its PEM file in {CA_VARIABLE}"
            return unreachable("a certificate that is not trusted", fix=fix)
        case aiohttp.ClientSSLError():
            return unreachable("no TLS handshake; the server may speak plain http")
        case aiohttp.ClientConnectorError() if isinstance(error.__cause__, _NotPrivate):
            return Refusal(Reason.ROUTE_NOT_PRIVATE)
        case aiohttp.ClientConnectorError():
            return unreachable(type(error.__cause__ or error).__name__)
        case aiohttp.ClientHttpProxyError():
            return unreachable(f"a proxy that answered {error.status}")
        case aiohttp.ConnectionTimeoutError():
            return unreachable(type(error).__name__)
    return Refusal(Reason.UPSTREAM_BROKEN)


async def read_some(response: aiohttp.ClientResponse) -> bytes:
    """The next bytes; none at the end."""
    try:
        return await response.content.readany()
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ConnectionError):
        raise Refusal(Reason.UPSTREAM_BROKEN) from None


async def read_whole(response: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    while not response.content.at_eof():
        chunks.append(await read_some(response))
        size += len(chunks[-1])
        if size > MAX_REPLY_BYTES:
            raise Refusal(Reason.REPLY_TOO_LARGE, limit="64 MiB")
    return b"".join(chunks)


_EARLY_SECONDS = 60  # so that it does not expire on its way


class KeyCommand:
    """A route's key that a program gives, such as a cloud's token that lasts an hour."""

    def __init__(self, words: Sequence[str], on_new_key: Callable[[str], None]) -> None:
        self._words, self._on_new_key = words, on_new_key
        self._key, self._expires = "", 0.0
        self._fetching: asyncio.Task[str] | None = None

    async def key(self, refused: str | None = None) -> str:
        """`refused` is one that the server did not take. Raises Refusal."""
        if self._key not in ("", refused) and time.time() < self._expires:
            return self._key
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return await asyncio.shield(self._fetching)  # which other requests wait for too

    async def _fetch(self) -> str:
        key = await asyncio.to_thread(self._run)
        # One that is nearly spent is the best that there is, so it is not asked for without end.
        self._expires = max(_expiry_of(key) - _EARLY_SECONDS, time.time() + 5)
        if key != self._key:
            self._on_new_key(key)
        self._key = key
        return key

    def _run(self) -> str:
        """What it prints may have a key in it, so no refusal quotes that."""
        name, *arguments = self._words
        home, nothing = Path.home(), subprocess.DEVNULL  # a project's files must not steer it
        try:
            file = program(name) if Path(name).name == name else home / Path(name).expanduser()
            words = [file, *arguments]
            done = subprocess.run(words, stdin=nothing, capture_output=True, cwd=home, timeout=60)
        except OSError as error:
            raise _failed(f"{name} cannot be started: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise _failed(f"{name} did not finish within a minute") from None
        if done.returncode:
            raise _failed(f"{name} exited with code {done.returncode}")
        if not re.fullmatch(r"[!-~]+", key := done.stdout.decode("utf-8-sig", "replace").strip()):
            raise _failed(f"{name} must print the key alone, as one word")
        return key


def _failed(problem: str) -> Refusal:
    return Refusal(Reason.KEY_COMMAND_FAILED, problem=problem)


def _expiry_of(key: str) -> float:
    """A JSON web token says. Any other is used until the server refuses it."""
    with suppress(ValueError, LookupError, TypeError):
        return float(json.loads(urlsafe_b64decode(key.split(".")[1] + "=="))["exp"])
    return math.inf
