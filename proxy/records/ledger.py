"""Writes records to the database off the event loop, and outlives its failures.

One thread does all the work, in order, so a budget check sees every record added before it.
"""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from proxy.policy.budget.limits import Spend
from proxy.reasons import Reason, Refusal
from proxy.records import database
from proxy.records.log import log
from proxy.records.record import Record

MAX_WAITING_RECORDS = 20_000
_BATCH_SECONDS = 0.25
_RETRY_SECONDS = 2
_PRUNE_SECONDS = 3600

T = TypeVar("T")


class Ledger:
    def __init__(self, state_dir: Path, retention_days: int, *, urgent: bool) -> None:
        """`urgent` writes each record at once, since other processes' budgets depend on it."""
        self.file = state_dir / database.FILE_NAME
        self.problem: str | None = None
        self._retention_days = retention_days
        self._delay = 0 if urgent else _BATCH_SECONDS
        self._waiting: deque[Record] = deque()
        self._lost = 0
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._timer: asyncio.TimerHandle | None = None
        self._db: sqlite3.Connection | None = None
        self._pruned = 0.0
        self._closed = False

    def start(self) -> None:
        self._flush_soon(0)

    def add(self, record: Record) -> None:
        if len(self._waiting) < MAX_WAITING_RECORDS:
            self._waiting.append(record)
        else:
            self._lost += 1
        self._flush_soon(_RETRY_SECONDS if self.problem else self._delay)

    async def spend(self, session: str, parent: str) -> Spend:
        """Raises Refusal if the ledger cannot say."""
        spend = await self._run(lambda db: database.spend(db, session, parent))
        if spend is None:
            raise Refusal(Reason.LEDGER_FAILED, problem=f"The cause: {self.problem}")
        return spend

    async def flush(self) -> None:
        await self._run(lambda db: None)

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        if self._db or self._waiting:
            await self.flush()
        if unwritten := len(self._waiting) + self._lost:
            log.error("%d records could not be written to the ledger", unwritten)
        self._thread.submit(self._disconnect)
        self._thread.shutdown()

    def _flush_soon(self, delay: float) -> None:
        if self._timer is None and not self._closed:
            self._timer = asyncio.get_running_loop().call_later(delay, self._flush_now)

    def _flush_now(self) -> None:
        self._timer = None
        self._run(lambda db: None).add_done_callback(self._retry_if_failed)

    def _retry_if_failed(self, flushed: object) -> None:
        if self.problem:
            self._flush_soon(_RETRY_SECONDS)

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _run(self, query: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T | None]":
        return asyncio.get_running_loop().run_in_executor(self._thread, self._write_then, query)

    def _write_then(self, query: Callable[[sqlite3.Connection], T]) -> T | None:
        batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            self._db = db = self._db or database.open_for_writing(self.file)
            if batch:
                database.write(db, batch)
                batch = []
            if self._retention_days and time.time() - self._pruned > _PRUNE_SECONDS:
                database.prune(db, self._retention_days)
                self._pruned = time.time()
            answer = query(db)
        except (sqlite3.Error, OSError) as error:
            self._waiting.extendleft(reversed(batch))
            self._disconnect()  # opened afresh next time, in case a damaged file is moved away
            problem = getattr(error, "strerror", None) or str(error)
            if self.problem is None:
                log.error(
                    "the ledger %s cannot be written, and is left as it is: %s", self.file, problem
                )
            self.problem = problem
            return None
        if self.problem:
            log.warning("the ledger works again; %d records were lost", self._lost)
            self.problem, self._lost = None, 0
        return answer
