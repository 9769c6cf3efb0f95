"""Hands each finished record to the metrics, the ledger and the log."""

import time
from collections.abc import Callable

from cachetools import TTLCache
from xxhash import xxh3_64_intdigest

from proxy.records.ledger import Ledger
from proxy.records.log import RequestLog
from proxy.records.metrics import Metrics
from proxy.records.record import Record

_RECENT_BODIES, _RECENT_SECONDS = 1024, 600


class Recorder:
    def __init__(self, ledger: Ledger, project: str = "", **of_the_run: str) -> None:
        """`project` is given if every request is from one, with what holds for all of them."""
        self._project, self._of_the_run = project, of_the_run
        self.ledger = ledger
        self.metrics = Metrics()
        self.listeners: list[Callable[[Record], None]] = [
            self.metrics.add,
            ledger.add,
            RequestLog().add,
        ]
        self.last_activity = time.monotonic()  # of any request or reply
        self._recent: TTLCache[int, None] = TTLCache(_RECENT_BODIES, _RECENT_SECONDS)
        self.metrics.gauge(
            "ledger_healthy", "Whether the ledger can be written", lambda: not ledger.problem
        )

    def add(self, record: Record) -> None:
        record.project = self._project or record.project
        record.in_force = record.in_force._replace(**self._of_the_run)
        for listener in self.listeners:
            listener(record)

    def is_repeat(self, body: bytes | bytearray) -> bool:
        """Whether a request is the same as a recent one."""
        digest = xxh3_64_intdigest(body)
        was_seen = digest in self._recent
        self._recent[digest] = None
        return was_seen
