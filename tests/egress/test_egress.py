"""127.0.0.3 stands in for a forbidden host."""

import asyncio
import socket
import subprocess
import time
from base64 import b64encode
from itertools import product

import pytest

from tests.support.product import Config, EgressPolicy, Settings, egress, hosts
from tests.support.proxy import connect, until
from tests.support.site import Site

BLOCK = {"block": ["127.0.0.3"]}


@pytest.fixture
async def site(cleanup):
    return await Site().start("127.0.0.2", cleanup)


@pytest.fixture
async def forbidden(cleanup):
    return await Site().start("127.0.0.3", cleanup)


@pytest.fixture
def dns(monkeypatch):
    """Names and their answers; each answer is given once. A number is seconds of silence first."""
    answers = {}

    def resolve(host, port, *_, **options):
        if host.endswith(".test") and not answers.get(host):
            raise socket.gaierror
        addresses = answers[host].pop(0) if host in answers else [host]
        time.sleep(addresses.pop(0) if isinstance(addresses[0], int) else 0)
        return [
            (socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, int(port))) for each in addresses
        ]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return answers


async def send(proxy, *heads):
    reader, writer = await asyncio.open_connection(*proxy.egress_url[7:].split(":"))
    writer.write("".join(f"{head}\r\nHost: h\r\n\r\n" for head in heads).encode())
    try:
        return (await asyncio.wait_for(reader.read(), 6)).decode()
    finally:
        writer.close()


def through_tunnel(authority):
    return f"CONNECT {authority} HTTP/1.1", "GET / HTTP/1.1\r\nConnection: close"


async def test_a_url_as_it_was_typed(proxy, site):
    assert "Hello from the site" in await send(proxy, f"GET {site.url}/thé?q=café HTTP/1.1")
    assert (site.requests[0].path, site.requests[0].query["q"]) == ("/thé", "café")


async def test_allowed(start, site):
    proxy = await start(origins=BLOCK)
    async with proxy.http.post(
        f"{site.url}/a?b=%2F", data=" and you", proxy=proxy.egress_url
    ) as response:
        assert await response.text() == "Hello from the site and you"
    assert "Hello from the site" in await send(proxy, *through_tunnel(site.authority))
    await send(proxy, f"GET {site.url}/ HTTP/1.1\r\nProxy-Authorization: Basic eA==")
    assert (site.requests[2].host, "Proxy-Authorization" in site.requests[2].headers) == (
        site.authority,
        False,
    )
    assert await proxy.metric("egress_connections_total", outcome="allowed") == 3
    assert await proxy.metric("egress_bytes_total", direction="received") > 0


@pytest.mark.parametrize("host", ["127.0.0.3", "0x7f000003", "[::ffff:127.0.0.3]", "mixed.test"])
async def test_blocked(start, forbidden, dns, host):
    dns["mixed.test"] = [["127.0.0.2", "127.0.0.3"]] * 2
    proxy = await start(origins={"block": ["127.0.0.3/32"]})
    for head in (
        f"GET http://{host}:{forbidden.port}/ HTTP/1.1",
        f"CONNECT {host}:{forbidden.port} HTTP/1.1",
    ):
        answer = await send(proxy, head)
        assert answer.startswith("HTTP/1.1 403")
        assert 'allow = ["' in answer
    assert (
        forbidden.connections,
        await proxy.metric("refusals_total", reason="blocked_origin"),
    ) == (0, 2)


async def test_it_connects_to_the_answer_that_it_checked(start, site, dns):
    dns["rebind.test"] = [["127.0.0.2"], ["127.0.0.3"]]
    proxy = await start(origins=BLOCK)
    assert "Hello" in await send(proxy, f"GET http://rebind.test:{site.port}/ HTTP/1.1")
    assert dns["rebind.test"] == [["127.0.0.3"]]


async def test_a_second_request_cannot_ride_on_the_first(start, site, forbidden):
    await send(
        await start(origins=BLOCK), f"GET {site.url}/ HTTP/1.1", f"GET {forbidden.url}/ HTTP/1.1"
    )
    assert (len(site.requests), forbidden.connections) == (1, 0)


async def test_a_bare_query_and_a_site_that_hangs_up(proxy, site, cleanup):
    await send(proxy, f"GET {site.url}?next=/a/b HTTP/1.1")
    assert site.requests[0].raw_path == "/?next=/a/b"

    async def rude(reader, writer):
        await reader.read(999)
        writer.close()

    server = await cleanup.enter_async_context(await asyncio.start_server(rude, "127.0.0.2", 0))
    url = f"http://127.0.0.2:{server.sockets[0].getsockname()[1]}/"
    assert (await send(proxy, f"GET {url} HTTP/1.1")).startswith("HTTP/1.1 502")


