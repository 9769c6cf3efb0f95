"""The `models` command."""

import asyncio
import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy import Json
from proxy.ledger import CAVEATS
from proxy.lenient_json import pretty
from proxy.projects import entries_line
from proxy.reasons import Reason, UserError, printable, say
from proxy.routing.route import OPENROUTER
from proxy.routing.router import Target
from proxy.routing.seal import is_preferred
from proxy.settings import Settings
from proxy.upstream.gateway import joined
from proxy.upstream.servers import connect

Row = Sequence[str]


def print_table(headings: Row, rows: Iterable[Row], figures: Collection[str]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in headings:
        table.add_column(name, justify="right" if name in figures else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell, 2000)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def models(settings: Settings, word: str, as_json: bool) -> None:
    if line := entries_line(settings.config):
        say(line)
    usable = asyncio.run(_usable(joined(settings)))
    rows = [row for row in usable if word.lower() in row["model"].lower()]
    if as_json:
        print(pretty(rows))
    elif rows:
        headings = ("model", "in $/M", "out $/M", "context", "tools", "providers")
        print_table(headings, list(map(_cells, rows)), figures=headings[1:4])
    else:
        print(f"No usable model has {word!r} in its name.")


async def _usable(settings: Settings) -> list[Json]:
    preferences = settings.config.openrouter.provider.model_dump(exclude_none=True)
    async with connect(settings) as (servers, rulebook):
        rules = await rulebook.settled()
        served = await servers.served_models(rules)
        limits = servers.own_models(served)
    if not served:
        raise UserError("no model is listed: neither the catalogue nor a server of yours answered")
    rows = []
    for name in served:
        target = rules.router.resolve(name)
        if not target.route.is_openrouter:
            bare = target.id.partition("/")[2]
            context = limits[target.route.name].limits.get(bare)
            rows.append(facts_of(target, {}) | {"model": name, "context": context})
        elif target.id in rules.router.chat_models:
            rows.append(facts_of(target, preferences) | {"model": f"{OPENROUTER}/{name}"})
    return [row for row in rows if row["providers"]]


def facts_of(target: Target, preferences: Json) -> Json:
    """Prices are the lowest and the highest of the allowed endpoints, at any length of prompt."""
    allowed = [each for each in target.endpoints if is_preferred(each, preferences, target.tier)]
    prices = [price for each in allowed for price in each.prices]
    prices += target.tariff.prices if target.id.partition("/")[2] in target.route.prices else ()
    support = {each.takes_tools for each in allowed} or {None}
    providers = sorted({each.provider for each in allowed})
    return {
        "model": target.id,
        "retention": target.route.retention.value,
        "input_usd": _span([each.input for each in prices]),
        "output_usd": _span([each.output for each in prices]),
        "cache_write_usd": _span([each.cache_write for each in prices if each.cache_write]),
        "request_usd": max((each.request for each in prices), default=None),
        "context": max((each.context_length or 0 for each in allowed), default=0) or None,
        "tools": True if True in support else None if None in support else False,
        "providers": providers if target.route.is_openrouter else [target.route.name],
    }


def _span(prices: list[float]) -> list[float] | None:
    known = [round(price * 1e6, 4) for price in prices]
    return [min(known), max(known)] if known else None


def price(span: list[float] | None) -> str:
    return "-".join(dict.fromkeys(f"{each:.2f}" for each in span)) if span else "?"


def _cells(row: Json) -> list[str]:
    context = f"{row['context']:,}" if row["context"] else "?"
    tools = {True: "yes", False: "no", None: "?"}[row["tools"]]
    prices = price(row["input_usd"]), price(row["output_usd"])
    more = [f"cache writes {price(row['cache_write_usd'])}"] if row["cache_write_usd"] else []
    more += [f"${row['request_usd']:g} a request"] if row["request_usd"] else []
    prices = f"{prices[0]} ({', '.join(more)})" if more else prices[0], prices[1]
    caveat = f" ({CAVEATS[Reason.CONTRACT_ROUTE]})" if row["retention"] == "contract" else ""
    return [row["model"], *prices, context, tools, ", ".join(row["providers"]) + caveat]
