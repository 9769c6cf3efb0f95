"""The ledger as a file in the state folder."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from proxy.conversation import Json
from proxy.reasons import Reason
from proxy.records import schema
from proxy.records.database import Database, LedgerError
from proxy.records.log import log

FILE_NAME = "ledger.sqlite3"
_CHECKED_UP_TO_BYTES = 16 * 2**20  # in a larger file, damage shows when it is met
_TABLES = schema.statements(serial="INTEGER PRIMARY KEY", compact="WITHOUT ROWID")


class Sqlite(Database):
    _begin = "BEGIN IMMEDIATE"

    def __init__(self, file: Path, wait_seconds: float) -> None:
        self._file = file
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not file.exists():  # closing any handle on it would drop this process's SQLite locks
                file.touch(mode=0o600)  # SQLite gives its side files the same mode
            self._db = sqlite3.connect(file, timeout=wait_seconds, isolation_level=None)
            self._facts = file.stat()
        except (sqlite3.Error, OSError) as error:
            raise _translated(error) from None
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def _prepare(self) -> None:
        [(version, tables)] = self.execute(
            "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        )
        if version > schema.VERSION or (tables and not version):
            raise LedgerError(f"its schema is version {version}, not {schema.VERSION}")
        is_small = self._facts.st_size <= _CHECKED_UP_TO_BYTES
        if is_small and self.value("PRAGMA quick_check(1)") != "ok":
            raise LedgerError("the file is damaged")
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA synchronous = NORMAL")
        if not self.value("SELECT 1 FROM sqlite_master WHERE name = ?", schema.NEWEST_TABLE):
            with self.transaction():
                for statement in (*_TABLES, f"PRAGMA user_version = {schema.VERSION}"):
                    self.execute(statement)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise _translated(error) from None

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        try:
            self._db.executemany(sql, rows)
        except sqlite3.Error as error:
            raise _translated(error) from None

    def named_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Json]:
        self._db.row_factory = sqlite3.Row
        try:
            return list(map(dict, self.execute(sql, parameters)))
        finally:
            self._db.row_factory = None

    def close(self) -> None:
        self._db.close()

    def is_current(self) -> bool:
        try:
            return os.path.samestat(self._facts, self._file.stat())
        except FileNotFoundError:
            self._put_back()
        except OSError as error:
            raise _translated(error) from None
        return False

    def _put_back(self) -> None:
        """What is open can still be read, so nothing is lost and no spent budget opens again."""
        file, draft = self._file, self._file.with_suffix(f".{os.getpid()}")
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.touch(mode=0o600)
            with closing(sqlite3.connect(draft)) as copy:
                self._db.backup(copy)
            self._db.close()
            for side in ("-wal", "-shm") if not file.exists() else ():
                Path(f"{file}{side}").unlink(missing_ok=True)
            with suppress(FileExistsError):  # another process was quicker
                file.hardlink_to(draft)
            log.error("the ledger %s was deleted while in use, and has been put back", file)
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(f"it was deleted, and cannot be put back: {error}") from None
        finally:
            with suppress(OSError):
                draft.unlink()


def _translated(error: Exception) -> LedgerError:
    is_busy = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
    reason = Reason.LEDGER_BUSY if is_busy else Reason.LEDGER_FAILED
    return LedgerError(getattr(error, "strerror", None) or str(error), reason)