async def test_a_server_on_another_address_may_have_our_port(proxy, cleanup):
    for url in proxy.url, proxy.egress_url:
        site = await Site().start("127.0.0.2", cleanup, port=int(url.rpartition(":")[2]))
        assert "Hello" in await send(proxy, f"GET {site.url}/ HTTP/1.1")


async def test_listening_everywhere_makes_the_port_ours_on_every_address(start):
    proxy = await start(server={"host": "0.0.0.0", "token": "tok"})
    port = proxy.url.rpartition(":")[2]
    assert "own_port" in await send(proxy, f"GET http://127.0.0.2:{port}/ HTTP/1.1")


async def test_own_ports_and_bad_requests(proxy):
    spellings = "127.0.0.1", "0.0.0.0", "localhost", "[::ffff:127.0.0.1]", "[::ffff:0.0.0.0]"
    for url, host in product((proxy.url, proxy.egress_url), spellings):
        assert "own_port" in await send(proxy, f"GET {url.replace('127.0.0.1', host)}/ HTTP/1.1")
    for head in (
        "GET / HTTP/1.1",
        "CONNECT a HTTP/1.1",
        "nonsense",
        "GET file:///etc/passwd HTTP/1.1",
    ):
        assert (await send(proxy, head)).startswith("HTTP/1.1 400")


@pytest.mark.parametrize(
    ("config", "host", "address", "reason"),
    [
        ({}, "opencode.ai", "8.8.8.8", "zen_host"),
        ({"origins": {"allow": ["opencode.ai"]}}, "opencode.ai", "8.8.8.8", None),
        ({}, "models.opencode.ai", "8.8.8.8", None),
        ({}, "a.test", "169.254.169.254", "metadata_origin"),
        ({"origins": {"allow": ["a.test"]}}, "a.test", "169.254.169.254", "metadata_origin"),
        ({"origins": {"allow": ["metadata"]}}, "metadata", "169.254.169.254", None),
        ({"tools": {"profile": "read-only"}}, "a.test", "8.8.8.8", "egress_closed"),
        ({"egress": {"model_providers": "deny"}}, "openrouter.ai", "8.8.8.8", "provider_host"),
        ({"egress": {"private_networks": "deny"}}, "a.test", "172.17.0.1", "private_network"),
        ({"egress": {"private_networks": "deny"}}, "a.test", "::ffff:10.0.0.1", "private_network"),
        ({"egress": {"private_networks": "deny"}}, "a.test", "8.8.8.8", None),
    ],
)
def test_policy_on_text_alone(config, host, address, reason):
    policy = EgressPolicy(Config.model_validate(config))
    refusal = policy.judge_name(host) or policy.judge_answer(host, address)
    assert (refusal and refusal.reason) == reason


async def test_a_client_off_loopback_needs_the_token_or_a_listed_network(start, site, monkeypatch):
    closed = await start(server={"token": "tok"})
    listed = await start(server={"token": "tok"}, egress={"clients": ["127.0.0.0/8"]})
    monkeypatch.setattr(hosts, "is_loopback", lambda host: False)
    get = f"GET {site.url}/ HTTP/1.1"
    assert (await send(closed, get)).startswith("HTTP/1.1 407")
    assert "Hello" in await send(closed, f"{get}\r\nProxy-Authorization: Basic bWU6dG9r")
    assert "Hello" in await send(listed, get)


async def test_chaining(start, site, dns):
    parent = await start()
    proxy = await start(origins=BLOCK, proxies=dict.fromkeys(["http", "https"], parent.egress_url))
    dns |= {"a.test": [["127.0.0.2"]] * 4, "bad.test": [["127.0.0.3"]]}
    assert "Hello" in await send(proxy, f"GET http://a.test:{site.port}/ HTTP/1.1")
    assert "Hello" in await send(proxy, *through_tunnel(f"a.test:{site.port}"))
    assert "blocked_origin" in await send(proxy, "GET http://bad.test/ HTTP/1.1")
    assert await parent.metric("egress_connections_total") == 2


