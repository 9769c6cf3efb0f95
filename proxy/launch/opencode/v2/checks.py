"""What can be wrong with a set-up of OpenCode 2, going by the models that it has resolved."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import orjson
import psutil

from proxy.config import Agent
from proxy.conversation import Json
from proxy.launch.opencode import findings
from proxy.launch.opencode.findings import KNOWN_PACKAGES, ZEN, Finding
from proxy.launch.opencode.program import CONFIG_CONTENT
from proxy.launch.opencode.v2.setup import V2Setup, is_denied, matches

_OWN_PACKAGES = re.compile(
    r"@opencode/ai/providers/(openrouter|openai-compatible|openai|anthropic)(/[\w/-]+)?"
)
_READS_PROVIDERS = "opencode.config.provider"  # the built-in plugin that applies a baseURL
_STEERING_VARIABLE = re.compile(
    r"OPENCODE_(DISABLE_PROJECT_)?CONFIG\w*|\w+_(PROXY|API_KEY)|GITHUB_TOKEN|OTEL_\w+",
    re.IGNORECASE,
)


def _escape_of(setup: V2Setup, model: Json) -> tuple[str, ...] | None:
    """The key, within a model or its provider, by which its traffic misses the proxy."""
    package = model.get("package") or ""
    if not setup.spec.is_proxy(model.get("settings", {}).get("baseURL")):
        return "settings", "baseURL"
    if not (_OWN_PACKAGES.fullmatch(package) or package.removeprefix("aisdk:") in KNOWN_PACKAGES):
        return ("package",)
    urls = (variant.get("settings", {}).get("baseURL") for variant in model.get("variants", ()))
    return None if all(map(setup.spec.is_proxy, filter(None, urls))) else ("variants",)


def _culprit(setup: V2Setup, model: Json, escape: tuple[str, ...]) -> tuple[Json | None, str]:
    """The document that sends a model elsewhere, if one does, and the key."""
    provider = ("providers", model["providerID"])
    for keys in ((*provider, "models", model["id"], *escape), (*provider, *escape)):
        for document, value in reversed([*setup.values(*keys)]):
            if not setup.spec.is_proxy(value):
                return document, ".".join(keys)
    for document, plugins in setup.values("plugins"):
        removed = [name[1:] for name in plugins if isinstance(name, str) and name.startswith("-")]
        if any(matches(_READS_PROVIDERS, name) for name in removed):
            return document, "plugins"
    return _enabler(setup, model["providerID"]), ".".join((*provider, *escape))


def _enabler(setup: V2Setup, provider: str) -> Json | None:
    for document, policies in setup.values("policies"):
        if any(
            p["action"] == "provider.use" and matches(provider, p["resource"]) for p in policies
        ):
            return document
    return None


def _providers(setup: V2Setup, logins: Mapping[str, Json]) -> Iterator[Finding]:
    on = [model for model in setup.models if model.get("enabled") is not False]
    escapes = {m["providerID"]: (m, escape) for m in on if (escape := _escape_of(setup, m))}
    for provider, (model, escape) in sorted(escapes.items()):
        document, key = _culprit(setup, model, escape)
        is_projects = bool(document and setup.is_projects(document))
        # `run` replaces a provider's own baseURL, and turns off the providers that it does not use.
        is_ours = provider in setup.spec.providers
        relocked = not is_ours or key in ("plugins", f"providers.{provider}.settings.baseURL")
        if provider not in ZEN:
            where = f" in {document.get('path', CONFIG_CONTENT)}" if document else ""
            yield findings.bypass(setup.spec, provider, key + where, closed_by_run=relocked)
        if document and is_projects:
            yield findings.project_override(document["path"], [key], closed_by_run=relocked)

    providers = {model["providerID"] for model in on}
    yield from findings.zen(providers)
    proxied = providers - escapes.keys() - ZEN.keys()
    for provider in sorted(proxied):
        if logins.get(provider, {}).get("type") == "oauth":  # its plugin rewrites the URL
            login = f"the subscription login for {provider}"
            yield findings.bypass(setup.spec, provider, login, closed_by_run=True)
    yield from findings.unusable_models(setup.picker, proxied)


def _stored_key(setup: V2Setup, logins: Mapping[str, Json]) -> Iterator[Finding]:
    has_a_key = "openrouter" in logins or "OPENROUTER_API_KEY" in setup.env
    sends_token = setup.value("providers", "openrouter", "headers", "x-api-key")
    if setup.spec.config.server.token and has_a_key and not sends_token:
        message = "OpenCode sends its own OpenRouter key in place of apiKey, so the token is lost."
        fix = "Add the x-api-key header that `zdrgate config opencode` prints."
        yield Finding("trap", "stored_key", message, fix, True)


def _project_plugins(setup: V2Setup) -> Iterator[Finding]:
    for name in filter(setup.allows_plugin, setup.project_plugins):
        yield findings.project_plugin(name, "trap")


def _agents(setup: V2Setup) -> Iterator[Finding]:
    agents = {agent["id"]: agent for agent in setup.agents}
    rules = {name: agent["permissions"] for name, agent in agents.items()}
    searches = not all(is_denied("websearch", each) for each in rules.values())
    if searches and setup.value("websearch") is not False:
        yield findings.web_search('Set "websearch": false.')
    if any(rule["action"] == "mcp" for each in rules.values() for rule in each):
        yield findings.permission_mcp()
    armed = [agent for agent in Agent if agent in rules and not is_denied("shell", rules[agent])]
    yield from findings.shells(setup.spec, armed)
    if name := setup.value("default_agent"):
        agent = agents.get(name)
        if not agent or agent["hidden"] or agent["mode"] == "subagent":
            yield findings.default_agent(name)


def examine(setup: V2Setup, logins: Mapping[str, Json]) -> list[Finding]:
    found = [
        *_providers(setup, logins),
        *findings.telemetry(setup.env),
        *findings.proxy_variables(setup.spec, setup.env),
        *_stored_key(setup, logins),
        *_project_plugins(setup),
        *findings.browser_servers(setup.spec, setup.servers),
        *_agents(setup),
    ]
    if setup.env.get(CONFIG_CONTENT) and all("path" in each for each in setup.documents):
        message = f"OpenCode could not read {CONFIG_CONTENT}, and ignores it in silence."
        found.append(Finding("trap", "config_ignored", message, "Mend its JSON."))
    return found


def running_service(env: Mapping[str, str]) -> Iterator[Finding]:
    """A plain `opencode` works through the shared service, which ignores its variables."""
    state = Path(env.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "opencode"
    for file in state.glob("service*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, psutil.NoSuchProcess):
            service = psutil.Process(orjson.loads(file.read_bytes())["pid"])
            if differences := _differences(service, env):
                message = f"OpenCode's background service is running with {differences}."
                fix = "Run `opencode service stop`; what was checked here holds only after that."
                yield Finding("leak", "other_service", message, fix, True)


def _differences(service: psutil.Process, env: Mapping[str, str]) -> str:
    try:
        if "--service" not in service.cmdline():  # the file has outlived it
            return ""
        theirs = service.environ()
    except psutil.AccessDenied:
        return "settings that cannot be read"
    names = filter(_STEERING_VARIABLE.fullmatch, sorted(theirs.keys() | env.keys()))
    differing = [name for name in names if theirs.get(name) != env.get(name)]
    return f"other values of {', '.join(differing)}" if differing else ""
