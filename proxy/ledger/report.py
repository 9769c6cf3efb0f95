"""Questions put to the ledger, by `zdrgate report` and the status page."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from proxy.ledger import totals
from proxy.ledger.database import COUNTS, Database
from proxy.ledger.store import LedgerStore, Sqlite
from proxy.lenient_json import Json
from proxy.reasons import Action

BY_INTERVENTION = "intervention"


@dataclass(frozen=True)
class Selection:
    since: date
    until: date  # inclusive
    user: str | None = None  # None for everyone
    project: str = ""  # its key
    project_name: str = ""

    @contextmanager
    def report(self, store: LedgerStore, *, by_project: bool = False) -> Iterator["Report"]:
        """Raises LedgerError."""
        days = "day BETWEEN ? AND ?", self.since.isoformat(), self.until.isoformat()
        with ExitStack() as stack:
            db = stack.enter_context(reading(store))
            if self.project:
                db = stack.enter_context(
                    excerpt(db, f"{days[0]} AND project_key = ?", *days[1:], self.project)
                )
            elif by_project and namesakes(db):
                db = stack.enter_context(excerpt(db, *days))
            yield Report(db, None, self.user, since=self.since, until=self.until)

    def left_out(self, store: LedgerStore) -> int:
        """The requests that had the project's name, from before projects were told apart."""
        if not self.project:
            return 0
        with reading(store) as db:
            return int(
                db.value(
                    "SELECT count(*) FROM requests JOIN details ON details.request = id"
                    " LEFT JOIN standings ON standings.request = id WHERE day BETWEEN ? AND ?"
                    " AND project = ? AND project_key IS NULL AND (? = '' OR username = ?)",
                    *(self.since.isoformat(), self.until.isoformat(), self.project_name),
                    *[self.user or ""] * 2,
                )
            )


def rows_and_counts(
    store: LedgerStore, selection: Selection, by: str
) -> tuple[list[Json], list[Json]]:
    """The rows that were asked for, and the interventions. Raises LedgerError."""
    if not store.exists:
        return [], []
    with selection.report(store, by_project=by == Grouping.PROJECT) as report:
        counts = report.counts()
        if by == BY_INTERVENTION:
            return counts, counts
        groups, reasons = report.groups(Grouping(by)), report.reasons(Grouping(by))
    groups = [
        row | {by: row["name"], "interventions": reasons.get(row["name"], {})} for row in groups
    ]
    return [{column: row[column] for column in (by, *COLUMNS)} for row in groups], counts


_AT_ONCE = 20_000
_ROWS_OF = {"requests": "id", "details": "request", "standings": "request"}


@contextmanager
def excerpt(db: Database, test: str, *values: Any) -> Iterator[Database]:
    """Of the requests that pass a test, which may look at their standings. Raises LedgerError."""
    chosen = f"FROM requests LEFT JOIN standings ON standings.request = id WHERE {test}"
    with TemporaryDirectory() as folder, closing(Sqlite(Path(folder, "excerpt"), 1)) as part:
        last = 0
        while ids := db.execute(
            f"SELECT id {chosen} AND id > ? ORDER BY id LIMIT ?", (*values, last, _AT_ONCE)
        ):
            with part.transaction():
                for table, key in _ROWS_OF.items():
                    among = f"{key} IN (SELECT id {chosen} AND id BETWEEN ? AND ?)"
                    rows = db.execute(
                        f"SELECT * FROM {table} WHERE {among}", (*values, *ids[0], *ids[-1])
                    )
                    marks = ", ".join("?" * len(rows[0])) if rows else ""
                    if rows:
                        part.execute_many(f"INSERT INTO {table} VALUES ({marks})", rows)
            [last] = ids[-1]
        _tell_namesakes_apart(part)
        totals.catch_up(part)
        yield part


def namesakes(db: Database) -> list[str]:
    """The names that more than one project under `run` has."""
    rows = db.execute(
        "SELECT project FROM details JOIN standings ON standings.request = details.request"
        " WHERE sandbox != '' GROUP BY project HAVING count(DISTINCT project_key) > 1"
    )
    return [name for (name,) in rows]


def _tell_namesakes_apart(part: Database) -> None:
    is_its_own = "standings.request = details.request AND sandbox != ''"
    key = f"(SELECT project_key FROM standings WHERE {is_its_own})"
    part.execute_many(
        f"UPDATE details SET project = project || ' (' || substr({key}, 1, 6) || ')'"
        f" WHERE project = ? AND {key} != ''",
        [(name,) for name in namesakes(part)],
    )


