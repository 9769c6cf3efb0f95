"""The HTTP client. It follows no redirect, keeps no cookie, and fails only with a Refusal."""

import socket
import ssl
from collections.abc import Callable, Mapping
from functools import cache

import aiohttp
import truststore
from ada_url import URL
from aiohttp.abc import AbstractStreamWriter, ResolveResult
from yarl import URL as ParsedUrl

from proxy import __version__, hosts
from proxy.policy.routing.routes import OPENROUTER
from proxy.reasons import Reason, Refusal
from proxy.records.log import log
from proxy.settings import CA_VARIABLE, Settings

MAX_REPLY_BYTES = 64 * 2**20
_CONNECT_SECONDS = 30
_CHUNK = 2**20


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


class SentOnce(aiohttp.Payload):
    """A body that is let go as soon as it is sent: the reply may be minutes away."""

    def __init__(self, body: bytes, on_sent: Callable[[], None]) -> None:
        super().__init__(body, content_type="application/json")
        self._size = len(body)
        self._on_sent: Callable[[], None] | None = on_sent

    async def write(self, writer: AbstractStreamWriter) -> None:
        body, self._value = self._value, b""
        on_sent, self._on_sent = self._on_sent, None
        for start in range(0, len(body), _CHUNK):
            await writer.write(body[start : start + _CHUNK])
        if on_sent:
            on_sent()

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)


class Upstream:
    """One route's server."""

    def __init__(self, settings: Settings, name: str) -> None:
        route = settings.config.routes.get(name)
        self._base_url = route.base_url if route else settings.config.openrouter.base_url
        key = settings.key if name == OPENROUTER else route and route.api_key
        self.key = key.get_secret_value() if key else None
        self.key_is_borrowed = settings.key_is_borrowed
        url = URL(self._base_url)
        host = hosts.host_of(url)
        must_be_private = route is not None and not route.trusted
        direct = must_be_private or hosts.is_private(host)
        self._proxy = None if direct else settings.proxy_for(url.protocol.rstrip(":"), host)
        self._url = cache(lambda path: ParsedUrl(self._base_url + path))
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                ssl=_trust(settings.extra_certificates) if url.protocol == "https:" else True,
                resolver=_PrivateResolver() if must_be_private else None,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            headers={"User-Agent": f"zdrgate/{__version__}"},
        )
        for header, value in route.headers.items() if route else ():
            self._session.headers[header] = value.get_secret_value()

    async def request(
        self,
        path: str,
        body: bytes | SentOnce | None = None,
        headers: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> aiohttp.ClientResponse:
        """POST a body, or GET. The path may climb out of the base URL's: `/../api/show`."""
        headers = dict(headers or {})
        if body is not None:
            headers["Content-Type"] = "application/json"
        if key:
            headers["Authorization"] = f"Bearer {key}"
        try:
            response = await self._session.request(
                "GET" if body is None else "POST",
                self._url(path),
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy,
            )
        except aiohttp.ClientConnectorCertificateError:
            cause = "a certificate that is not trusted"
            fix = f"To add a CA, name its PEM file in {CA_VARIABLE}"
            raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause=cause, fix=fix) from None
        except aiohttp.ClientConnectorError as error:
            if isinstance(error.__cause__, _NotPrivate):
                raise Refusal(Reason.ROUTE_NOT_PRIVATE) from None
            cause = type(error.__cause__ or error).__name__
            raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause=cause) from None
        except (aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause=type(error).__name__) from None
        except (aiohttp.ClientError, OSError):
            raise Refusal(Reason.UPSTREAM_BROKEN) from None
        if 300 <= response.status < 400:
            response.close()
            raise Refusal(Reason.UPSTREAM_REDIRECT)
        return response

    async def fetch(
        self, path: str, body: bytes | None = None, key: str | None = None
    ) -> tuple[int, bytes]:
        async with await self.request(path, body, key=key) as response:
            return response.status, await read_whole(response)

    async def close(self) -> None:
        await self._session.close()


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
