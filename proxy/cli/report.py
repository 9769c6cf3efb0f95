"""The `report` command."""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from proxy.cli.models import print_table
from proxy.git import project_folder, project_key, project_name
from proxy.ledger.database import LedgerError
from proxy.ledger.report import BY_INTERVENTION, COLUMNS, Selection, rows_and_counts
from proxy.ledger.store import LedgerStore
from proxy.lenient_json import Json, pretty
from proxy.reasons import Reason, UserError, counted, say
from proxy.settings import Settings

_ELSEWHERE = {
    Reason.CONTRACT_ROUTE: "by your contract (not verified)",
    Reason.UNVERIFIED_ROUTE: "to servers that are not verified",
}
_OF_AN_INTERVENTION = ("reason", "action", "subject", "status", "times")


def selection_of(
    days: int, since: date | None, until: date | None, project: Path | None
) -> Selection:
    """`days` count back from the last day, unless the first is given."""
    until = until or max(date.today(), since or date.min)
    since = since or date.fromordinal(max(until.toordinal() - days + 1, 1))
    if since > until:
        raise UserError(f"--since {since} is after --until {until}")
    if not project:
        return Selection(since, until)
    folder = project.expanduser().resolve()
    if not folder.is_dir():  # it may have been deleted since
        say(f"--project takes a folder, and there is none at {folder}")
    return Selection(since, until, None, project_key(project_folder(folder)), project_name(folder))


def report(settings: Settings, selection: Selection, by: str, form: str) -> None:
    if form == "html":
        sys.stdout.buffer.write(_statement(settings, selection).encode())
        return
    where, rows, counts = _read(settings, selection, by := str(by))
    if rows and where.startswith("at the gateway"):
        say(f"as it is recorded {where}")
    columns = _OF_AN_INTERVENTION if by == BY_INTERVENTION else (by, *COLUMNS)
    if form == "json":
        print(pretty(rows))
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([columns, *([_cell(v) for v in row.values()] for row in rows)])
    elif not rows:
        what = "interventions" if by == BY_INTERVENTION else "requests"
        print(f"No {what} {_in_words(selection)} {where}.")
    elif by == BY_INTERVENTION:
        _print_interventions(counts)
    else:
        _print_table(by, rows)
        if counts:
            print()
            _print_interventions(counts)


def _in_words(selection: Selection) -> str:
    project = f"of {selection.project_name} " if selection.project else ""
    if selection.until == date.today():
        return f"{project}in the last {(selection.until - selection.since).days + 1} days"
    return f"{project}from {selection.since} to {selection.until}"


@contextmanager
def _ledger(settings: Settings) -> Iterator[LedgerStore]:
    store = LedgerStore.of(settings.config.ledger, settings.state_dir)
    try:
        yield store
    except LedgerError as error:
        raise UserError(f"cannot read the ledger {store}: {error}") from None


def _statement(settings: Settings, selection: Selection) -> str:
    """A member's own ledger has it, since only that knows what was in force on this machine."""
    from proxy.status_page.rendering import statement

    with _ledger(settings) as store:
        return statement(store, selection)


def _read(settings: Settings, selection: Selection, by: str) -> tuple[str, list[Json], list[Json]]:
    """Whose record it is, the rows that were asked for, and the interventions."""
    if (url := settings.config.gateway.url) and not selection.project:
        from proxy.upstream.gateway import ask

        query = f"by={by}&since={selection.since}&until={selection.until}"
        rows, counts = ask(settings, f"/gateway/report?{query}")
        return f"at the gateway {url}", rows, counts
    with _ledger(settings) as store:
        if left_out := store.exists and selection.left_out(store):
            requests, name = counted(left_out, "request"), selection.project_name
            say(f"left out: {requests} of some {name}, whose folder is not recorded")
        return f"in the ledger {store}", *rows_and_counts(store, selection, by)


def _print_interventions(counts: list[Json]) -> None:
    cells = (
        (
            row["reason"],
            row["action"],
            row["subject"] or str(row["status"] or ""),
            f"{row['times']:,}",
        )
        for row in counts
    )
    print_table(("intervention", "action", "of", "times"), cells, figures=["times"])


def _flat(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} ({count})" for name, count in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)


def _cell(value: object) -> object:
    if isinstance(value, int | float):
        return value
    text = _flat(value)
    # A spreadsheet would run it as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _print_table(by: str, rows: list[Json]) -> None:
    figures = ("requests", "input", "cached", "output", "cost")
    cells = (
        (
            row[by] or "(none)",
            _flat(row["providers"]),
            f"{row['requests']:,}",
            f"{row['input']:,}",
            f"{row['cache_hit_share']:.0%}",
            f"{row['output']:,}",
            f"{'~' if row['estimated_usd'] else ''}${row['cost_usd']:,.4f}",
            _flat(row["interventions"]),
        )
        for row in rows
    )
    print_table((by, "served by", *figures, "interventions"), cells, figures)
    zdr, own, refused, cost = (
        sum(r[k] for r in rows) for k in ("zdr", "own_server", "refused", "cost_usd")
    )
    elsewhere = ""
    for reason, words in _ELSEWHERE.items():
        if count := sum(row["interventions"].get(reason, 0) for row in rows):
            elsewhere += f" {count:,} {words},"
    print(
        f"\n{zdr:,} sent with ZDR, {own:,} to your own servers,{elsewhere} {refused:,} refused;"
        f" ${cost:,.4f} in all."
    )
    if any(row["estimated_usd"] for row in rows):
        print("~ includes an estimate for replies that reported no cost.")
