"""python -m tests.bench.start: `zdrgate run -- run hi` against a plain `opencode run hi`."""

import asyncio
import shutil
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

from tests.e2e.conftest import LATEST_1, LATEST_2, OpenCode
from tests.support.network import isolate
from tests.support.provider import Provider
from tests.support.proxy import KEY, ZDRGATE, base_environment, execute, variables

ROUNDS = 7


async def measure(version, provider, folder):
    config = {"openrouter": {"base_url": provider.url}, "server": {"state_dir": str(folder / "s")}}
    env = base_environment(folder / "home") | variables(config) | {"OPENROUTER_API_KEY": KEY}
    opencode = OpenCode(version, env, folder, AsyncExitStack())
    opencode.configure(provider={"openrouter": {"options": {"baseURL": provider.url}}})
    commands = {
        "plain": [
            opencode.program,
            "run",
            "hi",
            *(["--standalone"] if version == LATEST_2 else []),
        ],
        "run": [*ZDRGATE, "run", "--", "run", "hi"],
        "sandbox": [*ZDRGATE, "run", "--sandbox", "--", "run", "hi"],
    }
    seconds = defaultdict(list)

    async def timed(name, command):
        began, result = time.perf_counter(), await execute(command, opencode.env, opencode.project)
        assert result.code == 0, result
        seconds[name].append(time.perf_counter() - began)

    for _ in range(ROUNDS):
        for name, command in commands.items():
            await timed(name, command)
    shutil.rmtree(folder / "s/checked")
    await timed("after a change", commands["run"])
    plain = median(seconds["plain"])
    print(
        version, *(f"{n}: {median(s):.2f} s ({median(s) / plain:.2f}x)" for n, s in seconds.items())
    )


async def main():
    provider = await Provider().start()
    for version in LATEST_1, LATEST_2:
        with tempfile.TemporaryDirectory() as folder:
            await measure(version, provider, Path(folder))


if not isolate():
    raise SystemExit("the benchmark needs a Linux network namespace")
asyncio.run(main())
