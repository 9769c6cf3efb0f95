"""Which handler answers which path. Paths are exact, and none is ever passed upstream."""

import math
from collections.abc import Sequence

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from proxy import __version__
from proxy.core.route import OPENROUTER
from proxy.dialects import DIALECTS
from proxy.policy.budget.limits import Limits
from proxy.reasons import Refusal
from proxy.server import refused
from proxy.server.addon import Addon, Handlers
from proxy.server.exchange import Exchange, ServerState
from proxy.server.wire import json_response
from proxy.upstream.send import VERSION_HEADER

_PREFIXES = ("/v1", "/api/v1", "")
_INFERENCE = {prefix + dialect.path: dialect for prefix in _PREFIXES for dialect in DIALECTS}


class Api:
    def __init__(self, shared: ServerState, addons: Sequence[Addon]) -> None:
        self._shared = shared
        self._access, self._rulebook = shared.access, shared.rulebook
        self._servers, self._recorder = shared.servers, shared.recorder
        self._handlers: Handlers = {
            **{place: handler for addon in addons for place, handler in addon.handlers().items()},
            **{("GET", f"{prefix}/models"): self._models for prefix in _PREFIXES},
            ("GET", "/metrics"): self._metrics,
            ("GET", "/healthz"): self._health,
            ("GET", "/readyz"): self._readiness,
        }
        gauge, keeper = shared.recorder.metrics.gauge, shared.rulebook.catalog
        gauge("catalog_loaded", "Whether there is a ZDR catalogue", lambda: keeper.age is not None)
        gauge(
            "catalog_age_seconds", "Its age", lambda: math.nan if keeper.age is None else keeper.age
        )

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "POST" and (dialect := _INFERENCE.get(request.path)):
            return await Exchange(self._shared, dialect, request).run()
        client = self._access.client_of(request.headers)
        try:
            self._access.check_not_a_web_page(request.headers)
            method = "GET" if request.method == "HEAD" else request.method
            if handler := self._handlers.get((method, request.path)):
                return await handler(request)
            raise await refused.why_not(self._rulebook, client, request)
        except Refusal as refusal:
            return refused.refuse(self._recorder, client, request, refusal)

    async def _models(self, request: web.BaseRequest) -> web.Response:
        self._access.check_token(request.headers)
        served = await self._servers.served_models(await self._rulebook.settled())
        entries = [
            {"id": name, "object": "model", "created": 0, "owned_by": resolved.partition("/")[0]}
            for name, resolved in served.items()
        ]
        response = json_response({"object": "list", "data": entries})
        response.headers[VERSION_HEADER] = __version__
        return response

    async def _metrics(self, request: web.BaseRequest) -> web.Response:
        body = self._recorder.metrics.render(with_users=self._access.is_admin(request.headers))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _health(self, request: web.BaseRequest) -> web.Response:
        return json_response({"status": "ok", "version": __version__})

    async def _readiness(self, request: web.BaseRequest) -> web.Response:
        keeper, rules = self._rulebook.catalog, self._rulebook.current
        openrouter = rules.routes.get(OPENROUTER)
        lacks_catalog = openrouter and rules.config.openrouter.require_catalog and not rules.catalog
        needs_ledger = any(
            Limits.of(rules.config, user).are_set for user in ("", *rules.config.users)
        )
        lacks_ledger = needs_ledger and self._recorder.ledger.problem
        ready = keeper.settled and not (lacks_catalog or lacks_ledger)
        has_key = bool(openrouter and openrouter.login.key)
        facts = {"ready": ready, "catalog_age_seconds": keeper.age, "key": has_key}
        return json_response(facts, 200 if ready else 503)
