"""A member's proxy in front of a team's."""

import asyncio
import hashlib
import json
import re
from contextlib import AsyncExitStack

import pytest

from tests.support.product import (
    OPENCODE_1,
    OPENCODE_2,
    Control,
    Run,
    Settings,
    joined,
    listen,
    prepare,
    validated,
)
from tests.support.provider import MODEL, Raw, Say, call
from tests.support.proxy import ZDRGATE, Proxy, execute
from tests.support.secrets import made_up

SECRET = made_up()
USERS = {
    name: {"token_sha256": hashlib.sha256(name.encode()).hexdigest()} for name in ("ann", "bob")
}
SESSION = {"x-session-id": "s", "x-opencode-session-id": "s"}


@pytest.fixture
async def own(another_provider):
    return await another_provider()


@pytest.fixture
def team(start, own):
    return lambda **sections: start(users=USERS, routes={"lab": {"base_url": own.url}}, **sections)


@pytest.fixture
def member(tmp_path, http, cleanup):
    async def member(gateway, client=OPENCODE_1, **sections):
        values = {
            "gateway": {"url": gateway.url, "token": "ann"},
            "server": {"port": 0},
            "egress": {"port": 0},
        }
        settings = Settings(
            validated(values | sections, "a test"), None, tmp_path / "ann", None, {}
        )
        stack = await cleanup.enter_async_context(AsyncExitStack())
        service = await stack.enter_async_context(
            prepare(await asyncio.to_thread(joined, settings), Run(client, "a"))
        )
        await stack.enter_async_context(listen(service, grace_seconds=0.1))
        proxy = Proxy(http, service.url, service.egress_url, settings.state_dir)
        proxy.running, proxy.records = service, []
        service.recorder.listeners.append(proxy.records.append)
        return proxy

    return member


def write_the_placeholder(sent):
    return call("write", filePath="a", content=re.search(r"ZDRSECRET_\w{16}", sent.text)[0])


@pytest.mark.parametrize("client", [OPENCODE_1, OPENCODE_2])
@pytest.mark.parametrize("model", [MODEL, "lab/qwen3", "fast"])
async def test_a_secret_stays_with_the_member(team, member, provider, own, client, model):
    gateway = await team(models={"aliases": {"fast": "lab/qwen3"}})
    provider.default = own.default = write_the_placeholder
    ann = await member(gateway, client)
    answer = await ann.ask(history=[f"API_KEY={SECRET}"], model=model, headers=SESSION)
    [sent], [record] = provider.received + own.received, gateway.records
    assert SECRET not in sent.text and sent.text.count("stands for a secret") == 1
    assert answer.calls == [("write", {"filePath": "a", "content": SECRET})]
    assert (record.user, record.session, record.client) == ("ann", "ann/s", client.name)
    assert not [note for note in record.interventions if note.reason == "secret_found"]


async def test_models_and_budgets_are_the_gateways(team, member):
    gateway = await team(models={"deny": ["openai/*"]}, budget={"session_usd": 0.005})
    ann = await member(gateway)
    offered = [
        json.loads((await p.get("/v1/models", headers={"x-api-key": "ann"}))[1])
        for p in (gateway, ann)
    ]
    assert offered[0] == offered[1] and "lab/qwen3" in str(offered[0])
    child = {"x-session-id": "c", "x-parent-session-id": "s"}
    reasons = [
        (await ann.ask(headers=each)).reason for each in (SESSION, child, {"x-session-id": "t"})
    ]
    assert reasons == [None, "session_budget", None]
    refused = ann.records[1]  # and so counted as sent by neither side
    assert [note.reason for note in refused.interventions] == ["session_budget"]
    assert (refused.outcome, refused.in_force.standing) == ("refused", "")
    assert Control(ann.running, lambda: ann.running.settings, None).reload() == {
        "needs_restart": []
    }


@pytest.mark.parametrize("mode", ["enforce", "off"])
async def test_no_nudge_comes_twice(team, member, provider, mode):
    gateway = await team(loops={"mode": mode})
    ann = await member(gateway, OPENCODE_2, tools={"profile": "plan"})
    provider.default = call("shell", command="ls")
    answer = await ann.ask(
        history=["go", *[("shell", {"command": "ls"}, "a")] * 3], headers=SESSION
    )
    assert (
        json.dumps(answer.calls).count("zdrgate [cycle]") == 1 == len(ann.records[0].interventions)
    )


async def test_the_commands(team, env, provider):
    gateway = await team()
    for name in "ann", "bob", "bob":
        await gateway.ask(headers={"x-api-key": name})

    async def zdrgate(*words, token="ann"):
        own = {"ZDRGATE_GATEWAY__TOKEN": token, "ZDRGATE_SERVER__STATE_DIR": "~/state"}
        return await execute([*ZDRGATE, *words, "--gateway", gateway.url], env | own)

    [row] = json.loads((await zdrgate("report", "--by", "user", "--json")).out)
    assert (row["user"], row["requests"]) == ("ann", 1)
    assert "lab/qwen3" in (await zdrgate("models")).out
    printed = json.loads((await zdrgate("config", "opencode")).out)
    assert f'"{gateway.url}/v1"' in json.dumps(printed) and printed["enabled_providers"] == [
        "openrouter",
        "lab",
    ]
    refused = await zdrgate("run", token="eve")
    assert (refused.code, "did not take your token" in refused.err) == (2, True)


async def test_a_plain_route_that_leads_to_a_zdrgate(team, start, provider):
    gateway = await team(secrets={"mode": "mask"})
    provider.default = write_the_placeholder
    ann = await start(
        routes={"team": {"base_url": f"{gateway.url}/v1", "api_key": "ann"}},
        run=Run(OPENCODE_1, "a"),
    )
    answer = await ann.ask(history=[f"API_KEY={SECRET}"], model=f"team/{MODEL}")
    assert answer.calls[0][1]["content"] == SECRET and ann.records[0].caveat == "not verified"
    assert not [n for r in gateway.records for n in r.interventions if n.reason == "secret_found"]


async def test_a_long_call_is_no_stall(team, member, provider):
    """The gateway holds it, and sends only comments meanwhile."""
    slow = {"server": {"stall_seconds": 1}}
    proxy = await member(await team(**slow), **slow)
    raw = Say(calls=[("write", {"filePath": "a", "content": "a" * 200})], piece=20).render(
        "/chat/completions", True
    )
    provider.script = [Raw([each for chunk in raw.chunks for each in (chunk, 0.2)])]
    assert [name for name, _ in (await proxy.ask(stream=True, headers=SESSION)).calls] == ["write"]
