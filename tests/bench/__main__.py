"""python -m tests.bench: zdrgate against other gateways or, with --load, under heavy load.

The relay is 40 lines of aiohttp that add the two privacy fields and copy the reply. An agent's
request is 400 KB: 200 messages of calls and results, and 12 tools. Its reply is 500 events that end
in a tool call, in one write (burst) or 2 ms apart (paced). A growing history gains a step with each
request. Every reply is checked to be whole. Figures are medians of interleaved rounds in the chat
format, and a ratio is the median of each round's own.

The aims are ratios of 2.6 for a small request, 3.2 for a burst and 1.5 paced, under 90 MB, and each
row ahead of the other gateways. docs/performance.md has the current run.

Beside it, with `python -m`:

- `tests.bench --load`: growth with request size, history and events; 100,000 requests; 1,000
  streams at once.
- `tests.bench.scans`: whether each scan is linear, and how long a heavy request holds up the
  others.
- `tests.bench.start --rounds 91`: what `run` and `--sandbox` add to OpenCode's start; fewer rounds
  are lost in the noise.
- `tests.bench.ledger`: what a budget costs on SQLite and PostgreSQL, and reports over a million
  rows.
"""

import argparse
import asyncio
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import aiohttp

from tests.bench import peers
from tests.bench.harness import BIG_CATALOG, Subject
from tests.bench.load import load
from tests.bench.workloads import agent, answer, real_code, session, small
from tests.support.formats import CHAT, FORMATS
from tests.support.network import isolate
from tests.support.provider import Provider

PACE = 0.002


class Table:
    """Each round gives a row one figure for each subject. A target is a multiple of the relay's."""

    def __init__(self):
        self._rows = defaultdict(lambda: defaultdict(list))

    def add(self, label, target, subject, figure):
        self._rows[label, target][subject.name].append(figure)

    def show(self, names):
        print(f"| | {' | '.join(names)} | zdrgate / relay | Target |\n|{'---|' * (len(names) + 3)}")
        for (label, target), row in self._rows.items():
            ratio = median(a / b for a, b in zip(row["zdrgate"], row["relay"], strict=True))
            cells = " | ".join(f"{median(row[name]):.3g}" if row[name] else "" for name in names)
            print(f"| {label} | {cells} | {ratio:.2f} | {target} |")


def cpu_rows():
    yield "Small request", 2.6, small(), 400
    yield "Burst, chat text", 3.2, agent(), 30
    for form in FORMATS:
        for channel in "text", "reasoning", "arguments":
            paced = agent(say=answer(channel), pace=PACE, form=form)
            yield f"Paced, {form} {channel}", 1.5, paced, 1


def taking_part(subjects, workload):
    """The other gateways are set up for chat, and are compared on its text."""
    return subjects if workload.form is CHAT and workload.say.text else subjects[:2]


async def first_bytes(table, subjects, direct, form):
    first, *later = session(form, 12)
    for subject in taking_part(subjects, first):
        subject.new_session()
        added = [await subject.send(each) - await direct.send(each) for each in (first, *later)]
        table.add(f"First byte, growing {form} history", "", subject, median(added[1:]) * 1000)
        table.add(f"First byte, new {form} history", "", subject, added[0] * 1000)


async def first_byte_of_real_code(table, subjects, direct):
    workload = agent(real_code(), answer(events=16), PACE)
    for subject in subjects:
        subject.new_session()
        added = await subject.send(workload) - await direct.send(workload)
        table.add("First byte, new history of real code", "", subject, added * 1000)


async def compare(subjects, direct, rounds):
    table, rows, starts = Table(), list(cpu_rows()), []
    for attempt in range(4):  # the first warms the disk cache
        for subject in subjects:
            if subject.process:
                await subject.stop()
            starts += [(subject, await subject.start())][:attempt]
    for _ in range(rounds):
        for label, target, workload, count in rows:
            for subject in taking_part(subjects, workload):
                share = 10 if subject.name == "litellm" else 1
                cpu = await subject.cpu_ms(workload, max(count // share, 1))
                table.add(f"{label}, CPU", target, subject, cpu)
        for form in FORMATS:
            await first_bytes(table, subjects, direct, form)
        await first_byte_of_real_code(table, subjects, direct)
    for subject in subjects:
        table.add("Memory after all that, MB", "90 MB", subject, subject.megabytes())
    for subject, seconds in starts:
        table.add("Start", "", subject, seconds * 1000)
    table.show([subject.name for subject in subjects])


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
