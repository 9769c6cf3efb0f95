"""Adds new rows into the tables that reports read, so that no report reads a million rows."""

from collections import Counter

import orjson

from proxy.ledger.database import HOUR_KEYS, NOTE_KEYS, SESSION_KEYS, SUMS, Database
from proxy.lenient_json import Json
from proxy.reasons import Action, Reason

_AT_ONCE = 5000  # rows; a budget check may be waiting for the lock
_IS_A_REQUEST = "kind NOT IN ('egress', 'reservation')"
# Of a row that says the upstream could not be reached, nothing left the machine.
_HAS = "replace(interventions, '\"{}\"', '') != interventions".format
_SENT = f"outcome != 'refused' AND NOT {_HAS(Reason.UPSTREAM_UNREACHABLE)}"
_UNVERIFIED = f"({_HAS(Reason.UNVERIFIED_ROUTE)} OR {_HAS(Reason.CONTRACT_ROUTE)})"
_SERVED_BY = f"CASE WHEN provider != '' THEN provider WHEN {_SENT} THEN route ELSE 'none' END"
ROWS = f"""
    SELECT requests.*, CAST(time AS BIGINT) / 3600 AS hour,
        coalesce(username, '') AS username, coalesce(project, '') AS project,
        coalesce(client, '') AS client, coalesce(upstream_status, 0) AS upstream_status,
        {_SERVED_BY} AS served_by
    FROM requests LEFT JOIN details ON request = id
"""
# An older zdrgate's row has no standing, but for what its route and its notes tell.
SENT_ROWS = f"""
    SELECT all_rows.*, coalesce(nullif(standing, ''), CASE
            WHEN {_HAS(Reason.UNVERIFIED_ROUTE)} THEN 'unverified'
            WHEN route = 'openrouter' THEN 'not_recorded' ELSE 'own' END
        ) AS standing,
        coalesce(masking, 'not_recorded') AS masking,
        coalesce(private_files, 'not_recorded') AS private_files,
        coalesce(sandbox, 'not_recorded') AS sandbox,
        coalesce(profile, 'not_recorded') AS profile
    FROM ({ROWS}) AS all_rows LEFT JOIN standings ON request = id
    WHERE {_IS_A_REQUEST} AND served_by != 'none' AND coalesce(standing, 'not_recorded') != ''
"""
_COUNTED = {
    "requests": _IS_A_REQUEST,
    "zdr": "privacy != ''",
    "own_server": f"{_SENT} AND route NOT IN ('openrouter', 'none') AND NOT {_UNVERIFIED}",
    "refused": f"outcome = 'refused' AND {_IS_A_REQUEST}",
    "succeeded": "outcome = 'ok'",
    "unlisted": _HAS(Reason.UNLISTED_PROVIDER),
}
_SUMMED = {name: f"CASE WHEN {test} THEN 1 ELSE 0 END" for name, test in _COUNTED.items()}
_SUMMED |= {"cost_usd": "cost", "estimated_usd": "cost * estimated"}


def catch_up(db: Database) -> None:
    while not fold_some(db):
        pass


def fold_some(db: Database) -> bool:
    """Whether all is folded now."""
    if _next_range(db) is None:
        return True
    with db.transaction():
        if (ids := _next_range(db)) is None:
            return True
        for table, keys in (("by_hour", HOUR_KEYS), ("by_session", SESSION_KEYS)):
            db.execute(_folding(table, keys), ids)
        _fold_notes(db, ids)
        db.execute("UPDATE folded SET upto = ?", ids[1:])
    return False


def _next_range(db: Database) -> tuple[int, int] | None:
    [(first, last)] = db.execute(
        "SELECT (SELECT min(id) FROM requests WHERE id > (SELECT upto FROM folded)),"
        " (SELECT max(id) FROM requests)"
    )
    return None if first is None else (first, min(first + _AT_ONCE, last))


def _later(table: str, column: str) -> str:
    old, new = f"{table}.{column}", f"excluded.{column}"
    return f"{column} = CASE WHEN {new} > {old} THEN {new} ELSE {old} END"


def _folding(table: str, keys: tuple[str, ...]) -> str:
    grouped = ", ".join(keys)
    sums = ", ".join(f"sum({_SUMMED.get(name, name)})" for name in SUMS)
    added = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in SUMS)
    return (
        f"INSERT INTO {table} SELECT {grouped}, {sums}, max(time), min(id), max(id)"
        f" FROM ({ROWS} WHERE id BETWEEN ? AND ?) AS new WHERE true GROUP BY {grouped}"
        f" ON CONFLICT ({grouped}) DO UPDATE SET {added}, {_later(table, 'last_seen')},"
        " last_id = excluded.last_id"
    )


def _fold_notes(db: Database, ids: tuple[int, int]) -> None:
    entries = []
    for row in db.named_rows(f"{ROWS} WHERE id BETWEEN ? AND ? AND interventions != '[]'", ids):
        counted = set()
        for (reason, action, subject), times in notes_of(row).items():
            status = row["upstream_status"] if action == Action.FAIL else 0
            note = row | {"reason": reason, "action": action, "subject": subject, "status": status}
            entries.append(
                (*map(note.get, NOTE_KEYS), int(reason not in counted), times, row["time"])
            )
            counted.add(reason)
    db.execute_many(
        f"INSERT INTO notes VALUES ({'?, ' * len(NOTE_KEYS)}?, ?, ?)"
        f" ON CONFLICT ({', '.join(NOTE_KEYS)}) DO UPDATE SET"
        " requests = notes.requests + excluded.requests, times = notes.times + excluded.times,"
        f" {_later('notes', 'last_seen')}",
        entries,
    )


def notes_of(row: Json) -> Counter[tuple[str, str, str]]:
    """A request that was stopped is refused for that same reason, which is one thing, not two."""
    notes = [
        (n["reason"], n["action"], n.get("subject", "")) for n in orjson.loads(row["interventions"])
    ]
    stopped = {reason for reason, action, _ in notes if action == Action.STOP}
    return Counter(n for n in notes if not (n[1] == Action.REFUSE and n[0] in stopped))
