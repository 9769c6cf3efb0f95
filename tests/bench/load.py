"""How zdrgate grows: with the size of a request, with open streams, and over 100,000 requests."""

import asyncio
import resource
import time

import aiohttp
import psutil

from tests.bench.workloads import agent, answer, history
from tests.support.formats import CHAT
from tests.support.provider import MODEL, Provider, Raw, Say, call
from tests.support.proxy import OPENCODE, Proxy

DIMENSIONS = {
    "bytes in a result": (3600, lambda size: agent(history(result_bytes=size))),
    "steps": (100, lambda size: agent(history(size))),
    "events of arguments": (3000, lambda size: agent(say=answer("arguments", size))),
    "events of text": (500, lambda size: agent(say=answer("text", size))),
}


async def load(subject, provider):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    for name, (usual, workload) in DIMENSIONS.items():
        await subject.start(ZDRGATE_LOOPS__MAX_STEPS="0")
        figures = [f"idle {subject.megabytes():.0f} MB"]
        for size in usual, usual * 10:
            cpu = await subject.cpu_ms(workload(size), 10)
            figures.append(f"{size:,}: {cpu:.1f} ms, {subject.megabytes():.0f} MB")
        print(f"{name}: {'; '.join(figures)}", flush=True)
        await subject.stop()

    local = await Provider().start()
    await subject.start(ZDRGATE_ROUTES__OWN__BASE_URL=local.url)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        proxy = Proxy(http, subject.url.removesuffix("/v1"), None, None)
        await soak(subject, proxy, provider, local)
        await streams(subject, proxy, provider)


async def streams(subject, proxy, provider):
    def say(n):
        return Say("".join(f"{n:03}.{i:02} " for i in range(40)), [("read", {"n": n})], edit=paced)

    def paced(chunks):
        return Raw([each for chunk in chunks for each in (0.2, chunk)])

    provider.default = lambda sent: say(sent.body["seed"])
    replies = asyncio.gather(*(proxy.ask(stream=True, seed=n) for n in range(1000)))
    await asyncio.sleep(3)
    waits = []
    while not replies.done():
        began = time.perf_counter()
        await proxy.get("/healthz")
        waits.append((time.perf_counter() - began) * 1000)
        await asyncio.sleep(0.1)
    whole = sum(
        (a.text, a.calls) == (say(n).text, say(n).calls) for n, a in enumerate(await replies)
    )
    waits.sort()
    print(f"streams: {whole} of 1000 whole; {subject.megabytes():.0f} MB;", end=" ")
    print(f"/healthz median {waits[len(waits) // 2]:.0f} ms, worst {waits[-1]:.0f} ms")


async def soak(subject, proxy, provider, local):
    local.remember = False
    provider.default = local.default = lambda sent: call(sent.body["tools"][0]["function"]["name"])

    async def worker(numbers):
        for n in numbers:
            model = (MODEL, f"own/model-{n}", f"junk/model-{n}")[n % 3]
            body = CHAT.body(model=model, tools=[f"tool_{n}"], stream=True)
            answer = await proxy.ask(body, headers=OPENCODE | {"x-session-id": f"ses_{n}"})
            assert answer.status == (403 if n % 3 == 2 else 200)

    for start in range(0, 100_000, 20_000):
        numbers = iter(range(start, start + 20_000))
        await asyncio.gather(*(worker(numbers) for _ in range(8)))
        files, series = psutil.Process(subject.process.pid).num_fds(), len(await proxy.samples())
        print(
            f"{start + 20_000:,} requests: {subject.megabytes():.1f} MB,",
            f"{files} files, {series} series",
            flush=True,
        )
