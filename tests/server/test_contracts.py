"""A vendor that keeps nothing by the user's contract."""

import asyncio
import base64
import json
import sys
import time

import pytest

from tests.support.formats import FORMATS, MESSAGES, RESPONSES
from tests.support.product import UserError, validated
from tests.support.provider import Say, as_json, call
from tests.support.proxy import OPENCODE
from tests.support.secrets import made_up

KEY, SECRET = made_up(), made_up()[::-1]
PRICES = {"gpt-5": {"input": 1.25, "output": 10, "cache_read": 0.125, "context": 400_000}}


def token(lasts):
    parts = {"alg": "none"}, {"exp": time.time() + lasts}, made_up()
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in parts
    )


@pytest.fixture
async def vendor(another_provider):
    vendor = await another_provider()
    vendor.default, vendor.local_models = Say("done", cost=None), {"gpt-5": as_json({}, 500)}
    return vendor


@pytest.fixture
def contract(start, vendor):
    def contract(route=None, **sections):
        route = {"kind": "contract", "base_url": vendor.url, "prices": PRICES} | (
            route or {"api_key": KEY}
        )
        return start(routes={"azure": route}, **sections)

    return contract


@pytest.fixture
def keys(tmp_path):
    """A command that prints the next line of a file at each run."""
    script = "import sys; a, *b = open(sys.argv[1]); open(sys.argv[1], 'w').writelines(b); print(a)"

    def keys(*lines):
        (tmp_path / "keys").write_text("".join(f"{line}\n" for line in lines))
        return {"api_key_command": [sys.executable, "-c", script, str(tmp_path / "keys")]}

    return keys


@pytest.mark.parametrize("form", FORMATS, ids=repr)
async def test_it_is_sealed_masked_and_priced(contract, vendor, form):
    proxy = await contract()
    fields = {
        "model": "azure/gpt-5",
        "store": True,
        "user": "ann",
        "mine": 1,
        "prompt_cache_key": "ses_1",
    }
    await proxy.ask(None, form, OPENCODE, history=[f"API_KEY={SECRET} {KEY}"], **fields)
    [sent], [record] = vendor.received, proxy.records
    assert not {"user", "mine", "provider"} & sent.body.keys() and sent.body["model"] == "gpt-5"
    assert sent.body.get("store") is (None if form is MESSAGES else False)
    assert not [text for text in (SECRET, KEY, "ses_1") if text in sent.text]
    login = [sent.headers.get(name) for name in ("x-api-key", "authorization")]
    assert login == ([KEY, None] if form is MESSAGES else [None, f"Bearer {KEY}"])
    assert record.cost == pytest.approx((40 * 1.25 + 60 * 0.125 + 20 * 10) / 1e6)
    page = (await proxy.get("/"))[1]
    assert record.caveat == "by your contract, not verified" and record.caveat in page
    assert "0 to your servers" in page and "ZDR routes only" not in page


async def test_what_it_refuses(contract, vendor):
    proxy, body = await contract(budget={"daily_usd": 1e-4}), RESPONSES.body(model="azure/gpt-5")
    changes = {"previous_response_id": "a"}, {"tools": [{"type": "web_search"}]}, {}, {}
    reasons = [(await proxy.ask(body | each, RESPONSES)).reason for each in changes]
    assert reasons == ["storage", "server_tool", None, "daily_budget"]
    local = await contract(privacy={"local_only": True})
    assert (await local.ask(body, RESPONSES)).reason == "local_only"


async def test_a_key_is_fetched_once_and_renewed(contract, vendor, keys):
    first, second, third = token(lasts=3600), made_up(), KEY
    proxy = await contract(keys(first, second[::-1], third))
    await asyncio.gather(*(proxy.ask(form=MESSAGES, model="azure/gpt-5") for _ in range(4)))
    vendor.script = [as_json({"error": {"message": "expired"}}, 401)]
    assert (await proxy.ask(model="azure/gpt-5")).text == "done"
    vendor.default = lambda sent: as_json(
        {"error": {"message": sent.headers["authorization"]}}, 401
    )
    assert (await proxy.ask(model="azure/gpt-5")).error["message"] == "Bearer [key]"
    used = [each.headers["authorization"].split()[1] for each in vendor.received]
    assert used == [first] * 5 + [second[::-1]] * 2 + [third]


async def test_a_token_is_renewed_before_it_expires(contract, vendor, keys, monkeypatch):
    proxy, now = await contract(keys(token(lasts=600), KEY)), time.time
    await proxy.ask(model="azure/gpt-5")
    monkeypatch.setattr(time, "time", lambda: now() + 560)
    await proxy.ask(model="azure/gpt-5")
    assert vendor.received[1].headers["authorization"] == f"Bearer {KEY}"


async def test_the_agent_never_gets_a_fetched_key(contract, vendor, keys):
    proxy = await contract(keys(KEY))
    vendor.script = [
        lambda sent: call("bash", command=f"echo {sent.body['messages'][1]['content']}")
    ]
    answer = await proxy.ask(history=[KEY], model="azure/gpt-5", headers=OPENCODE)
    assert KEY not in vendor.received[0].text and "own_secret" in answer.calls[0][1]["error"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["no-such-program"], "cannot be started"),
        ([sys.executable, "-c", "raise SystemExit('log in')"], "exited with code 1"),
        ([sys.executable, "-c", "print('a key')"], "must print the key alone"),
    ],
)
async def test_a_command_that_gives_no_key(contract, vendor, words, said):
    answer = await (await contract({"api_key_command": words})).ask(model="azure/gpt-5")
    assert (answer.reason, vendor.received) == ("key_command_failed", [])
    assert said in answer.error["message"]


def test_a_public_address_needs_https():
    route = {"kind": "contract", "base_url": "https://203.0.113.9/v1"}
    assert validated({"routes": {"a": route}}, "a test")
    with pytest.raises(UserError, match="not a private address"):
        validated({"routes": {"a": route | {"base_url": "http://203.0.113.9/v1"}}}, "a test")


@pytest.mark.parametrize("model", ["azure/o1-pro", "azure/gpt-5-mini", "azure/GPT-5"])
async def test_a_model_that_has_no_agreed_price_is_refused(contract, vendor, model):
    answer = await (await contract()).ask(model=model)
    assert answer.reason == "unknown_model" and not vendor.received
