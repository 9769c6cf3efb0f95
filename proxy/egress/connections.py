"""The two sides of a proxied connection, and reaching a server. A failure is a Refusal."""

import asyncio
import socket
from asyncio import StreamReader, StreamWriter
from base64 import b64encode
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from ipaddress import ip_address
from threading import Thread
from urllib.parse import quote, unquote_to_bytes

import h11
from ada_url import URL
from aiohappyeyeballs import AddrInfoType, start_connection

from proxy import hosts
from proxy.reasons import invalid, unreachable

_CHUNK, LINGER_SECONDS, _LAST_WORDS_SECONDS = 64 * 1024, 10, 0.5


class Stream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.on_data: Callable[[int], None] = lambda size: None
        self.on_write: Callable[[int], None] = lambda size: None
        self.has_left = False
        self._reader = reader

    async def read(self) -> bytes:
        try:
            data = await self._reader.read(_CHUNK)
        except ConnectionError:
            self.has_left = True
            raise
        self.has_left = not data
        self.on_data(len(data))
        return data

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)
        self.on_write(len(data))
        await self.writer.drain()

    async def let_it_finish(self) -> None:
        """To close on what is unread would reset the connection, and lose our answer."""
        with suppress(OSError):
            self.writer.write_eof()
            while await asyncio.wait_for(self._reader.read(_CHUNK), LINGER_SECONDS):
                pass

    async def copy_bytes(self, to: "Stream") -> None:
        while data := await self.read():
            try:
                await to.write(data)
            except ConnectionError:
                await asyncio.sleep(_LAST_WORDS_SECONDS)  # what it said last may yet be passed on
                raise
        if not to.writer.is_closing():
            to.writer.write_eof()


async def splice(one: Stream, other: Stream) -> None:
    """Copy both ways until both have ended, or either fails."""
    tasks = [asyncio.create_task(one.copy_bytes(other)), asyncio.create_task(other.copy_bytes(one))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


_ASCII = bytes(range(128))
MAX_HEAD_BYTES = 64 * 1024
_HOP_BY_HOP = (b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"te")
_CARRIED_ON = {b"content-length", b"transfer-encoding", b"upgrade", b"http2-settings"}

Role = type[h11.CLIENT] | type[h11.SERVER]
Answers = list[AddrInfoType]  # of a name's look-up
RawHeaders = list[tuple[bytes, bytes]]


class Peer(Stream):
    def __init__(self, reader: StreamReader, writer: StreamWriter, our_role: Role) -> None:
        super().__init__(reader, writer)
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES)

    async def receive(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.read())
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
        return event

    async def receive_request(self) -> h11.Request:
        """curl sends a URL's other characters as they were typed, which h11 would refuse."""
        head = b""
        while b"\n" not in head and len(head) <= MAX_HEAD_BYTES and (data := await self.read()):
            head += data
        line, end, rest = head.partition(b"\n")
        self.http.receive_data(quote(line, safe=_ASCII).encode() + end + rest)
        request = await self.receive()
        assert isinstance(request, h11.Request)
        size = len(line) + sum(len(name) + len(value) + 4 for name, value in request.headers)
        if size > MAX_HEAD_BYTES:
            raise invalid("The headers are over 64 KiB")  # h11 limits only what is unfinished
        return request

    async def send(self, event: h11.Event) -> None:
        await self.write(self.http.send(event) or b"")

    async def copy_body(self, to: "Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await to.send(event)
        await to.send(h11.EndOfMessage())

    async def copy_bytes(self, to: Stream) -> None:
        await to.write(self.http.trailing_data[0])  # what was read along with the last message
        await super().copy_bytes(to)


def end_to_end(message: h11.Request | h11.Response) -> RawHeaders:
    """Without those that are for one hop, or that `Connection` says are."""
    named = b",".join(value for name, value in message.headers if name == b"connection").lower()
    for_one_hop = {*_HOP_BY_HOP, *named.replace(b",", b" ").split()} - _CARRIED_ON
    return [pair for pair in message.headers.raw_items() if pair[0].lower() not in for_one_hop]


def header(message: h11.Request, name: bytes) -> str:
    return dict(message.headers).get(name, b"").decode("latin-1")


def address(url: URL) -> tuple[str, int]:
    return hosts.host_of(url), int(url.port or 80)


def credentials(parent: URL | None) -> RawHeaders:
    if not (parent and parent.username):
        return []
    pair = unquote_to_bytes(f"{parent.username}:{parent.password}")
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


async def resolve(host: str, port: int) -> Answers:
    """On a thread of its own, so that a slow resolver holds up no other look-up, and no exit."""
    # Browsers take every name under .localhost for this machine, whatever DNS says.
    host, answer = "localhost" if host.endswith(".localhost") else host, Future[Answers]()
    answer.set_running_or_notify_cancel()

    def look_up() -> None:
        try:
            answer.set_result(list(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)))
        except (OSError, UnicodeError):
            answer.set_exception(unreachable("the name does not resolve"))

    Thread(target=look_up, daemon=True).start()
    return await asyncio.wrap_future(answer)


async def connect(answers: Answers) -> socket.socket:
    return await start_connection(answers, happy_eyeballs_delay=0.25)


class _ReaderToTheEnd(StreamReader):
    """A server may refuse an upload and hang up. asyncio drops that answer once a write fails."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connection = connection
        self._failure: type[BaseException] | BaseException | None = None

    def set_exception(self, exc: type[BaseException] | BaseException) -> None:
        with suppress(OSError):
            while data := self._connection.recv(_CHUNK):
                self.feed_data(data)
        self._failure = exc
        self.feed_eof()

    async def read(self, n: int = -1) -> bytes:
        if not (data := await super().read(n)) and self._failure:
            raise self._failure
        return data


async def as_peer(connecting: Awaitable[socket.socket]) -> Peer:
    loop = asyncio.get_running_loop()
    try:
        reader = _ReaderToTheEnd(connection := await connecting)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.create_connection(lambda: protocol, sock=connection)
    except OSError as error:
        raise unreachable(type(error).__name__) from None
    return Peer(reader, StreamWriter(transport, protocol, reader, loop), h11.CLIENT)


async def tunnel_through(parent: Peer, target: str, credentials: RawHeaders) -> None:
    headers = [(b"Host", target.encode()), *credentials]
    await parent.send(h11.Request(method=b"CONNECT", target=target, headers=headers))
    await parent.send(h11.EndOfMessage())
    answer = await parent.receive()
    assert isinstance(answer, h11.Response | h11.InformationalResponse)
    if not 200 <= (status := answer.status_code) < 300:
        raise unreachable(f"the parent proxy answered {status}", answer=str(status))
