"""Legal input that is large, slow or never read. How long things take is in `tests.bench.scans`."""

import asyncio
import gzip
import json
import re
import sys
import threading

import psutil
import pytest

from tests.support.formats import CHAT, RESPONSES
from tests.support.product import (
    Admission,
    BodyMemory,
    BodyMemoryLimit,
    Refusal,
    egress,
    lenient_json,
)
from tests.support.provider import Raw, Say, call, sse
from tests.support.proxy import HEAD, OPENCODE, ZDRGATE, connect, spawn, stop, until
from tests.support.secrets import made_up
from tests.support.site import Site

MB = 10**6
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's account of memory")


async def post(proxy, data, **headers):
    url = f"{proxy.url}/v1/chat/completions"
    async with proxy.http.post(url, data=data, headers=headers) as response:
        await response.read()
        return response.status, response.headers.get("x-zdrgate-reason")


def large_body():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 30 * MB}}
    return json.dumps(CHAT.body([[image]])).encode()


@on_linux
async def test_twelve_large_requests_that_wait(start_process, provider):
    proxy, go_on, waiting, body = await start_process(), asyncio.Event(), [], large_body()
    provider.remember = False
    provider.default = lambda sent: waiting.append(sent.body.clear()) or Raw([go_on], 400)
    answers = asyncio.gather(*(post(proxy, body) for _ in range(12)))
    await until(lambda: len(waiting) == 12, 60)
    with open(f"/proc/{proxy.process.pid}/status") as status:  # noqa: PTH123
        assert int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) * 1024 < 500 * MB
    go_on.set()
    await answers


@on_linux
async def test_legal_bodies_under_a_memory_cap(start_process, provider):
    proxy, provider.remember = await start_process(), False
    await proxy.ask()
    process = psutil.Process(proxy.process.pid)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 256 * 2**20,) * 2)
    assert await post(proxy, large_body()) == (200, None)
    tiny_values = json.dumps(CHAT.body(stop=[{}] * 1_950_000)).encode()
    assert await post(proxy, tiny_values) in [(200, None), (503, "out_of_memory")]
    assert (await proxy.ask()).text == "done"


async def test_responses_items_count_toward_a_limit(proxy, provider):
    item = {"type": "message", "content": [{"text": "x" * MB}]}
    done = {"type": "response.output_item.done", "item": item}
    provider.script = [Raw([sse(done | {"output_index": n}) for n in range(20)])]
    assert (await proxy.ask(form=RESPONSES, stream=True)).reason == "reply_too_large"


async def test_a_stream_goes_on_while_a_long_script_is_judged(proxy, provider):
    script = " ".join(f"1.2.{n}" for n in range(20_000))
    provider.script = [Say(calls=[("pw_browser_evaluate", {"function": script})], piece=MB)]
    long = asyncio.create_task(proxy.ask())
    await until(lambda: provider.received and provider.received[0].finished.is_set())
    await asyncio.sleep(0.02)
    assert ((await proxy.ask(stream=True)).text, long.done()) == ("done", False)
    assert len((await long).calls) == 1


async def test_a_command_that_expands_too_far(proxy, provider):
    provider.script = [call("bash", command=f"x='{'a|' * 2000}a'; " + "eval $x; " * 200)]
    assert "expands too far" in (await proxy.ask()).text


async def test_encodings(proxy):
    body = json.dumps(CHAT.body(["x" * 3 * MB])).encode()
    assert await post(proxy, gzip.compress(body), **{"Content-Encoding": "gzip"}) == (200, None)
    with_a_line_end = gzip.compress(body) + b"\n"
    assert await post(proxy, with_a_line_end, **{"Content-Encoding": "gzip"}) == (200, None)
    bomb = gzip.compress(bytes(70 * MB))
    assert await post(proxy, bomb, **{"Content-Encoding": "gzip"}) == (400, "body_too_large")
    for encoding in "br", "zstd", "gzip", "compress":
        assert (await post(proxy, b"{}", Connection="close", **{"Content-Encoding": encoding}))[
            0
        ] == 400


async def test_room_is_given_back_once_a_body_is_sent(proxy, provider):
    """Each takes the most room while its size is unknown, and is small once written afresh."""
    go_on, body = asyncio.Event(), gzip.compress(json.dumps(CHAT.body()).encode() + b" " * 2 * MB)
    provider.default = Raw([go_on], 400)
    answers = asyncio.gather(*(post(proxy, body, **{"Content-Encoding": "gzip"}) for _ in range(4)))
    await until(lambda: len(provider.received) == 4)
    go_on.set()
    await answers


async def test_room_is_given_in_order_and_not_waited_for_for_good():
    room = BodyMemoryLimit()
    first, large, small = BodyMemory(room, 1), BodyMemory(room, 1), BodyMemory(room, 0.05)
    await first.take(all_of_it := room.free - 10)
    waiting = asyncio.create_task(large.take(all_of_it))
    await asyncio.sleep(0)
    with pytest.raises(Refusal, match="out_of_memory"):
        await small.take(1)
    first.shrink()
    await waiting
    assert room.free == 10


