"""The status page: is my traffic private, what is it costing, what was stopped and why?

This is its HTTP side. `view` gathers what it says, and the templates lay that out.

It is green only when the ledger works and shows that every prompt took a ZDR route.
"""

import asyncio
import time
from contextlib import suppress
from datetime import date, timedelta

from aiohttp import web

from proxy import Json
from proxy.ledger.sent import Fact
from proxy.reasons import Reason, Refusal
from proxy.server import Addon, Handlers
from proxy.server.exchange import Proxy
from proxy.upstream.send import REASON_HEADER


class StatusPage(Addon):
    def __init__(self, shared: Proxy) -> None:
        self._access, self._rulebook = shared.access, shared.rulebook
        self._ledger, self._sent_log = shared.recorder.ledger, shared.sent_log
        self._run_budget = shared.budget.of_the_run
        self._servers, self._started = shared.servers, time.time()
        self._one_at_a_time = asyncio.Lock()

    def handlers(self) -> Handlers:
        return {("GET", "/"): self._show, ("POST", "/"): self._acknowledge}

    def _reader(self, request: web.BaseRequest) -> str:
        try:
            reader = self._access.check_reader(request.headers)
        except Refusal:
            raise _challenge(request, "The password is your token.") from None
        if "unlock" in request.query and not self._access.has_a_password(request.headers):
            raise _challenge(request, "What a session has sent needs a password of its own.")
        return reader

    async def _show(self, request: web.BaseRequest) -> web.Response:
        reader, has_a_password = self._reader(request), self._access.has_a_password(request.headers)
        named = self._servers.named if "session" not in request.query else {}
        asking = (server.models() for server in named.values())
        await asyncio.gather(self._ledger.flush(), self._sent_log.flush(), *asking)
        async with self._one_at_a_time:
            given = reader, has_a_password, dict(request.query), request.host
            return await asyncio.to_thread(self._render, *given)

    def _render(self, reader: str, has_a_password: bool, query: Json, host: str) -> web.Response:
        # Jinja2 is not needed at the start.
        from proxy.status_page import rendering, view

        rulebook, choice = self._rulebook, view.Choice(query)
        rules, catalog = rulebook.current, rulebook.catalog
        down = [name for name, server in self._servers.named.items() if server.is_down]
        live = view.Live(rules, catalog, self._ledger, down, self._run_budget, self._started)
        facts = view.facts(live, reader, choice)
        facts |= {"host": host, "may_see_content": has_a_password}
        left, newest = self._sent_log.of(has_a_password * (choice.session or ""), reader)
        record, since = self._sent_log.record, str(date.today() - timedelta(int(choice.period) - 1))
        is_refused = "day >= ? AND fact = ? AND username = ?"
        refused = record.where(is_refused, since, Fact.REFUSED, reader)
        began = facts.get("total", {}).get("first") or "9"
        facts["refused_hosts"] = list(dict.fromkeys(e.name for e in refused if has_a_password))
        facts |= {"predates_lists": began < record.first_day() or (not left.entries and not newest)}
        facts |= {"record_fails": bool(record.problem)}
        blocks = rendering.blocks_of(newest) if newest and newest.body else []
        facts |= {"left": left, "newest": newest, "blocks": blocks}
        page = rendering.render("page.html", facts)
        return web.Response(text=page, content_type="text/html", headers=rendering.HEADERS)

    async def _acknowledge(self, request: web.BaseRequest) -> web.Response:
        """The reader has seen the breaches that the page showed, and no later one."""
        reader = self._reader(request)
        with suppress(ValueError):
            await self._ledger.acknowledge(reader, float(request.query.get("seen", "")))
        return web.Response(status=303, headers={"Location": "./"})


def _challenge(request: web.BaseRequest, text: str) -> web.HTTPException:
    text += " `zdrgate status` prints a link that has one."
    if "x-zdrgate-refresh" in request.headers and "authorization" in request.headers:
        return web.HTTPForbidden(text=text)  # a challenge would hold the page's script for good
    headers = {"WWW-Authenticate": 'Basic realm="zdrgate"', REASON_HEADER: Reason.BAD_TOKEN}
    return web.HTTPUnauthorized(text=text, headers=headers)
