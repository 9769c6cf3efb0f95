"""What the status page says. `tests/e2e/test_status_page.py` has how it behaves in a browser."""

import json
import re
import time
from contextlib import closing

import aiohttp
import pytest

from tests.support.network import free_port
from tests.support.page import is_green, read
from tests.support.product import Outcome, Reason, Record, explained, writing
from tests.support.provider import COST, Say, as_json, call
from tests.support.proxy import OPENCODE, ZDRGATE, execute, user


async def test_with_a_damaged_ledger_it_cannot_tell(start, provider, tmp_path):
    (tmp_path / "state").mkdir()
    (file := tmp_path / "state/ledger.sqlite3").write_bytes(b"junk" * 999)
    proxy, provider.script = await start(), [Say("a", provider="Elsewhere")]
    await proxy.ask()
    page = await read(proxy)
    assert (page.count("Cannot tell"), await is_green(proxy)) == (3, False)
    assert str(file) in page and "move the damaged file away" in page


async def test_a_breach_stays_until_it_is_seen(proxy, provider):
    provider.script = [Say("a", provider="Elsewhere")]
    for number in range(10):
        await proxy.ask(headers={"x-session-id": f"ses_{number}"})
    assert "9 with zero data retention (ZDR), 1 to an unlisted provider" in await read(proxy)
    with closing(proxy.running.recorder.ledger.store.connect(5)) as db:
        # Midnight passes. An older day would be pruned, whenever the ledger's upkeep got to it.
        for table in "totals", "reasons":
            db.execute(f"UPDATE {table} SET day = ?", (writing.day_of(time.time() - 86_400),))
        assert writing.prune(db, time.time() - 90 * 86_400, 1)
    await proxy.ask()
    assert re.search(
        r"Elsewhere , 1 time, .* in ses_0 .*ZDR only", await read(proxy, part="breaches")
    )
    assert not await is_green(proxy)
    foreign = await proxy.http.post(
        f"{proxy.url}/?seen={time.time()}", headers={"Origin": "http://a"}
    )
    assert (foreign.status, await is_green(proxy)) == (403, False)
    await proxy.http.post(f"{proxy.url}/?seen={time.time()}")
    assert await is_green(proxy)


async def test_not_ready(start):
    assert "Set OPENROUTER_API_KEY" in await read(await start(key=None), part="not-ready")
    proxy = await start(openrouter={"base_url": f"http://127.0.0.1:{free_port()}/v1"})
    await proxy.get("/v1/models")
    assert "reach openrouter.base_url" in await read(proxy, part="not-ready")
    await proxy.ask(headers=OPENCODE)
    assert "so nothing was sent" in await read(proxy, part="not-ready")
    assert "ses_1 nothing sent" in await read(proxy, part="session")


@pytest.mark.parametrize(
    ("status", "words"), [(401, "refused the key"), (402, "credit has run out")]
)
async def test_which_refusal_it_was(proxy, provider, status, words):
    provider.script = [as_json({"error": {"message": "no"}}, status)]
    await proxy.ask()
    assert words in await read(proxy, part="interventions") and not await is_green(proxy)
    assert "First steps" in await read(proxy) and "no provider named" in await read(proxy)
    await proxy.ask()
    assert "First steps" not in await read(proxy) and await is_green(proxy)


async def test_what_counts_as_stopped(start, provider):
    proxy, provider.default = await start(loops={"mode": "observe"}), call("bash", command="ls")
    await proxy.ask(headers=OPENCODE, history=["go", *[("bash", {"command": "ls"}, "a")] * 3])
    assert "Nothing today 1 repeat seen and let through" in await read(proxy, part="stopped")
    provider.default = Say(calls=[("webfetch", {"url": f"file:///{n}"}) for n in range(3)])
    await proxy.ask(headers=OPENCODE, system="Working directory: /a/shop")
    assert "3 today" in await read(proxy, part="stopped")
    merged = r"blocked_scheme webfetch .* serve it on http://localhost\. ses_1 shop \S+ 3 "
    assert re.search(merged, await read(proxy, part="interventions"))


async def test_a_spent_budget_and_an_estimate(start, provider):
    proxy, provider.script = (
        await start(budget={"daily_usd": COST}),
        [Say("a", reports_usage=False)],
    )
    for _ in range(2):
        await proxy.ask()
    card = await read(proxy, part="cost")
    assert "~$0.01" in card and "is an estimate" in card and "budget is spent" in card
    assert "raise budget.daily_usd" in card


async def test_tables_add_up_sort_and_page_as_the_report_does(proxy, env):
    sent = {"outcome": Outcome.OK, "route": "openrouter", "privacy": "zdr"}
    records = [
        Record(
            time=time.time() - n % 2 * 86_400, session=f"s{n}", cost=n, model=f"m{n % 3}", **sent
        )
        for n in range(1, 26)
    ]
    with closing(proxy.running.recorder.ledger.store.connect(5)) as db:
        writing.write(db, records)
    for days, total in (1, 156), (7, 325):
        assert f"${total}.00" in await read(proxy, f"?days={days}", "cost")
        for by in "model", "provider", "project", "user", "session":
            command = [*ZDRGATE, "report", "--json", "--days", days, "--by", by]
            costs = sorted(row["cost_usd"] for row in json.loads((await execute(command, env)).out))
            table = await read(proxy, f"?days={days}&{by}-by=cost", by)
            shown = [float(cost) for cost in re.findall(r"\$([\d.]+)", table)]
            assert shown[: min(len(costs), 10)] == costs[::-1][:10]
            assert shown[-1] == total and sum(shown[:-1]) in (0, total)
    last = await read(proxy, "?days=7&session-by=cost&session-page=2", "session")
    assert "21 to 25 of 25 Previous" in last and re.findall(r"\bs(\d+)", last) == list("54321")


