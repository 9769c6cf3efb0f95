"""Which handler answers which path. Paths are exact, and none is ever passed upstream."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from proxy import __version__
from proxy.dialects import DIALECTS
from proxy.policy.budget.limits import Limits
from proxy.policy.sessions import Sessions
from proxy.reasons import Refusal
from proxy.records.recorder import Recorder
from proxy.server import refused
from proxy.server.access import Access
from proxy.server.cashier import Cashier
from proxy.server.inference import Exchange, Inference
from proxy.server.status import StatusPage
from proxy.server.wire import json_response
from proxy.upstream.rulebook import Rulebook
from proxy.upstream.servers import Servers

_PREFIXES = ("/v1", "/api/v1", "")
_INFERENCE = {prefix + dialect.path: dialect for prefix in _PREFIXES for dialect in DIALECTS}
Page = Callable[[web.BaseRequest], Awaitable[web.Response]]


class Api:
    def __init__(
        self,
        access: Access,
        rulebook: Rulebook,
        servers: Servers,
        recorder: Recorder,
        sessions: Sessions,
    ) -> None:
        self._access = access
        self._rulebook = rulebook
        self._servers = servers
        self._recorder = recorder
        cashier = Cashier(recorder, lambda: rulebook.current)
        self._inference = Inference(access, rulebook, servers, recorder, sessions, cashier)
        status = StatusPage(access, rulebook, servers, recorder)
        self.pages: dict[str, Page] = {
            "/": status.show,
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
        }
        self.actions: dict[str, Page] = {"/": status.acknowledge}
        self.pages |= {f"{prefix}/models": self._models for prefix in _PREFIXES}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "POST" and (dialect := _INFERENCE.get(request.path)):
            return await Exchange(self._inference, dialect, request).run()
        try:
            self._access.check_not_a_web_page(request.headers)
            handlers = {"GET": self.pages, "HEAD": self.pages, "POST": self.actions}
            if page := handlers.get(request.method, {}).get(request.path):
                return await page(request)
            raise await refused.why_not(self._rulebook, request)
        except Refusal as refusal:
            return refused.refuse(self._recorder, request, refusal)

    async def _models(self, request: web.BaseRequest) -> web.Response:
        self._access.check_token(request.headers)
        served = await self._servers.served_models(await self._rulebook.settled())
        entries = [
            {"id": name, "object": "model", "created": 0, "owned_by": resolved.partition("/")[0]}
            for name, resolved in served.items()
        ]
        return json_response({"object": "list", "data": entries})

    async def _metrics(self, request: web.BaseRequest) -> web.Response:
        body = self._recorder.metrics.render()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _health(self, request: web.BaseRequest) -> web.Response:
        return json_response({"status": "ok", "version": __version__})

    async def _readiness(self, request: web.BaseRequest) -> web.Response:
        keeper, rules = self._rulebook.catalog, self._rulebook.current
        needs_catalog = (
            rules.config.openrouter.require_catalog and not rules.config.privacy.local_only
        )
        lacks_catalog = needs_catalog and rules.catalog is None
        needs_ledger = any(
            Limits.of(rules.config, user).are_set for user in ("", *rules.config.users)
        )
        lacks_ledger = needs_ledger and self._recorder.ledger.problem
        ready = keeper.settled and not (lacks_catalog or lacks_ledger)
        has_key = bool(self._servers.openrouter.key)
        facts = {"ready": ready, "catalog_age_seconds": keeper.age, "key": has_key}
        return json_response(facts, 200 if ready else 503)
