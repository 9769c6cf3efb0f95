"""A member's side of a team's gateway: asking what it offers, and taking that as the routes."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

import orjson
from pydantic import ValidationError

from proxy.config import NamedRoute
from proxy.reasons import Refusal, UserError
from proxy.routing.route import OPENROUTER, Offer, gateway_route
from proxy.settings import Settings
from proxy.upstream.send import Upstream

_ANSWER_SECONDS = 30


def ask(settings: Settings, path: str) -> Any:
    """Raises UserError."""
    gateway = settings.config.gateway

    async def fetch() -> tuple[int, bytes]:
        upstream = Upstream(settings, gateway_route(gateway))
        async with aclosing(upstream), asyncio.timeout(_ANSWER_SECONDS):
            return await upstream.look_up(path, await upstream.key())

    try:
        status, raw = asyncio.run(fetch())
    except (Refusal, TimeoutError) as error:
        facts = error.facts if isinstance(error, Refusal) else {"cause": "no answer in time"}
        cause = facts.get("cause") or f"{error}; a public address needs https"
        raise UserError(f"cannot reach the gateway {gateway.url}: {cause}") from None
    if status == 401:
        fault = "did not take your token" if gateway.token else "wants a token"
        fix = "set gateway.token, or ZDRGATE_GATEWAY__TOKEN"
        raise UserError(f"the gateway {gateway.url} {fault}; {fix}")
    with suppress(ValueError):
        if status == 200:
            return orjson.loads(raw)
    raise UserError(f"{gateway.url} does not answer as a zdrgate of 0.3 or later: HTTP {status}")


def joining(settings: Settings) -> Callable[[Settings], Settings]:
    """Asks once, and gives what turns any settings into a member's. Raises UserError."""
    if not settings.config.gateway.url:
        return lambda unchanged: unchanged
    try:
        offer = Offer.model_validate(ask(settings, "/gateway"))
    except ValidationError:
        raise UserError(f"{settings.config.gateway.url} does not answer as a zdrgate") from None
    return lambda own: _as_a_member(own, offer)


def joined(settings: Settings) -> Settings:
    return joining(settings)(settings)


def _as_a_member(settings: Settings, offer: Offer) -> Settings:
    """Both would act on a loop, so where the gateway does, it alone does."""
    config, url = settings.config, settings.config.gateway.url
    names = offer.routes.keys() - {OPENROUTER} - config.routes.keys()
    theirs = {name: NamedRoute.model_construct(base_url=url) for name in names}
    changes: dict[str, dict[str, Any]] = {
        "models": {
            "aliases": config.models.aliases | offer.aliases,
            "allow": offer.allow if config.models.allow == ["*"] else config.models.allow,
            "deny": config.models.deny + offer.deny,
        },
        "openrouter": {"base_url": url},
        "loops": {"mode": "off"} if offer.stops_loops else {},
        "compaction": {"restate": False} if offer.restates else {},
    }
    has_its_own_stance = "safety_retention" in config.openrouter.model_fields_set
    if offer.allows_safety_retention and not has_its_own_stance:
        changes["openrouter"]["safety_retention"] = "allow"
    sections = {name: getattr(config, name).model_copy(update=changes[name]) for name in changes}
    config = config.model_copy(update=sections | {"routes": config.routes | theirs})
    usable = {name: each for name, each in offer.routes.items() if name in (OPENROUTER, *theirs)}
    return replace(settings, config=config, offer=offer.model_copy(update={"routes": usable}))
