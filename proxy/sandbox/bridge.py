"""The only connections between a sandbox and the host.

A port that is lent leads from inside to the host's loopback. A port that something inside listens
on appears on the host's loopback. What comes from inside is trusted to be a socket, and no more.
"""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from proxy.egress.connections import Stream, splice
from proxy.reasons import Reason, Refusal

_LOOK_EVERY_SECONDS = 0.2
_ANSWER_SECONDS = 5
_MAX_OPEN_PORTS = 64
_LISTENING = b"0A"

Connect = Callable[[], Awaitable[socket.socket]]
Guard = Callable[[int], Awaitable[None]]  # given a descriptor of a sandbox's mount namespace


class _Network:
    """One sandbox's loopback."""

    def __init__(self, channel: socket.socket) -> None:
        channel.setblocking(False)
        self.channel = channel
        self.lent: set[int] = set()
        self.tables: list[int] = []
        self.serving: set[int] = set()  # at the last look
        self._asking = asyncio.Lock()

    async def receive(self) -> tuple[bytes, int]:
        """A label, and the descriptor that came with it."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.channel.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self.channel.fileno())
        label, descriptors, *_ = socket.recv_fds(self.channel, 16, 1, socket.MSG_CMSG_CLOEXEC)
        if not label:
            raise ConnectionResetError
        return label, descriptors[0] if descriptors else -1

    def listening(self) -> set[int]:
        """Takes milliseconds, since the kernel walks its table of all the machine's connections."""
        ports = set()
        for table in self.tables:
            with open(table, "rb", closefd=False) as lines:
                lines.seek(0)
                rows = map(bytes.split, lines)
                ports |= {int(row[1][-4:], 16) for row in rows if row[3] == _LISTENING}
        return ports

    @property
    def has_ended(self) -> bool:
        with suppress(BlockingIOError):
            return not self.channel.recv(1, socket.MSG_PEEK)
        return False

    async def connect(self, port: int) -> socket.socket:
        try:
            return await _connected(await self._socket(socket.AF_INET), "127.0.0.1", port)
        except ConnectionRefusedError:  # Node's `localhost` is often ::1 alone
            return await _connected(await self._socket(socket.AF_INET6), "::1", port)

    async def _socket(self, family: int) -> socket.socket:
        async with self._asking, asyncio.timeout(_ANSWER_SECONDS):
            self.channel.send(bytes([family]))
            descriptor = (await self.receive())[1]
        if descriptor < 0:
            raise ConnectionRefusedError
        return socket.socket(fileno=descriptor)


class Bridge:
    def __init__(self, lent: Iterable[int]) -> None:
        self.lent = set(lent)  # to each sandbox that starts from now on
        self._networks: list[_Network] = []
        self._opened: dict[int, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, channel: socket.socket, guard: Guard) -> None:
        """`guard` is called before anything runs in there, and then at each look."""
        self._spawn(self._follow(_Network(channel), guard))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def connect(self, port: int) -> socket.socket:
        """To whatever has this port inside. Raises Refusal if nothing has."""
        for network in self._networks:
            if port in network.listening():
                return await network.connect(port)
        raise Refusal(Reason.HOST_PORT, port=str(port))

    def open_ports(self) -> set[int]:
        """Those that lead inside, as of now."""
        for network in self._networks:
            network.serving = network.listening() - network.lent
        self._mirror_ports()
        return set(self._opened)

    def _mirror_ports(self) -> None:
        """Bring the host's loopback up to date. A port that the host is using is left alone."""
        inside = {port for network in self._networks for port in network.serving}
        for port in self._opened.keys() - inside:
            self._opened.pop(port).cancel()
            self.lent.discard(port)
        for port in sorted(inside - self._opened.keys())[: _MAX_OPEN_PORTS - len(self._opened)]:
            with suppress(OSError):
                listener = socket.create_server(("127.0.0.1", port))
                self._opened[port] = self._spawn(self._accept(listener, partial(self._enter, port)))

    async def _enter(self, port: int) -> socket.socket:
        """Unlike `connect` it needs no fresh look: the last one is what opened this port."""
        for network in self._networks:
            if port in network.serving:
                return await network.connect(port)
        raise ConnectionRefusedError

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _follow(self, network: _Network, guard: Guard) -> None:
        with suppress(OSError), closing(network.channel), ExitStack() as cleanup:
            # Until "ready", nothing but our own code has run in there.
            while (message := await network.receive())[0] != b"ready":
                label, descriptor = message
                if label == b"table":
                    network.tables.append(descriptor)
                    cleanup.callback(os.close, descriptor)
                elif label == b"mounts":
                    cleanup.callback(os.close, mounts := descriptor)
                    await guard(mounts)
                    network.channel.send(b"!")
                else:
                    network.lent.add(port := int(label))
                    leave = partial(_connected, None, "127.0.0.1", port)
                    leaving = self._accept(socket.socket(fileno=descriptor), leave)
                    cleanup.callback(self._spawn(leaving).cancel)
            self._networks.append(network)
            cleanup.callback(self._networks.remove, network)
            while not network.has_ended:
                network.serving = network.listening() - network.lent
                self._mirror_ports()
                await guard(mounts)
                await asyncio.sleep(_LOOK_EVERY_SECONDS)

    async def _accept(self, listener: socket.socket, connect: Connect) -> None:
        def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._spawn(_carry(Stream(reader, writer), connect))

        server = await asyncio.start_server(carry, sock=listener)
        try:
            await asyncio.Event().wait()
        finally:
            server.close()


async def _connected(inside: socket.socket | None, host: str, port: int) -> socket.socket:
    connection = inside or socket.socket()
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (host, port))
    except BaseException:
        connection.close()
        raise
    return connection


async def _carry(near: Stream, connect: Connect) -> None:
    with suppress(OSError), closing(near.writer):
        far = Stream(*await asyncio.open_connection(sock=await connect()))
        with closing(far.writer):
            await splice(near, far)