async def test_a_sessions_timeline(proxy, provider):
    await proxy.ask(headers=OPENCODE, history=["DB_PASSWORD=maple-orbit-41"])
    await proxy.ask(headers=OPENCODE | {"x-session-id": "child", "x-parent-session-id": "ses_1"})
    await proxy.ask(headers={"x-session-id": "other"})
    page = await read(proxy, "?session=ses_1")
    for phrase in (
        "$0.02 2 requests",
        "Cache hits 60%",
        "Secrets masked 1 named (1)",
        "subagent child",
    ):
        assert phrase in page
    assert "maple" not in page and "other" not in page


@pytest.mark.parametrize("reason", Reason)
def test_every_reason_has_a_fix_that_stands_alone(reason):
    what, fix = explained(reason)
    assert what and fix and not re.search(r"\{[a-z_]*\}", what + fix)


async def test_a_session_that_is_unknown_or_a_subagents(proxy):
    await proxy.ask(headers=OPENCODE | {"x-session-id": "child", "x-parent-session-id": "ses_1"})
    page = await read(proxy, "?session=nobody")
    assert "no such session" in page and "$0" not in page
    page = await read(proxy, "?session=child")
    assert "Session ses_1 from its start" in page and "child is a subagent" in page
    assert "$0.01" in page


async def test_small_things(start, provider):
    proxy = await start(budget={"daily_usd": 5})
    await proxy.get("/v1/models")
    assert "Ready. Nothing sent" in await read(proxy, part="privacy")
    provider.script = [Say("a", cost=0.0012), Say("a", cost=1.5)]
    for model in "openai/gpt-5", "qwen/qwen3-32b", "nobody/knows":
        await proxy.ask(model=model)
    page = await read(proxy)
    assert "that zdrgate models lists" in page and "`" not in page
    assert {len(cents) for cents in re.findall(r"\$[0-4]\.(\d+)", page)} == {4}
    assert "of $5.00 today" in page
    _, page = await proxy.get("/?model-by=name&model-page=1")
    assert 'href="?model-by=name&amp;days=7"' in page


async def test_status_counts_what_was_masked(start_process, env):
    proxy = await start_process()
    await proxy.ask(headers=OPENCODE, history=["DB_PASSWORD=maple-orbit-41"])
    assert "1 secret masked" in (await execute([*ZDRGATE, "status"], env)).out


async def test_an_address_that_is_no_page_has_its_own_remedy(proxy, provider):
    provider.script = [
        call("db_query", url="postgres://db/shop"),
        call("webfetch", url="file:///a"),
    ]
    tools = ["db_query", "webfetch"]
    database, page = [(await proxy.ask(headers=OPENCODE, tools=tools)).raw for _ in tools]
    assert b"tools.arguments" in database and b"localhost" not in database and b"localhost" in page


async def test_which_route_is_not_ready(start, provider):
    down = {"lab": {"base_url": f"http://127.0.0.1:{free_port()}/v1"}}
    assert "One route is failing: lab" in await read(await start(routes=down))
    alone = await read(await start(routes=down, privacy={"local_only": True}))
    assert "Not ready: lab" in alone and "is ready" not in alone
    provider.script = [as_json({"error": {"message": "no"}}, 401)]
    await (before := await start()).ask()
    await before.stop()
    assert "Not ready: openrouter" in await read(await start())


async def test_a_refusal_keeps_its_host_and_its_session(start, provider):
    proxy = await start(origins={"block": ["*.paste.test"]})
    provider.script = [call("webfetch", url="https://a.paste.test/a")]
    await proxy.ask(headers=OPENCODE)
    await proxy.http.get("http://b.paste.test/", proxy=proxy.egress_url)
    await proxy.ask(headers=OPENCODE | {"x-opencode-project": "a", "x-opencode-session": "ses_1"})
    login = {
        "headers": {"Authorization": aiohttp.encode_basic_auth("me", proxy.running.access.page_key)}
    }
    assert "refused: a.paste.test, b.paste.test." in await read(proxy, part="stopped", **login)
    assert (proxy.records[-1].interventions[0].reason, proxy.records[-1].session) == (
        "zen_refused",
        "ses_1",
    )


async def test_each_reader_gets_advice_that_they_can_follow(start):
    proxy = await start(
        server={"token": "t"}, users={"ann": user("a", daily_usd=0)}, models={"deny": ["openai/*"]}
    )
    for model in "openai/gpt-5", "qwen/qwen3-32b":
        await proxy.ask(model=model, headers={"x-api-key": "a"})
    anns, admins = [await read(proxy, headers={"x-api-key": each}) for each in "at"]
    assert "change those settings" not in anns and "whoever runs this proxy" in anns
    assert "change those settings" in admins and "whoever runs this proxy" not in admins
