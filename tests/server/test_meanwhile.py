"""What happens to access and budgets while requests wait, settings change and clients leave."""

import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest

from tests.support.formats import CHAT
from tests.support.product import Config, Control, Sqlite, ledger, merge
from tests.support.provider import MODEL, Raw, Say
from tests.support.proxy import HEAD, OPENCODE, connect, until, user
from tests.support.secrets import made_up

ANN, LOCAL = OPENCODE | {"x-api-key": "a"}, {"Host": "localhost"}
COST = 0.04
DEAR = {"max_tokens": 20_000, "stream": True}  # so that its worst case is about its cost


@pytest.fixture
def reload(base_config):
    def reload(proxy, **sections):
        config = Config.model_validate(merge(base_config, sections))
        return Control(
            proxy.running, lambda: replace(proxy.running.settings, config=config), None
        ).reload()

    return reload


async def statuses(proxy, token):
    headers = LOCAL | {"x-api-key": token}
    return (await proxy.ask(headers=headers)).status, (await proxy.get("/", headers=headers))[0]


async def test_a_user_is_replaced_by_a_token(start, reload):
    proxy = await start(server={"host": "0.0.0.0"}, users={"ann": user("a")})
    assert reload(proxy, server={"host": "0.0.0.0", "token": "new"}) == {"needs_restart": []}
    assert [await statuses(proxy, token) for token in ("", "a", "new")] == [
        (401, 401),
        (401, 401),
        (200, 200),
    ]


async def test_a_reload_that_a_fresh_start_would_refuse_changes_nothing(start, reload):
    proxy = await start(server={"host": "0.0.0.0"}, users={"ann": user("a")})
    assert "needs server.token" in reload(proxy, server={"host": "127.0.0.1"})["error"]
    assert [await statuses(proxy, token) for token in ("", "a")] == [(401, 401), (200, 200)]


@pytest.mark.parametrize("before", [{"users": {"ann": user("a")}}, {"server": {"token": "a"}}])
async def test_the_last_token_is_revoked(start, reload, before):
    proxy = await start(**before)
    assert "no token is left" in reload(proxy)["warning"]
    assert [await statuses(proxy, token) for token in ("", "a")] == [(401, 401)] * 2


@pytest.fixture
def waiting(provider):
    """Starts fifty requests, of which a few leave and are held. Gives a way to let all go on."""

    async def begin(proxy, sent, **fields):
        go_on = asyncio.Event()
        provider.default = Say("a", cost=COST, edit=lambda chunks: Raw([go_on, *chunks]))
        answers = asyncio.gather(*(proxy.ask(headers=ANN, **DEAR, **fields) for _ in range(50)))
        await until(lambda: len(provider.received) == sent)
        await asyncio.sleep(0.3)

        async def finish():
            go_on.set()
            return [answer.reason for answer in await answers]

        return finish

    return begin


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        ({"users": {"bob": user("b")}}, "bad_token"),
        ({"users": {"ann": user("other", daily_usd=9)}}, "bad_token"),
        ({"users": {"ann": user("a", daily_usd=9)}, "models": {"deny": [MODEL]}}, "model_denied"),
    ],
)
async def test_a_request_that_has_waited_is_judged_again(
    start, provider, reload, waiting, after, reason
):
    proxy = await start(users={"ann": user("a", daily_usd=0.05)})
    finish = await waiting(proxy, sent=2)
    reload(proxy, **after)
    await until(lambda: len(proxy.records) == 48)  # before the two that left spend the budget
    assert ((await finish()).count(reason), len(provider.received)) == (48, 2)


async def test_and_masked_by_the_settings_under_which_it_leaves(start, provider, reload, waiting):
    proxy, key = await start(budget={"daily_usd": 0.05}, secrets={"mode": "off"}), made_up()
    finish = await waiting(proxy, sent=2, history=[f"API_KEY={key}"])
    reload(proxy, budget={"daily_usd": 9})
    assert await finish() == [None] * 50
    assert [key in sent.text for sent in provider.received] == [True] * 2 + [False] * 48
    await proxy.stop()
    assert (len(proxy.ledger()), proxy.ledger("SELECT * FROM in_flight")) == (50, [])


async def test_a_user_is_revoked_while_a_body_is_still_coming(start, provider, reload):
    proxy, body = await start(users={"ann": user("a")}), json.dumps(CHAT.body()).encode()
    reader, writer = await connect(proxy.url)
    writer.write((HEAD % len(body))[:-2] + b"x-api-key: a\r\n\r\n" + body[:9])
    await asyncio.sleep(0.1)
    reload(proxy, users={"bob": user("b")})
    writer.write(body[9:])
    assert (b"401" in await reader.readline(), provider.received) == (True, [])
    writer.close()


async def test_requests_wait_over_midnight(start, waiting, monkeypatch):
    proxy, now = await start(budget={"daily_usd": 0.1}), time.time
    finish = await waiting(proxy, sent=3)
    monkeypatch.setattr(time, "time", lambda: now() + 86_400)
    assert (await finish()).count("daily_budget") == 44
    await proxy.stop()
    assert [
        day["cost"] for day in proxy.ledger("SELECT sum(cost_usd) AS cost FROM totals GROUP BY day")
    ] == pytest.approx([0.12] * 2)


@pytest.mark.parametrize("method", ["is_current", "transaction"], ids=["before", "during"])
async def test_a_hang_up_as_it_is_reserved(start, monkeypatch, method):
    monkeypatch.setattr(ledger, "MAINTENANCE_SECONDS", 60)
    proxy, has_begun, go_on = (
        await start(budget={"daily_usd": 9}),
        threading.Event(),
        threading.Event(),
    )
    await proxy.ask()
    await asyncio.sleep(0.3)
    real = getattr(Sqlite, method)
    monkeypatch.setattr(Sqlite, method, lambda db: has_begun.set() or (go_on.wait(9) and real(db)))
    asking = asyncio.create_task(proxy.ask())
    await until(has_begun.is_set)
    asking.cancel()
    await until(lambda: len(proxy.records) == 2)
    go_on.set()
    await proxy.stop()
    assert (len(proxy.ledger()), proxy.ledger("SELECT * FROM in_flight")) == (2, [])


@pytest.mark.parametrize(
    ("cost", "expected"), [(None, [200] * 3), (0, [200] * 3), (1, [200, 402, 402])]
)
async def test_a_spent_budget_and_an_own_server(start, another_provider, cost, expected):
    """One that reports a cost is a gateway to something paid."""
    (own := await another_provider()).default = Say("a", cost=cost)
    proxy = await start(budget={"daily_usd": 0}, routes={"own": {"base_url": own.url}})
    assert (await proxy.ask()).status == 402
    assert [(await proxy.ask(model="own/qwen3")).status for _ in range(3)] == expected


@pytest.mark.parametrize("earlier", [b"", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"])
async def test_half_sent_headers(start, provider, earlier):
    proxy = await start(server={"stall_seconds": 0.5})
    provider.script = [
        Say("slow", edit=lambda chunks: Raw([each for chunk in chunks for each in (0.2, chunk)]))
    ]
    connections = [await connect(proxy.url) for _ in range(100)]
    for number, (_, writer) in enumerate(connections):
        writer.write(earlier + HEAD[: number % 40])
    assert (await proxy.ask(stream=True)).text == "slow"  # which takes longer, and is left alone
    await asyncio.wait_for(
        asyncio.gather(*(r.read() for r, _ in connections), return_exceptions=True), 10
    )
    for _, writer in connections:
        writer.close()
