"""Writes to the ledger off the event loop, and outlives its failures.

One thread does all the work, in order, so a budget check sees every record added before it.
"""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import orjson

from proxy.files import write_whole
from proxy.ledger import Record, writing
from proxy.ledger.database import Database, LedgerError, adding_up
from proxy.ledger.log import log
from proxy.ledger.store import LedgerStore
from proxy.ledger.writing import BudgetUsage, Pruning
from proxy.reasons import Reason, Refusal
from proxy.routing.budget import Spend

MAX_WAITING_RECORDS = 20_000
_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 1000
PATIENCE_SECONDS = 3  # for a database that is restarting
_RETRY_SECONDS = 0.1
MAINTENANCE_SECONDS = 2
_LOCK_SECONDS = 0.5  # to wait for another writer
_SLOW_FAILURE_SECONDS = 0.2

T = TypeVar("T")
Fits = Callable[[BudgetUsage], bool]


class Ledger:
    def __init__(self, store: LedgerStore, retention_days: int) -> None:
        self.store = store
        self.failure: LedgerError | None = None
        self._retention = Pruning(retention_days)
        self.on_prune: Callable[[str], None] = lambda first_day: None
        self._writer = secrets.token_hex(8)
        self._waiting: deque[Record] = deque()
        self._batch: list[Record] = []  # kept until it is known to be in, and never written twice
        self._batch_id, self._lost = "", 0
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._timer: asyncio.TimerHandle | None = None
        self._maintenance: asyncio.Task[None] | None = None
        self._db: Database | None = None
        self._retry_at = 0.0

    @property
    def problem(self) -> str | None:
        return str(self.failure) if self.failure else None

    def start(self) -> None:
        self._maintenance = asyncio.create_task(self._maintenance_loop())

    def add(self, record: Record) -> None:
        record.is_finished = True
        if record.reservation or len(self._waiting) + len(self._batch) < MAX_WAITING_RECORDS:
            self._waiting.append(record)
        else:
            self._lost += 1
        if self._maintenance and record.reservation:  # others may be waiting for it to be settled
            self._flush_now()
        elif self._maintenance and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._flush_now)

    async def spend(self, record: Record) -> Spend:
        """Of this record's session, user and day. Raises Refusal if the ledger cannot say."""
        return (await self._answer(lambda db: writing.usage(db, record, time.time()))).spent

    async def reserve(self, record: Record, usd: float, fits: Fits) -> bool:
        """`fits` decides while no other process can write. Raises Refusal."""

        def attempt(db: Database) -> bool:
            if record.is_finished:  # its client has hung up, so nothing would ever settle this
                return False
            with db.transaction():
                writing.release(db, [record.reservation])  # an earlier one, if it is judged again
                record.time = time.time()
                if is_admitted := fits(standing := writing.usage(db, record, record.time)):
                    record.reservation = record.reservation or secrets.token_hex(12)
                    writing.reserve(db, self._writer, record, standing.root, usd)
            return is_admitted

        return await self._answer(attempt, PATIENCE_SECONDS)

    async def acknowledge(self, reader: str, seen: float) -> None:
        """Raises Refusal."""
        row = reader, min(time.time(), max(0, seen))
        await self._answer(lambda db: db.execute(adding_up("readers"), row))

    async def flush(self) -> None:
        with suppress(Refusal):
            await self._answer(lambda db: None)

    async def close(self) -> None:
        if self._maintenance:
            self._maintenance.cancel()
        if self._timer:
            self._timer.cancel()
        self._maintenance, self._retry_at = None, 0
        if self._db or self._waiting or self._batch:
            await self.flush()
        self._thread.submit(self._disconnect)
        self._thread.shutdown()
        for batch, records in (self._batch_id, self._batch), (self._writer, self._waiting):
            try:
                file = self.store.file.with_name(f"ledger-waiting-{batch}.json")
                if records:
                    write_whole(file, orjson.dumps(list(map(writing.row_of, records))))
            except OSError:
                self._lost += len(records)
        if self._lost:
            log.error("%d records could not be written to the ledger", self._lost)

    def _flush_now(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if not self.failure:  # else it is tried again in good time
            self._thread.submit(self._write_then, lambda db: None)

    async def _maintenance_loop(self) -> None:
        while True:
            is_done = True
            with suppress(Refusal):
                is_done = await self._answer(self._upkeep)
            await asyncio.sleep(MAINTENANCE_SECONDS if is_done else _BATCH_SECONDS / 5)

    async def _answer(self, query: Callable[[Database], T], patience_seconds: float = 0) -> T:
        deadline = time.monotonic() + patience_seconds
        while True:
            try:
                return await asyncio.wrap_future(self._thread.submit(self._write_then, query))
            except LedgerError as error:
                if error.reason is not Reason.LEDGER_UNREACHABLE or time.monotonic() > deadline:
                    problem = f"The cause: {error}"
                    raise Refusal(error.reason, problem=problem, fix=self.store.fix) from None
            await asyncio.sleep(_RETRY_SECONDS)

    # The rest runs on the ledger's thread.

    def _upkeep(self, db: Database) -> bool:
        """A little at a time. Whether there is no more to do."""
        if db.value("SELECT count(*) FROM in_flight WHERE lost = 0"):
            with db.transaction():
                writing.renew_and_expire(db, self._writer)
        return self._retention.prune_some(db, self.on_prune)

    def _write_then(self, query: Callable[[Database], T]) -> T:
        began = time.monotonic()
        if self.failure and began < self._retry_at:  # or each in the queue would wait as long
            raise self.failure.with_traceback(None)
        try:
            if self._db and not self._db.is_current():
                self._disconnect()
            db = self._db or self._connect()
            while self._batch or self._waiting:
                self._write(db)
            answer = query(db)
        except LedgerError as error:
            self._failed(error, time.monotonic() - began)
            raise
        if self.failure:
            log.warning("the ledger works again; %d records were lost", self._lost)
            self.failure, self._lost = None, 0
        return answer

    def _connect(self) -> Database:
        db = self._db = self.store.connect(_LOCK_SECONDS)
        for file in self.store.waiting_files():
            with suppress(OSError, ValueError):  # another process was quicker
                with db.transaction():
                    batch = file.stem.split("-")[-1]
                    writing.write_once(db, orjson.loads(file.read_bytes()), batch)
                file.unlink()
        return db

    def _write(self, db: Database) -> None:
        if not self._batch:
            self._batch_id, size = secrets.token_hex(4), min(len(self._waiting), _LARGEST_BATCH)
            self._batch = [self._waiting.popleft() for _ in range(size)]
        with db.transaction():
            writing.write_once(db, list(map(writing.row_of, self._batch)), self._batch_id)
        self._batch = []

    def _failed(self, error: LedgerError, seconds: float) -> None:
        if error.reason is not Reason.LEDGER_BUSY or any(self.store.waiting_files()):
            self._disconnect()  # opened afresh next time, in case a damaged file is moved away
        if self.failure is None:
            log.error("the ledger %s cannot be written, and is left alone: %s", self.store, error)
        self.failure = error
        self._retry_at = time.monotonic() + seconds if seconds > _SLOW_FAILURE_SECONDS else 0

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None
