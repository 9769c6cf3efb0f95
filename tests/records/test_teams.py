"""Budgets under parallel load, named users, and a database that goes away."""

import asyncio
import json
import re
import tomllib

import pytest

from tests.support.postgres import PASSWORD
from tests.support.product import ledger, reservations
from tests.support.provider import COST, Raw, Say, call
from tests.support.proxy import OPENCODE, ZDRGATE, execute, until, user
from tests.support.secrets import made_up


def slowly(cost):
    return Say("a", cost=cost, edit=lambda chunks: Raw([0.05, *chunks]))


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize("budget", ["daily_usd", "session_usd"])
async def test_fifty_at_once_overshoot_by_at_most_one(
    start_process, provider, store, processes, budget
):
    proxies = await asyncio.gather(*(start_process(budget={budget: 1}) for _ in range(processes)))
    provider.default = slowly(0.4)  # which is also the worst case of such a request
    children = [{"x-session-id": f"{n}", "x-parent-session-id": "root"} for n in range(50)]
    asking = (proxies[n % processes].ask(stream=True, headers=h) for n, h in enumerate(children))
    statuses = sorted(answer.status for answer in await asyncio.gather(*asking))
    assert (statuses, len(provider.received)) == ([200] * 3 + [402] * 47, 3)


async def test_reservations_alone_only_make_a_request_wait(start, provider, store):
    proxy, provider.default = await start(budget={"daily_usd": 1}), slowly(COST)
    answers = await asyncio.gather(*(proxy.ask(stream=True) for _ in range(30)))
    assert {answer.status for answer in answers} == {200}


async def test_a_crashed_process_is_charged_its_worst_case(
    start, start_process, provider, rows, monkeypatch
):
    doomed, provider.script = await start_process(budget={"daily_usd": 0.3}), [Raw([60])]
    asking = asyncio.gather(doomed.ask(), return_exceptions=True)
    await until(lambda: provider.received)
    doomed.process.kill()
    await asking
    rows("UPDATE in_flight SET expires = 0 RETURNING token")  # as after a minute
    monkeypatch.setattr(ledger, "MAINTENANCE_SECONDS", 0.02)
    assert (await (await start(budget={"daily_usd": 0.3})).ask()).reason == "daily_budget"
    assert (rows()[0]["estimated"], rows()[0]["cost"]) == (1, pytest.approx(0.4, abs=0.01))


async def test_one_that_was_only_slow_is_refunded(start, provider, rows, monkeypatch):
    monkeypatch.setattr(reservations, "LEASE_SECONDS", -1)
    monkeypatch.setattr(ledger, "MAINTENANCE_SECONDS", 0.02)
    go_on, proxy = asyncio.Event(), await start(budget={"daily_usd": 9})
    provider.script = [Say("a", edit=lambda chunks: Raw([go_on, *chunks]))]
    asking = asyncio.create_task(proxy.ask(stream=True))
    await until(rows)
    go_on.set()
    await asking
    await proxy.stop()
    assert rows("SELECT sum(cost_usd) AS cost FROM totals") == [{"cost": pytest.approx(COST)}]


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_the_database_restarts_under_load(start, rows, postgres_server, caplog):
    proxies, reasons, is_over = (
        [await start(), await start(budget={"daily_usd": 999})],
        [[], []],
        False,
    )

    async def load(proxy, seen):
        while not is_over:
            seen.append((await proxy.ask()).reason)
            await asyncio.sleep(0.005)

    workers = asyncio.gather(
        *(load(*pair) for pair in zip(proxies, reasons, strict=True) for _ in range(2))
    )
    await until(lambda: len(reasons[1]) > 20)
    await asyncio.to_thread(postgres_server.stop)
    try:
        await until(lambda: "ledger_unreachable" in reasons[1])
        assert "Cannot tell" in (page := (await proxies[1].get("/"))[1])
    finally:
        await asyncio.to_thread(postgres_server.start)
    await until(lambda: reasons[1][-20:] == [None] * 20, 20)
    is_over = True
    await workers
    counted = [
        sum([await each.metric(n) for each in proxies])
        for n in ("requests_total", "cost_usd_total")
    ]
    for proxy in proxies:
        await proxy.stop()
    [totals] = rows("SELECT count(*) AS n, sum(cost) AS cost FROM records")
    assert (list(totals.values()), set(reasons[0])) == (pytest.approx(counted), {None})
    assert rows("SELECT * FROM in_flight") == [] and PASSWORD not in caplog.text + page


