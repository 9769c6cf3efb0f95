"""What goes into the ledger, and what leaves it. Each function runs inside a transaction.

A request is reserved before it leaves, and its record takes the reservation's place. A process that
has stopped renewing its lease has crashed, and its reservations are then counted as spent.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import date
from itertools import pairwise
from typing import Any, NamedTuple

import orjson

from proxy import Json
from proxy.conversation import TOKEN_TYPES
from proxy.ledger import EGRESS, NOT_RECORDED, RESERVATION, InForce, Outcome, Record, RouteAssurance
from proxy.ledger.database import COLUMNS, KEYS, SUMS, Database, adding_up, inserting
from proxy.reasons import Action, Intervention, Reason
from proxy.routing.budget import Spend
from proxy.routing.route import OPENROUTER

DAY_SECONDS, LEASE_SECONDS = 86_400, 60
_AS_THEY_ARE = """
    time session kind asked model route provider privacy status upstream_status cost project client
    parent reservation
""".split()


def day_of(moment: float) -> str:
    return date.fromtimestamp(moment).isoformat()


def root_of(db: Database, session: str, parent: str) -> str:
    """The session at the top of a tree of subagents."""
    tables = (f"SELECT root FROM {table} WHERE session = ?" for table in ("totals", "in_flight"))
    nearest, query = parent or session, f"{' UNION ALL '.join(tables)} LIMIT 1"
    return nearest and str(db.value(query, nearest, nearest) or nearest)


def row_of(record: Record) -> Json:
    row = {name: getattr(record, name) for name in _AS_THEY_ARE}
    row |= {name: getattr(record.usage, name) for name in TOKEN_TYPES}
    row |= {name: str(value) for name, value in record.in_force._asdict().items()}
    row |= {"username": record.user, "day": day_of(record.time), "outcome": record.outcome.value}
    notes = orjson.dumps([note.as_json() for note in record.interventions]).decode()
    return row | {"estimated": int(record.estimated), "interventions": notes}


def write(db: Database, records: Sequence[Record]) -> None:
    _write(db, list(map(row_of, records)), "")


def write_once(db: Database, rows: list[Json], batch: str) -> None:
    """A commit may have gone through, and its answer been lost."""
    if not db.value("SELECT 1 FROM records WHERE time = ? AND batch = ?", rows[0]["time"], batch):
        _write(db, rows, batch)
        release(db, [row["reservation"] for row in rows])


def _write(db: Database, rows: list[Json], batch: str) -> None:
    roots = {"": ""}
    for row in rows:
        if (session := row["session"]) not in roots:
            roots[session] = roots.get(row["parent"]) or root_of(db, session, row["parent"])
    add_rows(db, [row | {"root": roots[row["session"]], "batch": batch} for row in rows])


def add_rows(db: Database, rows: list[Json]) -> None:
    """With the totals that budgets and reports read, so that neither reads a million rows."""
    totals = defaultdict[Any, Counter[str]](Counter)
    reasons = defaultdict[Any, Counter[str]](Counter)
    last_seen: dict[Any, float] = {}
    for number, row in enumerate(rows, (db.value("SELECT max(id) FROM records") or 0) + 1):
        row |= {"id": number, "hour": int(row["time"]) // 3600}
        row["served_by"] = row["provider"] or (row["route"] if row["standing"] else "none")
        key, notes, met = tuple(row[name] for name in KEYS), notes_of(row), set()
        totals[key].update(_sums_of(row))
        last_seen[key] = max(row["time"], last_seen.get(key, 0))
        for note, times in notes.items():
            status = row["upstream_status"] if note[1] == Action.FAIL else 0
            reasons[key, *note, status].update(requests=int(note[0] not in met), times=times)
            last_seen[key, *note, status] = row["time"]
            met.add(note[0])
    db.execute_many(inserting("records"), ([row[name] for name in COLUMNS] for row in rows))
    sums = ((*key, *(totals[key][name] for name in SUMS), last_seen[key]) for key in totals)
    db.execute_many(adding_up("totals"), sums)
    counts = ((*k[0], *k[1:], n["requests"], n["times"], last_seen[k]) for k, n in reasons.items())
    db.execute_many(adding_up("reasons"), counts)


def notes_of(row: Json) -> Counter[tuple[str, str, str]]:
    stored = orjson.loads(row["interventions"])
    return Counter((note["reason"], note["action"], note.get("subject", "")) for note in stored)


def _sums_of(row: Json) -> Json:
    is_a_request = row["kind"] not in (EGRESS, RESERVATION)
    counted = {
        "requests": is_a_request,
        "zdr": row["privacy"],
        "own_server": row["standing"] == RouteAssurance.OWN,
        "refused": is_a_request and row["outcome"] == Outcome.REFUSED,
        "succeeded": row["outcome"] == Outcome.OK,
        "unlisted": f'"{Reason.UNLISTED_PROVIDER}"' in row["interventions"],
    }
    sums = {name: 1 for name in counted if counted[name]} | {n: row[n] for n in TOKEN_TYPES}
    return sums | {"cost_usd": row["cost"], "estimated_usd": row["cost"] * row["estimated"]}


class BudgetUsage(NamedTuple):
    root: str
    spent: Spend
    reserved: Spend


def usage(db: Database, record: Record, moment: float) -> BudgetUsage:
    """Without what the record itself has reserved."""
    root, today = root_of(db, record.session, record.parent), day_of(moment)
    tests = [("root = ? AND root != ''", root), ("'' = ?", "")]
    tests += [("username = ? AND username != ''", record.user)]
    tests += [("entries LIKE ?", f"%{key}%") for key in record.in_force.entries.split()]
    spent = "(SELECT coalesce(sum(cost_usd), 0) FROM totals WHERE {} AND {})".format
    reserved = "(SELECT coalesce(sum(cost), 0) FROM in_flight WHERE lost = 0 AND token != ? AND {})"
    sums, given = [spent("true", tests[0][0])], [root]
    for test, value in tests[1:]:
        sums, given = [*sums, spent("day = ?", test)], [*given, today, value]
    for test, value in tests:
        sums, given = [*sums, reserved.format(test)], [*given, record.reservation, value]
    [row] = db.execute(f"SELECT {', '.join(sums)}", given)
    halves = row[: len(tests)], row[len(tests) :]
    return BudgetUsage(root, *(Spend(a, b, c, tuple(rest)) for a, b, c, *rest in halves))


def reserve(db: Database, writer: str, record: Record, root: str, usd: float) -> None:
    where = record.project, record.in_force.project_key, record.in_force.entries
    who = record.session, root, record.user, *where, record.model
    lease = time.time() + LEASE_SECONDS
    row = record.reservation, writer, *who, usd, record.time, lease, 0
    db.execute(inserting("in_flight"), row)


def release(db: Database, reservations: Sequence[str]) -> None:
    """Those that were taken for lost, and have turned up after all, are refunded."""
    if ids := [(each,) for each in reservations if each]:
        charged = db.named_rows("SELECT * FROM in_flight WHERE lost = 1")
        db.execute_many("DELETE FROM in_flight WHERE token = ?", ids)
        write(db, [_as_spend(row, -row["cost"]) for row in charged if (row["token"],) in ids])


def renew_and_expire(db: Database, writer: str) -> None:
    now = time.time()
    db.execute("UPDATE in_flight SET expires = ? WHERE writer = ?", (now + LEASE_SECONDS, writer))
    lost = db.named_rows("SELECT * FROM in_flight WHERE lost = 0 AND expires < ?", (now,))
    write(db, [_as_spend(row, row["cost"]) for row in lost])
    db.execute("UPDATE in_flight SET lost = 1 WHERE expires < ?", (now,))


def _as_spend(row: Json, usd: float) -> Record:
    record = Record(row["time"], RESERVATION, row["root"], user=row["username"], cost=usd)
    record.project, record.model, record.route = row["project"], row["model"], OPENROUTER
    record.in_force = InForce(row["project_key"], NOT_RECORDED, entries=row["entries"])
    record.estimated = True
    record.interventions = [Intervention(Reason.RESERVATION_LOST, Action.FAIL)] if usd > 0 else []
    return record


PRUNE_EVERY_SECONDS = 3600
_LEAP_SECONDS, _DAYS_TO_BELIEVE = 4 * DAY_SECONDS, 3
_AT_ONCE = 5000  # rows; a budget check may be waiting for the lock


def prune(db: Database, oldest: float, most_rows: int) -> bool:
    """Whether all that is older has gone."""
    old = "SELECT id FROM records WHERE time < ? ORDER BY time LIMIT ?"
    db.execute(f"DELETE FROM records WHERE id IN ({old})", (oldest, most_rows))
    if db.execute(old, (oldest, 1)):
        return False
    db.execute("DELETE FROM in_flight WHERE time < ?", (oldest,))
    for table in ("totals", "reasons"):
        db.execute(f"DELETE FROM {table} WHERE day < ?", (day_of(oldest),))
    return True


def forget(db: Database, projects: Collection[str]) -> None:
    """By their keys. It makes its own transaction."""
    with db.transaction():
        for table in ("records", "totals", "reasons", "in_flight"):
            db.execute_many(f"DELETE FROM {table} WHERE project_key = ?", [[p] for p in projects])
    db.erase_what_is_deleted()


class Pruning:
    def __init__(self, days: int) -> None:
        self._seconds = days * DAY_SECONDS
        self._started, self._clock_at_start = time.monotonic(), time.time()
        self._due = 0.0

    def prune_some(self, db: Database, on_done: Callable[[str], None]) -> bool:
        """Whether there is no more to do for now. `on_done` gets the first day that is kept."""
        elapsed = time.monotonic() - self._started
        if not self._seconds or elapsed < self._due:
            return True
        now = _believed(db, min(time.time(), self._clock_at_start + elapsed))
        with db.transaction():
            is_done = prune(db, oldest := max(now - self._seconds, DAY_SECONDS), _AT_ONCE)
        if is_done:
            on_done(day_of(oldest))
        self._due = elapsed + PRUNE_EVERY_SECONDS if is_done else 0
        return is_done


def _believed(db: Database, now: float) -> float:
    """A leap of the clock looks like a long holiday, and counts only after days of use since."""
    query = "SELECT max(last_seen) FROM totals WHERE day < ? GROUP BY day ORDER BY day DESC LIMIT ?"
    moments = [now, *(moment for (moment,) in db.execute(query, (day_of(now), _DAYS_TO_BELIEVE)))]
    leaps = [earlier for later, earlier in pairwise(moments) if later - earlier > _LEAP_SECONDS]
    return min(leaps, default=now)
