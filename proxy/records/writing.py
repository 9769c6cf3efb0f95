"""What goes into the ledger, and what leaves it. Each function runs inside a transaction."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date

import orjson

from proxy.records.database import Database
from proxy.records.record import Record
from proxy.records.schema import REQUEST_COLUMNS

DAY_SECONDS = 86_400
_INSERT = (
    f"INSERT INTO requests (id, {', '.join(REQUEST_COLUMNS)})"
    f" VALUES (?{', ?' * len(REQUEST_COLUMNS)})"
)


def day_of(moment: float) -> str:
    return date.fromtimestamp(moment).isoformat()


def root_of(db: Database, session: str, parent: str) -> str:
    """The session at the top of a tree of subagents."""
    nearest = parent or session
    return nearest and str(db.value("SELECT root FROM sessions WHERE id = ?", nearest) or nearest)


def write(db: Database, records: Sequence[Record]) -> None:
    rows, details = [], []
    roots: dict[str, str] = {"": ""}
    sessions: dict[str, float] = defaultdict(float)
    user_days: dict[tuple[str, str], float] = defaultdict(float)
    for row_id, r in enumerate(records, _last_id(db) + 1):
        if r.session not in roots:
            roots[r.session] = roots.get(r.parent) or root_of(db, r.session, r.parent)
        root, day, used = roots[r.session], day_of(r.time), r.usage
        roots.setdefault(root, root)
        sessions[root] += r.cost
        user_days[r.user, day] += r.cost
        notes = orjson.dumps([note.as_json() for note in r.interventions]).decode()
        who = (r.time, day, r.session, root, r.kind, r.asked, r.model)
        where = (r.route, r.provider, r.privacy, r.status, r.outcome.value)
        tokens = (used.input, used.output, used.cache_read, used.cache_write, used.reasoning)
        rows.append((row_id, *who, *where, *tokens, r.cost, int(r.estimated), notes))
        details.append((row_id, r.user, r.project, r.client, r.upstream_status))
    db.execute_many(_INSERT, rows)
    db.execute_many("INSERT INTO details VALUES (?, ?, ?, ?, ?)", details)
    _write_standings(db, rows[0][0] if rows else 0, records)
    db.execute_many(
        "INSERT INTO sessions VALUES (?, ?, ?, ?) ON CONFLICT (id)"
        " DO UPDATE SET cost = sessions.cost + excluded.cost, seen = excluded.seen",
        [(each, root, sessions.get(each, 0), time.time()) for each, root in roots.items() if each],
    )
    db.execute_many(
        "INSERT INTO days VALUES (?, ?) ON CONFLICT (day)"
        " DO UPDATE SET cost = days.cost + excluded.cost",
        [(day, cost) for (_, day), cost in user_days.items()],
    )
    db.execute_many(
        "INSERT INTO user_days VALUES (?, ?, ?) ON CONFLICT (username, day)"
        " DO UPDATE SET cost = user_days.cost + excluded.cost",
        [(user, day, cost) for (user, day), cost in user_days.items() if user],
    )


def _write_standings(db: Database, first_id: int, records: Sequence[Record]) -> None:
    rows = [(row_id, *map(str, r.in_force)) for row_id, r in enumerate(records, first_id)]
    db.execute_many("INSERT INTO standings VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    sent = Counter((day_of(r.time), r.user, str(r.in_force.standing)) for r in records)
    db.execute_many(
        "INSERT INTO by_standing VALUES (?, ?, ?, ?) ON CONFLICT (day, username, standing)"
        " DO UPDATE SET requests = by_standing.requests + excluded.requests",
        [(*key, requests) for key, requests in sent.items() if key[2]],
    )


def _last_id(db: Database) -> int:
    """Past the folded rows too, which may all have been pruned."""
    [ids] = db.execute("SELECT (SELECT max(id) FROM requests), (SELECT upto FROM folded)")
    return max(each or 0 for each in ids)


def prune(db: Database, oldest: float, most_rows: int) -> bool:
    """Whether all that is older has gone."""
    old = "SELECT id FROM requests WHERE time < ? ORDER BY time LIMIT ?"
    for table in "details", "standings":
        db.execute(f"DELETE FROM {table} WHERE request IN ({old})", (oldest, most_rows))
    db.execute(f"DELETE FROM requests WHERE id IN ({old})", (oldest, most_rows))
    if db.execute(old, (oldest, 1)):
        return False
    db.execute("DELETE FROM sessions WHERE seen < ?", (oldest,))
    db.execute("DELETE FROM writers WHERE expires < ?", (oldest,))
    db.execute("DELETE FROM reservations WHERE time < ?", (oldest,))
    for table in ("days", "user_days", "by_hour", "by_session", "by_standing", "notes"):
        db.execute(f"DELETE FROM {table} WHERE day < ?", (day_of(oldest),))
    return True
