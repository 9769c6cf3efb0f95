"""Under `run`, the token says who calls. No header can lower what that caller gets."""

import asyncio
import time

import pytest

from tests.support.product import OPENCODE_1, OPENCODE_2, Gate, Run
from tests.support.provider import COST, call
from tests.support.proxy import OPENCODE
from tests.support.secrets import made_up

TOKEN = {"x-api-key": "the-runs-token"}
SESSION_HEADERS = ("x-session-id", "x-session-affinity", "x-opencode-session-id")


@pytest.fixture(params=[OPENCODE_1, OPENCODE_2], ids=lambda client: client.name)
def run(request):
    return Run(request.param, "shop")


@pytest.fixture
async def proxy(start, run):
    return await start(
        run=run, server={"token": "the-runs-token"}, budget={"session_usd": 2 * COST}
    )


@pytest.mark.parametrize(
    "agent", ["acme/1", "", "zdrgate-review", "opencode/1.19.5", "opencode/latest/2.2.5/cli"]
)
async def test_the_user_agent_changes_nothing(proxy, provider, run, agent):
    key = made_up()
    await proxy.ask(headers=TOKEN | {"User-Agent": agent}, history=[f"API_KEY={key}"], tools=())
    [sent], [record] = provider.received, proxy.records
    assert key not in sent.text
    assert (record.client, record.kind, record.project) == (run.client.name, "main", "shop")


async def test_a_request_with_no_session_belongs_to_its_run(proxy, run):
    blank = dict.fromkeys(SESSION_HEADERS, "")
    for headers in {}, blank, blank | {"x-parent-session-id": "fresh"}:
        await proxy.ask(headers=TOKEN | headers)
    assert [(r.session, r.status) for r in proxy.records] == [
        (run.session, s) for s in (200, 200, 402)
    ]


async def test_what_our_plugin_says_beats_every_other_header(proxy, run):
    for number, declared in enumerate(["main", "child main", "other-child main"]):
        claimed = dict.fromkeys((*SESSION_HEADERS, "x-parent-session-id"), f"fresh-{number}")
        await proxy.ask(headers=TOKEN | claimed | {run.session_header: declared})
    assert [(r.kind, r.status) for r in proxy.records] == [
        ("main", 200),
        ("subagent", 200),
        ("subagent", 402),
    ]


async def test_the_reviewer_is_known_by_a_token_of_its_own(proxy, provider, run):
    headers = {"Authorization": f"Bearer {run.reviewers_token}", "x-session-id": "ses"}
    await proxy.ask(headers=headers, history=[f"API_KEY={(key := made_up())}"], tools=())
    assert key not in provider.received[0].text
    assert (proxy.records[0].kind, proxy.records[0].session) == ("review", "ses")


async def test_one_request_at_a_time_touches_a_family_of_sessions(start, provider, monkeypatch):
    inside, most_at_once = [], []

    def slowed(method):
        def slowly(gate, given):
            inside.append(gate)
            time.sleep(0.01)
            most_at_once.append(len(inside))
            inside.remove(gate)
            return method(gate, given)

        return slowly

    monkeypatch.setattr(Gate, "admit", slowed(Gate.admit))
    monkeypatch.setattr(Gate, "release", slowed(Gate.release))
    proxy, provider.default = await start(), call("bash", command="echo " + "a" * 3000)
    children = [{"x-session-id": f"child-{n}", "x-parent-session-id": "ses_1"} for n in range(6)]
    await asyncio.gather(*(proxy.ask(headers=OPENCODE | each) for each in [{}, {}, *children]))
    assert most_at_once == [1] * 16

    await asyncio.gather(*(proxy.ask(headers={"x-session-id": f"{n}"}) for n in range(8)))
    assert max(most_at_once) > 1  # while strangers do not wait for each other
