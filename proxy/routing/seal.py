"""What of a request may leave. Only `seal` can make a `Sealed`, and only a `Sealed` can be sent."""

import hmac
from dataclasses import InitVar, dataclass
from functools import lru_cache
from typing import Any, final

from pydantic import ValidationError

from proxy import Json, word_set
from proxy.config import NEVER_PASSED, Config, Preferences
from proxy.formats.base import serialise_body
from proxy.reasons import Reason, Refusal, invalid
from proxy.routing.catalogue import Endpoint
from proxy.routing.request import Request, Rules
from proxy.routing.route import Retention, Route
from proxy.routing.router import Target

_PDF_PARSER = "file-parser"
# With no plugin named, a PDF goes to an OCR service whenever the model cannot read it.
NATIVE_PDF = {"id": _PDF_PARSER, "pdf": {"engine": "native"}}

# Dropping these would silently change what was asked for.
REFUSED_FIELDS = {
    "models": Reason.OTHER_MODEL,
    "fallbacks": Reason.OTHER_MODEL,
    "route": Reason.OTHER_MODEL,
    "preset": Reason.PRESET,
    "web_search_options": Reason.PLUGIN,
    "mcp_servers": Reason.SERVER_TOOL,
    "background": Reason.STORAGE,
    "previous_response_id": Reason.STORAGE,
    "conversation": Reason.STORAGE,
    "container": Reason.STORAGE,
    "prompt": Reason.STORAGE,
    "thread": Reason.STORAGE,
    "compaction": Reason.SERVER_COMPACTION,
}
# With these, a gateway such as LiteLLM sends the prompt somewhere else, or keeps it.
_REDIRECTING = word_set("""
    api_base base_url api_key api_version custom_llm_provider model_list user_config extra_headers
    headers context_window_fallbacks context_window_fallback_dict content_policy_fallbacks
    callbacks success_callback failure_callback router_settings_override
""")
_HARMFUL = NEVER_PASSED | _REDIRECTING | REFUSED_FIELDS.keys()
_PSEUDONYMOUS = {
    Retention.ZDR: ("session_id", "prompt_cache_key"),
    Retention.CONTRACT: ("prompt_cache_key",),
}
_FROM_SEAL = object()


@final
@dataclass(frozen=True, slots=True)
class Sealed:
    """A request as it leaves: nothing can change its route or its bytes."""

    proof: InitVar[object]
    route: Route
    path: str
    headers: tuple[tuple[str, str], ...]
    body: bytes
    dropped: tuple[str, ...]  # the fields that were left out
    plugins: frozenset[str]  # those that we asked for

    def __post_init__(self, proof: object) -> None:
        if proof is not _FROM_SEAL:
            raise TypeError("only seal() makes a Sealed")


def seal(rules: Rules, request: Request, target: Target) -> Sealed:
    """Raises Refusal."""
    dialect, prompt, route = request.dialect, request.prompt, target.route
    if prompt.server_tools:
        raise Refusal(Reason.SERVER_TOOL, feature=prompt.server_tools[:3])
    if prompt.unjudged_tools:
        raise Refusal(Reason.UNJUDGED_TOOL, feature=prompt.unjudged_tools[:3])
    body, dropped = _sort_fields(rules, request, route)
    body |= dialect.required(request.body, reports_usage=route.is_openrouter)
    body["model"] = target.wire_id
    headers = dialect.headers(request.headers, body)
    plugins = _harmless_plugins(request.body.get("plugins") or [])

    if route.retention is Retention.CONTRACT:
        body.pop("store", None)
        body |= {"store": False} if dialect.can_store else {}  # or the account's default holds
    if route.retention is Retention.ZDR:
        if prompt.has_document:
            plugins = [*(each for each in plugins if each["id"] != _PDF_PARSER), NATIVE_PDF]
        if plugins:
            body["plugins"] = plugins
        # The privacy fields come last, so that nothing can override them.
        preferences = _preferences(rules.config, request, target, dropped)
        body["provider"] = preferences | PRIVACY_FIELDS
        headers |= {"X-OpenRouter-Cache": "false", "X-OpenRouter-Metadata": "enabled"}
        if request.caller.session:
            headers["X-Session-Id"] = _pseudonym(rules.secret, request.caller.session)
    else:
        dropped += [field for field in ("provider", "plugins") if request.body.get(field)]
    if route.via_gateway:  # which makes the pseudonyms itself
        caller = request.caller
        headers |= caller.conventions.headers_naming(caller.session, caller.parent)
        headers.pop("X-Session-Id", None)

    asked_for = frozenset([_PDF_PARSER] if NATIVE_PDF in body.get("plugins", ()) else [])
    wire = dialect.path, tuple(headers.items()), serialise_body(body)
    return Sealed(_FROM_SEAL, route, *wire, (*dropped, *prompt.dropped), asked_for)


def _sort_fields(rules: Rules, request: Request, route: Route) -> tuple[Json, list[str]]:
    """The fields that may leave, and the names of those that are dropped."""
    kept, dropped = {}, []
    for field, value in request.body.items():
        if field in request.dialect.fields or _also_passes(rules, route, field):
            kept[field] = value
        elif field == "store" and value is not None and not route.is_openrouter:
            kept[field] = False  # left out, it would fall to the server's default
        elif value in (None, False, [], "") or field in ("provider", "plugins"):
            continue
        elif field in REFUSED_FIELDS:
            raise Refusal(REFUSED_FIELDS[field], feature=f"`{field}`")
        elif field in _PSEUDONYMOUS.get(route.retention, ()):
            kept[field] = _pseudonym(rules.secret, str(value))
        else:
            dropped.append(field)
    return kept, dropped


def _also_passes(rules: Rules, route: Route, field: str) -> bool:
    if field in rules.config.privacy.pass_fields or field in route.pass_fields:
        return True  # the settings cannot name one of NEVER_PASSED
    is_harmless = field.lower() not in _HARMFUL
    return route.takes_any_option and is_harmless


@lru_cache(256)
def _pseudonym(secret: bytes, identifier: str) -> str:
    """Stable, for sticky routing and prompt caching; keyed, so that it says nothing."""
    return hmac.digest(secret, identifier.encode(), "sha256")[:16].hex()


def _harmless_plugins(plugins: Any) -> list[Json]:
    """Only those that turn something off."""
    if not isinstance(plugins, list) or not all(isinstance(each, dict) for each in plugins):
        raise Refusal(Reason.PLUGIN, feature="`plugins`")
    if any(each != NATIVE_PDF and each.get("enabled") is not False for each in plugins):
        raise Refusal(Reason.PLUGIN, feature="`plugins`")
    return [p if p == NATIVE_PDF else {"id": str(p.get("id")), "enabled": False} for p in plugins]


# OpenRouter's `provider` object. A client may narrow the user's choice, and never widen it.
PRIVACY_FIELDS = {"zdr": True, "data_collection": "deny"}
_VERTEX = "google-vertex"  # where every known Safety Retention endpoint is
_STRICTER = dict.fromkeys(("require_parameters", "enforce_distillable_text", "tee"), True)
_STRICTER["allow_fallbacks"] = False


def _preferences(config: Config, request: Request, target: Target, dropped: list[str]) -> Json:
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
        asked = "", target.tier
        safe = [e.tag for e in target.endpoints if e.tier in asked or e.tag.lower() in named]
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
        raise invalid("`provider` must be an object")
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
        raise invalid(f"`provider.{key}` has the wrong type") from None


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
