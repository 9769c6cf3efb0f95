"""Whether another request may be sent."""

from collections.abc import Mapping
from typing import NamedTuple

from proxy.config import Config
from proxy.reasons import Reason, Refusal

_ROUNDING = 1e-9
_BUDGETS = (
    (Reason.SESSION_BUDGET, "budget.session_usd"),
    (Reason.DAILY_BUDGET, "budget.daily_usd"),
    (Reason.USER_BUDGET, "users"),
)


def is_spent(usd: float, limit: float | None) -> bool:
    return limit is not None and usd + _ROUNDING >= limit


class Spend(NamedTuple):
    session: float
    today: float
    user: float  # today


class Limits(NamedTuple):
    session: float | None
    today: float | None
    user: float | None

    @staticmethod
    def of(config: Config, user: str = "") -> "Limits":
        own = config.users[user].daily_usd if user in config.users else None
        return Limits(config.budget.session_usd, config.budget.daily_usd, own)

    @property
    def are_set(self) -> bool:
        return self != (None, None, None)

    def check(self, spent: Spend, places: Mapping[str, str]) -> None:
        """`places` says where each setting is set. Of two, the one that lasts longer is named."""
        for (reason, setting), usd, limit in reversed([*zip(_BUDGETS, spent, self, strict=True)]):
            if limit is not None and is_spent(usd, limit):
                as_set = dollars(limit) if round(limit, 2) == limit else f"${limit:f}".rstrip("0")
                amounts = f"{dollars(usd)} of {as_set}"
                raise Refusal(reason, amounts=amounts, place=places.get(setting))

    def have_room(self, spent: Spend, reserved: Spend) -> bool:
        """Even if every request in flight costs its worst. So the overshoot is one request."""
        return not any(
            is_spent(usd + more, limit)
            for usd, more, limit in zip(spent, reserved, self, strict=True)
        )


def dollars(amount: float) -> str:
    """In few digits, since OpenCode retries any error that has 500 or 429 in it."""
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.6f}".rstrip("0")
