"""The config that locks OpenCode 2.

The lock has two parts. Settings go in OPENCODE_CONFIG_CONTENT, which outranks a project's. For
policies the order is reversed, so they go in an OPENCODE_CONFIG file. That holds no secret.
"""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import orjson

from proxy import Env, Json
from proxy.files import read_text
from proxy.lenient_json import parse_jsonc
from proxy.opencode import browsers, fragments
from proxy.opencode.findings import ENV_FILES
from proxy.opencode.fragments import NO_IMAGES, V2_PACKAGES, route_models
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.v2_checks import V2Setup, is_denied, rule, rules_for
from proxy.opencode_places import CONFIG_CONTENT, PLUGINS, users_folder
from proxy.routing.route import OPENROUTER
from proxy.settings import merge

CONFIG_FILE = "OPENCODE_CONFIG"
PLUGIN = PLUGINS / "v2"
_TUI_CONFIG = "OPENCODE_CLI_CONFIG_CONTENT"
# These would ask a route's baseURL, which is now the proxy, for its models.
_DISCOVERY = [f"-opencode.provider.{name}" for name in ("ollama", "lmstudio", "vllm")]
_RELATIVE_FILE = re.compile(r"(?<=\{file:)(?![/~\\]|\w:)")


def in_the_new_form(own: Json) -> Json:
    """The models that the user declares in version 1's form."""
    providers: Json = {}
    for provider, entry in (own.get("provider") or {}).items():
        models = providers.setdefault(provider, {"models": {}})["models"]
        for name, model in (entry.get("models") or {}).items():
            models[name] = {"modelID": model.get("id", name), "limit": model.get("limit", {})}
    return {"providers": providers}


def users_own(env: Env) -> Json:
    """What the user has in the two variables that we take over."""
    own = parse_jsonc(env.get(CONFIG_CONTENT) or "{}", CONFIG_CONTENT)
    if not (env.get(CONFIG_FILE) and (file := Path(env[CONFIG_FILE]).absolute()).exists()):
        return own
    # Its relative paths start at its folder.
    folder = file.parent.as_posix()
    moved = parse_jsonc(_RELATIVE_FILE.sub(lambda _: f"{folder}/", read_text(file)), file)
    for key in moved.keys() & {"plugin", "plugins"}:
        for at, entry in enumerate(moved[key]):
            moved[key][at] = f"{folder}/{entry}" if re.match(r"\.\.?/", str(entry)) else entry
    return joined(moved, own)


def joined(base: Json, over: Json) -> Json:
    """As OpenCode would read two documents: these lists add up."""
    lists = base.keys() & over.keys() & {"plugins", "permissions", "policies"}
    return merge(base, over) | {key: [*base[key], *over[key]] for key in lists}


def base_settings(spec: LockSpec) -> Json:
    pin = {"package": str(PLUGIN), "options": spec.plugin_options}
    # Naming a plugin turns it on again, if a project has turned it off.
    plugins = ["opencode.config.*", *_DISCOVERY, NO_IMAGES, pin, "zdrgate"]
    # Limits come later, once it is known which the user has set.
    own = {r: m._replace(limits=dict.fromkeys(m.limits)) for r, m in spec.own_models.items()}
    ours = {"plugins": plugins, "enabled_providers": spec.providers}
    return fragments.for_version_2(spec.url, spec.token, own) | ours


def policies(spec: LockSpec, plugins: Iterable[str], *, with_mcp: bool) -> Json:
    """Only our providers, and no plugin but ours and those that are named."""
    # Every release of 2 knows `integration.use`; the newer ones also call it `plugin.use`.
    allowed = [f"{PLUGIN}*", *plugins]
    return {
        "policies": [
            rule("provider.use", "*", "deny"),
            *(rule("provider.use", provider, "allow") for provider in spec.providers),
            rule("tool.use", "websearch:*", "deny"),
            *([] if with_mcp else [rule("integration.use", "mcp:*", "deny")]),
            rule("integration.use", "plugin:*", "deny"),
            *(rule("integration.use", f"plugin:{name}", "allow") for name in allowed),
        ]
    }


