"""What a request may cost, what it did, and whether another may be sent.

Where nobody says what something cost, the guess errs on the dear side.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from proxy.config import Config, ModelPrice
from proxy.conversation import Served, Usage
from proxy.reasons import Reason, Refusal

_BYTES_PER_TOKEN = 4


class Price(NamedTuple):
    """In dollars a token. Where nobody says, they are a mid-priced frontier model's."""

    input: float = 3e-6
    output: float = 15e-6
    cache_write: float = 0  # of an input token that is also cached, where that costs more
    request: float = 0  # for each
    from_tokens: int = 0  # the length of prompt from which it applies
    cache_read: float | None = None  # where that is known to cost less


class Tariff(NamedTuple):
    prices: tuple[Price, ...] = (Price(),)  # any of them may be the one that is charged
    context_length: float = math.inf
    longest_output: float = 128_000
    is_free: bool = False

    def usd(self, tokens_in: float, tokens_out: float, cached: float, recalled: float = 0) -> float:
        """At the dearest price. Of the input, `cached` goes into a cache; `recalled` came out."""
        return max(
            (tokens_in - cached - recalled) * price.input
            + recalled * (price.input if price.cache_read is None else price.cache_read)
            + cached * max(price.input, price.cache_write)
            + tokens_out * price.output
            + price.request
            for price in self.prices
            if tokens_in >= price.from_tokens
        )


FREE = Tariff((Price(0, 0),), is_free=True)


def agreed_tariff(price: ModelPrice) -> Tariff:
    read = None if price.cache_read is None else price.cache_read / 1e6
    write = (price.cache_write or 0) / 1e6
    each = Price(price.input / 1e6, price.output / 1e6, write, cache_read=read)
    return Tariff((each,), price.context or math.inf)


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
    cached = min(usage.cache_write, tokens_in) if usage.input else tokens_in
    recalled = min(usage.cache_read, tokens_in - cached)
    return Charge(tariff.usd(tokens_in, tokens_out, cached, recalled), estimated=True)


def worst_case(tariff: Tariff, request_bytes: int, output_limit: int | None) -> float:
    """No token is shorter than a byte, and no reply is longer than its limit or the window."""
    tokens_out = min(output_limit or math.inf, tariff.longest_output)
    tokens_in = min(request_bytes, tariff.context_length)
    return tariff.usd(tokens_in, tokens_out, cached=tokens_in)


_ROUNDING = 1e-9
_REASONS = (Reason.SESSION_BUDGET, Reason.DAILY_BUDGET, Reason.USER_BUDGET)


def is_spent(usd: float, limit: float | None) -> bool:
    return limit is not None and usd + _ROUNDING >= limit


class Spend(NamedTuple):
    session: float
    today: float
    user: float  # today
    entries: tuple[float, ...] = ()  # today, under each entry of `projects` that holds

    @property
    def amounts(self) -> tuple[float, ...]:
        return self.session, self.today, self.user, *self.entries


class Limit(NamedTuple):
    reason: Reason
    usd: float | None
    entry: str | None = None


class Limits(tuple[Limit, ...]):
    """One for each amount of a `Spend`."""

    @staticmethod
    def of(config: Config, user: str = "") -> "Limits":
        own = config.users[user].daily_usd if user in config.users else None
        usual = map(Limit, _REASONS, (config.budget.session_usd, config.budget.daily_usd, own))
        daily = {name: config.projects[name].budget.daily_usd for name in config.entries}
        return Limits([*usual, *(Limit(Reason.PROJECT_BUDGET, daily[e], e) for e in daily)])

    @property
    def are_set(self) -> bool:
        return any(each.usd is not None for each in self)

    def check(self, spent: Spend, places: Mapping[str, str]) -> None:
        """`places` says where each is set. Of two, the one that lasts longer is named."""
        for (reason, limit, entry), usd in reversed([*zip(self, spent.amounts, strict=True)]):
            if limit is not None and is_spent(usd, limit):
                as_set = dollars(limit) if round(limit, 2) == limit else f"${limit:f}".rstrip("0")
                amounts = f"{dollars(usd)} of {as_set}"
                raise Refusal(reason, amounts=amounts, place=places.get(reason), entry=entry)

    def have_room(self, spent: Spend, reserved: Spend) -> bool:
        """Even if every request in flight costs its worst. So the overshoot is one request."""
        at_worst = map(sum, zip(spent.amounts, reserved.amounts, strict=True))
        return not any(map(is_spent, at_worst, (each.usd for each in self)))


def dollars(amount: float) -> str:
    """In few digits, since OpenCode retries any error that has 500 or 429 in it."""
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.6f}".rstrip("0")
