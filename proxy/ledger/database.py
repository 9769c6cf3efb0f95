"""The ledger's tables, in SQL that SQLite and PostgreSQL both take, and a connection."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from proxy import Json
from proxy.conversation import TOKEN_TYPES
from proxy.ledger import InForce
from proxy.reasons import Reason

VERSION = 3
# What the totals are kept by. But for the hour and the provider, little of it changes in a session.
_OF_A_SESSION = "day hour root session username project route model served_by".split()
KEYS = (*_OF_A_SESSION, *InForce._fields)
COUNTS = ("requests", "zdr", "own_server", "refused", "succeeded", "unlisted", *TOKEN_TYPES)
SUMS = (*COUNTS, "cost_usd", "estimated_usd")
_OF_A_RECORD = """
    time kind client asked provider privacy status upstream_status outcome cost estimated
    interventions batch
""".split()
COLUMNS = ("id", *KEYS, *_OF_A_RECORD, *TOKEN_TYPES)
# Each table's key, and its other columns
_TABLES: dict[str, tuple[Sequence[str], Sequence[str]]] = {
    "records": (["id"], COLUMNS[1:]),
    "totals": (KEYS, [*SUMS, "last_seen"]),
    "reasons": (
        [*KEYS, "reason", "action", "subject", "status"],
        ["requests", "times", "last_seen"],
    ),
    "in_flight": (
        ["token"],
        """writer session root username project project_key entries model cost time expires
        lost""".split(),
    ),
    "readers": (["username"], ["seen"]),  # up to when each has seen the breaches
}
_INDEXES = "records:time records:root,id totals:root totals:session reasons:action,last_seen"
_WHOLE_NUMBERS = (*COUNTS, "id", "status", "upstream_status", "estimated", "hour", "times", "lost")
_TYPES = dict.fromkeys(_WHOLE_NUMBERS, "BIGINT")
_TYPES |= dict.fromkeys("time cost cost_usd estimated_usd seen last_seen expires".split(), "FLOAT8")


def statements(compact: str) -> Iterator[str]:
    for name, (key, others) in _TABLES.items():
        columns = ", ".join(f"{c} {_TYPES.get(c, 'TEXT')} NOT NULL" for c in (*key, *others))
        yield f"CREATE TABLE {name} ({columns}, PRIMARY KEY ({', '.join(key)})) {compact}"
    for number, (name, _, columns) in enumerate(each.partition(":") for each in _INDEXES.split()):
        yield f"CREATE INDEX {name}_{number} ON {name} ({columns})"


def inserting(table: str) -> str:
    return f"INSERT INTO {table} VALUES ({', '.join('?' * sum(map(len, _TABLES[table])))})"


def adding_up(table: str) -> str:
    """Where a row has that key already, its last column is a time, and the others are sums."""
    key, (*sums, seen) = _TABLES[table]
    changes = [f"{name} = {table}.{name} + excluded.{name}" for name in sums]
    old, new = f"{table}.{seen}", f"excluded.{seen}"
    changes.append(f"{seen} = CASE WHEN {new} > {old} THEN {new} ELSE {old} END")
    return f"{inserting(table)} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {', '.join(changes)}"


class LedgerError(Exception):
    """Its text names the cause, and never a password."""

    def __init__(self, cause: str, reason: Reason = Reason.LEDGER_FAILED) -> None:
        super().__init__(cause)
        self.reason = reason  # for which a request that needs the ledger is refused


class Database(ABC):
    """SQL is written with `?` for its parameters. Every failure is a LedgerError."""

    _begin: str  # takes the one lock that all writers share
    compact = ""  # how to ask for a table that is stored by its key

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

    def erase_what_is_deleted(self) -> None:
        self.execute("VACUUM")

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
