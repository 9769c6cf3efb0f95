"""The `report` command."""

import csv
import sqlite3
import sys
from contextlib import closing
from datetime import date, datetime, time, timedelta

import orjson
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.conversation import Json
from proxy.reasons import UserError
from proxy.records import database
from proxy.records.report import COLUMNS, Grouping, totals
from proxy.settings import Settings


def report(settings: Settings, by: str, days: int, form: str) -> None:
    file, rows = settings.state_dir / database.FILE_NAME, []
    since = datetime.combine(date.today() - timedelta(days - 1), time()).timestamp()
    if file.exists() and file.stat().st_size:
        try:
            with closing(database.open_for_reading(file)) as db:
                rows = totals(db, Grouping(by), since)
        except sqlite3.Error as error:
            raise UserError(f"cannot read the ledger {file}: {error}") from None
    rows = [{column: row[column] for column in (str(by), *COLUMNS)} for row in rows]
    if form == "json":
        print(orjson.dumps(rows, option=orjson.OPT_INDENT_2).decode())
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([[by, *COLUMNS], *([_cell(v) for v in row.values()] for row in rows)])
    elif rows:
        _print_table(str(by), rows)
    else:
        print(f"No requests in the last {days} days in {file}.")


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
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    figures = ("requests", "input", "cached", "output", "cost")
    for name in (by, "served by", *figures, "interventions"):
        table.add_column(name, justify="right" if name in figures else "left", overflow="fold")
    for row in rows:
        cells = (
            row[by] or "(none)",
            _flat(row["providers"]),
            f"{row['requests']:,}",
            f"{row['input']:,}",
            f"{row['cache_hit_share']:.0%}",
            f"{row['output']:,}",
            f"{'~' if row['estimated_usd'] else ''}${row['cost_usd']:,.4f}",
            _flat(row["interventions"]),
        )
        table.add_row(*map(Text, cells))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    zdr, own, refused, cost = (
        sum(r[k] for r in rows) for k in ("zdr", "own_server", "refused", "cost_usd")
    )
    print(
        f"\n{zdr:,} sent with ZDR, {own:,} to your own servers, {refused:,} refused;"
        f" ${cost:,.4f} in all."
    )
    if any(row["estimated_usd"] for row in rows):
        print("~ includes an estimate for replies that reported no cost.")
