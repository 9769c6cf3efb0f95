"""Which handler answers which path. Paths are exact, and none is ever passed upstream."""

import re
from collections.abc import Sequence
from math import nan

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from proxy import __version__
from proxy.clients.generic import Client
from proxy.egress.connections import MAX_HEAD_BYTES
from proxy.formats import CHAT, DIALECTS, MESSAGES
from proxy.reasons import Reason, Refusal, invalid
from proxy.routing.budget import Limits
from proxy.routing.route import OPENROUTER
from proxy.routing.router import ZEN_PATH
from proxy.server import Addon, Handlers
from proxy.server.exchange import GOOGLE_PATH, Exchange, Proxy, zen_refusal
from proxy.server.record_builder import RecordBuilder
from proxy.server.wire import json_response, refusal_response
from proxy.upstream.catalogue import Rulebook
from proxy.upstream.send import VERSION_HEADER

_COUNTING = ("/messages/count_tokens", "/responses/input_tokens")
_STORED = re.compile(r"/(files|batches|videos|uploads|conversations|vector_stores|responses/.)")


async def why_not(rulebook: Rulebook, client: Client, request: web.BaseRequest) -> Refusal:
    path = request.path
    if ZEN_PATH.search(path) or client.is_for_zen(request.headers):
        return await zen_refusal(rulebook, request)
    if google := GOOGLE_PATH.search(path):
        router = (await rulebook.settled()).router
        return Refusal(Reason.GOOGLE_FORMAT, equivalent=router.equivalent(google[1]))
    if path.endswith(_COUNTING):
        return Refusal(Reason.TOKEN_COUNTING)
    if "/presets/" in path:
        return Refusal(Reason.PRESET, feature="/presets from the path")
    return Refusal(Reason.STORAGE if _STORED.search(path) else Reason.UNKNOWN_PATH)


_PREFIXES = ("/v1", "/api/v1", "")
_INFERENCE = {prefix + dialect.path: dialect for prefix in _PREFIXES for dialect in DIALECTS}


class Api:
    def __init__(self, shared: Proxy, addons: Sequence[Addon]) -> None:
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
        gauge("catalog_age_seconds", "Its age", lambda: nan if keeper.age is None else keeper.age)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if sum(len(name) + len(value) for name, value in request.raw_headers) > MAX_HEAD_BYTES:
            return self._refuse(request, invalid("The headers are over 64 KiB"))
        if request.method == "POST" and (dialect := _INFERENCE.get(request.path)):
            return await Exchange(self._shared, dialect, request).run()
        try:
            self._access.check_not_a_web_page(request.headers)
            method = "GET" if request.method == "HEAD" else request.method
            if handler := self._handlers.get((method, request.path)):
                return await handler(request)
            raise await why_not(self._rulebook, self._access.client_of(request.headers), request)
        except Refusal as refusal:
            return self._refuse(request, refusal)

    def _refuse(self, request: web.BaseRequest, refusal: Refusal) -> web.Response:
        """Answer, in the format that the path suggests, a request that no dialect has read."""
        reason, message = refusal.reason, self._access.client_of(request.headers).message(refusal)
        if request.method != "GET" or reason is not Reason.UNKNOWN_PATH:  # not for a favicon
            builder = RecordBuilder(self._recorder)
            builder.named_by(self._access, request.headers)
            builder.refused(refusal)
            builder.finish()
        if GOOGLE_PATH.search(request.path):
            error = {"code": reason.status, "message": message, "status": reason.value}
            return refusal_response(reason, {"error": error})
        dialect = MESSAGES if "/messages" in request.path else CHAT
        return refusal_response(reason, dialect.error(reason, message))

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
        needs_ledger = any(Limits.of(rules.config, u).are_set for u in ("", *rules.config.users))
        lacks_ledger = needs_ledger and self._recorder.ledger.problem
        ready = keeper.settled and not (lacks_catalog or lacks_ledger)
        has_key = bool(openrouter and openrouter.login.key)
        facts = {"ready": ready, "catalog_age_seconds": keeper.age, "key": has_key}
        return json_response(facts, 200 if ready else 503)