async def test_users(start, provider, store, env):
    users = {"ann": user("a", daily_usd=2 * COST), "bob": user("b")}
    proxy = await start(users=users, server={"token": "all"}, budget={"session_usd": 2 * COST})
    ann, bob, admin = (OPENCODE | {"x-api-key": token} for token in ("a", "b", "all"))
    system = "Be brief.\n  Working directory: /home/ann/shop\n"
    await proxy.ask(headers=ann, system=system, history=[f"API_KEY={made_up()}"])
    await proxy.ask(headers=ann)
    assert (await proxy.ask(headers=ann | {"x-session-id": "new"})).reason == "user_budget"

    # The same session ID brings neither her spend nor her secrets.
    provider.script = [
        call("write", content=re.search(r"ZDRSECRET_\w{16}", provider.received[0].text)[0])
    ]
    assert "unknown_placeholder" in str((await proxy.ask(headers=bob)).calls)
    assert (await proxy.ask(headers=OPENCODE)).status == 401

    pages = [(await proxy.get("/", headers=each))[1] for each in (bob, admin)]
    assert ["shop" in page for page in pages] == [False, True]
    assert "shop" not in (await proxy.get("/?session=ann/ses_1", headers=bob))[1]
    scrapers = ({}, ann, bob, admin, {"Authorization": "Bearer all"})
    scraped = [(await proxy.get("/metrics", headers=each))[1] for each in scrapers]
    assert ["ann" in text.split('"') for text in scraped] == [False, False, False, True, True]
    assert 'zdrgate_user_cost_usd_total{user="ann"} 0.02' in scraped[-1]
    assert all("zdrgate_requests_total" in text for text in scraped)
    await proxy.stop()
    for by, costs in ("user", {"ann": 0.02, "bob": 0.01}), ("project", {"shop": 0.02, "": 0.01}):
        report = json.loads((await execute([*ZDRGATE, "report", "--by", by, "--json"], env)).out)
        assert {row[by]: row["cost_usd"] for row in report if row["cost_usd"]} == costs


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"users": {"ann": user("a")}}, (None, 200)),
        ({"users": {"ann": user("a")}, "budget": {"daily_usd": 9}}, ("ledger_failed", 503)),
        ({"users": {"bob": user("b"), "ann": user("a", daily_usd=9)}}, ("ledger_failed", 503)),
    ],
)
async def test_not_ready_while_any_budget_lacks_its_ledger(start, tmp_path, config, expected):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/ledger.sqlite3").write_bytes(b"not a database" * 99)
    proxy = await start(**config)
    answer = await proxy.ask(headers={"x-api-key": "a"})
    assert (answer.reason, (await proxy.get("/readyz"))[0]) == expected


async def test_the_command_that_makes_a_user(start, env):
    made = await execute([*ZDRGATE, "user", "ann.b"], env)
    proxy, token = await start(**tomllib.loads(made.out)), made.err.split()[-1]
    assert ((await proxy.ask(headers={"x-api-key": token})).status, token in made.out) == (
        200,
        False,
    )


async def test_replicas_that_share_a_key_agree_on_placeholders(start, provider, tmp_path):
    for name in "ab":
        proxy = await start(server={"shared_key": "k" * 16, "state_dir": str(tmp_path / name)})
        await proxy.ask(headers=OPENCODE, history=[f"API_KEY={made_up()}"])
    first, second = provider.received
    assert first.body == second.body
