"""The `report` command."""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from operator import itemgetter
from pathlib import Path

from proxy import Json
from proxy.cli.models import print_table
from proxy.git import project_folder, project_key, project_name
from proxy.ledger import CAVEATS
from proxy.ledger import report as queries
from proxy.ledger.database import LedgerError
from proxy.ledger.report import BY_INTERVENTION, Report, Selection
from proxy.ledger.store import LedgerStore
from proxy.lenient_json import pretty
from proxy.reasons import UserError, counted, say
from proxy.settings import Settings

Day = date | None
_OF_AN_INTERVENTION = ("reason", "action", "subject", "status", "times")


def selection_of(days: int, since: Day, until: Day, project: Path | None) -> Selection:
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
    if form == "html":  # from a member's own ledger, since only that knows what was in force here
        from proxy.status_page.rendering import statement

        with _ledger(settings) as store:
            sys.stdout.buffer.write(statement(store, selection).encode())
        return
    where, rows, counts = _read(settings, selection, by := str(by))
    if rows and where.startswith("at the gateway"):
        say(f"as it is recorded {where}")
    columns = _OF_AN_INTERVENTION if by == BY_INTERVENTION else (by, *queries.COLUMNS)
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
    if selection.since and selection.until == date.today():
        return f"{project}in the last {(selection.until - selection.since).days + 1} days"
    return f"{project}from {selection.since} to {selection.until}"


@contextmanager
def _ledger(settings: Settings) -> Iterator[LedgerStore]:
    store = LedgerStore.of(settings.config.ledger, settings.state_dir)
    try:
        yield store
    except LedgerError as error:
        raise UserError(f"cannot read the ledger {store}: {error}") from None


def _read(settings: Settings, selection: Selection, by: str) -> tuple[str, list[Json], list[Json]]:
    """Whose record it is, the rows that were asked for, and the interventions."""
    if (url := settings.config.gateway.url) and not selection.project:
        from proxy.upstream.gateway import ask

        query = f"by={by}&since={selection.since}&until={selection.until}"
        rows, counts = ask(settings, f"/gateway/report?{query}")
        return f"at the gateway {url}", rows, counts
    with _ledger(settings) as store:
        if store.exists and selection.project:
            with queries.reading(store) as db:
                if left_out := Report(db, selection).left_out():
                    some = f"{counted(left_out, 'request')} of some {selection.project_name}"
                    say(f"left out: {some}, whose folder is not recorded")
        return f"in the ledger {store}", *queries.rows_and_counts(store, selection, by)


def _print_interventions(counts: list[Json]) -> None:
    cells = []
    for reason, action, subject, status, times in map(itemgetter(*_OF_AN_INTERVENTION), counts):
        cells.append((reason, action, str(subject or status or ""), f"{times:,}"))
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
    cells = []
    for row in rows:
        share, usd = f"{row['cache_hit_share']:.0%}", f"${row['cost_usd']:,.4f}"
        numbers = f"{row['requests']:,}", f"{row['input']:,}", share, f"{row['output']:,}"
        names = row[by] or "(none)", _flat(row["providers"])
        usd = f"~{usd}" if row["estimated_usd"] else usd
        cells.append((*names, *numbers, usd, _flat(row["interventions"])))
    print_table((by, "served by", *figures, "interventions"), cells, figures)
    columns = "zdr", "own_server", "refused", "cost_usd"
    zdr, own, refused, cost = (sum(row[name] for row in rows) for name in columns)
    elsewhere = ""
    for reason, words in CAVEATS.items():
        if count := sum(row["interventions"].get(reason, 0) for row in rows):
            elsewhere += f" {count:,} elsewhere ({words}),"
    sent = f"{zdr:,} sent with ZDR, {own:,} to your own servers,{elsewhere}"
    print(f"\n{sent} {refused:,} refused; ${cost:,.4f} in all.")
    if any(row["estimated_usd"] for row in rows):
        print("~ includes an estimate for replies that reported no cost.")
