import re

import orjson
import pytest

from tests.support.product import DIALECTS, OPENCODE_1, Reason, Refusal, marked_reason

# Written apart from the product's own pattern, from what OpenCode was seen to react to.
RETRIED = re.compile(
    r"429|500|502|503|504|524|rate.limit|too many requests|overloaded|unavailable|exhausted"
    r"|internal.error|server.error|terminated|network error|connection (refused|error|lost)"
    r"|timeout|timed out|try again|retry your request|at capacity",
    re.IGNORECASE,
)
COMPACTED = re.compile(
    r"exceed|too many tokens|context.(window|length)|too long|request_too_large", re.I
)
FACTS = (
    "problem equivalent model nearest alias fix field feature limit allow tools why tool".split()
)
worded = OPENCODE_1.message
FINAL = [reason for reason in Reason if 400 <= reason.status < 500]


@pytest.mark.parametrize("reason", FINAL)
def test_no_refusal_sets_opencode_off(reason):
    for fact in ("a/b", "mistral-small-2503", "Rate_Limit", "too many tokens", ["ok", "x-429"]):
        for dialect in DIALECTS:
            body = orjson.dumps(
                dialect.error(reason, worded(Refusal(reason, **dict.fromkeys(FACTS, fact))))
            ).decode()
            assert not RETRIED.search(body) and not COMPACTED.search(body), body


@pytest.mark.parametrize("reason", ["upstream_broken", "upstream_stalled", "upstream_malformed"])
def test_a_passing_fault_asks_for_a_retry(reason):
    assert RETRIED.search(worded(Refusal(Reason(reason))))


def test_a_name_that_is_left_out_is_still_explained():
    refusal = Refusal(Reason.UNKNOWN_MODEL, model="small-2503", nearest=["a/small-2503", "a/small"])
    assert "models: a/small." in worded(refusal)
    assert "zdrgate explain" in worded(refusal)
    assert "asked for as small-2503" in refusal.explanation


def test_facts_stay_text():
    message = Refusal(Reason.MODEL_DENIED, model="a\n\x1b[31m{model}").explanation
    assert "a??[31m{model}" in message
    assert marked_reason(f"... {message}") is Reason.MODEL_DENIED
