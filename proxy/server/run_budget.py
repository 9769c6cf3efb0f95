"""`run --budget`: a limit for the life of this process. It needs no ledger."""

import asyncio

from proxy.policy.budget.limits import dollars, is_spent
from proxy.reasons import Reason, Refusal
from proxy.records.record import Record


class RunBudget:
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
