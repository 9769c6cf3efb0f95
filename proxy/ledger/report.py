"""Questions put to the ledger, by `zdrgate report` and the status page."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Any

from proxy import Json
from proxy.ledger import writing
from proxy.ledger.database import COUNTS, Database
from proxy.ledger.sent import among
from proxy.ledger.store import LedgerStore
from proxy.reasons import Action

Rows = list[Json]
BY_INTERVENTION = "intervention"


@dataclass(frozen=True)
class Selection:
    since: date | None = None
    until: date | None = None  # inclusive
    user: str | None = None  # None for everyone
    projects: frozenset[str] | None = None  # their keys; with none, what is in no project
    project_name: str = ""
    session: str | None = None
    folders: tuple[str, ...] = ()  # those that the projects are in


def rows_and_counts(store: LedgerStore, chosen: Selection, by: str) -> tuple[Rows, Rows]:
    """The rows that were asked for, and the interventions. Raises LedgerError."""
    if not store.exists:
        return [], []
    with reading(store) as db:
        counts = (report := Report(db, chosen)).counts()
        if by == BY_INTERVENTION:
            return counts, counts
        groups, reasons = report.groups(Grouping(by)), report.reasons(Grouping(by))
    for row in groups:
        row |= {by: row["name"], "interventions": reasons.get(row["name"], {})}
    return [{column: row[column] for column in (by, *COLUMNS)} for row in groups], counts


COLUMNS = """
    requests zdr own_server refused providers input output cache_read cache_write reasoning
    cache_hit_share cost_usd estimated_usd interventions