COLUMNS = (
    *("requests", "zdr", "own_server", "refused", "providers", "input", "output", "cache_read"),
    *("cache_write", "reasoning", "cache_hit_share", "cost_usd", "estimated_usd", "interventions"),
)
ALL = 2**31
_WAIT_SECONDS = 10
_SUMS = ", ".join(
    [
        *(f"CAST(coalesce(sum({name}), 0) AS BIGINT) AS {name}" for name in COUNTS),
        *(f"coalesce(sum({name}), 0) AS {name}" for name in ("cost_usd", "estimated_usd")),
        "max(last_seen) AS last_seen",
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


@contextmanager
def reading(store: LedgerStore) -> Iterator[Database]:
    """Raises LedgerError."""
    with closing(store.connect(_WAIT_SECONDS)) as db:
        totals.catch_up(db)
        yield db


@dataclass(frozen=True)
class Report:
    db: Database
    days: int | None  # counting today; None for all that is kept
    user: str | None = None  # None for everyone
    session: str | None = None
    since: date | None = None  # in place of `days`
    until: date | None = None

    def _rows(
        self, columns: str, table: str, rest: str = "", *more: Any, also: str = "true"
    ) -> list[Json]:
        first = date.today() - timedelta(self.days - 1) if self.days else self.since
        since, until = (day and day.isoformat() for day in (first, self.until))
        tests = {
            "day >= ?": since,
            "day <= ?": until,
            "username = ?": self.user,
            "root = ?": self.session,
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        sql = f"SELECT {columns} FROM {table} WHERE {' AND '.join([*tests, also])} {rest}"
        return self.db.named_rows(sql, (*tests.values(), *more))

    def _table(self, by: Grouping | None = None) -> str:
        return "by_session" if by is Grouping.SESSION or self.session is not None else "by_hour"

    def total(self) -> Json:
        return _finished(self._rows(_SUMS, self._table())[0])

    def groups(
        self, by: Grouping, order: str = "max(last_seen) DESC", limit: int = ALL, offset: int = 0
    ) -> list[Json]:
        """Each has its `name`, its `providers`, and with a limit, in `of` how many there are."""
        key, table = _KEYS.get(by, by.value), self._table(by)
        among, names, count = "true", [], None
        if limit < ALL:  # the page's names first, so that only their rows are added up in full
            paged = f"GROUP BY {key} ORDER BY {order}, name LIMIT ? OFFSET ?"
            page = self._rows(
                f'{key} AS name, count(*) OVER () AS "of"', table, paged, limit, offset
            )
            names, count = [row["name"] for row in page], page and page[0]["of"]
            among = f"{key} IN ({', '.join('?' * len(names)) or 'NULL'})"
        providers = defaultdict(list)
        pairs = f"DISTINCT {key} AS name, served_by"
        for pair in self._rows(pairs, table, "", *names, also=f"served_by != 'none' AND {among}"):
            providers[pair["name"]].append(pair["served_by"])
        grouped = f"GROUP BY {key} ORDER BY {order}, name"
        rows = self._rows(f"{key} AS name, {_SUMS}", table, grouped, *names, also=among)
        return [
            _finished(r) | {"providers": sorted(providers[r["name"]]), "of": count} for r in rows
        ]

    def reasons(self, by: Grouping) -> dict[str, dict[str, int]]:
        """For each group, how many requests met each reason."""
        key, found = _KEYS.get(by, by.value), defaultdict[str, dict[str, int]](dict)
        columns = f"{key} AS name, reason, CAST(sum(requests) AS BIGINT) AS requests"
        for row in self._rows(columns, "notes", "GROUP BY 1, 2 ORDER BY 3 DESC, 2"):
            found[row["name"]][row["reason"]] = row["requests"]
        return found

    def counts(self) -> list[Json]:
        """How often each thing was done."""
        columns = "reason, action, subject, status, CAST(sum(times) AS BIGINT) AS times"
        return self._rows(columns, "notes", "GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 1, 2, 3")

    def interventions(
        self, order: str = "last_seen DESC", limit: int = ALL, offset: int = 0
    ) -> list[Json]:
        """Repeats within a session are merged."""
        return self._notes(f"action != '{Action.MASK}'", order, limit, offset)

    def breaches(self, after: float, limit: int) -> list[Json]:
        is_new = f"action = '{Action.WARN}' AND last_seen > {float(after)!r}"
        return self._notes(is_new, "last_seen DESC", limit, 0)

    def _notes(self, test: str, order: str, limit: int, offset: int) -> list[Json]:
        columns = (
            f"{_NOTED}, CAST(sum(times) AS BIGINT) AS times, max(last_seen) AS last_seen,"
            ' max(served_by) AS served_by, count(*) OVER () AS "of"'
        )
        paged = f"GROUP BY {_NOTED} ORDER BY {order}, {_NOTED} LIMIT ? OFFSET ?"
        return self._rows(columns, "notes", paged, limit, offset, also=test)

    def standings(self) -> dict[str, int]:
        """How many requests were sent with each."""
        columns = "standing, CAST(sum(requests) AS BIGINT) AS requests"
        return {
            r["standing"]: r["requests"] for r in self._rows(columns, "by_standing", "GROUP BY 1")
        }

    def sent(self) -> list[Json]:
        """The requests that left, by route and by what was in force. It reads every row."""
        keys = "route, served_by, model, standing, masking, private_files, sandbox, profile"
        sums = "count(*) AS requests, sum(cost) AS cost_usd, sum(cost * estimated) AS estimated_usd"
        return self._rows(f"{keys}, {sums}", f"({totals.SENT_ROWS}) AS sent", f"GROUP BY {keys}")

    def tokens(self, by: str) -> list[Json]:
        """By `hour` or by `day`."""
        return self._rows(f"{by} AS slot, {_SUMS}", "by_hour", f"GROUP BY {by}")

    def timeline(self, limit: int, offset: int) -> list[Json]:
        """A session's requests, the newest first."""
        [span] = self._rows("min(first_id) AS first, max(last_id) AS last", "by_session")
        newest = "ORDER BY id DESC LIMIT ? OFFSET ?"
        within, rows = (span["first"], span["last"]), f"({totals.ROWS}) AS all_rows"
        found = self._rows("*", rows, newest, *within, limit, offset, also="id BETWEEN ? AND ?")
        return [row | {"notes": totals.notes_of(row)} for row in found]


def _finished(row: Json) -> Json:
    return row | {
        "cache_hit_share": round(row["cache_read"] / max(row["input"], 1), 4),
        "cost_usd": round(float(row["cost_usd"]), 9),
        "estimated_usd": round(float(row["estimated_usd"]), 9),
    }
