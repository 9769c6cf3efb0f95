"""What goes into the ledger, and what leaves it. Each function runs inside a transaction.

A request is reserved before it leaves, and its record takes the reservation's place. A process that
has stopped renewing its lease has crashed, and its reservations are then counted as spent.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import orjson

from proxy.ledger import RESERVATION, Record
from proxy.ledger.database import REQUEST_COLUMNS, Database
from proxy.lenient_json import Json
from proxy.reasons import Action, Intervention, Reason
from proxy.routing.budget import Spend
from proxy.routing.route import OPENROUTER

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


LEASE_SECONDS = 60
_STANDING = """
    SELECT (SELECT cost FROM sessions WHERE id = ?), (SELECT cost FROM days WHERE day = ?),
        (SELECT cost FROM user_days WHERE username = ? AND day = ?),
        sum(CASE WHEN root = ? AND root != '' THEN cost END), sum(cost),
        sum(CASE WHEN username = ? THEN cost END)
    FROM reservations WHERE estimated = 0 AND id != ?
"""


class BudgetUsage(NamedTuple):
    root: str
    spent: Spend
    reserved: Spend


def standing(db: Database, record: Record, moment: float) -> BudgetUsage:
    """Without what the record itself has reserved."""
    root, today = root_of(db, record.session, record.parent), day_of(moment)
    [row] = db.execute(
        _STANDING, (root, today, record.user, today, root, record.user, record.reservation)
    )
    amounts = [amount or 0.0 for amount in row]
    return BudgetUsage(root, Spend(*amounts[:3]), Spend(*amounts[3:]))


def reserve(db: Database, writer: str, record: Record, root: str, usd: float) -> None:
    who = (root, record.user, record.project, record.model)
    row = (record.reservation, writer, *who, usd, record.time)
    db.execute("INSERT INTO reservations VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)", row)
    if record.parent:  # so that its own subagents find the root before its first record does
        child = (record.session, root, time.time())
        db.execute("INSERT INTO sessions VALUES (?, ?, 0, ?) ON CONFLICT DO NOTHING", child)


def release(db: Database, records: Sequence[Record]) -> None:
    """Those that were taken for lost, and have turned up after all, are refunded."""
    if not (ids := [(record.reservation,) for record in records if record.reservation]):
        return
    charged = db.named_rows("SELECT * FROM reservations WHERE estimated = 1")
    db.execute_many("DELETE FROM reservations WHERE id = ?", ids)
    if refunds := [_as_spend(row, -row["cost"]) for row in charged if (row["id"],) in ids]:
        write(db, refunds)


def expire(db: Database) -> None:
    lost = db.named_rows(
        "SELECT * FROM reservations WHERE estimated = 0"
        " AND writer NOT IN (SELECT id FROM writers WHERE expires > ?)",
        (time.time(),),
    )
    if lost:
        write(db, [_as_spend(row, row["cost"]) for row in lost])
        db.execute_many(
            "UPDATE reservations SET estimated = 1 WHERE id = ?", [(r["id"],) for r in lost]
        )


def renew(db: Database, writer: str, batch: int) -> None:
    db.execute(
        "INSERT INTO writers VALUES (?, ?, ?) ON CONFLICT (id)"
        " DO UPDATE SET batch = excluded.batch, expires = excluded.expires",
        (writer, batch, time.time() + LEASE_SECONDS),
    )


def _as_spend(row: Json, usd: float) -> Record:
    return Record(
        time=row["time"],
        kind=RESERVATION,
        session=row["root"],
        user=row["username"],
        project=row["project"],
        model=row["model"],
        route=OPENROUTER,
        cost=usd,
        estimated=True,
        interventions=[Intervention(Reason.RESERVATION_LOST, Action.FAIL)] if usd > 0 else [],
    )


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
            is_done = prune(db, oldest, _AT_ONCE)
        self._due = elapsed + PRUNE_EVERY_SECONDS if is_done else 0
        return is_done
