"""An HTTP forward proxy for browsers and tools, which sees what a tool call's arguments cannot.

Judge the name, resolve it once, judge every answer, and connect to an answer that was judged.
A connection carries one request, so nothing can follow it unjudged. TLS is never opened.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

import h11
from ada_url import URL

from proxy import hosts
from proxy.egress import connections
from proxy.egress.connections import Answers, Peer, RawHeaders, end_to_end, header, splice
from proxy.guards.origins import EgressPolicy
from proxy.ledger import EGRESS, Outcome, Record
from proxy.ledger.recorder import Recorder
from proxy.ledger.sent import Fact
from proxy.reasons import Action, Intervention, Reason, Refusal, invalid, unreachable
from proxy.settings import Settings

MAX_CONNECTIONS = _BACKLOG = 512
IDLE_SECONDS = 300
HALF_CLOSED_SECONDS = 15  # once the client has ended its side of a tunnel
SETUP_SECONDS = 30
PATIENCE_WITH_A_PARENT = 2  # seconds, for a resolver that may never answer for outside names
_CLOSE = (b"Connection", b"close")
_PASSED_ON = {"403": 403, "407": 407}  # a parent's, since of a failed tunnel clients show no more

ConnectToPort = Callable[[int], Awaitable[socket.socket]]


@dataclass
class EgressProxy:
    _settings: Settings
    _policy: Callable[[], EgressPolicy]
    _recorder: Recorder
    _is_basic_token: Callable[[str], bool]
    _is_own_port: Callable[[str, int], bool]
    _this_machine: ConnectToPort | None  # for a sandbox, to which its own addresses lead back
    _on_refusal: Sequence[Callable[[Refusal], None]]
    _count: Callable[[Fact, str, int], None]  # a host, with the bytes that were sent to it
    _server: asyncio.Server | None = None

    def __post_init__(self) -> None:
        self._clients = hosts.HostList(self._settings.config.egress.clients)
        self._metrics = metrics = self._recorder.metrics
        self._open: dict[asyncio.Task[None], Peer] = {}  # with their clients
        metrics.gauge("egress_open_connections", "Open egress connections", lambda: len(self._open))

    async def start(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_server(self._accept, sock=listener, backlog=_BACKLOG)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Peer(reader, writer, h11.SERVER)
        # One that has ended its side may still want its answer, but has most likely hung up.
        left = (task for task, each in self._open.items() if each.has_left)
        ended = (task for task in left if not task.cancelling())
        if len(self._open) >= MAX_CONNECTIONS and not any(task.cancel() for task in ended):
            self._refuse(client, Refusal(Reason.EGRESS_BUSY))
            writer.close()
            return
        task = asyncio.create_task(self._serve(client))
        self._open[task] = client
        task.add_done_callback(self._open.pop)

    async def _serve(self, client: Peer) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(client.writer.close)
            try:
                async with asyncio.timeout(SETUP_SECONDS) as deadline:
                    await self._carry(client, deadline, cleanup)
            except Refusal as refused:
                self._refuse(client, refused)
                await client.let_it_finish()
            except h11.ProtocolError:
                refusal = unreachable("no valid HTTP came back")
                if client.http.their_state is h11.ERROR:
                    refusal = invalid("This is not valid HTTP")
                self._refuse(client, refusal)
                await client.let_it_finish()
            except OSError as error:  # a hang-up or a timeout
                if isinstance(error, TimeoutError) and client.http.our_state is h11.SEND_RESPONSE:
                    self._refuse(client, unreachable("no answer"))
                else:  # what is still unsent will never be read
                    client.writer.transport.abort()

    async def _carry(self, client: Peer, deadline: asyncio.Timeout, cleanup: ExitStack) -> None:
        request = await client.receive_request()
        self._check_client(client, request)
        tunnel = request.method == b"CONNECT"
        url = _destination(request)
        host, port = hosts.host_of(url), int(url.port or 80)
        parent = self._parent("https" if tunnel else "http", host, port)
        try:
            answers = await self._checked_answers(host, port, may_be_unknown=bool(parent))
        except Refusal as refusal:
            if refusal.reason.status == 403:
                self._count(Fact.REFUSED, host, 0)
            raise
        check_is_allowed = self._still_allowed(host, answers)
        if self._this_machine and any(connections.is_this_machine(str(a[4][0])) for a in answers):
            server, parent = await connections.as_peer(self._this_machine(port)), None
        else:
            answers = await connections.resolve(*connections.address(parent)) if parent else answers
            server = await connections.as_peer(connections.connect(answers))
        cleanup.callback(server.writer.transport.abort)
        self._metrics.egress("allowed").inc()
        server.on_write = partial(self._count, Fact.CONTACTED, host)
        server.on_write(0)
        self._keep_open_while_used(deadline, check_is_allowed, sent=client, received=server)

        credentials = connections.credentials(parent)
        if not tunnel:
            # The Host header must name what was judged.
            headers = [pair for pair in end_to_end(request) if pair[0].lower() != b"host"]
            headers = [(b"Host", url.host.encode()), *headers, *credentials]
            # As sent: a parser's idea of the same path can break a signed URL.
            path = b"/" + re.sub(rb"^[^/]*//[^/\\?]*/?", b"", request.target)
            target = url.origin.encode() + path if parent else path
            await _exchange(client, server, request, target, headers)
            if client.http.their_state is h11.SEND_BODY:  # the server has answered early
                await client.let_it_finish()
            return
        if parent:
            await connections.tunnel_through(server, hosts.authority(host, port), credentials)
        await client.receive()  # the end of the request
        await client.send(h11.Response(status_code=200, headers=[], reason=b"Connected"))
        await splice(client, server)

    def _check_client(self, client: Peer, request: h11.Request) -> None:
        address = (client.writer.get_extra_info("peername") or ("",))[0]
        if hosts.is_loopback(address) or address in self._clients:
            return
        if not self._is_basic_token(header(request, b"proxy-authorization")):
            raise Refusal(Reason.BAD_TOKEN)

    def _parent(self, scheme: str, host: str, port: int) -> URL | None:
        """The corporate proxy, unless the proxy variables point back at this one."""
        try:
            parent = URL(text) if (text := self._settings.proxy_for(scheme, host, port)) else None
        except ValueError:
            raise unreachable("a proxy variable that is no URL") from None
        if parent and parent.protocol != "http:":
            raise unreachable("a parent proxy that is not http://")
        its_host, its_port = connections.address(parent) if parent else ("", 0)
        is_this_one = hosts.is_loopback(its_host) and self._is_own_port(its_host, its_port)
        return None if is_this_one else parent

    async def _checked_answers(self, host: str, port: int, *, may_be_unknown: bool) -> Answers:
        self._judge(host, [])
        try:
            async with asyncio.timeout(PATIENCE_WITH_A_PARENT if may_be_unknown else None):
                answers = await connections.resolve(host, port)
        except (Refusal, TimeoutError):
            if may_be_unknown:  # behind a corporate proxy, only that may know the name
                return []
            raise
        self._judge(host, answers)
        addresses = (str(answer[4][0]) for answer in answers)
        if any(self._is_own_port(a, port) and connections.is_this_machine(a) for a in addresses):
            raise Refusal(Reason.OWN_PORT)
        return answers

    def _judge(self, host: str, answers: Answers) -> None:
        policy = self._policy()
        of_answers = (policy.judge_answer(host, str(answer[4][0])) for answer in answers)
        if refusal := policy.judge_name(host) or next(filter(None, of_answers), None):
            raise refusal

    def _still_allowed(self, host: str, answers: Answers) -> Callable[[], None]:
        """What it returns raises Refusal, once a reload has closed that host."""
        judged_by = self._policy()

        def check() -> None:
            nonlocal judged_by
            if judged_by is not self._policy():
                self._judge(host, answers)
                judged_by = self._policy()

        return check

    def _keep_open_while_used(
        self, deadline: asyncio.Timeout, check_is_allowed: Callable[[], None], **peers: Peer
    ) -> None:
        def used(direction: str, size: int) -> None:
            check_is_allowed()
            self._metrics.egress_bytes(direction).inc(size)
            idle = HALF_CLOSED_SECONDS if peers["sent"].has_left else IDLE_SECONDS
            due = asyncio.get_running_loop().time() + idle
            if abs(due - (deadline.when() or 0)) > IDLE_SECONDS / 100 and not deadline.expired():
                deadline.reschedule(due)

        for direction, peer in peers.items():
            peer.on_data = partial(used, direction)
            peer.on_data(0)

    def _refuse(self, client: Peer, refusal: Refusal) -> None:
        reason = refusal.reason
        needs_token, parents_status = reason is Reason.BAD_TOKEN, str(refusal.facts.get("answer"))
        status = 407 if needs_token else _PASSED_ON.get(parents_status, reason.status)
        has_failed = reason is Reason.UPSTREAM_UNREACHABLE
        self._metrics.egress("unreachable" if has_failed else "refused").inc()
        if not has_failed:  # the host is left out of the record: it may be a secret being smuggled
            for tell in self._on_refusal:
                tell(refusal)
            record = Record(kind=EGRESS, status=status, outcome=Outcome.REFUSED)
            record.interventions += [Intervention(reason, Action.REFUSE)]
            self._recorder.add(record)
        cause = refusal.facts.get("cause")
        text = f"zdrgate: cannot connect ({cause})" if has_failed else refusal.explanation
        body = f"{text}\n".encode()
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("X-Content-Type-Options", "nosniff"),
            ("Content-Length", str(len(body))),
            ("X-Zdrgate-Reason", reason.value),
            ("Connection", "close"),
        ] + [("Proxy-Authenticate", 'Basic realm="zdrgate"')] * needs_token
        head = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
        with suppress(h11.ProtocolError, RuntimeError):  # a response has begun, or the client left
            client.writer.write(client.http.send(head))
            client.writer.write(client.http.send(h11.Data(body)))


def _destination(request: h11.Request) -> URL:
    target = request.target.decode("latin-1")
    with suppress(ValueError):
        if request.method == b"CONNECT" and re.fullmatch(r"[^/\\@?#]+:\d+", target):
            return URL(f"http://{target}")
        if request.method != b"CONNECT" and target.lower().startswith("http://"):
            return URL(target)
    raise invalid("A proxy takes an http:// URL, or CONNECT host:port")


async def _exchange(
    client: Peer, server: Peer, request: h11.Request, target: bytes, headers: RawHeaders
) -> None:
    """One plain request and its response, or the WebSocket that they open."""
    upgrades, asked = header(request, b"upgrade"), header(request, b"connection")
    headers = [*headers, (b"Connection", asked.encode("latin-1")) if upgrades else _CLOSE]
    await server.send(h11.Request(method=request.method, target=target, headers=headers))
    is_sent = asyncio.Event()

    async def send_the_body() -> None:
        try:
            await client.copy_body(server)
            is_sent.set()
            while data := await client.read():  # it may end its side, and still want the answer
                if upgrades:
                    return client.http.receive_data(data)
            server.writer.write_eof()
        except (OSError, h11.RemoteProtocolError, Refusal) as error:
            if client.has_left or not isinstance(error, OSError):  # or the server may yet answer
                server.writer.transport.abort()
        finally:
            is_sent.set()

    upload = asyncio.create_task(send_the_body())
    try:
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            await client.send(head)
            if head.status_code == 101:
                await is_sent.wait()
                upload.cancel()
                await asyncio.wait([upload])
                return await splice(client, server)
        assert isinstance(head, h11.Response)
        headers = [*end_to_end(head), _CLOSE]
        answer = h11.Response(status_code=head.status_code, headers=headers, reason=head.reason)
        await client.send(answer)
        return await server.copy_body(client)
    finally:
        upload.cancel()
        await asyncio.gather(upload, return_exceptions=True)
