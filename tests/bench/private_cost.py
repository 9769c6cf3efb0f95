"""python -m tests.bench.private_cost: what 20 MB of private text costs under `zdrgate run`.

The real OpenCode 2 takes forty steps, each of which prints a file of 4 KB. The private text is
source code in many files, or one table.
"""

import asyncio
import re
import sysconfig
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from itertools import accumulate, takewhile
from pathlib import Path
from statistics import median

import aiohttp
import psutil

from tests.bench.workloads import history
from tests.support.formats import CHAT
from tests.support.network import free_port, isolate
from tests.support.private import Project, lay_out, prose, table
from tests.support.programs import LATEST_2, OpenCode
from tests.support.provider import Provider, Say, call
from tests.support.proxy import KEY, base_environment, finish, variables

SIZE, STEPS, ROUNDS = 20_000_000, 40, 3
SOURCES = sorted(Path(sysconfig.get_path("stdlib")).glob("[!s]*/**/*.py"))


def private_files(kind):
    if kind == "a table":
        return {"private/rows.csv": table(0, 500_000)[:SIZE]}
    sizes = takewhile(lambda size: size < SIZE, accumulate(f.stat().st_size for f in SOURCES))
    return {f"private/{n % 50}/{n}.py": SOURCES[n].read_bytes() for n, _ in enumerate(sizes)}


def words_of(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


async def one_run(opencode, provider, url):
    """Seconds until OpenCode starts, and until its first prompt; ms for later ones; megabytes."""
    seen = {}

    async def overhead():
        async with aiohttp.request("GET", f"{url}/metrics") as response:
            return float(re.search(r"overhead_seconds_sum\S* (\S+)", await response.text())[1])

    def noting(name):
        def answer(_):
            seen[name] = time.perf_counter(), asyncio.create_task(overhead()), own.memory_info().rss
            return Say(calls=[("shell", {"command": f"echo {name}; sleep 0.3"})])

        return answer

    steps = [call("shell", command=f"cat src/{n}.py") for n in range(STEPS)]
    provider.script = [lambda _: seen.update(first=time.perf_counter()) or steps[0], noting("from")]
    provider.script += [*steps[1:], noting("to"), Say("done")]
    began, process = time.perf_counter(), await opencode.start_zdrgate("run", "--", "run", "hi")
    own = psutil.Process(process.pid)
    while not any("hi" in words_of(child) for child in own.children()):
        await asyncio.sleep(0.005)
    started = time.perf_counter() - began
    assert (result := await finish(process)).code == 0, result
    later = (await seen["to"][1] - await seen["from"][1]) / STEPS * 1000
    return started, seen["first"] - began, later, seen["to"][2] / 1e6


async def measure(kind, provider, folder):
    server = {"state_dir": str(folder / "s"), "port": (port := free_port())}
    config = {"openrouter": {"base_url": provider.url}, "server": server}
    env = base_environment(folder / "home") | variables(config) | {"OPENROUTER_API_KEY": KEY}
    opencode = OpenCode(LATEST_2, env, folder, AsyncExitStack())
    others = [
        f
        for f in sorted(Path(aiohttp.__path__[0]).parent.glob("[a-m]*/*.py"))
        if f.stat().st_size > 4000
    ][:300]
    lay_out(opencode.project, {f"src/{n}.py": f.read_bytes()[:4000] for n, f in enumerate(others)})
    lay_out(opencode.project, files := private_files(kind))
    rounds = {"": [], "private/": []}
    for _ in range(ROUNDS):
        for listed, results in rounds.items():
            lay_out(opencode.project, {".aiignore": listed})
            results.append(await one_run(opencode, provider, f"http://127.0.0.1:{port}"))
    print(f"{kind}, in {len(files)} files")
    for listed, results in rounds.items():
        line = "  {:9} started {:.2f} s, first prompt {:.2f} s, later {:.2f} ms, {:.0f} MB"
        print(line.format(listed or "no list", *map(median, zip(*results, strict=True))))


def back_to_back(kind, folder):
    """The main benchmark's growing history of 400 KB, with no server and no pause."""
    lay_out(folder / "project", private_files(kind))
    projects = [
        Project(
            folder, {".aiignore": ""}, secrets={"mode": "mask"}, privacy={"private_files": listed}
        )
        for listed in ([], ["private/"])
    ]
    steps, times = history(100 + STEPS), ([], [])
    for n in range(STEPS):
        for project, its_times in zip(projects, times, strict=True):
            body, began = CHAT.body(steps[: 101 + n]), time.perf_counter()
            project.admit(body)
            its_times.append((time.perf_counter() - began) * 1000)
    print("  back to back: {:.2f} ms with no list, {:.2f} ms with".format(*map(median, times)))


def changes(kind, folder):
    """What each costs the next request."""
    lay_out(folder / "project", files := private_files(kind))
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    project = Project(folder, {".aiignore": "private/"})
    print(f"  read in {time.perf_counter() - began:.1f} s", *project.notes)
    last = project.folder / max(files, key=lambda name: len(files[name]))

    def append():
        with last.open("a") as file:
            file.write(prose(time.time(), 1))

    def build():
        lay_out(project.folder, {f"site/{n % 60}/{n}.html": prose(n) for n in range(6000)})

    def move():
        last.rename(last.with_stem("moved"))

    for change in append, append, build, move:
        change()
        began = time.perf_counter()
        project.sent("hi")
        print(f"  {change.__name__}: {time.perf_counter() - began:.2f} s")
    print(f"  memory grew by {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB")


async def main():
    provider = await Provider().start()
    provider.remember = False
    for kind in "source code", "a table":
        with tempfile.TemporaryDirectory() as folder:
            await measure(kind, provider, Path(folder))
            back_to_back(kind, Path(folder))
        with tempfile.TemporaryDirectory() as folder:
            changes(kind, Path(folder))


if __name__ == "__main__":
    if not isolate():
        raise SystemExit("the benchmark needs a Linux network namespace")
    asyncio.run(main())
