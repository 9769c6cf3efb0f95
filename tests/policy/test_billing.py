import pytest

from proxy.conversation import Served, Usage
from proxy.policy.budget.billing import Fate, charge, worst_case
from tests.core.test_router import router
from tests.support.provider import MODEL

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
