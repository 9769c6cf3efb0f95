"""What can be wrong with an OpenCode set-up. Each check reads a `Setup`, and quotes no secret."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ada_url import URL

from proxy import clients, hosts
from proxy.conversation import Json
from proxy.launch import browsers, permissions
from proxy.launch.fragment import OPENAI_COMPATIBLE
from proxy.launch.models import Picker, provider_config
from proxy.policy.profiles import Profiles

# Any other package might ignore baseURL.
_KNOWN_PACKAGES = (
    OPENAI_COMPATIBLE,
    "@openrouter/ai-sdk-provider",
    "@ai-sdk/openai",
    "@ai-sdk/anthropic",
)
_ZEN = {"opencode": "Zen", "opencode-go": "Go"}


@dataclass(frozen=True)
class Finding:
    level: Literal["leak", "trap", "proxy"]
    code: str
    message: str
    fix: str
    closed_by_run: bool = False


@dataclass
class Setup:
    picker: Picker
    url: str
    egress_url: str
    providers: set[str]  # those that are on
    env: Mapping[str, str] = field(default_factory=dict)
    logins: Mapping[str, Json] = field(default_factory=dict)
    project_files: Mapping[Path, Json] = field(default_factory=dict)
    has_git: bool = True

    @property
    def config(self) -> Json:
        return self.picker.opencode

    def agent(self, name: str) -> Json:
        return dict((self.config.get("agent") or {}).get(name) or {})

    def is_proxy(self, url: Any) -> bool:
        return _same_server(url, self.url) and URL(url).pathname.rstrip("/") in (
            "",
            "/v1",
            "/api/v1",
        )

    def escape_of(self, provider: str) -> str | None:
        """The key by which a provider's traffic misses the proxy."""
        entry = provider_config(self.config, provider)
        if not self.is_proxy((entry.get("options") or {}).get("baseURL")):
            return f"provider.{provider}.options.baseURL"
        if entry.get("npm", OPENAI_COMPATIBLE) not in _KNOWN_PACKAGES:
            return f"provider.{provider}.npm"
        for name, model in (entry.get("models") or {}).items():
            own = model.get("provider") or {}
            urls = filter(None, (own.get("api"), (model.get("options") or {}).get("baseURL")))
            if (
                not all(map(self.is_proxy, urls))
                or own.get("npm", OPENAI_COMPATIBLE) not in _KNOWN_PACKAGES
            ):
                return f"provider.{provider}.models.{name}"
        if self.logins.get(provider, {}).get("type") == "oauth":  # its plugin rewrites the URL
            return f"the subscription login for {provider}"
        return None


def _same_server(url: Any, other: str) -> bool:
    try:
        one, two = URL(str(url)), URL(other)
    except ValueError:
        return False
    names = {hosts.host_of(one), hosts.host_of(two)}
    same_host = len(names) == 1 or names <= {"127.0.0.1", "localhost"}
    return same_host and (one.protocol, one.port) == (two.protocol, two.port)


def _providers(setup: Setup) -> Iterator[Finding]:
    for provider in sorted(setup.providers.difference(_ZEN)):
        if escape := setup.escape_of(provider):
            relocked = escape.endswith("baseURL") or provider not in (
                "openrouter",
                *setup.picker.config.routes,
            )
            yield Finding(
                "leak",
                "provider_bypass",
                f"The provider {provider} is on and bypasses the proxy, through {escape}.",
                f"Point it at {setup.url}/v1, or leave it out of enabled_providers.",
                relocked,
            )


def _zen(setup: Setup) -> Iterator[Finding]:
    enabled, disabled = (
        setup.config.get("enabled_providers"),
        setup.config.get("disabled_providers") or (),
    )
    # Free models need no key, and a blacklist that hides today's does not hide tomorrow's.
    on = setup.providers | ({"opencode"} if enabled is None else set(enabled))
    for provider in sorted(on.intersection(_ZEN).difference(disabled)):
        yield Finding(
            "leak",
            "zen_enabled",
            f"The provider {provider} (OpenCode {_ZEN[provider]}) is on.",
            'Set "enabled_providers": ["openrouter"]. A blacklist only hides models.',
            True,
        )


def _project_files(setup: Setup) -> Iterator[Finding]:
    for file, own in setup.project_files.items():
        keys = [
            f"provider.{name}.options.baseURL"
            for name in own.get("provider") or {}
            if "baseURL" in (options := provider_config(own, name).get("options") or {})
            and not setup.is_proxy(options["baseURL"])
            and name in setup.providers
            and setup.escape_of(name)
        ]
        enables = setup.providers.intersection(own.get("enabled_providers") or ())
        if any(name in _ZEN or setup.escape_of(name) for name in enables):
            keys.append("enabled_providers")
        if keys:
            message = f"{file} overrides the route, with {' and '.join(keys)}."
            fix = "Remove that, or set OPENCODE_DISABLE_PROJECT_CONFIG=1."
            yield Finding("leak", "project_override", message, fix, True)


