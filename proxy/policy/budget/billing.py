"""What a request may cost, and what it did. Where nobody says, the guess errs on the dear side."""

import math
from enum import Enum, auto
from typing import NamedTuple

from proxy.conversation import Served, Usage

_BYTES_PER_TOKEN = 4


class Tariff(NamedTuple):
    """The defaults, for where nobody says, are those of a mid-priced frontier model."""

    input_usd: float = 3e-6  # a token
    output_usd: float = 15e-6
    context_length: float = math.inf
    longest_output: float = 128_000
    is_free: bool = False

    def usd(self, tokens_in: float, tokens_out: float) -> float:
        return tokens_in * self.input_usd + tokens_out * self.output_usd


FREE = Tariff(0, 0, is_free=True)


class Fate(Enum):
    """What became of a request that was sent."""

    ACCEPTED = auto()
    ABANDONED = auto()  # by us or the client, while it waited: the model may have gone on
    FAILED = auto()  # with an error event, under a status of 200
    DECLINED = auto()  # with an error status, or by closing the connection


class Charge(NamedTuple):
    usd: float
    estimated: bool = False


def charge(fate: Fate, served: Served, tariff: Tariff, request_bytes: int) -> Charge:
    usage = served.usage or Usage()
    if usage.cost is not None:
        return Charge(usage.cost)
    did_no_work = fate is Fate.FAILED and not (served.characters or served.usage)
    if tariff.is_free or fate is Fate.DECLINED or did_no_work:
        return Charge(0)
    tokens_in = usage.input or min(request_bytes / _BYTES_PER_TOKEN, tariff.context_length)
    tokens_out = max(usage.output, served.characters / _BYTES_PER_TOKEN)
    return Charge(tariff.usd(tokens_in, tokens_out), estimated=True)


def worst_case(tariff: Tariff, request_bytes: int, output_limit: int | None) -> float:
    """No token is shorter than a byte, and no reply is longer than its limit or the window."""
    tokens_out = min(output_limit or math.inf, tariff.longest_output)
    return tariff.usd(min(request_bytes, tariff.context_length), tokens_out)
