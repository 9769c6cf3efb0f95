"""Reaching a server, directly or through a parent proxy. Failures are raised as a Refusal."""

import asyncio
import socket
from base64 import b64encode
from collections.abc import Awaitable
from ipaddress import ip_address
from urllib.parse import unquote

import h11
from ada_url import URL
from aiohappyeyeballs import AddrInfoType, start_connection

from proxy import hosts
from proxy.egress.peer import Headers, Peer
from proxy.reasons import Reason, Refusal


def address(url: URL) -> tuple[str, int]:
    return hosts.host_of(url), int(url.port or 80)


def credentials(parent: URL | None) -> Headers:
    if not (parent and parent.username):
        return []
    pair = f"{unquote(parent.username)}:{unquote(parent.password)}".encode()
    return [(b"Proxy-Authorization", b"Basic " + b64encode(pair))]


def is_this_machine(address: str) -> bool:
    """Only an address of its own can be bound."""
    plain = ip_address(address)
    plain = getattr(plain, "ipv4_mapped", None) or plain
    with socket.socket(socket.AF_INET if plain.version == 4 else socket.AF_INET6) as probe:
        try:
            probe.bind((str(plain), 0))
        except OSError:
            return plain.is_loopback
    return True


async def resolve(host: str, port: int) -> list[AddrInfoType]:
    # Browsers take every name under .localhost for this machine, whatever DNS says.
    host = "localhost" if host.endswith(".localhost") else host
    try:
        return list(
            await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )
    except (OSError, UnicodeError):
        raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause="the name does not resolve") from None


async def connect(answers: list[AddrInfoType]) -> socket.socket:
    return await start_connection(answers, happy_eyeballs_delay=0.25)


async def as_peer(connecting: Awaitable[socket.socket]) -> Peer:
    try:
        return Peer(*await asyncio.open_connection(sock=await connecting), h11.CLIENT)
    except OSError as error:
        raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause=type(error).__name__) from None


async def tunnel_through(parent: Peer, target: bytes, credentials: Headers) -> None:
    await parent.send(
        h11.Request(method=b"CONNECT", target=target, headers=[(b"Host", target), *credentials])
    )
    await parent.send(h11.EndOfMessage())
    answer = await parent.receive()
    if not (isinstance(answer, h11.Response) and answer.status_code < 300):
        raise Refusal(Reason.UPSTREAM_UNREACHABLE, cause="the parent proxy declined")
