"""Which requests a report is about, and the rows that `zdrgate report` prints of them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date

from proxy.conversation import Json
from proxy.records.excerpt import excerpt, namesakes
from proxy.records.report import COLUMNS, Grouping, Report, reading
from proxy.records.store import LedgerStore

BY_INTERVENTION = "intervention"


@dataclass(frozen=True)
class Selection:
    since: date
    until: date  # inclusive
    user: str | None = None  # None for everyone
    project: str = ""  # its key
    project_name: str = ""

    @contextmanager
    def report(self, store: LedgerStore, *, by_project: bool = False) -> Iterator[Report]:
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
