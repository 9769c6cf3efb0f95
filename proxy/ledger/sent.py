"""What has left, by name: files, secrets and hosts. It stays on this machine, whatever the ledger.

It holds no value, no prompt and no URL's path. A name that must not reach the disk goes into a
table in memory, which is read together with the other.
"""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from proxy.files import private_file
from proxy.ledger.log import log
from proxy.ledger.store import write_ahead

FILE_NAME = "sent.sqlite3"
_MAX_IN_MEMORY = 100_000  # rows


class Fact(StrEnum):
    SENT = "sent"  # a file's text, in a prompt
    UPLOADED = "uploaded"  # a file, by a call
    WITHHELD = "withheld"
    MASKED = "masked"  # a secret
    UNMASKED = "unmasked"
    CONTACTED = "contacted"  # a host
    REFUSED = "refused"
    GAP = "gap"  # the session's lists are not whole


OF_FILES = (Fact.SENT, Fact.UPLOADED, Fact.WITHHELD)


class Entry(NamedTuple):
    """One thing, once for each day, session, route and provider."""

    fact: str
    name: str
    detail: str = ""  # a file's whole path; or a secret's kind, a space, and where it was
    mark: str = ""  # tells one secret or passage from another
    route: str = ""
    provider: str = ""
    session: str = ""
    username: str = ""
    project_key: str = ""
    day: str = ""
    time: float = 0  # the first
    bytes: int = 0


_KEY = ", ".join(("session", *(name for name in Entry._fields[:-2] if name != "session")))
_COLUMNS = f"({', '.join(Entry._fields)}, UNIQUE ({_KEY}))"
_SCHEMA = f"""
    PRAGMA temp_store = MEMORY; PRAGMA cache_size = -256;
    CREATE TABLE IF NOT EXISTS entries {_COLUMNS};
    CREATE INDEX IF NOT EXISTS entries_by_day ON entries (day, fact);
    CREATE TEMP TABLE unkept {_COLUMNS};
    CREATE TEMP VIEW both AS SELECT * FROM entries UNION ALL SELECT * FROM unkept;
"""


class SentRecord:
    """Any thread may use it. If its file fails, `problem` says why, and memory stands in."""

    def __init__(self, state_dir: Path) -> None:
        self._lock, self.problem = Lock(), ""
        try:
            self._db = _opened(private_file(state_dir / FILE_NAME))
        except (OSError, sqlite3.Error) as error:
            self._db = _opened(":memory:")
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        if not self.problem:
            log.error("the record of what left, %s, cannot be written: %s", FILE_NAME, error)
        self.problem = str(error)

    def add(self, entries: list[Entry], *, may_be_kept: bool) -> None:
        values = f"VALUES ({', '.join('?' * len(Entry._fields))})"
        adding = f"{values} ON CONFLICT ({_KEY}) DO UPDATE SET bytes = bytes + excluded.bytes"
        try:
            with self._lock, self._db:
                table = "entries" if may_be_kept else "unkept"
                self._db.executemany(f"INSERT INTO {table} {adding}", entries)
                newest = "(SELECT max(rowid) FROM unkept)"
                self._db.execute(f"DELETE FROM unkept WHERE rowid < {newest} - {_MAX_IN_MEMORY}")
        except sqlite3.Error as error:
            self._failed(error)
            if may_be_kept:
                self.add(entries, may_be_kept=False)

    def where(self, test: str, *values: Any) -> list[Entry]:
        """The oldest first."""
        with self._lock:
            rows = self._db.execute(f"SELECT * FROM both WHERE {test} ORDER BY time", values)
            return list(map(Entry._make, rows))

    def of_files(self, path: str, days: tuple[str, str]) -> list[Entry]:
        """That file, those in that folder, and a folder above it that was printed as a whole."""
        is_inside = "substr({} || '/', 1, length({}) + 1) = {} || '/'".format
        either = f"{is_inside('detail', '?1', '?1')} OR {is_inside('?1', 'detail', 'detail')}"
        is_a_file = f"fact IN {among(OF_FILES)} AND detail != ''"
        test = f"{is_a_file} AND day BETWEEN ?2 AND ?3 AND ({either})"
        return self.where(test, path.rstrip("/"), *days)

    def first_day(self) -> str:
        with self._lock:
            [(day,)] = self._db.execute("SELECT min(day) FROM entries")
        return str(day or time.strftime("%Y-%m-%d"))

    def delete(self, test: str, *values: Any) -> None:
        """Raises sqlite3.Error."""
        with self._lock:
            with self._db:
                self._db.execute("PRAGMA secure_delete = ON")
                self._db.execute(f"DELETE FROM entries WHERE {test}", values)
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def prune(self, first_day: str) -> None:
        with suppress(sqlite3.OperationalError):  # it is tried again
            self.delete("day < ?", first_day)

    def close(self) -> None:
        self._db.close()


def _opened(file: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(file, check_same_thread=False)
    write_ahead(db)
    db.executescript(_SCHEMA)
    return db


def among(words: Iterable[str]) -> str:
    """As a list in SQL."""
    return "({})".format(", ".join("'" + word.replace("'", "''") + "'" for word in words) or "NULL")


def with_providers(entries: list[Entry]) -> list[Entry]:
    """Each is written when it leaves, and again once the reply has named who served it."""

    def thing(entry: Entry) -> Entry:
        return entry._replace(provider="", time=0, bytes=0)

    named = {thing(each) for each in entries if each.provider}
    return [each for each in entries if each.provider or thing(each) not in named]
