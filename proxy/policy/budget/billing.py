"""What a request may cost, and what it did. Where nobody says, the guess errs on the dear side."""

from enum import Enum, auto
from typing import NamedTuple

from proxy.conversation import Served, Usage
from proxy.policy.routing.routes import Target

_BYTES_PER_TOKEN = 4
# Where the catalogue does not say: a mid-priced frontier model.
_INPUT_USD, _OUTPUT_USD = 3e-6, 15e-6  # a token
_LONGEST_OUTPUT = 128_000


class Fate(Enum):
    """What became of a request that was sent."""

    ACCEPTED = auto()
    ABANDONED = auto()  # by us or the client, while it waited: the model may have gone on
    FAILED = auto()  # with an error event, under a status of 200
    DECLINED = auto()  # with an error status, or by closing the connection


class Charge(NamedTuple):
    usd: float
    estimated: bool = False


def charge(fate: Fate, served: Served, target: Target, request_bytes: int) -> Charge:
    if served.usage and served.usage.cost is not None:
        return Charge(served.usage.cost)
    did_no_work = fate is Fate.FAILED and not (served.characters or served.usage)
    if target.own_server or fate is Fate.DECLINED or did_no_work:
        return Charge(0)
    return Charge(estimate(served, target, request_bytes), estimated=True)


def estimate(served: Served, target: Target, request_bytes: int) -> float:
    """The cost of a reply that reported none."""
    usage = served.usage or Usage()
    tokens_in = usage.input or _within_window(target, request_bytes / _BYTES_PER_TOKEN)
    tokens_out = max(usage.output, served.characters / _BYTES_PER_TOKEN)
    return _at_dearest_endpoint(target, tokens_in, tokens_out)


def worst_case(target: Target, request_bytes: int, output_limit: int | None) -> float:
    """No token is shorter than a byte, and no reply is longer than its limit or the window."""
    if target.own_server:
        return 0
    longest = target.ceiling.longest_output or _LONGEST_OUTPUT
    tokens_out = min(output_limit or longest, longest)
    return _at_dearest_endpoint(target, _within_window(target, request_bytes), tokens_out)


def _within_window(target: Target, tokens: float) -> float:
    return min(tokens, target.ceiling.context_length or tokens)


def _at_dearest_endpoint(target: Target, tokens_in: float, tokens_out: float) -> float:
    ceiling = target.ceiling
    usd_in = _INPUT_USD if ceiling.input_usd is None else ceiling.input_usd
    usd_out = _OUTPUT_USD if ceiling.output_usd is None else ceiling.output_usd
    return tokens_in * usd_in + tokens_out * usd_out
