"""The `report` command."""

import csv
import sys

import orjson

from proxy.cli.tables import print_table
from proxy.conversation import Json
from proxy.reasons import Reason, UserError
from proxy.records.database import LedgerError
from proxy.records.report import COLUMNS, Grouping, Report, reading
from proxy.records.store import Store
from proxy.settings import Settings

_INTERVENTION = "intervention"
_OF_AN_INTERVENTION = ("reason", "action", "subject", "status", "times")


def report(settings: Settings, by: str, days: int, form: str) -> None:
    store, by = Store.of(settings.config.ledger, settings.state_dir), str(by)
    rows, counts = _read(store, by, days)
    columns = _OF_AN_INTERVENTION if by == _INTERVENTION else (by, *COLUMNS)
    if form == "json":
        print(orjson.dumps(rows, option=orjson.OPT_INDENT_2).decode())
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([columns, *([_cell(v) for v in row.values()] for row in rows)])
    elif not rows:
        what = "interventions" if by == _INTERVENTION else "requests"
        print(f"No {what} in the last {days} days in the ledger {store}.")
    elif by == _INTERVENTION:
        _print_interventions(counts)
    else:
        _print_table(by, rows)
        if counts:
            print()
            _print_interventions(counts)


def _read(store: Store, by: str, days: int) -> tuple[list[Json], list[Json]]:
    """The rows that were asked for, and the interventions."""
    if not (store.url or (store.file.exists() and store.file.stat().st_size)):
        return [], []
    try:
        with reading(store) as db:
            counts = (period := Report(db, days)).counts()
            if by == _INTERVENTION:
                return counts, counts
            groups, reasons = period.groups(Grouping(by)), period.reasons(Grouping(by))
    except LedgerError as error:
        raise UserError(f"cannot read the ledger {store}: {error}") from None
    groups = [
        row | {by: row["name"], "interventions": reasons.get(row["name"], {})} for row in groups
    ]
    return [{column: row[column] for column in (by, *COLUMNS)} for row in groups], counts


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
    unverified = sum(row["interventions"].get(Reason.UNVERIFIED_ROUTE, 0) for row in rows)
    elsewhere = f" {unverified:,} to servers that are not verified," if unverified else ""
    print(
        f"\n{zdr:,} sent with ZDR, {own:,} to your own servers,{elsewhere} {refused:,} refused;"
        f" ${cost:,.4f} in all."
    )
    if any(row["estimated_usd"] for row in rows):
        print("~ includes an estimate for replies that reported no cost.")
