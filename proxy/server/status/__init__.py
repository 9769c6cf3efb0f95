"""The status page: is my traffic private, what is it costing, what was stopped and why?

This is its HTTP side. `view` gathers what it says, and the templates lay that out.
"""

import asyncio
from contextlib import suppress

from aiohttp import web

from proxy.reasons import Refusal
from proxy.records.ledger import Ledger
from proxy.records.record import Outcome, Record
from proxy.server.access import Access
from proxy.server.addon import Addon, Handlers
from proxy.upstream.rulebook import Rulebook
from proxy.upstream.send import REASON_HEADER


class StatusPage(Addon):
    def __init__(self, access: Access, rulebook: Rulebook, ledger: Ledger) -> None:
        self._access, self._rulebook, self._ledger = access, rulebook, ledger
        self._latest: Record | None = None  # of the requests that we tried to send
        self._one_at_a_time = asyncio.Lock()

    def handlers(self) -> Handlers:
        return {("GET", "/"): self._show, ("POST", "/"): self._acknowledge}

    def on_record(self, record: Record) -> None:
        if record.outcome in (Outcome.OK, Outcome.UPSTREAM_ERROR):
            self._latest = record

    def _reader(self, request: web.BaseRequest) -> str:
        try:
            return self._access.check_reader(request.headers)
        except Refusal as refusal:
            headers = {"WWW-Authenticate": 'Basic realm="zdrgate"', REASON_HEADER: refusal.reason}
            text = "The password is your token. `zdrgate status` prints a link that needs none."
            raise web.HTTPUnauthorized(text=text, headers=headers) from None

    async def _show(self, request: web.BaseRequest) -> web.Response:
        reader = self._reader(request)
        await self._ledger.flush()
        async with self._one_at_a_time:
            return await asyncio.to_thread(self._render, reader, dict(request.query), request.host)

    def _render(self, reader: str, query: dict[str, str], host: str) -> web.Response:
        from proxy.server.status import rendering, view  # Jinja2 is not needed at the start

        live = view.Live(self._rulebook.current, self._rulebook.catalog, self._ledger, self._latest)
        page = rendering.render(view.facts(live, reader, view.Choice(query)) | {"host": host})
        return web.Response(text=page, content_type="text/html", headers=rendering.HEADERS)

    async def _acknowledge(self, request: web.BaseRequest) -> web.Response:
        """The reader has seen the breaches that the page showed, and no later one."""
        reader = self._reader(request)
        with suppress(ValueError):
            await self._ledger.acknowledge(reader, float(request.query.get("seen", "")))
        return web.Response(status=303, headers={"Location": "./"})
