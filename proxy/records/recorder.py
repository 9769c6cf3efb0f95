"""Hands each finished record to the metrics, the ledger and the log."""

import time
from collections.abc import Callable

from xxhash import xxh3_64_intdigest

from proxy.policy.shared_cache import SharedCache
from proxy.records.ledger import Ledger
from proxy.records.log import RequestLog
from proxy.records.metrics import Metrics
from proxy.records.record import Record

_RECENT_BODIES, _RECENT_SECONDS = 1024, 600


class Recorder:
    def __init__(self, ledger: Ledger, project: str = "") -> None:
        """`project` is given if every request is from one."""
        self._project = project
        self.ledger = ledger
        self.metrics = Metrics()
        self.listeners: list[Callable[[Record], None]] = [
            self.metrics.add,
            ledger.add,
            RequestLog().add,
        ]
        self.last_activity = time.monotonic()  # of any request or reply
        self._last_seen: SharedCache[int, float] = SharedCache(_RECENT_BODIES)
        self.metrics.gauge(
            "ledger_healthy", "Whether the ledger can be written", lambda: not ledger.problem
        )

    def add(self, record: Record) -> None:
        record.project = self._project or record.project
        for listener in self.listeners:
            listener(record)

    def is_repeat(self, body: bytes | bytearray) -> bool:
        """Whether a request is the same as a recent one."""
        key, now = xxh3_64_intdigest(body), time.monotonic()
        before, self._last_seen[key] = self._last_seen.get(key), now
        return before is not None and now - before < _RECENT_SECONDS
