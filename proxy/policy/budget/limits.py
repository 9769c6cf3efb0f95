"""Whether another request may be sent."""

from collections.abc import Mapping
from typing import NamedTuple

from proxy.config import Budget
from proxy.reasons import Reason, Refusal

_ROUNDING = 1e-9


class Spend(NamedTuple):
    session: float
    today: float


def is_set(budget: Budget) -> bool:
    return budget.session_usd is not None or budget.daily_usd is not None


def check(budget: Budget, spend: Spend, places: Mapping[str, str]) -> None:
    """`places` says where each setting is set."""
    for reason, setting, spent, limit in (
        (Reason.DAILY_BUDGET, "budget.daily_usd", spend.today, budget.daily_usd),
        (Reason.SESSION_BUDGET, "budget.session_usd", spend.session, budget.session_usd),
    ):
        if limit is not None and spent + _ROUNDING >= limit:
            amounts = f"{dollars(spent)} of {dollars(limit)}"
            raise Refusal(reason, amounts=amounts, place=places.get(setting))


def dollars(amount: float) -> str:
    """In few digits, since OpenCode retries any error that has 500 or 429 in it."""
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.6f}".rstrip("0")
