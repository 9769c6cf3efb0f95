"""Lets a request go once its worst case fits the budgets, beside all that is in flight."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from cachetools import LRUCache

from proxy.ledger import Record
from proxy.ledger.writer import Ledger
from proxy.ledger.writing import BudgetUsage
from proxy.reasons import Reason, Refusal
from proxy.routing.budget import Limits, dollars, is_spent
from proxy.routing.request import Rules
from proxy.server import Addon


class RunBudget:
    """`run --budget`: a limit for the life of this process. It needs no ledger."""

    def __init__(self, limit: float | None) -> None:
        self.limit, self.spent = limit, 0.0
        self._reserved: dict[int, float] = {}  # the worst case of each request in flight
        self._settled = asyncio.Event()

    async def reserve(self, record: Record, worst_case_usd: float) -> None:
        """Waits while those in flight may use up the rest. Raises Refusal."""
        self._reserved.pop(id(record), None)
        while self.limit is not None:
            if is_spent(self.spent, self.limit):
                amounts = f"{dollars(self.spent)} of {dollars(self.limit)}"
                raise Refusal(Reason.RUN_BUDGET, amounts=amounts)
            if not is_spent(self.spent + sum(self._reserved.values()), self.limit):
                self._reserved[id(record)] = worst_case_usd
                return
            await self._settled.wait()

    def settle(self, record: Record) -> None:
        self.spent += record.cost
        if self._reserved.pop(id(record), None) is not None:
            self._settled.set()
            self._settled = asyncio.Event()


_LOOK_AGAIN_SECONDS = 0.1  # since another process's request ends without telling us
_MAX_MODELS = 1024


class Budget(Addon):
    def __init__(self, ledger: Ledger, rules: Callable[[], Rules], run_usd: float | None) -> None:
        self.of_the_run = RunBudget(run_usd)
        self._ledger, self._rules = ledger, rules
        self._has_charged: LRUCache[str, bool] = LRUCache(_MAX_MODELS)
        self._settled = asyncio.Event()
        self._queues: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()

    def on_record(self, record: Record) -> None:
        self.of_the_run.settle(record)
        if record.cost:
            self._has_charged[record.model] = True
        if record.reservation:
            self._settled.set()
            self._settled = asyncio.Event()

    async def reserve(self, record: Record, worst_case_usd: float, rules: Rules) -> None:
        """Sets the record's time, and so the day that pays. Raises Refusal if a budget is spent."""
        record.time = time.time()
        # A server of the user's own is free, unless it says otherwise, as a gateway may.
        is_free = not (worst_case_usd or record.model in self._has_charged)
        if is_free:
            return
        if self.of_the_run.limit is not None:
            await self._in_good_time(self.of_the_run.reserve(record, worst_case_usd))
        are_set = Limits.of(rules.config, record.user).are_set
        if are_set and not await self._try(record, worst_case_usd, rules):
            await self._in_good_time(self._wait_in_line(record, worst_case_usd, rules))

    async def _in_good_time(self, waiting: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(self._rules().config.server.stall_seconds):
                await waiting
        except TimeoutError:
            raise Refusal(Reason.BUDGET_RESERVED) from None

    async def _wait_in_line(self, record: Record, usd: float, rules: Rules) -> None:
        """Of those that wait for the same budgets, only the first asks the ledger.

        A reload may raise one. That ends the wait, and the request is judged again.
        """
        by_session, before = rules.config.budget.session_usd is not None, self._rules()
        line = record.user, record.in_force.entries, (record.parent or record.session) * by_session
        async with self._queues.setdefault(line, asyncio.Lock()):
            while self._rules() is before and not await self._try(record, usd, rules):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), _LOOK_AGAIN_SECONDS)

    async def _try(self, record: Record, usd: float, rules: Rules) -> bool:
        limits = Limits.of(rules.config, record.user)

        def fits(standing: BudgetUsage) -> bool:
            limits.check(standing.spent, rules.places)
            return not usd or limits.have_room(standing.spent, standing.reserved)

        return await self._ledger.reserve(record, usd, fits)
