"""The status page: is my traffic private, what is it costing, what was stopped and why?

`html` escapes every value that is not already `Markup`, so nothing a client sent can be markup.
"""

import asyncio
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from html import escape
from importlib.resources import files
from pathlib import Path

from aiohttp import web

from proxy import __version__
from proxy.conversation import Json
from proxy.policy.rules import Rules
from proxy.reasons import Reason, Refusal
from proxy.records import database, report
from proxy.records.ledger import Ledger
from proxy.server.access import Access
from proxy.server.wire import REASON_HEADER
from proxy.upstream.rulebook import Rulebook

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
_SLOTS, _SLOT_SECONDS, _ROWS = 48, 1800, 8
_SERIES = ("cached", "fresh", "output")


class Markup(str):
    pass


def html(template: str, *values: object) -> Markup:
    return Markup(
        template.format(*(v if isinstance(v, Markup) else escape(str(v)) for v in values))
    )


def _joined(parts: Iterable[Markup]) -> Markup:
    return Markup("".join(parts))


@dataclass
class _History:
    today: Json = field(default_factory=dict)
    sessions: list[Json] = field(default_factory=list)
    interventions: list[Json] = field(default_factory=list)
    tokens: dict[int, Json] = field(default_factory=dict)
    problem: str | None = None


@dataclass
class StatusPage:
    access: Access
    rulebook: Rulebook
    ledger: Ledger

    async def show(self, request: web.BaseRequest) -> web.Response:
        access, rules = self.access, self.rulebook.current
        if access.token and not access.opens_the_page(request.headers.get("authorization", "")):
            try:
                access.check_token(request.headers)
            except Refusal as refusal:
                headers = {
                    "WWW-Authenticate": 'Basic realm="zdrgate"',
                    REASON_HEADER: refusal.reason,
                }
                text = "The password is server.token."
                return web.Response(status=401, text=text, headers=headers)
        await self.ledger.flush()
        history = await asyncio.to_thread(_read, self.ledger.file)
        history.problem = self.ledger.problem or history.problem
        page = html(
            _asset("status.html"),
            Markup(_asset("status.css")),
            __version__,
            _privacy(rules, self.rulebook.catalog.age, history),
            _spend(rules, history),
            _stopped(rules, history),
            _chart(history.tokens) if history.tokens else _first_steps(request.host),
            _sessions(history.sessions),
            _interventions(history.interventions),
            _routes(rules),
        )
        return web.Response(text=str.__str__(page), content_type="text/html", headers=_HEADERS)


