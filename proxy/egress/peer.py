"""One side of a proxied connection, which speaks HTTP until it becomes a tunnel."""

from asyncio import StreamReader, StreamWriter
from urllib.parse import quote

import h11

from proxy.egress.streams import Stream

_ASCII = bytes(range(128))
MAX_HEAD_BYTES = 64 * 1024
_HOP_BY_HOP = (b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"te")

Role = type[h11.CLIENT] | type[h11.SERVER]
Headers = list[tuple[bytes, bytes]]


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

    async def receive_request(self) -> h11.Event:
        """curl sends a URL's other characters as they were typed, which h11 would refuse."""
        head = b""
        while b"\n" not in head and len(head) <= MAX_HEAD_BYTES and (data := await self.read()):
            head += data
        line, end, rest = head.partition(b"\n")
        self.http.receive_data(quote(line, safe=_ASCII).encode() + end + rest)
        return await self.receive()

    async def send(self, event: h11.Event) -> None:
        await self.write(self.http.send(event) or b"")

    async def copy_body(self, to: "Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await to.send(event)
        await to.send(h11.EndOfMessage())

    async def copy_bytes(self, to: Stream) -> None:
        await to.write(self.http.trailing_data[0])  # what was read along with the last message
        await super().copy_bytes(to)


def end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    return [pair for pair in message.headers.raw_items() if pair[0].lower() not in _HOP_BY_HOP]


def header(message: h11.Request, name: bytes) -> str:
    return dict(message.headers).get(name, b"").decode("latin-1")