def users_plugins(setup: V2Setup) -> list[str]:
    """As a policy names them: a package without its version, or a path."""
    names = [f"{users_folder(setup.env)}/*"]
    for source in setup.sources:
        is_trusted = setup.spec.config.tools.allow_project_plugins or not setup.is_projects(source)
        for name in setup.plugins(source) if is_trusted else ():
            if name.startswith((".", "/", "~", "file://")):
                start = Path(source.get("path", "-")).parent
                path = start / Path(name.removeprefix("file://")).expanduser()
                names += [str(path.resolve()), str(path)]
            else:
                names.append(re.sub(r"(?<=.)@[^@]*$", "", name))
    return names


def settings_for(setup: V2Setup) -> Json:
    """What depends on how the user and the project have set things up."""
    spec = setup.spec
    settings = _models(setup)
    if spec.read_only:
        # An agent's own rules come after the global ones, so each needs the last word.
        agents = {a["id"]: {"permissions": _read_only(a["permissions"])} for a in setup.agents}
        off = {"type": "local", "command": ["false"], "disabled": True}
        closed = {"mcp": {"servers": dict.fromkeys(setup.servers, off)}, "agents": agents}
        return merge(settings, closed | {"lsp": False, "formatter": False})
    if spec.reviewed:
        rules = [each for _, own in setup.values("permissions") for each in own]
        settings["permissions"] = _asking("shell", rules) + _asking("external_directory", rules)
    if spec.egress_url:
        wired = browsers.through_proxy(setup.servers, spec.egress_url)
        settings["mcp"] = {"servers": {n: merge(setup.servers[n], s) for n, s in wired.items()}}
    return settings


def _models(setup: V2Setup) -> Json:
    """The main and title models, and a picker that shows only what would be served."""
    spec, picker = setup.spec, setup.picker
    asked, mark, variant = (spec.model or "").partition("#")
    configured = picker.main
    picker.choose(asked, spec.default_models)
    providers = {}
    for provider in spec.providers:
        shown, ids = picker.menu(provider, spec.served)
        known = {model["id"] for model in setup.models if model["providerID"] == provider}
        # With no catalogue, any full ID is served.
        is_open = provider == OPENROUTER and not spec.router.has_catalog
        models: Json = {name: {"disabled": True} for name in sorted(known) if not is_open}
        models = {name: model for name, model in models.items() if name not in shown}
        models |= {name: {"modelID": sent} for name, sent in ids.items()}
        if provider != OPENROUTER:  # a provider of its own with that name gives each model one
            package = {"package": V2_PACKAGES[spec.router.routes[provider].format]}
            models = merge(models, dict.fromkeys(known.intersection(shown), package))
        providers[provider] = {"models": models}
    settings: Json = {"providers": merge(providers, _limits(setup))}
    if asked or picker.main != configured:  # else the config's own variant must stand
        settings["model"] = f"{picker.main}{mark}{variant}"
    if picker.small:
        settings["agents"] = {"title": {"model": picker.small}}
    return merge(settings, picker.overrides())


def _limits(setup: V2Setup) -> Json:
    """Those that the user's servers list, unless the user has set their own."""
    providers = {}
    for route, listed in setup.spec.own_models.items():
        own = partial(setup.value, "providers", route, "models")
        unset = {name: n for name, n in listed.limits.items() if not own(name, "limit", "context")}
        providers[route] = {"models": route_models(route, unset, "modelID")}
    return providers


def _read_only(own: list[Json]) -> list[Json]:
    """Deny all but reading, and keep what the user denies of that."""
    rules = [rule("*", "*", "deny")]
    for action in ("read", "grep", "glob"):
        if not is_denied(action, own):
            rules.append(rule(action, "*", "allow"))
            rules += [rule(action, *each) for each in ENV_FILES.items() if action == "read"]
            denied = [r["resource"] for r in rules_for(action, own) if r["effect"] == "deny"]
            rules += [rule(action, resource, "deny") for resource in denied if resource != "*"]
    return rules


def _asking(action: str, own: list[Json]) -> list[Json]:
    """Ask by default. The user's patterns come after, and so does their blanket deny."""
    kept = [r for r in rules_for(action, own) if r["resource"] != "*" or r["effect"] == "deny"]
    return [rule(action, "*", "ask"), *(each | {"action": action} for each in kept)]


def with_toasts(env: dict[str, str], spec: LockSpec) -> dict[str, str]:
    own = parse_jsonc(env.get(_TUI_CONFIG) or "{}", _TUI_CONFIG)
    plugin = {"package": str(PLUGINS / "v2-tui"), "options": spec.plugin_options}
    return env | {_TUI_CONFIG: orjson.dumps(joined(own, {"plugins": [plugin]})).decode()}
