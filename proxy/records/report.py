"""Questions put to the ledger, by `zdrgate report` and the status page."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from typing import Any

from proxy.conversation import Action, Json
from proxy.records import totals
from proxy.records.database import Database
from proxy.records.schema import COUNTS
from proxy.records.store import LedgerStore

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
