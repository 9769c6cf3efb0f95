"""Lets a request go once its worst case fits the budgets, beside all that is in flight."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from proxy.core.rules import Rules
from proxy.policy.budget.limits import Limits
from proxy.reasons import Reason, Refusal
from proxy.records.ledger import Ledger
from proxy.records.record import Record
from proxy.records.reservations import Standing
from proxy.server.addon import Addon

_LOOK_AGAIN_SECONDS = 0.1  # since another process's request ends without telling us


class Budget(Addon):
    def __init__(self, ledger: Ledger, rules: Callable[[], Rules]) -> None:
        self._ledger, self._rules = ledger, rules
        self._settled = asyncio.Event()
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def on_record(self, record: Record) -> None:
        if record.reservation:
            self._settled.set()
            self._settled = asyncio.Event()

    async def reserve(self, record: Record, worst_case_usd: float) -> None:
        """Raises Refusal if a budget is spent."""
        rules = self._rules()
        if not (limits := Limits.of(rules.config, record.user)).are_set:
            return
        if not worst_case_usd:
            limits.check(await self._ledger.spend(record), rules.places)
        elif not await self._try(record, worst_case_usd):
            try:
                async with asyncio.timeout(rules.config.server.stall_seconds):
                    await self._wait_in_line(record, worst_case_usd)
            except TimeoutError:
                raise Refusal(Reason.BUDGET_RESERVED) from None

    async def _wait_in_line(self, record: Record, usd: float) -> None:
        """Of those that wait for the same budgets, only the first asks the ledger."""
        by_session = self._rules().config.budget.session_usd is not None
        line = (record.parent or record.session) if by_session else record.user
        async with self._queues.setdefault(line, asyncio.Lock()):
            while not await self._try(record, usd):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), _LOOK_AGAIN_SECONDS)

    async def _try(self, record: Record, usd: float) -> bool:
        rules = self._rules()  # a budget may be raised while a request waits
        limits = Limits.of(rules.config, record.user)

        def fits(standing: Standing) -> bool:
            limits.check(standing.spent, rules.places)
            return limits.have_room(standing.spent, standing.reserved)

        return await self._ledger.reserve(record, usd, fits)
