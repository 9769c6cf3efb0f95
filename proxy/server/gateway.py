"""What a member's `zdrgate run --gateway` asks of this proxy, beside its prompts."""

import asyncio
from datetime import date

from aiohttp import web

from proxy.core.gateway import Offer, OfferedRoute
from proxy.dialects.base import invalid
from proxy.reasons import Reason, Refusal
from proxy.records.database import LedgerError
from proxy.records.period import BY_INTERVENTION, Selection, rows_and_counts
from proxy.records.report import Grouping
from proxy.server.addon import Addon, Handlers
from proxy.server.exchange import ServerState
from proxy.server.wire import json_response


class GatewayApi(Addon):
    def __init__(self, shared: ServerState) -> None:
        self._shared = shared

    def handlers(self) -> Handlers:
        return {
            ("GET", "/v1/gateway"): self._offer,
            ("GET", "/v1/gateway/report"): self._report,
            ("GET", "/v1/endpoints/zdr"): self._catalog,
        }

    async def _offer(self, request: web.BaseRequest) -> web.Response:
        user, servers = self._shared.access.check_token(request.headers), self._shared.servers
        rules = await self._shared.rulebook.settled()
        config, own = rules.config, servers.own_models(await servers.served_models(rules))
        routes = {
            name: OfferedRoute(
                retention=route.retention,
                format=route.format,
                prices=dict(route.prices),
                models=dict(own[name].limits) if name in own else {},
            )
            for name, route in rules.routes.items()
        }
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
        return web.Response(body=rules.catalog.raw, content_type="application/json")

    async def _report(self, request: web.BaseRequest) -> web.Response:
        """Of the asker's own work. `server.token` sees everyone's, as on the status page."""
        user, ledger = (
            self._shared.access.check_token(request.headers),
            self._shared.recorder.ledger,
        )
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
