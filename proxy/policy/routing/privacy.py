"""What of a request may leave. `seal` is the only maker of a body that goes upstream."""

import hmac
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from proxy.config import NEVER_PASSED, Config, Preferences
from proxy.conversation import Json, Prompt
from proxy.policy.routing.catalog import Endpoint
from proxy.policy.routing.routes import Target
from proxy.reasons import Reason, Refusal

PRIVACY_FIELDS = {"zdr": True, "data_collection": "deny"}
_PDF_PARSER = "file-parser"
# With no plugin named, a PDF goes to an OCR service whenever the model cannot read it.
NATIVE_PDF = {"id": _PDF_PARSER, "pdf": {"engine": "native"}}

# Dropping these would silently change what was asked for.
_REFUSED = {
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
}
# With these, a gateway such as LiteLLM sends the prompt somewhere else, or keeps it.
_REDIRECTING = frozenset(
    """
    api_base base_url api_key api_version custom_llm_provider model_list user_config extra_headers
    headers context_window_fallbacks context_window_fallback_dict content_policy_fallbacks
    callbacks success_callback failure_callback router_settings_override
    """.split()
)
_VERTEX = "google-vertex"  # where every known Safety Retention endpoint is
_PSEUDONYMOUS = ("session_id", "prompt_cache_key")
_STRICTER = {
    "allow_fallbacks": False,
    "require_parameters": True,
    "enforce_distillable_text": True,
    "tee": True,
}


@dataclass(slots=True, frozen=True)
class Sealed:
    body: Mapping[str, Any]
    headers: Mapping[str, str]
    dropped: tuple[str, ...]
    plugins: frozenset[str] = frozenset()  # those that we asked for


class Privacy:
    def __init__(self, config: Config, secret: bytes) -> None:
        self._passed = frozenset(config.privacy.pass_fields)
        self._preferences = _wishes(config.openrouter.provider)
        self._routes = config.routes
        self._shuns_retention = config.openrouter.safety_retention == "deny"
        self._secret = secret
        self._session_pseudonym = lru_cache(256)(self._pseudonym)

    def seal(
        self,
        body: Json,
        prompt: Prompt,
        target: Target,
        *,
        fields: Collection[str],
        required: Json,
        session: str,
    ) -> Sealed:
        """`fields` are those that the format may pass, and `required` it must. Raises Refusal."""
        if prompt.server_tools:
            raise Refusal(Reason.SERVER_TOOL, feature=prompt.server_tools[:3])
        kept, dropped = self._sorted_out(body, fields, target)
        kept |= required | {"model": target.wire_id}
        plugins = _harmless_plugins(body["plugins"]) if body.get("plugins") else []
        if target.own_server:
            dropped += [field for field in ("provider", "plugins") if body.get(field)]
            return Sealed(kept, {}, tuple(dropped))

        if prompt.has_document:
            plugins = [plugin for plugin in plugins if plugin["id"] != _PDF_PARSER]
            plugins.append(NATIVE_PDF)
        if plugins:
            kept["plugins"] = plugins
        wanted = _read_preferences(body.get("provider"), dropped)
        kept["provider"] = self._narrowed(wanted, target) | PRIVACY_FIELDS
        if len(prompt.tools) > len(prompt.withdrawn):
            _check_tool_support(target, kept["provider"])
        headers = {"X-OpenRouter-Cache": "false", "X-OpenRouter-Metadata": "enabled"}
        if session:
            headers["X-Session-Id"] = self._session_pseudonym(session)
        asked_for = frozenset([_PDF_PARSER] if NATIVE_PDF in plugins else [])
        return Sealed(kept, headers, tuple(dropped), asked_for)

    def _sorted_out(
        self, body: Json, fields: Collection[str], target: Target
    ) -> tuple[Json, list[str]]:
        """The fields that may leave, and the names of those that are dropped."""
        kept, dropped = {}, []
        for field, value in body.items():
            if field in fields or self._also_passes(field, target):
                kept[field] = value
            elif value in (None, False, [], "") or field in ("provider", "plugins"):
                continue
            elif field in _REFUSED:
                raise Refusal(_REFUSED[field], feature=f"`{field}`")
            elif field in _PSEUDONYMOUS and not target.own_server:
                kept[field] = self._pseudonym(str(value))
            else:
                dropped.append(field)
        return kept, dropped

    def _also_passes(self, field: str, target: Target) -> bool:
        route = self._routes.get(target.route)
        if field in self._passed or (route and field in route.pass_fields):
            return True
        is_harmless = field.lower() not in NEVER_PASSED and field.lower() not in _REDIRECTING
        return bool(route and route.on_own_network and is_harmless)

    def _pseudonym(self, identifier: str) -> str:
        """Stable, for sticky routing and prompt caching; keyed, so that it says nothing."""
        return hmac.digest(self._secret, identifier.encode(), "sha256")[:16].hex()

    def _narrowed(self, wanted: Json, target: Target) -> Json:
        preferences = _narrow(self._preferences, wanted)
        if target.excluded:
            named = _named_in(preferences)
            # To name a tier's tag is to ask for that tier, and for its price.
            safe = [e.tag for e in target.endpoints if not e.tier or e.tag.lower() in named]
            if not safe:
                raise Refusal(Reason.NO_ENDPOINT, field="only")
            return _narrow(preferences, {"only": safe, "ignore": [e.tag for e in target.excluded]})
        if self._shuns_retention and target.blind:
            # No base slug covers these.
            tiers = [slug for slug in _named_in(preferences) if covers(_VERTEX, slug)]
            return _narrow(preferences, {"ignore": list(dict.fromkeys([_VERTEX, *tiers]))})
        return preferences


def _check_tool_support(target: Target, preferences: Json) -> None:
    lacking = [each for each in target.endpoints if each.takes_tools is False]
    if any(is_preferred(each, preferences) for each in lacking):
        others = (each for each in target.endpoints if each.takes_tools is not False)
        if not any(is_preferred(each, preferences) for each in others):
            raise Refusal(Reason.NO_TOOLS, model=target.id)


def _named_in(preferences: Json) -> list[str]:
    return [slug.lower() for key in ("only", "order") for slug in preferences.get(key, ())]


def _harmless_plugins(plugins: Any) -> list[Json]:
    """Only those that turn something off."""
    if not isinstance(plugins, list) or not all(isinstance(each, dict) for each in plugins):
        raise Refusal(Reason.PLUGIN, feature="`plugins`")
    if any(each != NATIVE_PDF and each.get("enabled") is not False for each in plugins):
        raise Refusal(Reason.PLUGIN, feature="`plugins`")
    return [
        each if each == NATIVE_PDF else {"id": str(each.get("id")), "enabled": False}
        for each in plugins
    ]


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


def is_preferred(endpoint: Endpoint, preferences: Json) -> bool:
    if endpoint.tier and endpoint.tag.lower() not in _named_in(preferences):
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
