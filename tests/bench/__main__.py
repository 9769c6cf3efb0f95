"""python -m tests.bench: zdrgate against other gateways or, with --load, under heavy load."""

import argparse
import asyncio
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import aiohttp

from tests.bench import peers
from tests.bench.harness import BIG_CATALOG, Subject, agent, small
from tests.bench.load import load
from tests.support.network import isolate
from tests.support.provider import Provider

# Each row's target: zdrgate's figure as a multiple of the relay's.
TARGETS = {
    "Small request, CPU ms": 2,
    "Agent burst, CPU ms": 2,
    "Agent paced, CPU ms": 1.3,
    "Agent, added first byte, ms": 1.5,
    "Memory after load, MB": None,
    "Start, s": 2,
}
SMALL, BURST, PACED, FIRST_BYTE, MEMORY, START = TARGETS


async def compare(subjects, direct, rounds):
    figures = defaultdict(lambda: defaultdict(list))
    tiny, burst, paced, prompt = small(), agent(), agent(pace=0.002), agent(pace=0.002, events=16)
    for attempt in range(6):  # the first warms the disk cache
        for subject in subjects:
            if subject.process:
                if subject.name == "litellm" and attempt > 1:
                    continue
                await subject.stop()
            figures[START][subject.name] += [await subject.start()][: attempt > 0]
    for subject in subjects:
        await subject.cpu_ms(burst, 3)
    for _ in range(rounds):
        for subject in subjects:
            share = 10 if subject.name == "litellm" else 1
            for label, workload, count in (SMALL, tiny, 400), (BURST, burst, 30), (PACED, paced, 2):
                figures[label][subject.name].append(
                    await subject.cpu_ms(workload, max(count // share, 1))
                )
            added = [await subject.send(prompt) - await direct.send(prompt) for _ in range(9)]
            figures[FIRST_BYTE][subject.name].append(median(added) * 1000)
    for subject in subjects:
        figures[MEMORY][subject.name].append(subject.megabytes())
    show(figures, [subject.name for subject in subjects])


def show(figures, names):
    print(f"| | {' | '.join(names)} | zdrgate / relay | target |\n|{'---|' * (len(names) + 3)}")
    for label, target in TARGETS.items():
        row = figures[label]
        ratio = median(a / b for a, b in zip(row["zdrgate"], row["relay"], strict=True))
        cells = " | ".join(f"{median(row[name]):.3g}" for name in names)
        print(f"| {label} | {cells} | {ratio:.2f} | {f'{target}x' if target else 'under 80'} |")


async def main(options):
    provider = await Provider().start()
    provider.catalog, provider.remember = BIG_CATALOG, False
    with tempfile.TemporaryDirectory() as folder:
        async with aiohttp.ClientSession() as http:
            direct, *subjects = (
                Subject(n, provider, http, Path(folder)) for n in ("direct", *options.only)
            )
            try:
                if options.load:
                    await load(subjects[1], provider)
                else:
                    await compare(subjects, direct, options.rounds)
            finally:
                await asyncio.gather(*(subject.stop() for subject in subjects if subject.process))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--only", nargs="*", choices=peers.NAMES[2:], default=peers.NAMES[2:], help="the peers"
)
parser.add_argument("--rounds", type=int, default=7)
parser.add_argument("--load", action="store_true")
options = parser.parse_args()
options.only = [*peers.NAMES[:2], *(() if options.load else options.only)]
peers.install(options.only)
if not isolate():
    raise SystemExit("the benchmark needs a Linux network namespace")
asyncio.run(main(options))
