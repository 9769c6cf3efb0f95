import asyncio
import json
import socket

import pytest

from proxy.upstream import catalog
from tests.support.network import free_port
from tests.support.provider import MODEL, Raw, as_json

BAD_CATALOGS = [
    as_json({"data": []}),
    as_json({"data": [1, {}]}),
    as_json([]),
    Raw([b"<html>"]),
    as_json({}, 500),
]


async def test_early_requests_wait_for_the_catalogue(start, provider):
    provider.catalog.chunks.insert(0, 0.2)
    assert (await (await start()).ask(model="glm-5.3-flash")).status == 200


@pytest.mark.parametrize("bad", [*BAD_CATALOGS, Raw([60])])
async def test_with_no_catalogue(start, provider, bad, monkeypatch):
    monkeypatch.setattr(catalog, "FIRST_WAIT_SECONDS", 0.1)
    provider.catalog = bad
    proxy, strict = await start(), await start(openrouter={"require_catalog": True})
    assert (await strict.ask()).reason == "no_catalog"
    assert (await strict.get("/readyz"))[0] == 503
    assert (await proxy.ask(model="new/model")).status == 200
    assert [sent.body["provider"] for sent in provider.received] == [
        {"zdr": True, "data_collection": "deny"}
    ]
    assert await proxy.metric("catalog_loaded") == 0


async def test_the_lack_of_one_is_warned_of(start, provider, caplog):
    provider.catalog = BAD_CATALOGS[0]
    await (await start()).ask()
    assert "Safety Retention endpoints cannot be excluded" in caplog.text


async def test_the_last_good_copy_outlives_bad_refreshes_and_a_restart(start, provider):
    proxy = await start()
    assert await proxy.running.rulebook.catalog.refresh() is None
    for provider.catalog in BAD_CATALOGS:
        assert await proxy.running.rulebook.catalog.refresh()
    for each in proxy, await start():
        assert (await each.ask(model="gemini-2.5-pro")).reason == "safety_retention"
        assert await each.metric("catalog_loaded") == 1


async def test_models_lists_only_what_would_be_served(start, another_provider):
    local = await another_provider()
    local.local_models["big:cloud"] = {}
    models = {
        "allow": ["z-ai/*", "google/*", "own/*"],
        "deny": ["*x"],
        "aliases": {"fast": MODEL, "bad": "x/y"},
    }
    proxy = await start(models=models, routes={"own": {"base_url": local.url}})
    listed = [entry["id"] for entry in json.loads((await proxy.get("/v1/models"))[1])["data"]]
    assert listed == ["google/gemini-2.5-flash", MODEL, "own/qwen3", "fast"]


async def test_own_servers(start, another_provider):
    local = await another_provider()
    local.local_models["unsure"] = as_json({}, 500)
    down = f"http://127.0.0.1:{free_port()}/v1"
    proxy = await start(
        routes={"own": {"base_url": local.url, "api_key": "k"}, "down": {"base_url": down}}
    )
    reasons = [(await proxy.ask(model=m)).reason for m in ("own/sneaky", "own/unsure", "down/m")]
    assert (reasons, local.received) == (
        ["ollama_cloud", "upstream_unreachable", "upstream_unreachable"],
        [],
    )
    await proxy.ask(model="own/not-ollama", stream=True)
    [sent] = local.received
    assert (sent.headers["Authorization"], sent.body["stream_options"]) == (
        "Bearer k",
        {"include_usage": True},
    )


async def test_a_name_must_resolve_to_private_addresses(start, monkeypatch):
    async def public(host, port, **options):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("203.0.113.5", port))]

    proxy = await start(routes={"own": {"base_url": "http://llm.test/v1"}})
    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", public)
    assert (await proxy.ask(model="own/m")).reason == "route_not_private"


async def test_remote_upstreams_use_https_proxy(start, cleanup):
    asked = []

    async def corporate(reader, writer):
        asked.append(await reader.readline())
        writer.close()

    server = await cleanup.enter_async_context(
        await asyncio.start_server(corporate, "127.0.0.1", 0)
    )
    proxies = {"https": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
    proxy = await start(proxies=proxies, openrouter={"base_url": "https://router.test/v1"})
    assert (await proxy.ask()).status == 502
    assert set(asked) == {b"CONNECT router.test:443 HTTP/1.1\r\n"}
