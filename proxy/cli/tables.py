import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.reasons import printable


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], figures: Collection[str]
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in headings:
        table.add_column(name, justify="right" if name in figures else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell, 2000)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
