"""Which handler answers which path."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from proxy import __version__
from proxy.dialects import DIALECTS
from proxy.policy.budget import limits
from proxy.reasons import Refusal
from proxy.server import refused
from proxy.server.gateway import Gateway
from proxy.server.inference import Exchange
from proxy.server.status import status_page
from proxy.server.wire import json_response

_PREFIXES = ("/v1", "/api/v1", "")
Page = Callable[[Gateway, web.BaseRequest], Awaitable[web.Response]]


async def _models(gateway: Gateway, request: web.BaseRequest) -> web.Response:
    gateway.access.check_token(request.headers)
    entries = [
        {"id": name, "object": "model", "created": 0, "owned_by": resolved.partition("/")[0]}
        for name, resolved in (await gateway.served_models()).items()
    ]
    return json_response({"object": "list", "data": entries})


async def _metrics(gateway: Gateway, request: web.BaseRequest) -> web.Response:
    return web.Response(
        body=gateway.metrics.render(), headers={"Content-Type": CONTENT_TYPE_LATEST}
    )


async def _health(gateway: Gateway, request: web.BaseRequest) -> web.Response:
    return json_response({"status": "ok", "version": __version__})


async def _readiness(gateway: Gateway, request: web.BaseRequest) -> web.Response:
    keeper, config = gateway.catalog, gateway.config
    ready = (
        keeper.settled
        and not (config.openrouter.require_catalog and keeper.catalog is None)
        and not (limits.is_set(config.budget) and gateway.ledger.problem)
    )
    facts = {"ready": ready, "catalog_age_seconds": keeper.age, "key": bool(gateway.openrouter.key)}
    return json_response(facts, 200 if ready else 503)


_INFERENCE = {prefix + dialect.path: dialect for prefix in _PREFIXES for dialect in DIALECTS}
_PAGES: dict[str, Page] = {
    "/": status_page,
    "/metrics": _metrics,
    "/healthz": _health,
    "/readyz": _readiness,
} | {f"{prefix}/models": _models for prefix in _PREFIXES}


async def handle(gateway: Gateway, request: web.BaseRequest) -> web.StreamResponse:
    """Paths are exact: whatever is not listed is refused, and none is ever passed upstream."""
    if request.method == "POST" and (dialect := _INFERENCE.get(request.path)):
        return await Exchange(gateway, dialect, request).run()
    try:
        gateway.access.check_not_a_web_page(request.headers)
        if request.method in ("GET", "HEAD") and (page := _PAGES.get(request.path)):
            return await page(gateway, request)
        raise await refused.why_not(gateway, request)
    except Refusal as refusal:
        return refused.refuse(gateway, request, refusal)