async def test_connections_and_idle_time_are_bounded(proxy, site, monkeypatch):
    monkeypatch.setattr(egress, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(egress, "IDLE_SECONDS", 0.3)
    idle = asyncio.create_task(send(proxy, f"CONNECT {site.authority} HTTP/1.1"))
    await asyncio.sleep(0.1)
    assert "egress_busy" in await send(proxy)
    assert (await idle).startswith("HTTP/1.1 200")
    assert await proxy.metric("egress_open_connections") == 0


async def test_a_slow_resolver_holds_up_nothing_else(start, site, dns, provider):
    dns |= {f"{n}.test": [[1, "127.0.0.2"]] for n in range(40)} | {"lab.test": [["127.0.0.1"]] * 9}
    proxy = await start(routes={"lab": {"base_url": provider.url.replace("127.0.0.1", "lab.test")}})
    began = time.monotonic()
    pages = asyncio.gather(
        *(send(proxy, f"GET http://{n}.test:{site.port}/ HTTP/1.1") for n in range(40))
    )
    await asyncio.sleep(0.1)
    assert not (await proxy.ask(model="lab/qwen3")).reason and not pages.done()
    assert all("Hello" in page for page in await pages) and time.monotonic() - began < 4


async def test_a_parent_proxy_and_a_resolver_that_never_answers(start, site, dns):
    dns |= {f"{n}.test": [[20, "127.0.0.2"]] for n in range(16)}
    proxy = await start(proxies={"all": site.url})  # which answers for any host
    pages = await asyncio.gather(
        *(send(proxy, f"GET http://{n}.test/ HTTP/1.1") for n in range(16))
    )
    assert all("Hello" in page for page in pages)


@pytest.mark.parametrize(
    ("change", "is_closed"),
    [
        ({"origins": {"block": ["127.0.0.2/32"]}}, True),
        ({"tools": {"profile": "read-only"}}, True),
        ({"origins": BLOCK}, False),
    ],
)
async def test_a_reload_closes_open_tunnels(proxy, site, change, is_closed):
    reader, writer = await connect(proxy.egress_url)
    writer.write(f"CONNECT {site.authority} HTTP/1.1\r\nHost: h\r\n\r\n".encode())
    await reader.readuntil(b"\r\n\r\n")
    proxy.running.rulebook.apply(Settings(Config(**change), None, proxy.state_dir, None, {}))
    writer.write(b"GET / HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n")
    assert (b"Hello" in await reader.read(), len(site.requests)) == (
        not is_closed,
        int(not is_closed),
    )
    writer.close()


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "not_exempt"),
    [
        ("10.0.0.0/8, fd00::/8", "10.1.2.3 fd00::1", "11.0.0.1 10.test"),
        (".corp.test b.test.", "corp.test a.corp.test b.test", "xcorp.test test"),
        ("*.corp.test", "a.corp.test", "a.test"),
        ("a.test:443,b.test:80,[fd00::1]:443,10.0.0.1:443", "a.test fd00::1 10.0.0.1", "b.test"),
        ("0.1,,", "", "10.0.0.1 a.test"),
        ("*", "a.test 10.0.0.1", ""),
        ("b.test,*", "b.test", "a.test"),
    ],
)
def test_no_proxy(no_proxy, exempt, not_exempt):
    settings = Settings(Config(), None, None, None, {"all": "parent:3128", "no": no_proxy})
    assert not any(settings.proxy_for("https", host, 443) for host in exempt.split())
    assert all(
        settings.proxy_for("https", h, 443) == "http://parent:3128" for h in not_exempt.split()
    )


