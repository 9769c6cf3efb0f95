"""A program under load."""

import asyncio
import contextlib
import ctypes
import itertools
import time

import aiohttp
import psutil

from tests.bench.peers import launch
from tests.bench.workloads import small
from tests.support.network import free_port
from tests.support.provider import CATALOG, as_json, row
from tests.support.proxy import KEY, base_environment, spawn, stop

_sessions = itertools.count(1)
# About the size of the real one.
BIG_CATALOG = as_json(
    {"data": CATALOG + [row(f"a/m{n % 300}", f"p{n}") | {"more": "x" * 750} for n in range(1060)]}
)


class Subject:
    def __init__(self, name, provider, http, folder):
        self.name, self._provider, self._http, self._folder = name, provider, http, folder
        self.url, self._headers, self.process = provider.url, {}, None
        self._session = "ses_0"

    def new_session(self):
        self._session = f"ses_{next(_sessions)}"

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
        headers |= {"User-Agent": "opencode/1.19.5", "x-session-id": self._session}
        began = time.perf_counter()
        async with self._http.post(
            self.url + workload.form.path, data=workload.body, headers=headers | self._headers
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
        """Of a request that is repeated, so not of the first."""
        self.new_session()
        await self.send(workload)
        await asyncio.sleep(0.3)
        before = self.cpu_seconds()
        for _ in range(count):
            await self.send(workload)
        await asyncio.sleep(0.3)  # for work that follows a reply, such as a ledger's
        return (self.cpu_seconds() - before) * 1000 / count

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6
