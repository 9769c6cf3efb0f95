"""`report --format html`: what the ledger shows of a period, for someone else to read."""

import time
from collections import Counter

from proxy.conversation import Action, Json
from proxy.records.period import Selection
from proxy.records.record import MaskingState, RouteAssurance
from proxy.records.report import Grouping
from proxy.records.store import LedgerStore
from proxy.server.status import rendering

_EXCEPTIONS = (Action.WARN, Action.COUNT)
_IN_FORCE = ("masking", "private_files", "sandbox", "profile")


def statement(store: LedgerStore, selection: Selection) -> str:
    """Raises LedgerError."""
    facts: Json = {"selection": selection, "made": time.strftime("%Y-%m-%d %H:%M %Z"), "sent": []}
    if store.exists:
        with selection.report(store, by_project=True) as report:
            counts = report.counts()
            facts |= {
                "total": report.total(),
                "sent": report.sent(),
                "projects": report.groups(Grouping.PROJECT),
                "findings": [row for row in counts if row["action"] in _EXCEPTIONS],
                "done": [r for r in counts if r["action"] not in (*_EXCEPTIONS, Action.NOTE)],
            }
    sent = facts["sent"]
    facts["left_out"] = selection.left_out(store) if store.exists else 0
    facts["routes"] = _routes(sent)
    facts["in_force"] = {column: _requests_by(sent, column) for column in _IN_FORCE}
    facts["standings"] = _requests_by(sent, "standing")
    elsewhere = (row for row in sent if row["standing"] != RouteAssurance.OWN)
    facts["unmasked"] = sum(r["requests"] for r in elsewhere if r["masking"] == MaskingState.OFF)
    return rendering.render("statement.html", facts)


def _requests_by(sent: list[Json], column: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for row in sent:
        counts[row[column]] += row["requests"]
    return counts


def _routes(sent: list[Json]) -> list[Json]:
    routes: dict[tuple[str, ...], Json] = {}
    for row in sent:
        key = row["route"], row["served_by"], row["model"], row["standing"]
        sums = routes.setdefault(key, row | {"requests": 0, "cost_usd": 0, "estimated_usd": 0})
        sums |= {name: sums[name] + row[name] for name in ("requests", "cost_usd", "estimated_usd")}
    return [routes[key] for key in sorted(routes)]
