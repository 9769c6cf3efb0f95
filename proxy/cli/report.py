"""The `report` command."""

import csv
import sys

import orjson

from proxy.cli.tables import print_table
from proxy.conversation import Json
from proxy.reasons import Reason, UserError
from proxy.records.database import LedgerError
from proxy.records.report import BY_INTERVENTION, COLUMNS, rows_and_counts
from proxy.records.store import Store
from proxy.settings import Settings

_ELSEWHERE = {
    Reason.CONTRACT_ROUTE: "by your contract (not verified)",
    Reason.UNVERIFIED_ROUTE: "to servers that are not verified",
}
_OF_AN_INTERVENTION = ("reason", "action", "subject", "status", "times")


def report(settings: Settings, by: str, days: int, form: str) -> None:
    where, rows, counts = _read(settings, by := str(by), days)
    columns = _OF_AN_INTERVENTION if by == BY_INTERVENTION else (by, *COLUMNS)
    if form == "json":
        print(orjson.dumps(rows, option=orjson.OPT_INDENT_2).decode())
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([columns, *([_cell(v) for v in row.values()] for row in rows)])
    elif not rows:
        what = "interventions" if by == BY_INTERVENTION else "requests"
        print(f"No {what} in the last {days} days {where}.")
    elif by == BY_INTERVENTION:
        _print_interventions(counts)
    else:
        _print_table(by, rows)
        if counts:
            print()
            _print_interventions(counts)


def _read(settings: Settings, by: str, days: int) -> tuple[str, list[Json], list[Json]]:
    """Whose record it is, the rows that were asked for, and the interventions."""
    if url := settings.config.gateway.url:
        from proxy.upstream.gateway import ask

        rows, counts = ask(settings, f"/gateway/report?by={by}&days={days}")
        return f"at the gateway {url}", rows, counts
    store = Store.of(settings.config.ledger, settings.state_dir)
    try:
        return f"in the ledger {store}", *rows_and_counts(store, by, days, None)
    except LedgerError as error:
        raise UserError(f"cannot read the ledger {store}: {error}") from None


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
