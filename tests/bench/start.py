"""python -m tests.bench.start: `zdrgate run -- run hi` against a plain `opencode run hi`."""

import argparse
import asyncio
import shutil
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

from tests.support.network import isolate
from tests.support.programs import LATEST_1, LATEST_2, OpenCode
from tests.support.provider import Provider, Say
from tests.support.proxy import KEY, ZDRGATE, base_environment, execute, variables

WARM_UPS = 2  # OpenCode's first run writes to its own config, so its second is checked afresh too


async def measure(version, provider, folder, count):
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

    async def timed(command):
        prompted = []
        provider.default = lambda _: prompted.append(time.perf_counter()) or Say("done")
        began, result = time.perf_counter(), await execute(command, opencode.env, opencode.project)
        assert result.code == 0, result
        return {"prompt": prompted[0] - began, "exit": time.perf_counter() - began}

    rounds = []
    for number in range(WARM_UPS + count):
        order = reversed(commands) if number % 2 else commands
        rounds.append({name: await timed(commands[name]) for name in order})
    shutil.rmtree(folder / "s/checked")
    show(version, rounds[WARM_UPS:], await timed(commands["run"]))


def show(version, rounds, after_a_change):
    for end, changed in after_a_change.items():
        print(f"OpenCode {version}, seconds to the {end}")
        times = {name: median(each[name][end] for each in rounds) for name in rounds[0]}
        times["run, after a change"] = changed
        for name, seconds in times.items():
            print(f"  {name}: {seconds:.2f} ({seconds / times['plain']:.2f}x)")
        added = [each["sandbox"][end] - each["run"][end] for each in rounds]
        low, high = interval_of_median(added)
        print(f"  the sandbox adds {median(added):.2f} (95% interval: {low:.2f} to {high:.2f})")


def interval_of_median(values):
    """How many fall below the true median is binomial, so this needs no bell curve."""
    rank = max(int(len(values) / 2 - 0.98 * len(values) ** 0.5), 1)
    return sorted(values)[rank - 1], sorted(values)[-rank]


async def main(count):
    provider = await Provider().start()
    for version in LATEST_1, LATEST_2:
        with tempfile.TemporaryDirectory() as folder:
            await measure(version, provider, Path(folder), count)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=21)
options = parser.parse_args()
if options.rounds < 6:
    parser.error("a 95% interval needs at least 6 rounds")
if not isolate():
    raise SystemExit("the benchmark needs a Linux network namespace")
asyncio.run(main(options.rounds))
