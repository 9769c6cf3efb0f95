"""PostgreSQL as people really run it: restarted, paused, pooled, and with other defaults."""

import asyncio
import json
import os
from contextlib import ExitStack

import psycopg
import pytest

from tests.support import postgres
from tests.support.product import ledger
from tests.support.provider import COST
from tests.support.proxy import ZDRGATE, execute, until

BUDGET = {"daily_usd": 99, "session_usd": 99}


@pytest.fixture
def url(postgres_server):
    return postgres_server.new_database()


async def test_a_request_goes_on_over_a_dropped_connection_and_a_restart(
    start, postgres_server, url, monkeypatch
):
    monkeypatch.setattr(ledger, "PATIENCE_SECONDS", 30)  # for a busy machine
    proxy = await start(ledger={"url": url}, budget=BUDGET)
    assert (await proxy.ask()).status == 200
    with psycopg.connect(url) as db:
        db.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid != pg_backend_pid()"
        )
    assert (await proxy.ask()).status == 200
    await asyncio.to_thread(postgres_server.stop)
    answer, _ = await asyncio.gather(proxy.ask(), asyncio.to_thread(postgres_server.start))
    assert answer.status == 200


async def test_what_no_retry_cures_is_not_retried(start, url):
    answer = await (await start(ledger={"url": f"{url}_gone"}, budget=BUDGET)).ask()
    assert (answer.status, "does not exist" in answer.error["message"]) == (403, True)


async def test_a_paused_database(start_process, postgres_server, url):
    proxy = await start_process(ledger={"url": url}, budget=BUDGET)
    assert (await proxy.ask()).status == 200
    with postgres_server.paused():
        async with asyncio.timeout(15):
            page, *answers = await asyncio.gather(proxy.get("/"), *(proxy.ask() for _ in range(9)))
        assert {(answer.status, answer.reason) for answer in answers} == {
            (503, "ledger_unreachable")
        }
        assert ("Cannot tell" in page[1], (await proxy.get("/readyz"))[0]) == (True, 503)
        proxy.process.terminate()
        await until(lambda: proxy.process.returncode == 0, 15)


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ("", "pgbouncer"),
        ("", "default_transaction_isolation = 'repeatable read'"),
        ("", "default_transaction_isolation = 'serializable'"),
        ("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0", None),
        ("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0", None),
    ],
    ids=["pgbouncer", "repeatable-read", "serializable", "sql-ascii", "latin1"],
)
async def test_other_set_ups(start, postgres_server, env, options, setting):
    is_pooled = setting == "pgbouncer"
    if is_pooled and not postgres.pgbouncer():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PgBouncer")
    url = postgres_server.new_database(options, None if is_pooled else setting)
    with ExitStack() as stack:
        url = stack.enter_context(postgres_server.behind_pgbouncer(url)) if is_pooled else url
        proxies = [await start(ledger={"url": url}, budget=BUDGET) for _ in range(4)]

        async def twenty(proxy):
            asked = {"headers": {"x-session-id": "s"}, "system": "Working directory: /проект"}
            return [(await proxy.ask(**asked)).status for _ in range(20)]

        assert await asyncio.gather(*map(twenty, proxies)) == [[200] * 20] * 4
        for proxy in proxies:
            await proxy.stop()
        command = [*ZDRGATE, "report", "--by", "session", "--json"]
        [row] = json.loads((await execute(command, env | {"ZDRGATE_LEDGER__URL": url})).out)
    assert (row["session"], row["requests"], row["cost_usd"]) == ("s", 80, pytest.approx(80 * COST))
