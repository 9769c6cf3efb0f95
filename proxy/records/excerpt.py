"""A part of the ledger as a ledger of its own, so that every report can be asked of it.

The running totals know a project only by its name, and two projects may share one.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from proxy.records import totals
from proxy.records.database import Database
from proxy.records.sqlite import Sqlite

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