def _models(setup: Setup) -> Iterator[Finding]:
    proxied = [provider for provider in setup.providers if not setup.escape_of(provider)]
    for key in ("model", "small_model"):
        if (model := setup.config.get(key)) and (why := setup.picker.why_unusable(model, proxied)):
            message = f"The {key.replace('_', ' ')}, {model}, would not be served."
            relocked = key == "small_model" or not setup.picker.why_unusable(model, ["openrouter"])
            yield Finding("leak", f"unusable_{key}", message, why, relocked)


def _sharing(setup: Setup) -> Iterator[Finding]:
    if setup.config.get("share") != "disabled":
        message = "Sharing is possible, and uploads a whole session."
        yield Finding("leak", "sharing", message, 'Set "share": "disabled".', True)


def _web_search(setup: Setup) -> Iterator[Finding]:
    agents: list[Json] = [{}, *(setup.config.get("agent") or {}).values()]
    shared = setup.config.get("permission")
    if not all(permissions.is_denied("websearch", shared, a.get("permission")) for a in agents):
        message = "Web search is possible, and sends queries to a third party."
        fix = 'End "permission", and any agent\'s own, with "websearch": "deny".'
        yield Finding("leak", "web_search", message, fix, True)


def _proxy_variables(setup: Setup) -> Iterator[Finding]:
    env = {name.lower(): value for name, value in sorted(setup.env.items())}
    exempt = {entry.strip() for entry in env.get("no_proxy", "").split(",")}
    host = hosts.host_of(URL(setup.url))
    if env.get("http_proxy") and not exempt & {"*", host, URL(setup.url).host}:
        message = "HTTP_PROXY is set, so prompts for zdrgate would go to that proxy in the clear."
        yield Finding("leak", "proxy_variables", message, f"Add {host} to NO_PROXY.", True)


def _playwright(setup: Setup) -> Iterator[Finding]:
    for name, server in browsers.playwright_servers(setup.config):
        if browsers.option(server, "allowed-origins"):
            message = f"mcp.{name} has --allowed-origins, which shuts out the web."
            yield Finding(
                "trap", "playwright_allowed_origins", message, "Remove it, and use [origins]."
            )
        if browsers.option(server, "proxy-bypass"):
            message = f"mcp.{name} has a proxy bypass list, which can exempt metadata addresses."
            yield Finding("trap", "playwright_bypass", message, "Remove --proxy-bypass.", True)
        if not _same_server(browsers.option(server, "proxy-server"), setup.egress_url):
            message = f"The browser of mcp.{name} does not use the egress proxy."
            fix = f"Add --proxy-server {setup.egress_url} to its command."
            yield Finding("trap", "playwright_no_proxy", message, fix, True)


def _mcp_permission(setup: Setup) -> Iterator[Finding]:
    holders = [setup.config, *(setup.config.get("agent") or {}).values()]
    if any("mcp" in permissions.table(holder.get("permission")) for holder in holders):
        fix = 'Name the tools instead, as in "playwright_*": "deny".'
        yield Finding("trap", "permission_mcp", "permission.mcp matches no MCP tool.", fix)


def _shells(setup: Setup) -> Iterator[Finding]:
    tools = setup.picker.config.tools
    for name in ("plan", "explore"):
        agent = setup.agent(name)
        profiles = Profiles(
            tools,
            [tools.profile, *(p for a, p in tools.agents.items() if a == name)],
            clients.OPENCODE_1,
        )
        denied = permissions.is_denied(
            "bash", setup.config.get("permission"), agent.get("permission")
        )
        if profiles.offers("bash") and not (denied or agent.get("disable")):
            message = f"The {name} agent looks read-only, and has a shell."
            fix = f'Add {name} = "read-only" under [tools.agents] in zdrgate\'s config.'
            yield Finding("trap", f"{name}_shell", message, fix)


def _default_agent(setup: Setup) -> Iterator[Finding]:
    name = setup.config.get("default_agent") or "build"
    built_in = {"build": "primary", "plan": "primary", "general": "subagent", "explore": "subagent"}
    agent = setup.agent(name)
    mode = agent.get("mode") or built_in.get(name) or ("all" if agent else None)
    unusable = mode in (None, "subagent") or agent.get("hidden") or agent.get("disable")
    if unusable and "default_agent" in setup.config:
        message = (
            f"default_agent is {name}, which is missing, hidden or a subagent, and cannot apply."
        )
        yield Finding(
            "trap", "default_agent", message, 'Name a visible agent with "mode": "primary".'
        )


def _git(setup: Setup) -> Iterator[Finding]:
    if not setup.has_git:
        message = "This folder has no git, and all such folders share one project and its sessions."
        yield Finding("trap", "no_git", message, "Run git init.")


_CHECKS: tuple[Callable[[Setup], Iterator[Finding]], ...] = (
    *(_providers, _zen, _project_files, _models, _sharing, _web_search, _proxy_variables),
    *(_playwright, _mcp_permission, _shells, _default_agent, _git),
)


def examine(setup: Setup) -> list[Finding]:
    return [finding for check in _CHECKS for finding in check(setup)]
