"""What the status page says. Whatever cannot be shown to be well is not shown as well."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

from proxy import Json
from proxy.ledger import Outcome, Record, writing
from proxy.ledger.database import Database, LedgerError
from proxy.ledger.report import Grouping, Report, Selection, reading
from proxy.ledger.writer import Ledger
from proxy.reasons import Action, Reason
from proxy.routing.budget import Limits, Spend
from proxy.routing.request import Rules
from proxy.server.budget import RunBudget
from proxy.upstream.catalogue import STALE_SECONDS, CatalogKeeper

PERIODS = {"1": "Today", "7": "7 days", "30": "30 days", "90": "90 days"}
_ROWS, _TIMELINE_ROWS, _RECENT_ROWS = 10, 50, 5000
Read = Callable[[str, int, int], list[Json]]  # by order, limit and offset
_ORDERS = {"name": "name", "last": "max(last_seen) DESC", "requests": "sum(requests) DESC"}
_ORDERS |= {"tokens": "sum(input + output) DESC", "cost": "sum(cost_usd) DESC"}
_NOTE_ORDERS = {"last": "last_seen DESC", "times": "times DESC", "name": "reason"}
STOPS = (Action.REFUSE, Action.BLOCK, Action.NUDGE, Action.STOP)


@dataclass(frozen=True)
class Live:
    """What the running proxy knows, and the ledger does not."""

    rules: Rules
    catalog: CatalogKeeper
    ledger: Ledger
    down: list[str]  # the named routes whose servers do not answer
    run_budget: RunBudget
    started: float


class Choice:
    """What the reader has chosen, all of which is in the address."""

    def __init__(self, query: Mapping[str, str]) -> None:
        self._query = query
        self.period = query["days"] if query.get("days") in PERIODS else "1"
        self.session = query.get("session")

    def order(self, table: str, orders: Mapping[str, str], default: str) -> str:
        chosen = self._query.get(f"{table}-by", "")
        return chosen if chosen in orders else default

    def page(self, table: str) -> int:
        text = self._query.get(f"{table}-page", "")
        return int(text) if text.isdecimal() and len(text) < 7 else 0

    def link_to_period(self, days: str) -> str:
        """The sort stays, and each table starts at its first page."""
        pages = [key for key in self._query if key.endswith("-page")]
        return self.link(dict.fromkeys(pages) | {"days": days})

    def link(self, changes: Mapping[str, object]) -> str:
        merged = {**self._query, **changes}
        return "?" + urlencode({key: value for key, value in merged.items() if value is not None})


class Table(NamedTuple):
    name: str
    rows: list[Json]
    order: str
    page: int
    size: int
    rows_in_all: int


def facts(live: Live, reader: str, choice: Choice) -> Json:
    config = live.rules.config
    found: Json = {"live": live, "config": config, "choice": choice, "reader": reader}
    found |= {"problem": live.ledger.problem, "failing": [], "periods": PERIODS}
    found["is_stale"] = (live.catalog.age or 0) > STALE_SECONDS
    try:
        if not found["problem"]:  # else its figures would leave out what is waiting to be written
            with reading(live.ledger.store) as db:
                found |= _from_the_ledger(db, reader, choice, Limits.of(config, reader))
                found["failing"] = list(_failing_routes(db, live))
    except LedgerError as error:
        found["problem"] = str(error)
    return found | {"not_ready": len(found["failing"]) == len(live.rules.routes)}


def _failing_routes(db: Database, live: Live) -> Iterator[tuple[str, str, int]]:
    """Each with a reason and a status. The ledger knows how its last request fared."""
    recent = f"id > (SELECT max(id) FROM records) - {_RECENT_ROWS}"
    tried = f"outcome IN ('{Outcome.OK}', '{Outcome.UPSTREAM_ERROR}')"
    query = f"SELECT * FROM records WHERE {recent} AND route = ? AND {tried}"
    query += " ORDER BY id DESC LIMIT 1"
    for name, route in live.rules.routes.items():
        last = next(iter(db.named_rows(query, [name])), {})
        reasons = [reason for reason, _, _ in writing.notes_of(last)] if last else []
        works = last.get("outcome") == Outcome.OK and last["time"] > live.started
        if last.get("upstream_status") in (401, 402):
            yield name, reasons[-1], last["upstream_status"]
        elif name in live.down or (route.is_openrouter and Reason.UPSTREAM_UNREACHABLE in reasons):
            yield name, Reason.UPSTREAM_UNREACHABLE, 0
        elif route.is_openrouter and not works and (live.catalog.problem or not route.login.key):
            yield name, Reason.NO_CATALOG if route.login.key else Reason.MISSING_KEY, 0


def _from_the_ledger(db: Database, reader: str, choice: Choice, limits: Limits) -> Json:
    user = reader or None
    always = Report(db, Selection(user=user))
    seen = db.value("SELECT seen FROM readers WHERE username = ?", reader) or 0
    subagent = _move_to_the_root(db, choice, user)
    since = date.today() - timedelta(int(choice.period) - 1) if choice.session is None else None
    report = Report(db, Selection(since, user=user, session=choice.session))
    asker = Record(user=reader, session=choice.session or "")
    counts = report.counts()
    found = {
        "total": (total := report.total()),
        "breaches": always.breaches(seen, _ROWS),
        "has_worked": bool(total["succeeded"] or always.total()["succeeded"]),
        "stopped": _added_up(counts, "reason", *STOPS),
        "observed": _added_up(counts, "reason", Action.OBSERVE),
        "warned": _added_up(counts, "reason", Action.WARN),
        "unverified": _by_route(counts, Reason.UNVERIFIED_ROUTE),
        "by_contract": _by_route(counts, Reason.CONTRACT_ROUTE),
        "masked": _added_up(counts, "subject", Action.MASK),
        "withheld": _added_up(counts, "reason", Action.WITHHOLD).total(),
        "unmasked": _added_up(counts, "subject", Action.COUNT),
        "interventions": _table(
            "interventions", choice, _NOTE_ORDERS, "last", report.interventions
        ),
        "limits": Spend(*(each.usd for each in limits[:3])),  # type: ignore[arg-type]
        "spent": writing.usage(db, asker, time.time()).spent,
    }
    if choice.session is not None:
        page = choice.page("timeline")
        rows = report.timeline(_TIMELINE_ROWS + 1, page * _TIMELINE_ROWS)
        count = max(total["requests"], page * _TIMELINE_ROWS + len(rows))
        timeline = Table("timeline", rows[:_TIMELINE_ROWS], "", page, _TIMELINE_ROWS, count)
        return found | {"subagent": subagent, "timeline": timeline}
    groups = {}
    for by in (each for each in Grouping if each is not Grouping.DAY):
        default = "last" if by is Grouping.SESSION else "cost"
        groups[by] = _table(by, choice, _ORDERS, default, partial(report.groups, by))
    chart = _chart(report, int(choice.period))
    return found | {"groups": groups, "chart": chart, "standings": report.requests_by("standing")}


def _move_to_the_root(db: Database, choice: Choice, user: str | None) -> str | None:
    """A subagent's work is a part of its session's. Returns its ID, if that was asked for."""
    asked, root = choice.session, writing.root_of(db, choice.session or "", "")
    whole = Report(db, Selection(user=user, session=root))
    if not asked or root == asked or not whole.total()["requests"]:
        return None
    choice.session = root
    return asked


def _added_up(counts: list[Json], key: str, *actions: Action) -> Counter[str]:
    sums: Counter[str] = Counter()
    for row in counts:
        # A stop for too many blocked calls comes with a call that is counted as blocked.
        if row["action"] in actions and row["reason"] != Reason.BLOCKED_RETRIES:
            sums[row[key]] += row["times"]
    return sums


def _by_route(counts: list[Json], reason: Reason) -> Counter[str]:
    return _added_up([row for row in counts if row["reason"] == reason], "subject", Action.NOTE)


def _table(name: str, choice: Choice, orders: Mapping[str, str], default: str, read: Read) -> Table:
    order, page = choice.order(name, orders, default), choice.page(name)
    if not (rows := read(orders[order], _ROWS, page * _ROWS)) and page:  # past the end
        page, rows = 0, read(orders[order], _ROWS, 0)
    return Table(name, rows, order, page, _ROWS, rows[0]["of"] if rows else 0)


def _chart(report: Report, days: int) -> list[Json | None]:
    """A slot for each hour of today, or for each day."""
    if days == 1:
        midnight = int(time.mktime(date.today().timetuple())) // 3600
        slots: list[object] = list(range(midnight, midnight + 25))
    else:
        slots = [str(date.today() - timedelta(back)) for back in reversed(range(days))]
    rows = {row["slot"]: row for row in report.tokens("hour" if days == 1 else "day")}
    return [rows.get(slot) for slot in slots]
