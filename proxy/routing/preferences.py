"""OpenRouter's `provider` object. A client may narrow the user's choice, and never widen it."""

from typing import Any

from pydantic import ValidationError

from proxy.config import Config, Preferences
from proxy.lenient_json import Json
from proxy.reasons import Reason, Refusal
from proxy.routing.catalogue import Endpoint
from proxy.routing.request import Request
from proxy.routing.router import Target

PRIVACY_FIELDS = {"zdr": True, "data_collection": "deny"}
_VERTEX = "google-vertex"  # where every known Safety Retention endpoint is
_STRICTER = {
    "allow_fallbacks": False,
    "require_parameters": True,
    "enforce_distillable_text": True,
    "tee": True,
}


def provider_preferences(
    config: Config, request: Request, target: Target, dropped: list[str]
) -> Json:
    """All but the privacy fields. Adds the keys that it leaves out to `dropped`. Raises Refusal."""
    wanted = _read_preferences(request.body.get("provider"), dropped)
    preferences = _narrow(_wishes(config.openrouter.provider), wanted)
    if config.openrouter.safety_retention == "deny":
        preferences = _without_safety_retention(preferences, target)
    if len(request.prompt.tools) > len(request.prompt.withdrawn):
        _check_tool_support(target, preferences)
    return preferences


def _without_safety_retention(preferences: Json, target: Target) -> Json:
    named = _named_in(preferences)
    if target.excluded:
        # To name a tier's tag is to ask for that tier, and for its price.
        safe = [
            e.tag for e in target.endpoints if e.tier in ("", target.tier) or e.tag.lower() in named
        ]
        if not safe:
            raise Refusal(Reason.NO_ENDPOINT, field="only")
        return _narrow(preferences, {"only": safe, "ignore": [e.tag for e in target.excluded]})
    if target.blind:
        tiers = [slug for slug in named if covers(_VERTEX, slug)]  # no base slug covers these
        tiers += [f"{_VERTEX}/global/{target.tier}"] if target.tier else []
        return _narrow(preferences, {"ignore": list(dict.fromkeys([_VERTEX, *tiers]))})
    return preferences


def _check_tool_support(target: Target, preferences: Json) -> None:
    lacking = [each for each in target.endpoints if each.takes_tools is False]
    if any(is_preferred(each, preferences, target.tier) for each in lacking):
        others = (each for each in target.endpoints if each.takes_tools is not False)
        if not any(is_preferred(each, preferences, target.tier) for each in others):
            raise Refusal(Reason.NO_TOOLS, model=target.id)


def _named_in(preferences: Json) -> list[str]:
    return [slug.lower() for key in ("only", "order") for slug in preferences.get(key, ())]


def _wishes(preferences: Preferences) -> Json:
    return preferences.model_dump(exclude_none=True, exclude=set(PRIVACY_FIELDS))


def _read_preferences(provider: Any, dropped: list[str]) -> Json:
    if provider is None:
        return {}
    if not isinstance(provider, dict):
        raise Refusal(Reason.BAD_REQUEST, problem="`provider` must be an object")
    known = {}
    for key, value in provider.items():
        if key in Preferences.model_fields and key not in PRIVACY_FIELDS:
            known[key] = value
        elif value != PRIVACY_FIELDS.get(key):
            dropped.append(f"provider.{key}")
    try:
        return _wishes(Preferences.model_validate(known))
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise Refusal(Reason.BAD_REQUEST, problem=f"`provider.{key}` has the wrong type") from None


def covers(slug: str, tag: str) -> bool:
    """`google-vertex` covers `google-vertex/eu`."""
    return f"{tag.lower()}/".startswith(f"{slug.lower()}/")


def is_preferred(endpoint: Endpoint, preferences: Json, tier: str | None) -> bool:
    """`tier` is one that the model's name asks for."""
    if endpoint.tier not in ("", tier) and endpoint.tag.lower() not in _named_in(preferences):
        return False
    wanted = any(covers(slug, endpoint.tag) for slug in preferences.get("only") or [endpoint.tag])
    return wanted and not any(covers(slug, endpoint.tag) for slug in preferences.get("ignore", []))


def _narrow(current: Json, wanted: Json) -> Json:
    """Preferences that admit no endpoint which either side rules out."""
    result = dict(current)
    for key, new in wanted.items():
        old = current.get(key)
        if new == []:  # to OpenRouter an empty list is no limit
            continue
        if old in (None, []):
            result[key] = new
        elif key in ("only", "quantizations"):
            both = [b for a in old for b in new if covers(a, b)]
            both += [a for a in old for b in new if covers(b, a)]
            if not both:
                raise Refusal(Reason.NO_ENDPOINT, field=key)
            result[key] = list(dict.fromkeys(both))
        elif key == "ignore":
            result[key] = list(dict.fromkeys(old + new))
        elif key == "max_price":
            result[key] = new | {kind: min(cap, new.get(kind, cap)) for kind, cap in old.items()}
        elif key in _STRICTER:
            result[key] = old if old == _STRICTER[key] else new
        elif key == "order" and current.get("allow_fallbacks") is False:
            # With no fallbacks, the order is itself the list of what is allowed.
            result[key] = [b for b in new if any(covers(a, b) for a in old)] or old
        else:
            result[key] = new
    return result
