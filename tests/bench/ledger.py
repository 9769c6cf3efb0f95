"""python -m tests.bench.ledger: what a budget costs on each store, and a million rows."""

import asyncio
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from timeit import repeat

import aiohttp

from tests.bench.harness import Subject
from tests.bench.workloads import small
from tests.support.network import isolate
from tests.support.postgres import Postgres
from tests.support.product import (
    Action,
    InForce,
    Intervention,
    LedgerStore,
    Outcome,
    Reason,
    Record,
    writing,
)
from tests.support.provider import MODEL, Provider
from tests.support.proxy import ZDRGATE, base_environment, execute

BUDGET = {"ZDRGATE_BUDGET__DAILY_USD": "1e9"}


async def seconds(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def stores(subjects, url):
    settings = {"none": {}, "SQLite": BUDGET, "PostgreSQL": BUDGET | {"ZDRGATE_LEDGER__URL": url}}
    running, tiny = dict(zip(settings, subjects, strict=True)), small()
    for name, subject in running.items():
        await subject.start(**settings[name])
    waits = {name: [] for name in running}
    for _ in range(300):
        for name, subject in running.items():
            waits[name].append(await subject.send(tiny))
            await asyncio.sleep(0.005)
    for name, subject in running.items():

        async def busy(subject=subject):
            for _ in range(100):
                await subject.send(tiny)

        rate = 1600 / await seconds(asyncio.gather(*(busy() for _ in range(16))))
        added = (median(waits[name]) - median(waits["none"])) * 1000
        print(f"budget on {name}: first byte +{added:.2f} ms, {rate:.0f} requests a second")
        await subject.stop()


def a_million_rows(folder):
    """Over 90 days: sessions of 50 requests, and an intervention in one of 50."""
    note, now = [Intervention(Reason.CYCLE, Action.NUDGE, "bash")], time.time()
    with closing(LedgerStore(folder / "ledger.sqlite3").connect(1)) as db:
        for start in range(0, 10**6, 10**4):
            with db.transaction():
                writing.write(db, [
                    Record(
                        now - 7.7 * (10**6 - n), session=f"ses_{n // 50}",
                        project=f"p{n // 50 % 7}",
                        model=MODEL, route="openrouter", provider=f"P{n % 3}", privacy="zdr",
                        outcome=Outcome.OK, cost=0.001, interventions=note * (n % 50 == 0),
                    )
                    for n in range(start, start + 10**4)
                ])  # fmt: skip


async def large(subject, http, folder):
    a_million_rows(folder / "large")
    with closing(LedgerStore(folder / "large/ledger.sqlite3").connect(1)) as db:
        asker = Record(
            session="ses_19999", user="ann", in_force=InForce(entries="0123456789abcdef")
        )
        checks = repeat(lambda: writing.usage(db, asker, time.time() - 86_400), number=1, repeat=50)
    print(f"a budget check: {median(checks) * 1000:.2f} ms")
    state = {"ZDRGATE_SERVER__STATE_DIR": str(folder / "large")}
    empty = await subject.start(**BUDGET)
    await subject.stop()
    print(f"start and first request: +{await subject.start(**BUDGET, **state) - empty:.2f} s")
    for by in "day", "session":
        command = execute(
            [*ZDRGATE, "report", "--by", by, "--json"], base_environment(folder) | state
        )
        print(f"report --by {by}: {await seconds(command):.2f} s")
    for query in "days=1", "days=90", "session=ses_10000":
        page = asyncio.create_task(seconds(http.get(f"{subject.url[:-3]}/?{query}")))
        waits = [await subject.send(small())]
        while not page.done():
            waits.append(await subject.send(small()))
        print(
            f"page, {query}: {page.result():.2f} s; a request meanwhile: {max(waits) * 1000:.0f} ms"
        )
    await subject.stop()


async def main():
    provider = await Provider().start()
    with tempfile.TemporaryDirectory() as name, closing(Postgres()) as postgres:
        folders = [Path(tempfile.mkdtemp(dir=name)) for _ in range(3)]
        async with aiohttp.ClientSession() as http:
            subjects = [Subject("zdrgate", provider, http, folder) for folder in folders]
            await stores(subjects, postgres.new_database())
            await large(subjects[0], http, Path(name))


if not isolate():
    raise SystemExit("the benchmark needs a Linux network namespace")
asyncio.run(main())
