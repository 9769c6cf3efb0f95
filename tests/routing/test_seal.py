import dataclasses
import json
from types import SimpleNamespace

import pytest

from tests.support.product import CHAT, DIALECTS, NEVER_PASSED, Config, Refusal, Sealed
from tests.support.provider import MODEL, call
from tests.support.routing import SONNET, admit, rules

# Spelled out, so that a change to the source's own constant cannot change what is expected.
PRIVACY_FIELDS = {"zdr": True, "data_collection": "deny"}
SAFE = {"only": ["amazon-bedrock", "fireworks"], "ignore": ["google-vertex/global"]}


def seal(secret=b"k", config=None, **fields):
    body = {"model": MODEL, "messages": []} | fields
    sealed, _ = admit(rules(secret=secret, **config or {}), CHAT, body)
    return SimpleNamespace(
        body=json.loads(sealed.body), headers=dict(sealed.headers), dropped=sealed.dropped
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({}, None, {}),
        ({"sort": "throughput"}, {"sort": "price"}, {"sort": "price"}),
        ({"only": ["a", "b"]}, {"only": ["b", "c"]}, {"only": ["b"]}),
        ({"only": ["a"]}, {"only": ["a/eu", "ab"]}, {"only": ["a/eu"]}),
        ({"only": ["a/eu"]}, {"only": ["a"]}, {"only": ["a/eu"]}),
        ({"only": ["a"]}, {"only": []}, {"only": ["a"]}),
        ({"only": ["a"]}, {"only": None}, {"only": ["a"]}),
        ({"ignore": ["a"]}, {"ignore": ["b"]}, {"ignore": ["a", "b"]}),
        ({"allow_fallbacks": False}, {"allow_fallbacks": True}, {"allow_fallbacks": False}),
        ({"tee": True}, {"tee": False}, {"tee": True}),
        ({"max_price": {"a": 1}}, {"max_price": {"a": 9, "b": 2}}, {"max_price": {"a": 1, "b": 2}}),
        (
            {"order": ["a"], "allow_fallbacks": False},
            {"order": ["b"]},
            {"order": ["a"], "allow_fallbacks": False},
        ),
    ],
)
def test_a_client_narrows_and_never_widens(ours, theirs, expected):
    sealed = seal(config={"openrouter": {"provider": ours}}, provider=theirs)
    assert sealed.body["provider"] == expected | PRIVACY_FIELDS


def test_safety_retention_endpoints_are_excluded():
    assert seal(model=SONNET).body["provider"] == SAFE | PRIVACY_FIELDS
    with pytest.raises(Refusal, match="no_endpoint"):
        seal(model=SONNET, provider={"only": ["google-vertex"]})


def test_unknown_fields_are_dropped_unless_named():
    sealed = seal(config={"privacy": {"pass_fields": ["a"]}}, a=1, b=2, extra_body={}, models=[])
    assert (sealed.body["a"], sealed.dropped) == (1, ("b", "extra_body"))


@pytest.mark.parametrize(
    "field", ["provider", "models", "plugins", "store", "trace", "mcp_servers"]
)
def test_some_fields_cannot_be_named(field):
    with pytest.raises(ValueError, match="never passed"):
        Config.model_validate({"privacy": {"pass_fields": [field]}})


def test_no_dialect_allows_a_field_that_is_never_passed():
    assert not any(dialect.fields & NEVER_PASSED for dialect in DIALECTS)


def test_a_plugin_may_be_turned_off():
    off = [{"id": "web", "enabled": False}]
    assert seal(plugins=off).body["plugins"] == off


def test_pseudonyms_are_stable_and_keyed():
    first, again, other = (seal(secret).headers["X-Session-Id"] for secret in (b"a", b"a", b"b"))
    assert first == again != other


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.path)
@pytest.mark.parametrize("wanted", [None, {"zdr": False}, {"data_collection": "allow"}])
def test_every_format_demands_zdr(dialect, wanted):
    body = {"model": MODEL, "messages": [], "input": "a", "provider": wanted}
    sealed, _ = admit(rules(), dialect, body)
    assert json.loads(sealed.body)["provider"] == PRIVACY_FIELDS


async def test_nothing_else_can_be_sent(start, provider, another_provider):
    proxy = await start(routes={"own": {"base_url": (await another_provider()).url}})
    body = {"model": "own/qwen3", "messages": []}
    sealed, _ = admit(proxy.running.rulebook.current, CHAT, body)
    fields = {field.name: getattr(sealed, field.name) for field in dataclasses.fields(sealed)}
    with pytest.raises(TypeError, match="only seal"):
        Sealed(object(), **fields)
    with pytest.raises((TypeError, ValueError), match="proof"):
        dataclasses.replace(sealed, body=b"{}")
    with pytest.raises(dataclasses.FrozenInstanceError):
        sealed.body = b"{}"

    openrouter = proxy.running.servers.by_name["openrouter"]
    for other in sealed, SimpleNamespace(**fields | {"route": openrouter.route}):
        with pytest.raises(TypeError, match="sealed for this route"):
            await openrouter.send(other, None)
    assert provider.received == []


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**30])
async def test_an_integer_of_any_size_stays_exact(proxy, provider, number):
    provider.script = [call("count", n=number)]
    answer = await proxy.ask(seed=number, stream=True)
    assert (repr(provider.received[0].body["seed"]), repr(answer.calls[0][1]["n"])) == (
        f"{number}",
    ) * 2
