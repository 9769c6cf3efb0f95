"""What of a request may leave. Only `seal` can make a `Sealed`, and only a `Sealed` can be sent."""

import hmac
from dataclasses import InitVar, dataclass
from functools import lru_cache
from typing import Any, final

from proxy import word_set
from proxy.config import NEVER_PASSED
from proxy.formats.base import serialise_body
from proxy.lenient_json import Json
from proxy.reasons import Reason, Refusal
from proxy.routing.preferences import PRIVACY_FIELDS, provider_preferences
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
        preferences = provider_preferences(rules.config, request, target, dropped)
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

    return Sealed(
        _FROM_SEAL,
        route,
        dialect.path,
        tuple(headers.items()),
        serialise_body(body),
        (*dropped, *prompt.dropped),
        frozenset([_PDF_PARSER] if NATIVE_PDF in body.get("plugins", ()) else []),
    )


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
    is_harmless = not any(
        field.lower() in each for each in (NEVER_PASSED, _REDIRECTING, REFUSED_FIELDS)
    )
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
    return [
        each if each == NATIVE_PDF else {"id": str(each.get("id")), "enabled": False}
        for each in plugins
    ]
