"""What can be wrong with a set-up of OpenCode 1. Of its permission rules, the last match wins."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from proxy import Env, Json
from proxy.clients import OPENCODE_1
from proxy.clients.generic import PARENT_HEADER
from proxy.config import Agent
from proxy.opencode import findings
from proxy.opencode.findings import ENV_FILES, ZEN, Finding
from proxy.opencode.fragments import KNOWN_PACKAGES, V1_PACKAGES
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.models import ModelPicker
from proxy.opencode_places import is_the_users

READING_TOOLS = ("read", "glob", "grep", "list")


def table(permission: Any) -> Json:
    return {"*": permission} if isinstance(permission, str) else dict(permission or {})


def rules_for(name: str, *permissions: Any) -> dict[str, str]:
    """The patterns of these tables that bear on one permission, with their actions, in order."""
    rules: dict[str, str] = {}
    for key, value in (entry for each in permissions for entry in table(each).items()):
        if fnmatchcase(name, key):
            for pattern, action in table(value).items():
                if re.fullmatch(r"\*+", pattern):
                    rules, pattern = {}, "*"
                rules.pop(pattern, None)
                rules[pattern] = action
    return rules


def is_denied(name: str, *permissions: Any) -> bool:
    """Whether the last of these tables to speak of a permission denies all of it."""
    rules = rules_for(name, *permissions)
    return rules.get("*") == "deny" and set(rules.values()) == {"deny"}


def having_last_word(existing: Any, rules: Json) -> Json:
    """Rules to merge over `existing` so that they come last.

    A merge leaves a known key in its old place, so each such key is respelled: `*bash` for `bash`.
    """
    taken, last = table(existing), {}
    for key, value in rules.items():
        while key in taken:
            key = f"*{key}"
        last[key] = value
    return last


def read_only(existing: Any) -> Json:
    """Deny all but reading, and keep what the user denies of that."""
    rules: Json = {"*": "deny", "invalid": "allow"}  # `invalid` is how a block's reason is shown
    for tool in READING_TOOLS:
        own = {p: it for p, it in rules_for(tool, existing).items() if it == "deny" and p != "*"}
        allowed = {"*": "allow"} | (ENV_FILES if tool == "read" else {}) | own
        rules[tool] = {"*": "deny"} if is_denied(tool, existing) else allowed
    return rules | {"external_directory": "deny"}


def asking(existing: Any, names: tuple[str, ...]) -> Json:
    """Ask by default. The user's patterns come after, and so does their blanket deny."""
    rules = {}
    for name in names:
        own = rules_for(name, existing)
        rules[name] = {"*": "deny" if own.pop("*", None) == "deny" else "ask"} | own
    return rules


PURE = "OPENCODE_PURE"  # no plugin is loaded
_BUILT_IN_MODES = dict.fromkeys(("build", "plan"), "primary")
_BUILT_IN_MODES |= dict.fromkeys(("general", "explore"), "subagent")


def provider_config(config: Json, provider: str) -> Json:
    return dict((config.get("provider") or {}).get(provider) or {})


def sets_session_headers(config: Json) -> bool:
    """Budgets, subagent limits and inherited profiles all go by those headers."""
    telling = {PARENT_HEADER, *OPENCODE_1.session_headers}
    for provider in (config.get("provider") or {}).values():
        for holder in (provider.get("options") or {}, *(provider.get("models") or {}).values()):
            if any(name.strip().lower() in telling for name in holder.get("headers") or ()):
                return True
    return False


def project_plugins(config: Json, env: Env) -> list[str]:
    """A source that is no path is a variable, or an organisation's server."""
    return [
        str(spec[0] if isinstance(spec := each["spec"], list) else spec).removeprefix("file://")
        for each in config.get("plugin_origins") or ()
        if Path(each["source"]).is_absolute() and not is_the_users(each["source"], env)
    ]


def picker_for(spec: LockSpec, config: Json) -> ModelPicker:
    declared = {
        f"{provider}/{name}": str(model.get("id", name))
        for provider in config.get("provider") or {}
        for name, model in (provider_config(config, provider).get("models") or {}).items()
    }
    main, small = config.get("model"), config.get("small_model")
    others = {
        (section, name): entry["model"]
        for section in ("agent", "mode", "command")
        for name, entry in (config.get(section) or {}).items()
        if entry.get("model")
    }
    return ModelPicker(spec.config, spec.router, main, small, declared, others)


