"""Makes a new ledger's tables, or moves an earlier release's rows into them.

It is one transaction, so a kill loses nothing. No table keeps its name, so an older zdrgate that
still runs has nothing to write to.
"""

import re

from proxy import Json
from proxy.ledger import NOT_RECORDED, InForce, Outcome, RouteAssurance, writing
from proxy.ledger.database import Database, statements

_OLD_TABLES = """
    requests details standings sessions days user_days reservations writers folded by_hour
    by_session by_standing notes acknowledged
""".split()
_UNKNOWN: Json = {"username": "", "project": "", "client": "", "upstream_status": 0, "batch": ""}
_UNKNOWN |= dict.fromkeys(InForce._fields, NOT_RECORDED) | {"project_key": "", "standing": None}
_UNKNOWN["entries"] = ""
_NEVER_LEFT = re.compile(r'"(upstream_unreachable|budget_reserved|ledger_\w+)"')
_AT_ONCE = 10_000


def migrate(db: Database, tables: set[str]) -> None:
    """`tables` are those that it has."""
    for statement in statements(db.compact):
        db.execute(statement)
    beside = (name for name in ("details", "standings") if name in tables)
    joins = " ".join(f"LEFT JOIN {name} ON {name}.request = id" for name in beside)
    query, last = f"SELECT * FROM requests {joins} WHERE id > ? ORDER BY id LIMIT {_AT_ONCE}", 0
    while "requests" in tables and (rows := db.named_rows(query, (last,))):
        last = rows[-1]["id"]
        writing.add_rows(db, list(map(_completed, rows)))
    if "reservations" in tables:
        columns = "id, writer, root, root, username, project, '', '',"
        columns += " model, cost, time, 0, estimated"
        db.execute(f"INSERT INTO in_flight SELECT {columns} FROM reservations")
        db.execute("INSERT INTO readers SELECT * FROM acknowledged")
    for name in tables.intersection(_OLD_TABLES):
        db.execute(f"DROP TABLE {name}")


def _completed(old: Json) -> Json:
    """Where no standing was kept, the route and the notes must tell."""
    row = _UNKNOWN | {name: value for name, value in old.items() if value is not None}
    if row["standing"] is not None:
        return row
    if row["outcome"] == Outcome.REFUSED or _NEVER_LEFT.search(row["interventions"]):
        return row | {"standing": ""}
    noted = re.search(r'"(unverified|contract)_route"', row["interventions"])
    by_route = {"openrouter": NOT_RECORDED, "none": ""}.get(row["route"], RouteAssurance.OWN.value)
    return row | {"standing": noted[1] if noted else by_route}
