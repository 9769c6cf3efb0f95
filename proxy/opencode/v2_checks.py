"""What can be wrong with a set-up of OpenCode 2, going by what its server has resolved."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
import psutil

from proxy import Env, Json
from proxy.config import Agent
from proxy.opencode import findings
from proxy.opencode.findings import ZEN, Finding
from proxy.opencode.fragments import KNOWN_PACKAGES
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.models import ModelPicker
from proxy.opencode_places import CONFIG_CONTENT, is_the_users


def rule(action: str, resource: str, effect: str) -> Json:
    """A permission or a policy. Of those that match, the last wins."""
    return {"action": action, "resource": resource, "effect": effect}


def matches(text: str, pattern: str) -> bool:
    wildcards = re.escape(pattern.replace("\\", "/")).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(wildcards, text.replace("\\", "/"), re.DOTALL))


def rules_for(action: str, rules: list[Json]) -> list[Json]:
    """Those that still bear on an action: the last for every resource, and what follows it."""
    found: list[Json] = []
    for each in rules:
        if matches(action, each["action"]):
            found = [each] if each["resource"] == "*" else [*found, each]
    return found


def is_denied(action: str, rules: list[Json]) -> bool:
    found = rules_for(action, rules)
    return bool(found) and found[0]["resource"] == "*" and all(r["effect"] == "deny" for r in found)


@dataclass
class V2Setup:
    spec: LockSpec
    env: Env
    sources: list[Json]  # config documents and folders, the weakest first
    models: list[Json]
    agents: list[Json]

    @property
    def documents(self) -> list[Json]:
        return [source for source in self.sources if source["type"] == "document"]

    def values(self, *keys: str) -> Iterator[tuple[Json, Any]]:
        """Each document that sets a key, with its value."""
        for document in self.documents:
            value = document["info"]
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                yield document, value

    def value(self, *keys: str) -> Any:
        return next((value for _, value in reversed([*self.values(*keys)])), None)

    def is_projects(self, source: Json) -> bool:
        """Whether it came with the project, and not from the user or an administrator."""
        return "path" in source and not is_the_users(source["path"], self.env)

    def plugins(self, source: Json) -> list[str]:
        """The packages and files of code that a source brings in."""
        if source["type"] == "directory":
            folders = (Path(source["path"], name) for name in ("plugin", "plugins"))
            return [str(file) for folder in folders for file in sorted(folder.glob("*"))]
        entries = source["info"].get("plugins") or ()
        names = [entry if isinstance(entry, str) else entry["package"] for entry in entries]
        return [name for name in names if not re.match(r"-|opencode\.|(.*\.)?\*$", name)]

    def allows_plugin(self, name: str) -> bool:
        # For policies, the weakest document has the last word.
        for _, policies in self.values("policies"):
            for policy in reversed(policies):
                spelling = {"plugin.use": name, "integration.use": f"plugin:{name}"}
                action = policy["action"]
                if action in spelling and matches(spelling[action], policy["resource"]):
                    return bool(policy["effect"] == "allow")
        return True

    @property
    def project_plugins(self) -> list[str]:
        return [name for s in self.sources if self.is_projects(s) for name in self.plugins(s)]

    @property
    def servers(self) -> Json:
        """A later document's MCP server replaces an earlier one's whole."""
        return {n: s for _, servers in self.values("mcp", "servers") for n, s in servers.items()}

    @cached_property
    def picker(self) -> ModelPicker:
        declared = {
            f"{provider}/{name}": model.get("modelID", name)
            for _, providers in self.values("providers")
            for provider, entry in providers.items()
            for name, model in (entry.get("models") or {}).items()
            if not model.get("disabled")
        }
        others = {
            (section, name): _spelled(entry["model"])
            for section in ("agents", "commands")
            for _, entries in self.values(section)
            for name, entry in entries.items()
            if entry.get("model")
        }
        # An agent that is defined in Markdown is in no document.
        for agent in filter(lambda agent: agent.get("model"), self.agents):
            others["agents", agent["id"]] = _spelled(agent["model"])
        main, small = self.value("model"), others.pop(("agents", "title"), None)
        spec = self.spec
        main = main and _spelled(main)
        return ModelPicker(spec.config, spec.router, main, small, declared, others)


def _spelled(model: Json) -> str:
    return f"{model['providerID']}/{model.get('model') or model['id']}"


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
        named = (each["resource"] for each in policies if each["action"] == "provider.use")
        if any(matches(provider, resource) for resource in named):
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
    loaded = filter(setup.allows_plugin, setup.project_plugins)
    found = [
        *_providers(setup, logins),
        *findings.telemetry(setup.env),
        *findings.proxy_variables(setup.spec, setup.env),
        *_stored_key(setup, logins),
        *(findings.project_plugin(name, "trap") for name in loaded),
        *findings.browser_servers(setup.spec, setup.servers),
        *_agents(setup),
    ]
    if setup.env.get(CONFIG_CONTENT) and all("path" in each for each in setup.documents):
        message = f"OpenCode could not read {CONFIG_CONTENT}, and ignores it in silence."
        found.append(Finding("trap", "config_ignored", message, "Mend its JSON."))
    return found


def running_service(env: Env) -> Iterator[Finding]:
    """A plain `opencode` works through the shared service, which ignores its variables."""
    state = Path(env.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "opencode"
    for file in state.glob("service*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, psutil.NoSuchProcess):
            service = psutil.Process(orjson.loads(file.read_bytes())["pid"])
            if differences := _differences(service, env):
                message = f"OpenCode's background service is running with {differences}."
                fix = "Run `opencode service stop`; what was checked here holds only after that."
                yield Finding("leak", "other_service", message, fix, True)


def _differences(service: psutil.Process, env: Env) -> str:
    try:
        if "--service" not in service.cmdline():  # the file has outlived it
            return ""
        theirs = service.environ()
    except psutil.AccessDenied:
        return "settings that cannot be read"
    names = filter(_STEERING_VARIABLE.fullmatch, sorted(theirs.keys() | env.keys()))
    differing = [name for name in names if theirs.get(name) != env.get(name)]
    return f"other values of {', '.join(differing)}" if differing else ""
