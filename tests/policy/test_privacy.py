import pytest

from proxy.config import NEVER_PASSED, Config
from proxy.dialects import CHAT, DIALECTS
from proxy.policy.routing.privacy import PRIVACY_FIELDS, Privacy
from proxy.reasons import Refusal
from tests.policy.test_routes import SONNET, router
from tests.support.provider import MODEL

SAFE = {"only": ["amazon-bedrock", "fireworks"], "ignore": ["google-vertex/global"]}


def seal(secret=b"k", config=None, **fields):
    body = {"model": MODEL, "messages": []} | fields
    privacy = Privacy(Config.model_validate(config or {}), secret)
    target = router().resolve(body["model"])
    return privacy.seal(
        body, CHAT.read(body), target, fields=CHAT.fields, required={}, session="ses"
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
