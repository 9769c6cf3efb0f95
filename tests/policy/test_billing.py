import pytest

from tests.support.product import (
    Config,
    Fate,
    Limits,
    Refusal,
    Served,
    Spend,
    Usage,
    charge,
    cost_of,
    worst_case,
)
from tests.support.provider import MODEL, as_json, row
from tests.support.proxy import ZDRGATE, execute
from tests.support.routing import router

TARIFF = router().resolve(MODEL).tariff  # $1 and $2 a million tokens, in a window of 200,000


@pytest.mark.parametrize(
    ("fate", "served", "usd", "estimated"),
    [
        (Fate.ACCEPTED, Served(Usage(cost=0.5)), 0.5, False),
        (Fate.ACCEPTED, Served(Usage(input=10_000, output=500)), 0.011, True),
        (Fate.ACCEPTED, Served(characters=4000), 0.003, True),
        (Fate.ABANDONED, Served(), 0.001, True),
        (Fate.FAILED, Served(characters=4000), 0.003, True),
        (Fate.FAILED, Served(), 0, False),
        (Fate.DECLINED, Served(), 0, False),
    ],
)
def test_what_a_request_of_4000_bytes_cost(fate, served, usd, estimated):
    assert charge(fate, served, TARIFF, 4000) == (pytest.approx(usd), estimated)


def test_the_worst_case():
    assert worst_case(TARIFF, 4000, 1000) == pytest.approx(0.006)
    assert worst_case(TARIFF, 10**7, None) == pytest.approx(0.2 + 0.4)


LONG = {"min_prompt_tokens": 100_000, "prompt": "0.000004", "completion": "0.000012"}
RICH = {"input_cache_write": "0.00000125", "input_cache_write_1h": "0.000002", "request": "0.01"}


def priced(**more):
    return row("a/m") | {"pricing": {"prompt": "0.000001", "completion": "0.000002"} | more}


@pytest.mark.parametrize(
    ("more", "tokens", "usd"),
    [
        ({"overrides": [LONG]}, 99_999, 0.099999 + 0.002),
        ({"overrides": [LONG]}, 150_000, 0.6 + 0.012),
        ({"overrides": [{"completion": "0.000003", "utc_start": 1}]}, 1000, 0.001 + 0.003),
        ({"overrides": [LONG | {"input_cache_write": "0.000008"}]}, 150_000, 1.2 + 0.012),
        (RICH, 100_000, 0.2 + 0.002 + 0.01),
        (RICH | {"overrides": [LONG]}, 100_000, 0.4 + 0.012 + 0.01),
        ({"input_cache_write": "0.0000005"}, 100_000, 0.15 + 0.002),
        ({"overrides": [7, {"prompt": "?"}], "request": None}, 1000, 0.003),
    ],
)
def test_the_worst_case_has_every_price(more, tokens, usd):
    tariff = router([priced(**more), row("a/m", "cheap")]).resolve("a/m").tariff
    assert worst_case(tariff, tokens, 1000) == pytest.approx(usd)


def test_and_so_has_an_estimate():
    tariff = router([priced(**RICH, overrides=[LONG])]).resolve("a/m").tariff
    short, long = Usage(input=10_000, cache_write=4000), Usage(input=100_000, output=1000)
    charges = [charge(Fate.ACCEPTED, Served(usage), tariff, 0).usd for usage in (short, long)]
    assert charges == pytest.approx([0.006 + 0.008 + 0.01, 0.4 + 0.012 + 0.01])


async def test_and_models_and_explain(provider, env):
    provider.catalog = as_json({"data": [priced(**RICH, overrides=[LONG])]})
    listed = (await execute([*ZDRGATE, "models"], env)).out
    assert "1.00-4.00 (cache writes 2.00, $0.01 a request)" in listed and "2.00-12.00" in listed
    explained = (await execute([*ZDRGATE, "explain", "a/m"], env)).out
    for phrase in "$1.00-4.00 in", "100,000 tokens", "$2.00 a million", "$0.01 more for each":
        assert phrase in explained


@pytest.mark.parametrize(
    ("details", "usd"),
    [
        ({"cost": 0.5}, 0.6),
        ({"cost": None, "prompt_cost": 0.2, "completions_cost": 0.1}, 0.4),
        ({"cost": None, "input_cost": 0.2, "output_cost": 0.1}, 0.4),
        ({"cost": 0.3, "prompt_cost": 0.2, "completions_cost": 0.1}, 0.4),
        ({"cost": None}, None),  # and so it is estimated
    ],
)
def test_with_the_users_own_provider_key(details, usd):
    details = {f"upstream_inference_{name}": value for name, value in details.items()}
    assert cost_of({"is_byok": True, "cost": 0.1, "cost_details": details}) == pytest.approx(usd)


@pytest.mark.parametrize(
    ("limit", "shown"), [(0.015, "$0.015"), (0.02, "$0.02"), (1e-4, "$0.0001")]
)
def test_a_budget_is_quoted_as_it_was_set(limit, shown):
    with pytest.raises(Refusal) as refused:
        Limits.of(Config(budget={"daily_usd": limit})).check(Spend(0, 0.03, 0), {})
    assert f"$0.03 of {shown}." in refused.value.explanation
