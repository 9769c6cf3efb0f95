"""The part of OpenCode's config that points it at the proxy, for `run` or for pasting."""

from collections.abc import Mapping

from proxy import Json
from proxy.routing.route import OPENROUTER
from proxy.settings import merge
from proxy.upstream.servers import OwnModels

# Any other package might ignore baseURL.
_MAKERS = {"chat": "openai-compatible", "responses": "openai", "messages": "anthropic"}
V1_PACKAGES = {name: f"@ai-sdk/{maker}" for name, maker in _MAKERS.items()}
V2_PACKAGES = {name: f"@opencode/ai/providers/{maker}" for name, maker in _MAKERS.items()}
KNOWN_PACKAGES = (*V1_PACKAGES.values(), "@openrouter/ai-sdk-provider")
# No ZDR route is known for images. `experimental.image_generate` would replace the user's block.
NO_IMAGES = "-opencode.tool.image-generate"


def for_version_1(url: str, api_key: str, own: OwnModels) -> Json:
    options = {"baseURL": f"{url}/v1", "apiKey": api_key}
    providers: Json = {OPENROUTER: {"options": options}}
    for route, (form, limits) in own.items():
        # That package acts on a provider's name: one called `azure` would lose its reasoning.
        its_options = options | {"name": "openai"} if form == "responses" else options
        models = route_models(route, limits, "id")
        providers[route] = {"npm": V1_PACKAGES[form], "options": its_options, "models": models}
    closed = {"share": "disabled", "permission": {"websearch": "deny"}}
    return {"provider": providers, "enabled_providers": list(providers)} | closed


def for_version_2(url: str, api_key: str, own: OwnModels) -> Json:
    # A stored login replaces apiKey, and cannot replace a header.
    settings = {"baseURL": f"{url}/v1", "apiKey": api_key}
    pointed = {"settings": settings, "headers": {"x-api-key": api_key}}
    providers: Json = {OPENROUTER: pointed}
    for route, (form, limits) in own.items():
        models = route_models(route, limits, "modelID")
        providers[route] = pointed | {"package": V2_PACKAGES[form], "models": models}
    closed = {"websearch": False, "plugins": [NO_IMAGES]}
    return {"providers": providers, "enabled_providers": list(providers)} | closed


def for_either(url: str, api_key: str, own: OwnModels) -> Json:
    """For an OpenCode whose version is not known. Version 2 reads the form of 1 too."""
    no_images = {"permission": {"experimental_image_generate": "deny"}}
    return merge(for_version_1(url, api_key, own), no_images)


def route_models(route: str, models: Mapping[str, int | None], id_key: str) -> Json:
    """OpenCode leaves the provider out of the name that it sends, so each needs its full ID."""
    entries: Json = {}
    for name, context in models.items():
        entries[name] = {id_key: f"{route}/{name}"}
        if context:  # without this it never compacts in time
            entries[name]["limit"] = {"context": context, "output": min(context // 4, 32_000)}
    return entries
