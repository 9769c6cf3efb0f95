"""What requests in flight may yet cost. Each function that writes runs inside a transaction.

A request is reserved before it leaves, and its record takes the reservation's place. A process that
has stopped renewing its lease has crashed, and its reservations are then counted as spent.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from proxy.conversation import Action, Intervention, Json
from proxy.core.route import OPENROUTER
from proxy.policy.budget.limits import Spend
from proxy.reasons import Reason
from proxy.records import writing
from proxy.records.database import Database
from proxy.records.record import RESERVATION, Record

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
    root, today = writing.root_of(db, record.session, record.parent), writing.day_of(moment)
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
        writing.write(db, refunds)


def expire(db: Database) -> None:
    lost = db.named_rows(
        "SELECT * FROM reservations WHERE estimated = 0"
        " AND writer NOT IN (SELECT id FROM writers WHERE expires > ?)",
        (time.time(),),
    )
    if lost:
        writing.write(db, [_as_spend(row, row["cost"]) for row in lost])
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
