import asyncio
import json
import os
import socket
import ssl

import pytest
import trustme

from tests.support.network import free_port
from tests.support.product import catalog
from tests.support.provider import MODEL, Raw, as_json, row
from tests.support.proxy import ZDRGATE, execute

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
        {"zdr": True, "data_collection": "deny", "ignore": ["google-vertex"]}
    ]
    assert await proxy.metric("catalog_loaded") == 0


async def test_the_lack_of_one_is_warned_of(start, provider, caplog):
    provider.catalog = BAD_CATALOGS[0]
    await (await start()).ask()
    assert "Safety Retention" in caplog.text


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


@pytest.mark.parametrize("addresses", [["203.0.113.5"], ["127.0.0.1", "203.0.113.5"]])
async def test_every_address_of_a_name_must_be_private(
    start, another_provider, monkeypatch, addresses
):
    async def resolve(host, port, **options):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in addresses]

    local = await another_provider()
    proxy = await start(routes={"own": {"base_url": f"http://llm.test:{local.port}/v1"}})
    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", resolve)
    assert ((await proxy.ask(model="own/m")).reason, local.received) == ("route_not_private", [])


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


TIERED = [
    row("a/m", "google-vertex", marked=True),
    row("a/m", "parasail"),
    row("a/m", "parasail/fast") | {"service_tier": "priority", "supported_parameters": ["tools"]},
    row("a/m", "bare") | {"supported_parameters": ["temperature"]},
]


@pytest.mark.parametrize(
    ("wanted", "only"),
    [
        ({}, ["parasail", "bare"]),
        ({"only": ["parasail"]}, ["parasail"]),
        ({"only": ["parasail/fast"]}, ["parasail/fast"]),
        ({"order": ["parasail/fast"]}, ["parasail", "parasail/fast", "bare"]),
    ],
)
async def test_a_tier_is_used_only_if_asked_for(start, provider, wanted, only):
    provider.catalog = as_json({"data": TIERED})
    await (await start()).ask(model="a/m", provider=wanted)
    assert provider.received[0].body["provider"]["only"] == only


async def test_tools_need_an_endpoint_that_takes_them(start, provider, env):
    provider.catalog = as_json({"data": TIERED})
    proxy, bare = await start(), {"model": "a/m", "provider": {"ignore": ["parasail"]}}
    assert ((await proxy.ask(**bare)).reason, provider.received) == ("no_tools", [])
    assert (await proxy.ask(tools=(), **bare)).status == 200
    explained = (await execute([*ZDRGATE, "explain", "a/m"], env)).out
    assert "bare (Fireworks), takes no tools" in explained and "the priority tier" in explained


async def test_what_a_named_route_is_sent(start, provider, another_provider):
    local = await another_provider()
    route = {"base_url": local.url, "headers": {"X-Team": "a b"}, "pass_fields": ["api_version"]}
    proxy = await start(routes={"own": route})
    options = {"chat_template_kwargs": {"think": False}, "repeat_penalty": 1.1, "api_version": "1"}
    round_the_gate = {"n": 2, "functions": [{}], "api_base": "https://elsewhere.test"}
    for model in "own/qwen3", MODEL:
        await proxy.ask(model=model, **options, **round_the_gate)
    [own], [openrouter] = local.received, provider.received
    assert own.body.items() >= options.items() and not own.body.keys() & round_the_gate.keys()
    assert not openrouter.body.keys() & (options | round_the_gate).keys()
    assert (own.headers["X-Team"], openrouter.headers.get("X-Team")) == ("a b", None)


async def test_listed_context_limits_reach_opencode(another_provider, env, tmp_path):
    local = await another_provider()
    local.local_models = {"vllm": {}, "llama": {}, "silent": {}}
    local.listed = {"vllm": {"max_model_len": 32768}, "llama": {"meta": {"n_ctx": 8192}}}
    env |= {"ZDRGATE_ROUTES__OWN__BASE_URL": local.url, "PATH": str(tmp_path)}
    printed = json.loads((await execute([*ZDRGATE, "config", "opencode"], env)).out)
    assert {name: m.get("limit") for name, m in printed["provider"]["own"]["models"].items()} == {
        "vllm": {"context": 32768, "output": 8192},
        "llama": {"context": 8192, "output": 2048},
        "silent": None,
    }


@pytest.mark.xfail("UNDER_WINE" in os.environ, reason="under Wine, an extra CA is not trusted")
@pytest.mark.parametrize("trusted", [True, False])
async def test_an_extra_certificate_authority(
    start_process, another_provider, env, tmp_path, trusted
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = await another_provider(ssl_context=context)
    env["NODE_EXTRA_CA_CERTS"] = str(tmp_path / ("ca.pem" if trusted else "missing.pem"))
    proxy = await start_process(openrouter={"base_url": secure.url.replace("http", "https")})
    answer = await proxy.ask()
    assert answer.text == "done" if trusted else "NODE_EXTRA_CA_CERTS" in answer.error["message"]
