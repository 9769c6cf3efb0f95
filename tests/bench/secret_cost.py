"""python -m tests.bench.secret_cost: what a session with very many secrets costs `serve`."""

import asyncio
import random
import tempfile
from pathlib import Path

import aiohttp

from tests.bench.harness import Subject
from tests.bench.workloads import agent
from tests.support import secrets, views
from tests.support.network import isolate
from tests.support.provider import Provider


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def generated_password(choose):
    return secrets.made_up(choose, 20, secrets.ALNUM + "!#$%&*+-:;<=>?@^_~")


KINDS = secrets.made_up, secrets.opaque_key, secrets.human_password, generated_password


async def measure(subject, count, make):
    choose = random.Random(count)
    text = "".join(f"SERVICE_{n}_PASSWORD='{make(choose)}'\n" for n in range(count))
    await subject.start()
    before = subject.cpu_seconds()
    await subject.send(agent(["go", views.cat(".env", text)]))
    cpu, peak = subject.cpu_seconds() - before, peak_megabytes(subject.process)
    print(f"{count:6,} of {make.__name__:18} {cpu:4.1f} s of CPU, {peak:.0f} MB at the peak")
    await subject.stop()


async def main():
    provider = await Provider().start()
    provider.remember = False
    with tempfile.TemporaryDirectory() as folder:
        async with aiohttp.ClientSession() as http:
            for count in 8000, 19_500:
                for make in KINDS:
                    await measure(Subject("zdrgate", provider, http, Path(folder)), count, make)


if not isolate():
    raise SystemExit("the benchmark needs a Linux network namespace")
asyncio.run(main())
