"""What a member's `zdrgate run --gateway` asks of this proxy, beside its prompts."""

import asyncio
import zlib
from datetime import date

from aiohttp import web

from proxy.ledger.database import LedgerError
from proxy.ledger.report import BY_INTERVENTION, Grouping, Selection, rows_and_counts
from proxy.reasons import Reason, Refusal, invalid
from proxy.routing.route import Offer, OfferedRoute
from proxy.server import Addon, Handlers
from proxy.server.exchange import Proxy
from proxy.server.wire import json_response


class GatewayApi(Addon):
    def __init__(self, shared: Proxy) -> None:
        self._shared = shared

    def handlers(self) -> Handlers:
        paths = {"gateway": self._offer, "gateway/report": self._report}
        paths["endpoints/zdr"] = self._catalog
        return {("GET", f"/v1/{path}"): handler for path, handler in paths.items()}

    async def _offer(self, request: web.BaseRequest) -> web.Response:
        user, servers = self._shared.access.check_token(request.headers), self._shared.servers
        rules = await self._shared.rulebook.settled()
        config, own = rules.config, servers.own_models(await servers.served_models(rules))
        routes = {}
        for name, route in rules.routes.items():
            models = dict(own[name].limits) if name in own else {}
            facts = {"retention": route.retention, "format": route.format, "prices": route.prices}
            routes[name] = OfferedRoute.model_validate(facts | {"models": models})
        offer = Offer(
            user=user,
            routes=routes,
            aliases=config.models.aliases,
            allow=config.models.allow,
            deny=config.models.deny,
            allows_safety_retention=config.openrouter.safety_retention == "allow",
            stops_loops=config.loops.mode == "enforce",
            restates=config.compaction.restate,
        )
        return json_response(offer.model_dump(mode="json"))

    async def _catalog(self, request: web.BaseRequest) -> web.Response:
        self._shared.access.check_token(request.headers)
        rules = await self._shared.rulebook.settled()
        if not rules.catalog:
            raise Refusal(Reason.NO_CATALOG)
        body = zlib.decompress(rules.catalog.packed)
        return web.Response(body=body, content_type="application/json")

    async def _report(self, request: web.BaseRequest) -> web.Response:
        """Of the asker's own work. `server.token` sees everyone's, as on the status page."""
        user = self._shared.access.check_token(request.headers)
        ledger = self._shared.recorder.ledger
        try:
            since, until = (date.fromisoformat(request.query[key]) for key in ("since", "until"))
            by = by if (by := request.query["by"]) == BY_INTERVENTION else Grouping(by).value
        except (KeyError, ValueError):
            raise invalid("`by` must be a grouping, and `since` and `until` days") from None
        await ledger.flush()
        try:
            selection = Selection(since, until, user or None)
            found = await asyncio.to_thread(rows_and_counts, ledger.store, selection, by)
        except LedgerError:
            raise Refusal(Reason.LEDGER_FAILED, problem="Tell whoever runs this proxy") from None
        return json_response(found)