async def test_a_client_that_ends_its_side_gets_its_answer(proxy, cleanup):
    async def slowly(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(0.2)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate")
        writer.close()

    server = await cleanup.enter_async_context(await asyncio.start_server(slowly, "127.0.0.2", 0))
    reader, writer = await connect(proxy.egress_url)
    writer.write(
        b"GET http://127.0.0.2:%d/ HTTP/1.1\r\nHost: h\r\n\r\n" % server.sockets[0].getsockname()[1]
    )
    writer.write_eof()
    assert (await reader.read()).endswith(b"late")
    writer.close()


async def test_an_abandoned_upgrade_frees_its_slot(proxy, cleanup, monkeypatch):
    monkeypatch.setattr(egress, "HALF_CLOSED_SECONDS", 0.2)
    silent = cleanup.enter_context(socket.create_server(("127.0.0.2", 0)))
    _, writer = await connect(proxy.egress_url)
    head = b"GET http://127.0.0.2:%d/ HTTP/1.1\r\nHost: h\r\nUpgrade: h2c\r\n\r\n"
    writer.write(head % silent.getsockname()[1])
    await until(lambda: proxy.metric("egress_connections_total", outcome="allowed"))
    writer.close()

    async def is_free():
        return not await proxy.metric("egress_open_connections")

    await until(is_free, 3)


async def test_a_refused_upload_gets_its_reason(start, forbidden, monkeypatch):
    monkeypatch.setattr(egress.connections, "LINGER_SECONDS", 1)

    def upload(port):
        with socket.create_connection(("127.0.0.1", port)) as client:
            head = f"PUT {forbidden.url}/ HTTP/1.1\r\nHost: h\r\nContent-Length: {2**24}\r\n\r\n"
            client.sendall(head.encode())
            for _ in range(16):
                client.sendall(bytes(2**20))
                time.sleep(0.1)
            return client.recv(99)

    port = int((await start(origins=BLOCK)).egress_url.rpartition(":")[2])
    assert (await asyncio.to_thread(upload, port)).startswith(b"HTTP/1.1 403")


async def test_headers_for_one_hop_and_too_many(proxy, site):
    get = f"GET {site.url}/ HTTP/1.1"
    await send(proxy, f"{get}\r\nConnection: X-One, keep-alive\r\nx-one: 1\r\nX-Two: 2")
    assert [name for name in site.requests[0].headers if name.lower()[:2] == "x-"] == ["X-Two"]
    for lines in 70, 120:
        assert "HTTP/1.1 400" in await send(proxy, get + f"\r\nX-A: {'a' * 1000}" * lines)
    assert len(site.requests) == 1


@pytest.mark.parametrize(("sizes", "status"), [([60_000], 200), ([40_000, 40_000], 400)])
async def test_the_api_has_the_same_limit(proxy, sizes, status):
    """A browser sends it the cookies of every other server on localhost."""
    headers = [("Cookie", "a" * size) for size in sizes]
    async with proxy.http.get(f"{proxy.url}/healthz", headers=headers) as response:
        assert response.status == status
        assert (response.headers.get("x-zdrgate-reason") == "bad_request") == (status == 400)


async def answering(cleanup, head, *, drains=True):
    """A server that answers once it has the headers. Returns its authority, and those headers."""
    heads = []

    async def serve(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % head)
        while drains and await reader.read(2**20):
            pass
        writer.close()

    server = await cleanup.enter_async_context(await asyncio.start_server(serve, "127.0.0.2", 0))
    return f"127.0.0.2:{server.sockets[0].getsockname()[1]}", heads


@pytest.mark.parametrize(
    ("login", "meant"),
    [(r"CORP\jo:a", rb"CORP\jo:a"), ("jo:a#?@b", b"jo:a#?@b"), ("j%40o:%E4", b"j@o:\xe4")],
)
@pytest.mark.parametrize(("status", "passed_on"), [(b"407", 407), (b"403", 403), (b"599", 502)])
async def test_a_parents_login_and_its_refusal(
    start, cleanup, dns, login, meant, status, passed_on
):
    parent, heads = await answering(cleanup, status + b" No")
    proxy = await start(proxies={"https": f"http://{login}@{parent}/?by=a@b.test"})
    answer = await send(proxy, "CONNECT a.test:443 HTTP/1.1")
    assert b"Basic %s\r\n" % b64encode(meant) in heads[0]
    assert answer.startswith(f"HTTP/1.1 {passed_on}") and f"answered {status.decode()}" in answer


@pytest.mark.parametrize("drains", [True, False])
async def test_a_server_that_refuses_an_upload_early(proxy, cleanup, drains):
    server, _ = await answering(cleanup, b"413 Too Large", drains=drains)

    def upload(port):
        with socket.create_connection(("127.0.0.1", port)) as client:
            head = f"PUT http://{server}/ HTTP/1.1\r\nHost: h\r\nContent-Length: {2**25}\r\n\r\n"
            client.sendall(head.encode() + bytes(2**25))
            return client.recv(12)

    for _ in range(10):
        port = int(proxy.egress_url.rpartition(":")[2])
        assert await asyncio.to_thread(upload, port) == b"HTTP/1.1 413"


@pytest.mark.posix
@pytest.mark.parametrize("tunnel", [[], ["--proxytunnel"]])
async def test_curl_gets_the_answer_of_a_server_that_hangs_up(proxy, cleanup, tmp_path, tunnel):
    server, _ = await answering(cleanup, b"413 Too Large", drains=False)
    (upload := tmp_path / "upload").write_bytes(bytes(2**25))
    curl = ["curl", "-sHExpect:", "-w%{http_code}", "--noproxy", "", "-x", proxy.egress_url]
    for _ in range(10):
        asked = [*curl, *tunnel, "-T", upload, f"http://{server}/"]
        done = await asyncio.to_thread(subprocess.run, asked, capture_output=True)
        assert done.stdout == b"413"


async def test_a_tunnel_ends_for_a_client_that_only_writes(proxy, cleanup):
    async def flood_and_go(reader, writer):
        writer.write(bytes(2**25))
        await asyncio.sleep(0.3)
        writer.transport.abort()

    server = await cleanup.enter_async_context(
        await asyncio.start_server(flood_and_go, "127.0.0.2")
    )
    head = b"CONNECT 127.0.0.2:%d HTTP/1.1\r\nHost: h\r\n\r\n" % server.sockets[0].getsockname()[1]

    def upload(port):
        with socket.create_connection(("127.0.0.1", port), timeout=5) as client:
            client.sendall(head)
            for _ in range(64):
                client.sendall(bytes(2**20))

    with pytest.raises(ConnectionError):
        await asyncio.to_thread(upload, int(proxy.egress_url.rpartition(":")[2]))
