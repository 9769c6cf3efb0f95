"""The ledger in PostgreSQL, which many proxies can share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from proxy.conversation import Json
from proxy.records import schema
from proxy.records.database import Database, LedgerError

_MARK_THE_VERSION = (
    f"CREATE TABLE IF NOT EXISTS zdrgate_schema AS SELECT {schema.VERSION} AS version"
)
_LOCK = int.from_bytes(b"zdrgate")
# A database that goes silent must not hold a request for minutes.
_QUICK_TO_NOTICE = {
    "connect_timeout": 2,
    "tcp_user_timeout": 3000,
    "keepalives_idle": 3,
    "keepalives_interval": 1,
}


class Postgres(Database):
    # With one writer at a time, IDs are committed in order, which `totals` relies on.
    _begin = f"BEGIN; SELECT pg_advisory_xact_lock({_LOCK})"

    def __init__(self, url: str, wait_seconds: float) -> None:
        try:
            options: Json = _QUICK_TO_NOTICE | conninfo_to_dict(url)
        except psycopg.Error:
            raise LedgerError("ledger.url is not a valid PostgreSQL URL") from None
        self._password = str(options.get("password") or "")
        with self._translated():
            self._db = psycopg.connect(autocommit=True, **options)
        try:
            self.execute(f"SET lock_timeout = {int(wait_seconds * 1000)}")
            self.execute("SET idle_in_transaction_session_timeout = 10000")  # if we are frozen
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def _prepare(self) -> None:
        if not self.value("SELECT to_regclass('zdrgate_schema')"):
            with self.transaction():
                for statement in schema.statements(serial="BIGINT PRIMARY KEY", compact=""):
                    self.execute(statement)
                self.execute(_MARK_THE_VERSION)
        if (version := self.value("SELECT version FROM zdrgate_schema")) != schema.VERSION:
            raise LedgerError(f"its schema is version {version}, not {schema.VERSION}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            cause = cause.replace(self._password, "***") if self._password else cause
            raise LedgerError(
                cause, is_busy=isinstance(error, psycopg.errors.LockNotAvailable)
            ) from None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._translated():
            cursor = self._db.execute(sql.replace("?", "%s"), parameters or None)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        if len(rows := list(rows)) == 1:
            self.execute(sql, rows[0])
        elif rows:
            with self._translated():
                self._db.cursor().executemany(sql.replace("?", "%s"), rows)

    def named_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Json]:
        with self._translated():
            cursor = self._db.cursor(row_factory=dict_row)
            return cursor.execute(sql.replace("?", "%s"), parameters or None).fetchall()

    def close(self) -> None:
        self._db.close()
