"""The ledger's file. Everything here blocks, and raises sqlite3.Error or OSError."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import orjson

from proxy.policy.budget.limits import Spend
from proxy.records.record import Record

FILE_NAME = "ledger.sqlite3"
SCHEMA_VERSION = 1
_DAY_SECONDS = 86_400

# `sessions` and `days` repeat the costs as running totals, so that a budget check stays quick.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS requests (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, day TEXT NOT NULL, session TEXT NOT NULL,
    root TEXT NOT NULL, kind TEXT NOT NULL, asked TEXT NOT NULL, model TEXT NOT NULL,
    route TEXT NOT NULL, provider TEXT NOT NULL, privacy TEXT NOT NULL, status INTEGER NOT NULL,
    outcome TEXT NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL, cache_write INTEGER NOT NULL, reasoning INTEGER NOT NULL,
    cost REAL NOT NULL, estimated INTEGER NOT NULL, interventions TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS requests_by_time ON requests (time);
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, root TEXT NOT NULL, cost REAL NOT NULL, seen REAL NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS days (day TEXT PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


def open_for_writing(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not file.exists():  # closing any handle on it would drop this process's SQLite locks
        file.touch(mode=0o600)  # SQLite gives its side files the same mode
    db = sqlite3.connect(file, timeout=10)
    try:
        is_new = _check_version(db)
        if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("the file is damaged")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        if is_new:
            db.executescript(_SCHEMA)
    except BaseException:
        db.close()
        raise
    return db


def open_for_reading(file: Path) -> sqlite3.Connection:
    db = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, timeout=10)
    db.row_factory = sqlite3.Row
    try:
        _check_version(db)
    except BaseException:
        db.close()
        raise
    return db


def _check_version(db: sqlite3.Connection) -> bool:
    """Whether the file is still empty."""
    version, tables = db.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version != SCHEMA_VERSION and (version or tables):
        raise sqlite3.DatabaseError(f"its schema is version {version}, not {SCHEMA_VERSION}")
    return not version


def _root(db: sqlite3.Connection, session: str, parent: str) -> str:
    """The session at the top of a tree of subagents."""
    row = db.execute("SELECT root FROM sessions WHERE id = ?", (parent or session,)).fetchone()
    return str(row[0]) if row else parent or session


def write(db: sqlite3.Connection, records: Sequence[Record]) -> None:
    rows = []
    roots: dict[str, str] = {"": ""}
    sessions: dict[str, float] = defaultdict(float)  # a root's cost includes its subagents'
    days: dict[str, float] = defaultdict(float)
    with db:
        db.execute("BEGIN IMMEDIATE")
        for r in records:
            if r.session not in roots:
                roots[r.session] = roots.get(r.parent) or _root(db, r.session, r.parent)
            root, day, used = roots[r.session], date.fromtimestamp(r.time).isoformat(), r.usage
            roots.setdefault(root, root)
            sessions[root] += r.cost
            days[day] += r.cost
            notes = orjson.dumps([note._asdict() for note in r.interventions]).decode()
            who = (r.time, day, r.session, root, r.kind, r.asked, r.model)
            where = (r.route, r.provider, r.privacy, r.status, r.outcome.value)
            tokens = (used.input, used.output, used.cache_read, used.cache_write, used.reasoning)
            rows.append((*who, *where, *tokens, r.cost, r.estimated, notes))
        db.executemany(f"INSERT INTO requests VALUES (NULL{', ?' * 20})", rows)
        now = time.time()
        db.executemany(
            "INSERT INTO sessions VALUES (?, ?, ?, ?) ON CONFLICT (id)"
            " DO UPDATE SET cost = cost + excluded.cost, seen = excluded.seen",
            [(each, root, sessions.get(each, 0), now) for each, root in roots.items() if each],
        )
        db.executemany(
            "INSERT INTO days VALUES (?, ?)"
            " ON CONFLICT (day) DO UPDATE SET cost = cost + excluded.cost",
            days.items(),
        )


def spend(db: sqlite3.Connection, session: str, parent: str) -> Spend:
    row = db.execute(
        "SELECT (SELECT cost FROM sessions WHERE id = ?), (SELECT cost FROM days WHERE day = ?)",
        (_root(db, session, parent), date.today().isoformat()),
    ).fetchone()
    return Spend(row[0] or 0.0, row[1] or 0.0)


def prune(db: sqlite3.Connection, retention_days: int) -> None:
    oldest = max(time.time() - retention_days * _DAY_SECONDS, _DAY_SECONDS)
    with db:
        db.execute("DELETE FROM requests WHERE time < ?", (oldest,))
        db.execute("DELETE FROM sessions WHERE seen < ?", (oldest,))
        db.execute("DELETE FROM days WHERE day < ?", (date.fromtimestamp(oldest).isoformat(),))