@dataclass
class V1Setup:
    spec: LockSpec
    config: Json  # as OpenCode has resolved it
    providers: set[str]  # those that are on
    env: Env = field(default_factory=dict)
    logins: Mapping[str, Json] = field(default_factory=dict)
    project_files: Mapping[Path, Json] = field(default_factory=dict)

    @property
    def agents(self) -> Json:
        return self.config.get("agent") or {}

    def denies(self, permission: str, agent: Json) -> bool:
        shared = self.config.get("permission")
        return is_denied(permission, shared, agent.get("permission"))

    def escape_of(self, provider: str) -> str | None:
        """The key by which a provider's traffic misses the proxy."""
        entry = provider_config(self.config, provider)
        if not self.spec.is_proxy((entry.get("options") or {}).get("baseURL")):
            return f"provider.{provider}.options.baseURL"
        if entry.get("npm", V1_PACKAGES["chat"]) not in KNOWN_PACKAGES:
            return f"provider.{provider}.npm"
        for name, model in (entry.get("models") or {}).items():
            own = model.get("provider") or {}
            urls = filter(None, (own.get("api"), (model.get("options") or {}).get("baseURL")))
            is_known = own.get("npm", V1_PACKAGES["chat"]) in KNOWN_PACKAGES
            if not (is_known and all(map(self.spec.is_proxy, urls))):
                return f"provider.{provider}.models.{name}"
        if self.logins.get(provider, {}).get("type") == "oauth":  # its plugin rewrites the URL
            return f"the subscription login for {provider}"
        return None


def _providers(setup: V1Setup) -> Iterator[Finding]:
    for provider in sorted(setup.providers.difference(ZEN)):
        if escape := setup.escape_of(provider):
            relocked = escape.endswith("baseURL") or provider not in setup.spec.providers
            yield findings.bypass(setup.spec, provider, escape, closed_by_run=relocked)
    # Free models need no key, and a blacklist that hides today's does not hide tomorrow's.
    enabled = setup.config.get("enabled_providers")
    on = setup.providers | ({"opencode"} if enabled is None else set(enabled))
    yield from findings.zen(on.difference(setup.config.get("disabled_providers") or ()))


def _project_files(setup: V1Setup) -> Iterator[Finding]:
    for file, own in setup.project_files.items():
        keys = []
        for name in sorted(filter(setup.escape_of, setup.providers)):
            options = provider_config(own, name).get("options") or {}
            if not setup.spec.is_proxy(options.get("baseURL", setup.spec.url)):
                keys.append(f"provider.{name}.options.baseURL")
        enables = setup.providers.intersection(own.get("enabled_providers") or ())
        if any(name in ZEN or setup.escape_of(name) for name in enables):
            keys.append("enabled_providers")
        if keys:
            yield findings.project_override(file, keys, closed_by_run=True)


def _third_parties(setup: V1Setup) -> Iterator[Finding]:
    if setup.config.get("share") != "disabled":
        message = "Sharing is possible, and uploads a whole session."
        yield Finding("leak", "sharing", message, 'Set "share": "disabled".', True)
    agents: list[Json] = [{}, *setup.agents.values()]  # the first has no rules of its own
    if not all(setup.denies("websearch", agent) for agent in agents):
        fix = 'End "permission", and any agent\'s own, with "websearch": "deny".'
        yield findings.web_search(fix)
    yield from findings.telemetry(setup.env)
    if not (setup.env.get(PURE) or setup.spec.config.tools.allow_project_plugins):
        for name in project_plugins(setup.config, setup.env):
            yield findings.project_plugin(name, "leak")


def _agents(setup: V1Setup) -> Iterator[Finding]:
    holders = [setup.config, *setup.agents.values()]
    if any("mcp" in table(holder.get("permission")) for holder in holders):
        yield findings.permission_mcp()

    own = {each: setup.agents.get(each) or {} for each in Agent}
    armed = [a for a in Agent if not (setup.denies("bash", own[a]) or own[a].get("disable"))]
    yield from findings.shells(setup.spec, armed)

    if name := setup.config.get("default_agent"):
        agent: Json = setup.agents.get(name) or {}
        mode = agent.get("mode") or _BUILT_IN_MODES.get(name) or ("all" if agent else None)
        if mode in (None, "subagent") or agent.get("hidden") or agent.get("disable"):
            yield findings.default_agent(name)


def examine(setup: V1Setup) -> list[Finding]:
    proxied = [provider for provider in setup.providers if not setup.escape_of(provider)]
    return [
        *_providers(setup),
        *_project_files(setup),
        *findings.unusable_models(picker_for(setup.spec, setup.config), proxied),
        *_third_parties(setup),
        *findings.proxy_variables(setup.spec, setup.env),
        *findings.browser_servers(setup.spec, setup.config.get("mcp") or {}),
        *_agents(setup),
    ]
