"""The part of an OpenCode config that points it at the proxy."""

from collections.abc import Iterable, Mapping

from proxy.conversation import Json
from proxy.policy.routes import OPENROUTER

OPENAI_COMPATIBLE = "@ai-sdk/openai-compatible"


def fragment(url: str, api_key: str, routes: Iterable[str], served: Mapping[str, str]) -> Json:
    options = {"baseURL": f"{url}/v1", "apiKey": api_key}
    providers: Json = {OPENROUTER: {"options": options}}
    for route in routes:
        # OpenCode leaves the provider out of the name that it sends, unless `id` puts it back.
        own = [name for name in served if name.startswith(f"{route}/")]
        models = {name.partition("/")[2]: {"id": name} for name in own}
        providers[route] = {"npm": OPENAI_COMPATIBLE, "options": options, "models": models}
    return {
        "provider": providers,
        "enabled_providers": list(providers),
        "share": "disabled",
        "permission": {"websearch": "deny"},
    }