@pytest.fixture
def slow_admission(monkeypatch):
    """A request for the tool `slow` stays on its thread until it is let go."""
    begun, go_on, admit = [], threading.Event(), Admission.admit

    def slowly(admission, request):
        if "slow" in request.prompt.tools:
            begun.append(request)
            go_on.wait(10)
        return admit(admission, request)

    monkeypatch.setattr(Admission, "admit", slowly)
    yield begun, go_on
    go_on.set()


async def test_a_reply_does_not_wait_behind_requests(proxy, provider, slow_admission):
    begun, go_on = slow_admission
    bodies = [CHAT.body([f"{n} " * 100_000], ["slow"]) for n in range(8)]
    slow = asyncio.gather(*map(proxy.ask, bodies))
    await until(lambda: begun)
    provider.script = [call("bash", command="echo " + "a" * 3000)]
    assert (await asyncio.wait_for(proxy.ask(stream=True), 5)).calls
    go_on.set()
    await slow


async def test_a_request_that_is_cancelled_on_its_thread_is_recorded(proxy, slow_admission):
    begun, go_on = slow_admission
    body = CHAT.body([f"API_KEY={made_up()} " + "a " * 100_000], ["slow"])
    asking = asyncio.create_task(proxy.ask(body, headers=OPENCODE))
    await until(lambda: begun)
    asking.cancel()
    await asyncio.sleep(0.1)
    go_on.set()
    [record] = await until(lambda: proxy.records)
    assert (record.outcome, record.was_sent, record.interventions) == ("cancelled", False, [])


async def test_a_large_request_for_an_own_server_needs_no_catalogue(
    start, provider, another_provider
):
    provider.catalog = Raw([asyncio.Event()])
    proxy = await start(routes={"own": {"base_url": (await another_provider()).url}})
    answer = proxy.ask(CHAT.body(["a" * 2 * MB], model="own/qwen3"))
    assert (await asyncio.wait_for(answer, 4)).text == "done"


@pytest.mark.parametrize(
    "given, read",
    [
        (rb"\ud83d\ude00", "\U0001f600"),
        (rb"\uD83D \ude00", "\ufffd \ufffd"),
        (rb"\\ud83d\ude00", "\\ud83d\ufffd"),
        (rb"\ud83d\ud83d\ude00", "\ufffd\U0001f600"),
    ],
)
def test_halves_in_a_large_text(given, read):
    assert lenient_json.loads(b'["%b"]' % given + b" " * 3 * MB) == [read]


async def test_a_broken_upload_and_a_silent_server(proxy, cleanup, monkeypatch):
    held = []
    silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.2", 0)
    cleanup.callback(silent.close)
    head = f"POST http://127.0.0.2:{silent.sockets[0].getsockname()[1]}/ HTTP/1.1\r\nHost: h\r\n"
    monkeypatch.setattr(egress, "IDLE_SECONDS", 1)
    for rest, status in ("Transfer-Encoding: chunked\r\n\r\nzz\r\n", b"400"), ("\r\n", b"502"):
        reader, writer = await connect(proxy.egress_url)
        writer.write((head + rest).encode())
        assert status in await asyncio.wait_for(reader.readline(), 5)
        writer.close()


async def test_a_half_sent_body(start):
    reader, writer = await connect((await start(server={"stall_seconds": 0.2})).url)
    writer.write(HEAD % 99 + b"{")
    await asyncio.wait_for(reader.readuntil(b"request_stalled"), 5)
    writer.close()


async def test_a_reply_that_is_never_read(start, provider):
    proxy, body = await start(server={"stall_seconds": 3}), json.dumps(CHAT.body()).encode()
    provider.script = [Say("x" * 8 * MB, piece=8 * MB)]  # more than the sockets hold
    _, writer = await connect(proxy.url)
    writer.write(HEAD % len(body) + body)
    [record] = await until(lambda: proxy.records)
    assert record.status == 200
    await until(lambda: not proxy.server.connections)
    writer.close()


async def test_clients_that_hang_up_on_a_silent_server(proxy, cleanup):
    held = []
    silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.2", 0)
    cleanup.callback(silent.close)
    url = f"http://127.0.0.2:{silent.sockets[0].getsockname()[1]}/"
    for number in range(1, 601):
        _, writer = await connect(proxy.egress_url)
        writer.write(f"GET {url} HTTP/1.1\r\nHost: h\r\n\r\n".encode())
        while len(held) < number:
            await asyncio.sleep(0)
        writer.close()
    site = await Site().start("127.0.0.2", cleanup)
    assert (await proxy.http.get(site.url, proxy=proxy.egress_url)).status == 200


@pytest.mark.posix
async def test_nobody_reads_the_log(env, http, cleanup):
    process = await spawn([*ZDRGATE, "serve"], env, limit=1024)
    cleanup.push_async_callback(stop, process)
    url = re.search(rb"is at (\S+),", await process.stderr.readline())[1].decode()
    for _ in range(1500):
        async with http.post(
            f"{url}/v1/chat/completions", json=CHAT.body(model="x" * 120)
        ) as reply:
            assert reply.status == 403
    process.terminate()
    await until(lambda: process.returncode == 0)
    await process.communicate()
