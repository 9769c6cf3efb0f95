"""Where the ledger is: by default, an SQLite file in the state folder."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from proxy import Json
from proxy.config import LedgerTable
from proxy.files import private_file
from proxy.ledger import database
from proxy.ledger.database import Database, LedgerError
from proxy.ledger.log import log
from proxy.ledger.migration import migrate
from proxy.reasons import Reason, UserError

FILE_NAME = "ledger.sqlite3"
_CHECKED_UP_TO_BYTES = 16 * 2**20  # in a larger file, damage shows when it is met


class Sqlite(Database):
    _begin, compact = "BEGIN IMMEDIATE", "WITHOUT ROWID"

    def __init__(self, file: Path, wait_seconds: float) -> None:
        self._file = file
        with _translating():
            private_file(file)  # SQLite gives its side files the same mode
            self._db = sqlite3.connect(file, timeout=wait_seconds, isolation_level=None)
            self._facts = file.stat()
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def _prepare(self) -> None:
        [(version, tables)] = self.execute(  # at once, since another process may be making them
            "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        )
        if version > database.VERSION or (tables and not version):
            raise LedgerError(f"its schema is version {version}, not {database.VERSION}")
        is_small = self._facts.st_size <= _CHECKED_UP_TO_BYTES
        if is_small and self.value("PRAGMA quick_check(1)") != "ok":
            raise LedgerError("the file is damaged")
        with _translating():
            write_ahead(self._db)
        with self.transaction() if version < database.VERSION else nullcontext():
            if self.value("PRAGMA user_version") < database.VERSION:  # or another was quicker
                migrate(self, {name for (name,) in self.execute("SELECT name FROM sqlite_master")})
                self.execute(f"PRAGMA user_version = {database.VERSION}")

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with _translating():
            return self._db.execute(sql, parameters).fetchall()

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with _translating():
            self._db.executemany(sql, rows)

    def named_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Json]:
        self._db.row_factory = sqlite3.Row
        try:
            return list(map(dict, self.execute(sql, parameters)))
        finally:
            self._db.row_factory = None

    def erase_what_is_deleted(self) -> None:
        super().erase_what_is_deleted()
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._db.close()

    def is_current(self) -> bool:
        with _translating():
            if self._file.exists():
                return os.path.samestat(self._facts, self._file.stat())
        self._put_back()
        return False

    def _put_back(self) -> None:
        """What is open can still be read, so nothing is lost and no spent budget opens again."""
        file, draft = self._file, self._file.with_suffix(f".{os.getpid()}")
        try:
            with closing(sqlite3.connect(private_file(draft))) as copy:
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


def write_ahead(db: sqlite3.Connection) -> None:
    """Lets processes share the file. SQLite does not wait for this step's lock, so we do."""
    [(milliseconds,)] = db.execute("PRAGMA busy_timeout")
    deadline = time.monotonic() + milliseconds / 1000
    while True:
        try:
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            return
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        reason = Reason.LEDGER_BUSY if _is_busy(error) else Reason.LEDGER_FAILED
        raise LedgerError(getattr(error, "strerror", None) or str(error), reason) from None


@dataclass(frozen=True)
class LedgerStore:
    file: Path
    url: SecretStr | None = None

    @staticmethod
    def of(config: LedgerTable, state_dir: Path) -> "LedgerStore":
        if config.url and not find_spec("psycopg"):
            raise UserError("ledger.url needs a driver; install zdrgate with its `postgres` extra")
        return LedgerStore(state_dir / FILE_NAME, config.url)

    def __str__(self) -> str:
        return "in PostgreSQL" if self.url else str(self.file)

    @property
    def exists(self) -> bool:
        return bool(self.url or (self.file.exists() and self.file.stat().st_size))

    def waiting_files(self) -> Iterator[Path]:
        """Each has the rows that a proxy could not write before it stopped."""
        return self.file.parent.glob("ledger-waiting-*.json")

    @property
    def fix(self) -> str:
        if self.url:
            return "Check that the database is up, and ledger.url"
        return "Free some disk space, or move the damaged file away"

    def connect(self, wait_seconds: float) -> Database:
        if not self.url:
            return Sqlite(self.file, wait_seconds)
        from proxy.ledger.postgres import Postgres

        return Postgres(self.url.get_secret_value(), wait_seconds)
