"""A program under load, and the load."""

import asyncio
import contextlib
import ctypes
import itertools
import json
import time

import aiohttp
import psutil

from tests.bench.peers import launch
from tests.support.formats import CHAT, events_in
from tests.support.network import free_port
from tests.support.provider import CATALOG, Raw, Say, as_json, row
from tests.support.proxy import KEY, base_environment, spawn, stop

_sessions = itertools.count()
# About the size of the real one.
BIG_CATALOG = as_json(
    {"data": CATALOG + [row(f"a/m{n % 300}", f"p{n}") | {"more": "x" * 750} for n in range(1060)]}
)


class Workload:
    def __init__(self, body, say, pace=None):
        self.body, self.say = json.dumps(body).encode(), say
        chunks = say.render(CHAT.path, body.get("stream")).chunks
        paced = pace and [each for chunk in chunks for each in (chunk, pace)][:-1]
        kind = "text/event-stream" if body.get("stream") else "application/json"
        self.reply = Raw(paced or [b"".join(chunks)], content_type=kind)

    def check(self, raw):
        """Every reply must have arrived whole, however a gateway has cut it up."""
        if self.reply.content_type == "application/json":
            assert json.loads(raw)["choices"][0]["message"]["content"] == self.say.text
            return
        deltas = [
            choice["delta"] for event in events_in(raw) for choice in event.get("choices", ())
        ]
        parts = [part["function"] for delta in deltas for part in delta.get("tool_calls") or ()]
        assert "".join(delta.get("content") or "" for delta in deltas) == self.say.text
        assert (
            json.loads("".join(part.get("arguments") or "" for part in parts))
            == self.say.calls[0][1]
        )


def small():
    return Workload(CHAT.body(tools=()), Say("Hello!"))


def agent(pace=None, steps=100, result_bytes=3600, events=500, call_bytes=0):
    """400 KB: 200 messages and 12 tools, answered by 500 events that end in a tool call."""
    kinds = [
        lambda n: ("read", {"filePath": f"/app/src/module_{n}.py"}),
        lambda n: (
            "edit",
            {"filePath": f"/app/src/module_{n}.py", "oldString": "a = 1\n" * 9, "newString": "b"},
        ),
        lambda n: ("bash", {"command": f"pytest -q tests/test_module_{n}.py 2>&1 | tail -40"}),
    ]
    lines = range(result_bytes // 36)
    history = [
        (*kinds[n % 3](n), "".join(f"{i:4}: value = compute(x{n:04}, y) + 1\n" for i in lines))
        for n in range(steps)
    ]
    tools = ["bash", "read", "edit", *(f"tool_{n}" for n in range(9))]
    body = CHAT.body(["Fix the tests.", *history], tools, stream=True)
    for tool in body["tools"]:
        tool["function"]["description"] = "What it does. " * 70
    call = ("bash", {"command": "pytest -q tests && git status --short"})
    if call_bytes:
        call = ("write", {"filePath": "a", "content": "x" * call_bytes})
    return Workload(body, Say("".join(f"w{n:05} " for n in range(events - 12)), [call]), pace)


class Subject:
    def __init__(self, name, provider, http, folder):
        self.name, self._provider, self._http, self._folder = name, provider, http, folder
        self.url, self._headers, self.process = provider.url, {}, None

    async def start(self, **env):
        """Seconds until it has answered a request."""
        port = free_port()
        how = launch(self.name, port, self._provider, self._folder)
        self.url, self._headers = f"http://127.0.0.1:{port}/v1", how.headers
        env = base_environment(self._folder / self.name) | how.env | env
        with (self._folder / f"{self.name}.log").open("wb") as log:
            began = time.perf_counter()
            self.process = await spawn(how.command, env, stdout=log, stderr=log)
        while self.process.returncode is None:
            with contextlib.suppress(aiohttp.ClientConnectorError):
                await self.send(small())
                return time.perf_counter() - began
            await asyncio.sleep(0.01)
        raise SystemExit(
            f"{self.name} did not start:\n{(self._folder / f'{self.name}.log').read_text()}"
        )

    async def stop(self):
        await stop(self.process)

    async def send(self, workload):
        """Seconds to the first byte of the reply's body."""
        self._provider.default = workload.reply
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        headers |= {"User-Agent": "opencode/1.19.5", "x-session-id": f"ses_{next(_sessions) // 50}"}
        began = time.perf_counter()
        async with self._http.post(
            self.url + CHAT.path, data=workload.body, headers=headers | self._headers
        ) as response:
            first = await response.content.readany()
            waited = time.perf_counter() - began
            workload.check(first + await response.read())
        return waited

    def cpu_seconds(self):
        """Of all its threads, to the nanosecond."""
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock))
        return time.clock_gettime(clock.value)

    async def cpu_ms(self, workload, count):
        before = self.cpu_seconds()
        for _ in range(count):
            await self.send(workload)
        await asyncio.sleep(0.3)  # for work that follows a reply, such as a ledger's
        return (self.cpu_seconds() - before) * 1000 / count

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6
