"""What each kind of route declares, and that the proxy goes by it."""

import asyncio
import json
import socket

import pytest

from tests.support.formats import FORMATS
from tests.support.page import is_green, read
from tests.support.product import Config, Login, Settings, routes_of
from tests.support.provider import Say, as_json
from tests.support.proxy import OPENCODE, ZDRGATE, execute
from tests.support.routing import outcome, router
from tests.support.secrets import made_up

LAN, PUBLIC = "http://192.168.1.9:8000/v1", "https://203.0.113.5/v1"
VENDOR = "https://api.openai.com/v1"
OWN, UNVERIFIED = ("own", "free", "plain"), ("unverified", "paid", "masked")


def trusted(url, **settings):
    return {"base_url": url, "trusted": True} | settings


@pytest.mark.parametrize(
    ("settings", "declared"),
    [
        ({"base_url": LAN}, OWN),
        ({"base_url": "http://gpu-box:8000/v1"}, OWN),  # checked when it is resolved
        ({"base_url": LAN, "mask_secrets": True}, ("own", "free", "masked")),
        (trusted(LAN), OWN),
        (trusted("http://localhost:8000/v1"), OWN),
        (trusted(PUBLIC), UNVERIFIED),
        (trusted("https://llm.example.com/v1"), UNVERIFIED),
        (trusted(VENDOR), UNVERIFIED),
        ({"base_url": "https://acme.openai.azure.com/openai/v1"}, UNVERIFIED),  # a private link
        (trusted(PUBLIC, mask_secrets=False), ("unverified", "paid", "plain")),
        (trusted(PUBLIC, kind="own"), OWN),
        (trusted(PUBLIC, kind="own", mask_secrets=True), ("own", "free", "masked")),
    ],
)
def test_what_a_named_route_declares(settings, declared):
    route = routes_of(Config.model_validate({"routes": {"r": settings}}), Login())["r"]
    price, text = "free" if route.is_free else "paid", "masked" if route.masks_secrets else "plain"
    assert (route.retention, price, text) == declared


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"base_url": LAN}, "r: m"),
        (trusted(PUBLIC), "r: m"),
        (trusted(VENDOR), "local_only"),
        (trusted(VENDOR, kind="own"), "local_only"),
        (trusted("https://API.Anthropic.com.:8443/v1"), "local_only"),
        (trusted("https://eu.api.openai.com/v1"), "local_only"),
        (trusted("https://bedrock-mantle.us-east-1.api.aws/v1"), "local_only"),
        ({"base_url": "https://acme.openai.azure.com/openai/v1"}, "local_only"),
    ],
)
def test_local_only_refuses_a_vendors_host(settings, expected):
    config = {"routes": {"r": settings}, "models": {"aliases": {"fast": "r/m"}}}
    local_only = router(privacy={"local_only": True}, **config)
    assert [outcome(local_only, model) for model in ("r/m", "fast")] == [expected] * 2
    assert outcome(router(**config), "r/m") == "r: m"


def test_what_is_said_at_the_start(tmp_path):
    def said(route, **sections):
        config = Config.model_validate({"routes": {"r": route}} | sections)
        return " ".join(Settings(config, None, tmp_path, None, {}).route_warnings())

    assert said({"base_url": LAN}) == said(trusted(PUBLIC, kind="own")) == ""
    assert "not verified" in said(trusted(PUBLIC)) and 'routes.r.kind = "own"' in said(
        trusted(PUBLIC)
    )
    assert "not verified" in said(trusted(VENDOR)) and "kind" not in said(trusted(VENDOR))
    assert "but leads to a model vendor" in said(trusted(VENDOR, kind="own"))
    assert "local-only mode refuses it" in said(trusted(VENDOR), privacy={"local_only": True})


async def test_explain_goes_by_the_projects_entry(env, tmp_path):
    (file := tmp_path / "c.toml").write_text(f"projects.'{tmp_path}'.local_only = true")
    explained = await execute([*ZDRGATE, "explain", "--config", file, "gpt-5"], env, tmp_path)
    assert (explained.code, "local_only" in explained.out) == (1, True)


@pytest.fixture
async def vendor(another_provider, monkeypatch):
    """It has a public name, which leads to loopback, and does not say what a reply cost."""
    server, loop = await another_provider(), asyncio.get_running_loop()

    async def loopback(host, port, **options):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(loop, "getaddrinfo", loopback)
    server.default = Say("done", cost=None, input=1_000_000)
    server.route = trusted(f"http://llm.example.com:{server.port}/v1")
    return server


@pytest.mark.parametrize("form", FORMATS)
async def test_a_paid_vendor_is_masked_and_counted(start, vendor, form):
    proxy, key = await start(routes={"paid": vendor.route}, budget={"session_usd": 2}), made_up()
    asked = {"form": form, "headers": OPENCODE, "model": "paid/m", "history": [f"API_KEY={key}"]}
    assert [(await proxy.ask(**asked)).reason for _ in range(2)] == [None, "session_budget"]
    [sent], record = vendor.received, proxy.records[0]
    assert key not in sent.text and "provider" not in sent.body
    assert (record.cost, record.estimated) == (pytest.approx(3.0003), True)


async def test_a_paid_vendor_is_shown_as_not_verified(start, vendor, env, caplog):
    proxy = await start(routes={"paid": vendor.route})
    await proxy.ask(model="paid/m")
    card = await read(proxy, part="privacy")
    assert "1 to paid, which is not verified, 0 to your servers" in card
    assert "Not verified" in await read(proxy, part="routes") and not await is_green(proxy)
    assert await proxy.metric("refusals_total") == 0
    report = await execute([*ZDRGATE, "report"], env)
    assert "0 to your own servers, 1 elsewhere (not verified)" in report.out
    [row] = json.loads((await execute([*ZDRGATE, "report", "--json"], env)).out)
    assert (row["zdr"], row["own_server"]) == (0, 0)


async def test_a_public_server_that_is_declared_ones_own(start, vendor):
    proxy, key = await start(routes={"mine": vendor.route | {"kind": "own"}}), made_up()
    await proxy.ask(headers=OPENCODE, model="mine/m", history=[f"API_KEY={key}"])
    assert key in vendor.received[0].text
    assert (proxy.records[0].cost, proxy.records[0].estimated) == (0, False)
    assert "Your servers only" in await read(proxy, part="privacy")


@pytest.mark.parametrize("kind", [{}, {"kind": "own"}])
async def test_store_is_never_left_to_the_servers_default(start, vendor, kind):
    proxy = await start(routes={"r": vendor.route | kind})
    for fields in {"store": False}, {"store": True}, {}:  # some servers refuse the field
        await proxy.ask(model="r/m", **fields)
    assert [sent.body.get("store", "absent") for sent in vendor.received] == [
        False,
        False,
        "absent",
    ]


async def test_a_known_vendor_is_not_asked_as_if_it_were_ollama(start, vendor):
    vendor.local_models["m"] = as_json({}, 500)
    proxy = await start(routes={"r": trusted(f"http://api.openai.com:{vendor.port}/v1")})
    assert (await proxy.ask(model="r/m")).text == "done"
