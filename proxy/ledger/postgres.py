"""The ledger in PostgreSQL, which many proxies can share.

Nothing rests on the server's defaults, or on state that outlasts a transaction, since a pooler such
as PgBouncer may give each transaction another connection.
"""

import os
import re
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from threading import Event, Thread
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from proxy import Json
from proxy.ledger.database import VERSION, Database, LedgerError
from proxy.ledger.migration import migrate
from proxy.reasons import Reason

_LOCK = int.from_bytes(b"zdrgate")
# A database that goes silent must not hold a request for minutes.
_QUICK_TO_NOTICE = {"connect_timeout": 2, "tcp_user_timeout": 3000}
_QUICK_TO_NOTICE |= {"keepalives_idle": 3, "keepalives_interval": 1}
_ANSWER_SECONDS = 4  # for one statement, or three times the wait for a lock if that is longer
_NO_RETRY_CURES = re.compile(
    r"authentication|does not exist|pg_hba|certificate"
    r"|no password|SSL was required|permission denied"
)


class _Watchdog:
    """A server that is paused keeps its connection alive, so only a clock can tell."""

    def __init__(self, descriptor: int, seconds: float) -> None:
        self.asked_at: float | None = None
        self.timed_out = False
        self.is_done = Event()
        connection = socket.socket(fileno=os.dup(descriptor))
        Thread(target=self._watch, args=(connection, seconds), daemon=True).start()

    def _watch(self, connection: socket.socket, seconds: float) -> None:
        with connection, suppress(OSError):
            while not self.is_done.wait(seconds / 8):
                if (asked_at := self.asked_at) and time.monotonic() - asked_at > seconds:
                    self.timed_out = True
                    connection.shutdown(socket.SHUT_RDWR)


class Postgres(Database):
    def __init__(self, url: str, wait_seconds: float) -> None:
        # Only at this isolation level does a transaction see what was committed while it waited.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f" SET LOCAL lock_timeout = {int(wait_seconds * 1000)};"
            " SET LOCAL idle_in_transaction_session_timeout = 10000;"  # if we are frozen
            f" SELECT pg_advisory_xact_lock({_LOCK})"
        )
        try:
            options: Json = _QUICK_TO_NOTICE | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.Error:
            raise LedgerError("ledger.url is not a valid PostgreSQL URL") from None
        self._password = str(options.get("password") or "")
        try:
            self._db = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            raise self._translated(error) from None
        encoding = self._db.info.parameter_status("server_encoding")
        self._holds_any_text = encoding in ("UTF8", "SQL_ASCII")
        self._watchdog = _Watchdog(self._db.fileno(), max(_ANSWER_SECONDS, 3 * wait_seconds))
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        with self.transaction() if self._version() < VERSION else nullcontext():
            if (version := self._version()) > VERSION:
                raise LedgerError(f"its schema is version {version}, not {VERSION}")
            if version < VERSION:  # or another was quicker
                migrate(self, self._tables if version else set())
                self.execute("DROP TABLE IF EXISTS zdrgate_schema")
                self.execute(f"CREATE TABLE zdrgate_schema AS SELECT {VERSION} AS version")

    def _version(self) -> int:
        names = self.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        self._tables = {name for (name,) in names}
        is_ours = "zdrgate_schema" in self._tables
        return int(self.value("SELECT version FROM zdrgate_schema")) if is_ours else 0

    def _translated(self, error: psycopg.Error) -> LedgerError:
        cause = str(error).partition("\n")[0]
        cause = cause.replace(self._password, "***") if self._password else cause
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return LedgerError(cause, Reason.LEDGER_BUSY)
        # With no code, the connection has failed. The classes are for lost ones and for shutdowns.
        is_lost = (error.sqlstate or "08").startswith(("08", "57", "53300", "25P03", "40"))
        may_return = is_lost and not _NO_RETRY_CURES.search(cause)
        return LedgerError(cause, Reason.LEDGER_UNREACHABLE if may_return else Reason.LEDGER_FAILED)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        self._watchdog.asked_at = time.monotonic()
        try:
            yield
        except psycopg.Error as error:
            if self._watchdog.timed_out:
                raise LedgerError("it did not answer in time", Reason.LEDGER_UNREACHABLE) from None
            raise self._translated(error) from None
        finally:
            self._watchdog.asked_at = None

    def _storable(self, row: Sequence[Any]) -> Sequence[Any]:
        """One name that the database cannot encode would hold up every record behind it."""
        if self._holds_any_text:
            return row
        return [
            v.encode("ascii", "backslashreplace").decode() if type(v) is str else v for v in row
        ]

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._asking():
            cursor = self._db.execute(sql.replace("?", "%s"), self._storable(parameters) or None)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        if len(rows := list(rows)) == 1:
            self.execute(sql, rows[0])
        elif rows:
            with self._asking():
                self._db.cursor().executemany(sql.replace("?", "%s"), map(self._storable, rows))

    def named_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Json]:
        with self._asking():
            cursor = self._db.cursor(row_factory=dict_row)
            cursor.execute(sql.replace("?", "%s"), self._storable(parameters) or None)
            return cursor.fetchall()

    def close(self) -> None:
        self._watchdog.is_done.set()
        self._db.close()
