"""Whether another request may be sent."""

from typing import NamedTuple

from proxy.config import Budget
from proxy.reasons import Reason, Refusal

_ROUNDING = 1e-9


class Spend(NamedTuple):
    session: float
    today: float


def is_set(budget: Budget) -> bool:
    return budget.session_usd is not None or budget.daily_usd is not None


def check(budget: Budget, spend: Spend) -> None:
    if budget.daily_usd is not None and spend.today + _ROUNDING >= budget.daily_usd:
        raise Refusal(Reason.DAILY_BUDGET)
    if budget.session_usd is not None and spend.session + _ROUNDING >= budget.session_usd:
        raise Refusal(Reason.SESSION_BUDGET)
