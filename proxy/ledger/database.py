"""The ledger's tables, in SQL that SQLite and PostgreSQL both take, and a connection."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from proxy.ledger import InForce
from proxy.lenient_json import Json
from proxy.reasons import Reason

VERSION = 2
NEWEST_TABLE = "by_standing"
_TEXT, _COUNT, _REAL = "TEXT NOT NULL", "BIGINT NOT NULL", "DOUBLE PRECISION NOT NULL"
REQUEST_COLUMNS = """
    time day session root kind asked model route provider privacy status outcome input output
    cache_read cache_write reasoning cost estimated interventions
""".split()
COUNTS = """
    requests zdr own_server refused succeeded unlisted input output cache_read cache_write reasoning
""".split()
SUMS = (*COUNTS, "cost_usd", "estimated_usd")
HOUR_KEYS = ("day", "hour", "username", "project", "model", "served_by")
SESSION_KEYS = ("day", "root", "username", "project", "served_by")
NOTE_KEYS = tuple("day root username project model served_by reason action subject status".split())
_WHOLE = "status estimated hour times first_id last_id request upstream_status batch upto".split()
_TYPES = dict.fromkeys([*COUNTS, *_WHOLE], _COUNT)
_TYPES |= dict.fromkeys("time cost cost_usd estimated_usd seen last_seen expires".split(), _REAL)


def _table(name: str, keys: tuple[str, ...], *others: str) -> str:
    columns = ", ".join(f"{column} {_TYPES.get(column, _TEXT)}" for column in (*keys, *others))
    key = f"PRIMARY KEY ({', '.join(keys)})"
    return f"CREATE TABLE IF NOT EXISTS {name} ({columns}, {key}) {{compact}}"


_TABLES = [
    "CREATE TABLE IF NOT EXISTS requests (id {serial}, "
    + ", ".join(f"{column} {_TYPES.get(column, _TEXT)}" for column in REQUEST_COLUMNS)
    + ")",
    "CREATE INDEX IF NOT EXISTS requests_by_time ON requests (time)",
    _table("details", ("request",), "username", "project", "client", "upstream_status"),
    # Running totals, so that a budget check stays quick. A root's cost includes its subagents'.
    _table("sessions", ("id",), "root", "cost", "seen"),
    _table("days", ("day",), "cost"),
    _table("user_days", ("username", "day"), "cost"),
    # What is in flight, and the processes that answer for it
    _table(
        "reservations", ("id",), *"writer root username project model cost time estimated".split()
    ),
    _table("writers", ("id",), "batch", "expires"),
    # The requests up to `folded.upto`, added up for reports
    _table("folded", ("id",), "upto"),
    "INSERT INTO folded VALUES ('requests', 0) ON CONFLICT DO NOTHING",
    _table("by_hour", HOUR_KEYS, *SUMS, "last_seen", "first_id", "last_id"),
    _table("by_session", SESSION_KEYS, *SUMS, "last_seen", "first_id", "last_id"),
    _table("notes", NOTE_KEYS, "requests", "times", "last_seen"),
    "CREATE INDEX IF NOT EXISTS notes_by_action ON notes (action, last_seen)",
    _table("acknowledged", ("username",), "seen"),  # up to when each reader has seen the breaches
    # What held when each request was sent. One that an older zdrgate wrote has no row.
    _table("standings", ("request",), *InForce._fields),
    _table(NEWEST_TABLE, ("day", "username", "standing"), "requests"),
]


def statements(*, serial: str, compact: str) -> list[str]:
    return [each.format(serial=serial, compact=compact) for each in _TABLES]


class LedgerError(Exception):
    """Its text names the cause, and never a password."""

    def __init__(self, cause: str, reason: Reason = Reason.LEDGER_FAILED) -> None:
        super().__init__(cause)
        self.reason = reason  # for which a request that needs the ledger is refused


class Database(ABC):
    """SQL is written with `?` for its parameters. Every failure is a LedgerError."""

    _begin: str  # takes the one lock that all writers share

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def named_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Json]: ...

    @abstractmethod
    def close(self) -> None: ...

    def is_current(self) -> bool:
        """Whether what is open is still the ledger."""
        return True

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.execute(sql, parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.execute(self._begin)
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(LedgerError):
                self.execute("ROLLBACK")
            raise
