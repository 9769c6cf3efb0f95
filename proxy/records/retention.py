"""Pruning old rows, without believing a clock that has jumped ahead."""

import time

from proxy.records import writing
from proxy.records.database import Database
from proxy.records.writing import DAY_SECONDS

PRUNE_EVERY_SECONDS = 3600
_AT_ONCE = 5000  # rows


class Pruning:
    def __init__(self, days: int) -> None:
        self._seconds = days * DAY_SECONDS
        self._started, self._clock_at_start = time.monotonic(), time.time()
        self._due: float | None = None

    def prune_some(self, db: Database) -> bool:
        """Whether there is no more to do for now."""
        elapsed = time.monotonic() - self._started
        oldest = max(min(time.time(), self._clock_at_start + elapsed) - self._seconds, DAY_SECONDS)
        if self._due is None:
            # If every earlier row would go, the clock may have been wrong from the start.
            newest = db.value("SELECT max(time) FROM requests WHERE time < ?", self._clock_at_start)
            self._due = DAY_SECONDS if newest and newest < oldest else 0
        if not self._seconds or elapsed < self._due:
            return True
        with db.transaction():
            is_done = writing.prune(db, oldest, _AT_ONCE)
        self._due = elapsed + PRUNE_EVERY_SECONDS if is_done else 0
        return is_done
