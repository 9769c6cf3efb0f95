"""Questions put to the ledger, by `zdrgate report` and the status page."""

import sqlite3
from collections import Counter, defaultdict
from enum import StrEnum

import orjson

from proxy.conversation import Json


class Grouping(StrEnum):
    DAY = "day"
    MODEL = "model"
    PROVIDER = "provider"
    SESSION = "session"


_SERVED_BY = "iif(provider != '', provider, route)"
_SENT = "outcome != 'refused'"
_KEYS = {
    Grouping.DAY: "day",
    Grouping.MODEL: "model",
    Grouping.PROVIDER: f"iif({_SENT}, {_SERVED_BY}, 'none')",
    Grouping.SESSION: "root",
}
COLUMNS = (
    *("requests", "zdr", "own_server", "refused", "providers", "input", "output", "cache_read"),
    *("cache_write", "reasoning", "cache_hit_share", "cost_usd", "estimated_usd", "interventions"),
)


def totals(db: sqlite3.Connection, by: Grouping, since: float, limit: int = -1) -> list[Json]:
    """A row for each group, the most recently active first."""
    key = _KEYS[by]
    rows = db.execute(
        f"""
        SELECT {key} AS {by}, sum(kind != 'egress') AS requests, sum(privacy != '') AS zdr,
            sum({_SENT} AND route NOT IN ('openrouter', 'none')) AS own_server,
            sum(NOT {_SENT} AND kind != 'egress') AS refused,
            json_group_array(DISTINCT iif({_SENT}, {_SERVED_BY}, 'none')) AS providers,
            sum(input) AS input, sum(output) AS output, sum(cache_read) AS cache_read,
            sum(cache_write) AS cache_write, sum(reasoning) AS reasoning,
            round(total(cache_read) / max(total(input), 1), 4) AS cache_hit_share,
            round(total(cost), 9) AS cost_usd, round(total(cost * estimated), 9) AS estimated_usd,
            max(time) AS last_seen
        FROM requests WHERE time >= ? GROUP BY 1 ORDER BY last_seen DESC LIMIT ?
        """,
        (since, limit),
    ).fetchall()
    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    for group, notes in db.execute(
        f"SELECT {key}, interventions FROM requests WHERE time >= ? AND interventions != '[]'",
        (since,),
    ):
        reasons[group].update({note["reason"] for note in orjson.loads(notes)})
    return [
        dict(row)
        | {
            "providers": sorted(set(orjson.loads(row["providers"])) - {"none"}),
            "interventions": dict(reasons[row[by]].most_common()),
        }
        for row in rows
    ]


def recent_interventions(db: sqlite3.Connection, since: float, limit: int) -> list[Json]:
    rows = db.execute(
        "SELECT time, root, asked, kind, interventions FROM requests"
        " WHERE time >= ? AND interventions != '[]' ORDER BY time DESC LIMIT ?",
        (since, limit),
    )
    return [
        dict(row) | note
        for row in rows
        # Of a request that was stopped and so refused, the first says more.
        for note in {n["reason"]: n for n in reversed(orjson.loads(row["interventions"]))}.values()
    ][:limit]


def tokens_over_time(db: sqlite3.Connection, since: float, step: float) -> dict[int, Json]:
    rows = db.execute(
        "SELECT CAST((time - :since) / :step AS INTEGER) AS slot, sum(cache_read) AS cached,"
        " max(sum(input) - sum(cache_read), 0) AS fresh, sum(output) AS output"
        " FROM requests WHERE time >= :since GROUP BY slot",
        {"since": since, "step": step},
    )
    return {row["slot"]: dict(row) for row in rows}