@cache
def _asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _read(file: Path) -> _History:
    now = time.time()
    midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    since = (now // _SLOT_SECONDS + 1 - _SLOTS) * _SLOT_SECONDS
    try:
        with closing(database.open_for_reading(file)) as db:
            return _History(
                next(iter(report.totals(db, report.Grouping.DAY, midnight)), {}),
                report.totals(db, report.Grouping.SESSION, since, _ROWS),
                report.recent_interventions(db, since, _ROWS),
                report.tokens_over_time(db, since, _SLOT_SECONDS),
            )
    except (sqlite3.Error, ValueError) as error:
        return _History(problem=str(error))


def _card(question: str, tone: str, answer: str, *details: str) -> Markup:
    lines = _joined(html("<p>{}</p>", detail) for detail in details)
    template = '<section class="card {}"><h2>{}</h2><strong>{}</strong>{}</section>'
    return html(template, tone, question, answer, lines)


def _privacy(rules: Rules, age: float | None, history: _History) -> Markup:
    today = history.today
    found = today.get("interventions", {}).keys() & {
        Reason.UNLISTED_PROVIDER,
        Reason.UNEXPECTED_PLUGIN,
    }
    zdr, own = today.get("zdr", 0), today.get("own_server", 0)
    counts = f"Today: {zdr:,} with ZDR, {own:,} to your servers."
    catalogue = f"The ZDR catalogue is {_span(age or 0)} old."
    tone, answer = "good", "ZDR routes only"
    if age is None:
        tone, answer = "warn", "No catalogue"
        catalogue = "Safety Retention endpoints cannot be excluded until it loads."
        if rules.config.openrouter.require_catalog:
            catalogue = "OpenRouter requests are refused until it loads."
    elif age > 6 * 3600:
        tone, answer = "warn", "Stale catalogue"
    if found:
        tone, answer, catalogue = "bad", "Check your account", Reason(min(found)).sentences[0]
    return _card("Is my traffic private?", tone, answer, counts, catalogue)


def _spend(rules: Rules, history: _History) -> Markup:
    question, budget = "What is it costing?", rules.config.budget
    if problem := history.problem:
        return _card(question, "bad", "Ledger not usable", problem)
    spent, limit = history.today.get("cost_usd", 0), budget.daily_usd
    details = ["No daily budget is set."]
    if limit is not None:
        bar = '<progress value="{}" max="{}"></progress> of {} a day'
        details = [html(bar, spent, limit, _dollars(limit))]
    each = budget.session_usd
    details.append(
        "No session budget is set." if each is None else f"Each session may spend {_dollars(each)}."
    )
    tone = "bad" if limit is not None and spent >= limit else ""
    return _card(question, tone, f"{_dollars(spent)} today", *details)


def _stopped(rules: Rules, history: _History) -> Markup:
    # The upstream's failures and the audit's findings are not things that zdrgate stopped.
    counts = {
        code: count
        for code, count in history.today.get("interventions", {}).items()
        if not code.startswith(("upstream_", "unlisted_provider", "unexpected_", "loop_stopped"))
    }
    most = ", ".join(code.replace("_", " ") for code in list(counts)[:3])
    return _card(
        "What was stopped?",
        "",
        f"{sum(counts.values()):,} today" if counts else "Nothing today",
        f"Mostly {most}." if most else "No guard has had to act.",
        f"Loop guard: {rules.config.loops.mode}. Tool profile: {rules.config.tools.profile}.",
    )


def _first_steps(host: str) -> Markup:
    return html(
        "<h2>No requests in the last 24 hours</h2>"
        "<p>Start OpenCode with <code>zdrgate run</code>, or"
        " set its provider's <code>baseURL</code> to <code>http://{}/v1</code>."
        " <code>zdrgate config opencode</code> prints the lines to paste.</p>",
        host,
    )


def _chart(slots: dict[int, Json]) -> Markup:
    peak = max(sum(slot[kind] for kind in _SERIES) for slot in slots.values())
    bars = []
    for position, slot in slots.items():
        top = 100.0
        for kind in _SERIES:
            height = 100 * slot[kind] / max(peak, 1)
            top -= height
            bar = '<rect class="{}" x="{}" y="{}" width="8" height="{}"/>'
            bars.append(html(bar, kind, position * 10 + 1, round(top, 2), round(height, 2)))
    return html(
        '<h2>Tokens <span class="legend"><i class="cached"></i>cached input<i class="fresh"></i>new'
        ' input<i class="output"></i>output</span></h2><svg viewBox="0 0 {} 100" role="img"'
        ' preserveAspectRatio="none" aria-label="Tokens in each half hour">{}</svg><p class="axis">'
        "<span>24 hours ago</span><span>the busiest half hour: {}</span><span>now</span></p>",
        _SLOTS * 10,
        _joined(bars),
        f"{peak:,}",
    )


def _table(kind: str, heads: str, rows: list[list[object]], empty: str) -> Markup:
    if not rows:
        return html('<p class="quiet">{}</p>', empty)
    head = _joined(html("<th>{}</th>", each) for each in heads.split("|"))
    body = _joined(
        html("<tr>{}</tr>", _joined(html("<td>{}</td>", c) for c in row)) for row in rows
    )
    return html('<table class="{}"><tr>{}</tr>{}</table>', kind, head, body)


def _name(text: str) -> Markup:
    return (
        html('<code title="{0}">{0}</code>', text)
        if text
        else html('<span class="quiet">none</span>')
    )


def _sessions(sessions: list[Json]) -> Markup:
    rows: list[list[object]] = [
        [
            _name(row["session"]),
            ", ".join(row["providers"]) or "nothing sent",
            _ago(row["last_seen"]),
            f"{row['requests']:,}",
            f"{row['input'] + row['output']:,}",
            f"{row['cache_hit_share']:.0%}",
            _dollars(row["cost_usd"]),
        ]
        for row in sessions
        if row["requests"]
    ]
    heads = "Session|Served by|Last seen|Requests|Tokens|Cached|Cost"
    return _table("sessions", heads, rows, "None yet.")


def _interventions(notes: list[Json]) -> Markup:
    rows: list[list[object]] = [
        [
            _ago(note["time"]),
            html('<span class="tag {0}">{0}</span>', note["action"]),
            html("<b>{}</b> {}", note["reason"], _why(note["reason"])),
            _name(note["asked"]),
        ]
        for note in notes
    ]
    return _table("notes", "When|Action|Why|Model asked for", rows, "None in the last 24 hours.")


def _why(code: str) -> str:
    return next((reason.sentences[0] for reason in Reason if reason == code), "")


def _routes(rules: Rules) -> Markup:
    config = rules.config
    stance = "excluded" if config.openrouter.safety_retention == "deny" else "allowed"
    stance = "not excluded" if rules.catalog is None else stance
    terms = f"ZDR, no data collection, Safety Retention {stance}"
    rows: list[list[object]] = [["openrouter", _name(config.openrouter.base_url), terms]]
    for name, route in config.routes.items():
        terms = (
            "Your server, marked as trusted"
            if route.trusted
            else "Your server, on a private address"
        )
        rows.append([name, _name(route.base_url), terms])
    return _table("routes", "Route|Address|Terms", rows, "")


def _dollars(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def _span(seconds: float) -> str:
    size, unit = next(
        (s, u) for s, u in ((3600, "h"), (60, "min"), (1, "s")) if seconds >= s or s == 1
    )
    return f"{seconds // size:.0f} {unit}"


def _ago(moment: float) -> str:
    return f"{_span(max(time.time() - moment, 0))} ago"
