"""What a request cost, and whether another may be sent."""

from typing import NamedTuple

from proxy.config import Budget
from proxy.conversation import Served, Usage
from proxy.policy.routing.routes import Target
from proxy.reasons import Reason, Refusal

_BYTES_PER_TOKEN = 4
# USD a token where the catalogue has no price: a mid-priced frontier model.
_INPUT_USD, _OUTPUT_USD = 3e-6, 15e-6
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


def estimate(served: Served, target: Target, request_bytes: int) -> float:
    """The cost of a reply that reported none, at the dearest endpoint that may have served it."""
    endpoints, usage = target.endpoints, served.usage or Usage()
    window = max((e.context_length for e in endpoints if e.context_length), default=request_bytes)
    tokens_in = usage.input or min(request_bytes / _BYTES_PER_TOKEN, window)
    tokens_out = max(usage.output, served.characters / _BYTES_PER_TOKEN)
    usd_in = max((e.input_usd for e in endpoints if e.input_usd is not None), default=_INPUT_USD)
    usd_out = max(
        (e.output_usd for e in endpoints if e.output_usd is not None), default=_OUTPUT_USD
    )
    return tokens_in * usd_in + tokens_out * usd_out
