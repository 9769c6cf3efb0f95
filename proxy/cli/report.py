"""The `report` command."""

import csv
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, datetime
from operator import itemgetter
from pathlib import Path

from proxy import Json
from proxy.cli.models import print_table
from proxy.git import project_folder, project_key, project_name, project_root
from proxy.ledger import CAVEATS
from proxy.ledger import report as queries
from proxy.ledger.database import LedgerError
from proxy.ledger.report import BY_INTERVENTION, Report, Selection
from proxy.ledger.sent import Fact, SentRecord, with_providers
from proxy.ledger.store import LedgerStore
from proxy.lenient_json import pretty
from proxy.project.register import Register
from proxy.reasons import UserError, counted, printable, say
from proxy.settings import Settings

Day = date | None
_NOT_ON_RECORD = (
    "A file that a program printed, copied or sent without a call naming it is not on record."
)
_OF_AN_INTERVENTION = ("reason", "action", "subject", "status", "times")


def selection_of(
    settings: Settings, days: int, since: Day, until: Day, folders: list[Path]
) -> Selection:
    """`days` count back from the last day, unless the first is given."""
    until = until or max(date.today(), since or date.min)
    since = since or date.fromordinal(max(until.toordinal() - days + 1, 1))
    if since > until:
        raise UserError(f"--since {since} is after --until {until}")
    if not folders:
        return Selection(since, until)
    tops = [project_folder(each.expanduser().resolve()) for each in folders]
    keys = frozenset(key for top in tops for key in _projects_below(settings, top))
    name = ", ".join(dict.fromkeys(map(project_name, tops)))
    return Selection(since, until, None, keys, name, folders=tuple(top.as_posix() for top in tops))


def _projects_below(settings: Settings, top: Path) -> set[str]:
    """The keys of those that have records. Raises UserError if there are none."""
    with _ledger(settings) as store, queries.reading(store) as db:
        names = dict(db.execute("SELECT project_key, max(project) FROM totals GROUP BY 1"))
    register = Register(settings.state_dir)
    if keys := set(map(project_key, register.below(top))) & names.keys():
        return keys
    known = names | {key: str(p) for p in register.all() if (key := project_key(p)) in names}
    listed = ", ".join(sorted(name for key, name in known.items() if key)) or "none"
    advice = "if it has moved, name where it was"
    raise UserError(f"there are no records of {top}; {advice}. Known: {listed}")


def report_on_a_file(settings: Settings, selection: Selection, path: Path, form: str) -> None:
    whole = path.expanduser().resolve()
    in_the_main = project_folder(whole) / whole.relative_to(project_root(whole))
    with closing(SentRecord(settings.state_dir)) as record:
        if record.problem:
            raise UserError(f"cannot read the record of what left: {record.problem}")
        days, first = (str(selection.since), str(selection.until)), record.first_day()
        found = {e for each in (whole, in_the_main) for e in record.of_files(each.as_posix(), days)}
        unnamed = record.where("fact = ? AND detail = '' AND day BETWEEN ? AND ?", Fact.SENT, *days)
    firsts: dict[tuple[str, ...], float] = {}
    for e in with_providers(sorted(found, key=lambda each: each.time)):
        firsts.setdefault((e.fact, e.name, e.session, e.route, e.provider, e.day), e.time)
    rows = [(f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M}", *of[:-1]) for of, at in firsts.items()]
    note = "" if rows else f"There is no record of {path}. "
    if not (rows or os.path.lexists(whole)):
        note += "There is no such file now. "
    if not rows and project_root(whole.parent) not in Register(settings.state_dir).all():
        note += "No run began in that project; if it has moved, ask by its old path. "
    note += f"Records exist since {first}"
    note += f"; this is from {days[0]}." if days[0] > first else "."
    if sessions := {each.session for each in unnamed}:
        some = counted(len(sessions), "session")
        note += f" In {some}, text was sent with no file's name on record."
    _print_rows_of_a_file(path, rows, f"{note} {_NOT_ON_RECORD}", form)


def _print_rows_of_a_file(path: Path, rows: list[tuple[str, ...]], note: str, form: str) -> None:
    columns = "time", "what", "file", "session", "route", "provider"
    if form == "html":
        from proxy.status_page.rendering import render

        print(render("file.html", {"path": path, "note": note, "columns": columns, "rows": rows}))
    elif form == "json":
        records = [dict(zip(columns, row, strict=True)) for row in rows]
        print(pretty({"records": records, "note": note}))
    elif form == "csv":
        _print_csv(columns, rows)
        say(note)
    else:
        if rows:
            print_table(columns, rows, ())
        print(printable(note, 5000))


def _print_csv(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    cells = (list(map(_cell, row)) for row in rows)
    csv.writer(sys.stdout, lineterminator="\n").writerows([columns, *cells])


def report(settings: Settings, selection: Selection, by: str, form: str) -> None:
    if form == "html":  # from a member's own ledger, since only that knows what was in force here
        from proxy.status_page.statement import statement

        with _ledger(settings) as store, closing(SentRecord(settings.state_dir)) as record:
            sys.stdout.buffer.write(statement(store, record, selection).encode())
        return
    where, rows, counts = _read(settings, selection, by := str(by))
    if rows and where.startswith("at the gateway"):
        say(f"as it is recorded {where}")
    columns = _OF_AN_INTERVENTION if by == BY_INTERVENTION else (by, *queries.COLUMNS)
    if form == "json":
        print(pretty(rows))
    elif form == "csv":
        _print_csv(columns, (row.values() for row in rows))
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
    project = f"of {selection.project_name} " if selection.projects else ""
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
    if (url := settings.config.gateway.url) and not selection.projects:
        from proxy.upstream.gateway import ask

        query = f"by={by}&since={selection.since}&until={selection.until}"
        rows, counts = ask(settings, f"/gateway/report?{query}")
        return f"at the gateway {url}", rows, counts
    with _ledger(settings) as store:
        if selection.projects:
            with queries.reading(store) as db:
                unplaced = Report(db, replace(selection, projects=frozenset())).requests_by("route")
            if unplaced:
                say(f"left out: {counted(unplaced.total(), 'request')} that named no folder")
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
    print_table((by, "served by", *figures, "requests that met"), cells, figures)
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