""".split()
ALL = 2**31
_WAIT_SECONDS = 10
_SUMS = ", ".join(
    [
        *(f"CAST(coalesce(sum({name}), 0) AS BIGINT) AS {name}" for name in COUNTS),
        *(f"coalesce(sum({name}), 0) AS {name}" for name in ("cost_usd", "estimated_usd")),
        'max(last_seen) AS last_seen, min(day) AS "first", max(day) AS "last"',
    ]
)
_NOTED = "root, username, project, reason, action, subject, status"


class Grouping(StrEnum):
    DAY = "day"
    MODEL = "model"
    PROVIDER = "provider"
    SESSION = "session"
    PROJECT = "project"
    USER = "user"


_KEYS = {Grouping.PROVIDER: "served_by", Grouping.SESSION: "root", Grouping.USER: "username"}
# Projects of one name are told apart by their keys, which only `run` is sure of.
_KEYS[Grouping.PROJECT] = """project || CASE WHEN sandbox IN ('on', 'off') AND project IN (
    SELECT project FROM totals WHERE sandbox IN ('on', 'off')
    GROUP BY project HAVING count(DISTINCT project_key) > 1
) THEN ' (' || substr(project_key, 1, 6) || ')' ELSE '' END"""


def reading(store: LedgerStore) -> closing[Database]:
    """Raises LedgerError."""
    return closing(store.connect(_WAIT_SECONDS))


@dataclass(frozen=True)
class Report:
    db: Database
    of: Selection

    def _rows(
        self, columns: str, table: str, rest: str = "", *more: Any, also: str = "1=1"
    ) -> Rows:
        of = self.of
        tests = {"day >= ?": of.since, "day <= ?": of.until, "username = ?": of.user}
        tests |= {"root = ?": of.session}
        if of.projects is not None:  # a request that named no folder is where its session is
            keys = f"IN {among(of.projects)}" if of.projects else "!= ''"
            placed = f"root IN (SELECT root FROM totals WHERE root != '' AND project_key {keys})"
            own = f"(project_key {keys} OR (project_key = '' AND {placed}))"
            also += f" AND {own}" if of.projects else f" AND NOT {own}"
        given = {test: str(value) for test, value in tests.items() if value is not None}
        sql = f"SELECT {columns} FROM {table} WHERE {' AND '.join([*given, also])} {rest}"
        return self.db.named_rows(sql, (*given.values(), *more))

    def findings(self) -> Rows:
        """What went wrong, and was seen too late or let through."""
        columns = "reason, action, subject, CAST(sum(times) AS BIGINT) AS times"
        columns += ', min(day) AS "first", max(day) AS "last"'
        test = f"action IN {among([Action.WARN, Action.COUNT])} AND standing != ''"
        return self._rows(columns, "reasons", "GROUP BY 1, 2, 3", also=test)

    def total(self) -> Json:
        return _finished(self._rows(_SUMS, "totals")[0])

    def groups(
        self, by: Grouping, order: str = "max(last_seen) DESC", limit: int = ALL, offset: int = 0
    ) -> Rows:
        """Each has its `name`, its `providers`, and with a limit, in `of` how many there are."""
        key, table = _KEYS.get(by, by.value), "totals"
        on_the_page, names, count = "true", [], None
        if limit < ALL:  # the page's names first, so that only their rows are added up in full
            paged = f"GROUP BY {key} ORDER BY {order}, name LIMIT ? OFFSET ?"
            counted = f'{key} AS name, count(*) OVER () AS "of"'
            page = self._rows(counted, table, paged, limit, offset)
            names, count = [row["name"] for row in page], page and page[0]["of"]
            on_the_page = f"{key} IN ({', '.join('?' * len(names)) or 'NULL'})"
        providers = defaultdict(list)
        pairs = f"DISTINCT {key} AS name, served_by"
        was_served = f"served_by != 'none' AND {on_the_page}"
        for pair in self._rows(pairs, table, "", *names, also=was_served):
            providers[pair["name"]].append(pair["served_by"])
        grouped = f"GROUP BY {key} ORDER BY {order}, name"
        rows = self._rows(f"{key} AS name, {_SUMS}", table, grouped, *names, also=on_the_page)
        rows = [row | {"providers": sorted(providers[row["name"]]), "of": count} for row in rows]
        return list(map(_finished, rows))

    def reasons(self, by: Grouping) -> dict[str, dict[str, int]]:
        """For each group, how many requests met each reason."""
        key, found = _KEYS.get(by, by.value), defaultdict[str, dict[str, int]](dict)
        columns = f"{key} AS name, reason, CAST(sum(requests) AS BIGINT) AS requests"
        for row in self._rows(columns, "reasons", "GROUP BY 1, 2 ORDER BY 3 DESC, 2"):
            found[row["name"]][row["reason"]] = row["requests"]
        return found

    def counts(self) -> Rows:
        """How often each thing was done."""
        columns = "reason, action, subject, status, CAST(sum(times) AS BIGINT) AS times"
        return self._rows(columns, "reasons", "GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 1, 2, 3")

    def interventions(self, order: str, limit: int, offset: int) -> Rows:
        """Repeats within a session are merged."""
        return self._notes(f"action != '{Action.MASK}'", order, limit, offset)

    def breaches(self, after: float, limit: int) -> Rows:
        is_new = f"action = '{Action.WARN}' AND last_seen > {float(after)!r}"
        return self._notes(is_new, "last_seen DESC", limit, 0)

    def _notes(self, test: str, order: str, limit: int, offset: int) -> Rows:
        columns = (
            f"{_NOTED}, CAST(sum(times) AS BIGINT) AS times, max(last_seen) AS last_seen,"
            ' max(served_by) AS served_by, count(*) OVER () AS "of"'
        )
        paged = f"GROUP BY {_NOTED} ORDER BY {order}, {_NOTED} LIMIT ? OFFSET ?"
        return self._rows(columns, "reasons", paged, limit, offset, also=test)

    def sent(self, keys: str, test: str = "true") -> Rows:
        """The requests that left, by these columns."""
        is_sent = f"standing != '' AND requests > 0 AND {test}"
        grouped = f"GROUP BY {keys} ORDER BY {keys}"
        return self._rows(f"{keys}, {_SUMS}", "totals", grouped, also=is_sent)

    def requests_by(self, column: str) -> Counter[str]:
        return Counter({row[column]: row["requests"] for row in self.sent(column)})

    def tokens(self, by: str) -> Rows:
        """By `hour` or by `day`."""
        return self._rows(f"{by} AS slot, {_SUMS}", "totals", f"GROUP BY {by}")

    def timeline(self, limit: int, offset: int) -> Rows:
        """A session's requests, the newest first."""
        rows = self._rows("*", "records", "ORDER BY id DESC LIMIT ? OFFSET ?", limit, offset)
        return [row | {"notes": writing.notes_of(row)} for row in rows]


def _finished(row: Json) -> Json:
    row |= {name: round(float(row[name]), 9) for name in ("cost_usd", "estimated_usd")}
    return row | {"cache_hit_share": round(row["cache_read"] / max(row["input"], 1), 4)}
