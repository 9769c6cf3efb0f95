"""What can be wrong with a set-up in either version of OpenCode. No finding quotes a secret."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ada_url import URL

from proxy import Env, Json, hosts
from proxy.clients import GENERIC
from proxy.config import Agent
from proxy.git import checkouts_around
from proxy.guards.profiles import Profiles
from proxy.opencode import browsers
from proxy.opencode.lock_spec import LockSpec, same_server
from proxy.opencode.models import ModelPicker
from proxy.reasons import UserError

Level = Literal["leak", "trap", "proxy"]
# Only this turns the export on. OTEL_SDK_DISABLED does not turn it off, nor does any config key.
TELEMETRY_VARIABLE = "OTEL_EXPORTER_OTLP_ENDPOINT"
ZEN = {"opencode": "Zen", "opencode-go": "Go"}
ENV_FILES = {"*.env": "deny", "*.env.*": "deny", "*.env.example": "allow"}  # for read-only


@dataclass(frozen=True)
class Finding:
    level: Level
    code: str
    message: str
    fix: str
    closed_by_run: bool = False


def refuse_leaks(findings: Iterable[Finding]) -> None:
    if leaks := [finding.message for finding in findings if finding.level == "leak"]:
        raise UserError(f"OpenCode was not started. {' '.join(leaks)} See: zdrgate doctor")


def unguarded_browsers(spec: LockSpec, findings: Iterable[Finding]) -> list[str]:
    """What to say of each browser that should use the egress proxy, and does not."""
    codes = ("playwright_bypass", "playwright_no_proxy", "devtools_no_proxy")
    return [each.message for each in findings if spec.egress_url and each.code in codes]


def bypass(spec: LockSpec, provider: str, escape: str, *, closed_by_run: bool) -> Finding:
    message = f"The provider {provider} is on and bypasses the proxy, through {escape}."
    fix = f"Point it at {spec.url}/v1, or leave it out of enabled_providers."
    return Finding("leak", "provider_bypass", message, fix, closed_by_run)


def zen(providers: Collection[str]) -> Iterator[Finding]:
    for provider in sorted(ZEN.keys() & providers):
        message = f"The provider {provider} (OpenCode {ZEN[provider]}) is on."
        fix = 'Set "enabled_providers": ["openrouter"]. A blacklist only hides models.'
        yield Finding("leak", "zen_enabled", message, fix, True)


def project_override(file: Path | str, keys: list[str], *, closed_by_run: bool) -> Finding:
    message = f"{file} overrides the route, with {' and '.join(keys)}."
    fix = "Remove that, or set OPENCODE_DISABLE_PROJECT_CONFIG=1."
    return Finding("leak", "project_override", message, fix, closed_by_run)


def unusable_models(picker: ModelPicker, proxied: Collection[str]) -> Iterator[Finding]:
    def is_mended_by_run(model: str) -> bool:
        return not picker.why_unusable(picker.mapped(model), picker.router.routes)

    for key, model in (("model", picker.main), ("small_model", picker.small)):
        if model and (why := picker.why_unusable(model, proxied)):
            message = f"The {key.replace('_', ' ')}, {model}, would not be served."
            relocked = key == "small_model" or is_mended_by_run(model)
            yield Finding("leak", f"unusable_{key}", message, why, relocked)
    for (_, name), model in picker.others.items():
        if why := picker.why_unusable(model, proxied):
            message = f"The model of {name}, {model}, would not be served."
            yield Finding("trap", "unusable_agent_model", message, why, is_mended_by_run(model))


def web_search(fix: str) -> Finding:
    message = "Web search is possible, and sends queries to a third party."
    return Finding("leak", "web_search", message, fix, True)


def telemetry(env: Env) -> Iterator[Finding]:
    if env.get(TELEMETRY_VARIABLE):
        message = "OpenCode exports its telemetry, with commands and prompts that are not masked."
        yield Finding("leak", "telemetry", message, f"Unset {TELEMETRY_VARIABLE}.", True)


def project_plugin(name: str, level: Level) -> Finding:
    message = f"The project's plugin {name} runs inside OpenCode, and can send prompts anywhere."
    fix = "Remove it, or set OPENCODE_DISABLE_PROJECT_CONFIG=1."
    return Finding(level, "project_plugin", message, fix, True)


def plugin_not_loaded(name: str) -> str:
    return f"the project's plugin {name} is not loaded; to trust it: tools.allow_project_plugins"


def proxy_variables(spec: LockSpec, env: Env) -> Iterator[Finding]:
    env = {name.lower(): value for name, value in sorted(env.items())}
    exempt = {entry.strip() for entry in env.get("no_proxy", "").split(",")}
    host = hosts.host_of(URL(spec.url))
    if env.get("http_proxy") and not exempt & {"*", host, URL(spec.url).host}:
        message = "HTTP_PROXY is set, so prompts for zdrgate would go to that proxy in the clear."
        yield Finding("leak", "proxy_variables", message, f"Add {host} to NO_PROXY.", True)


def browser_servers(spec: LockSpec, servers: Json) -> Iterator[Finding]:
    direct = "The browser of mcp.{} does not use the egress proxy.".format
    for name, server in browsers.running(browsers.PLAYWRIGHT, servers):
        if browsers.playwright_option(server, "allowed-origins"):
            message = f"mcp.{name} has --allowed-origins, which shuts out the web."
            fix = "Remove it, and use [origins]."
            yield Finding("trap", "playwright_allowed_origins", message, fix)
        if browsers.playwright_option(server, "proxy-bypass"):
            message = f"mcp.{name} has a proxy bypass list, which can exempt metadata addresses."
            yield Finding("trap", "playwright_bypass", message, "Remove --proxy-bypass.", True)
        if not same_server(browsers.playwright_option(server, "proxy-server"), spec.egress_url):
            fix = f"Add --proxy-server {spec.egress_url} to its command."
            yield Finding("trap", "playwright_no_proxy", direct(name), fix, True)
    for name, server in browsers.running(browsers.DEVTOOLS, servers):
        is_proxied = same_server(browsers.flag(server, "proxy-server"), spec.egress_url)
        can_be_wired = browsers.can_be_wired(server)
        if not (can_be_wired and is_proxied and browsers.NO_BYPASS in server["command"]):
            flags = f"--proxyServer={spec.egress_url} {browsers.NO_BYPASS}"
            fix = f"Let it start its own browser, with: {flags}"
            yield Finding("trap", "devtools_no_proxy", direct(name), fix, can_be_wired)


def permission_mcp() -> Finding:
    fix = 'Name the tools instead, as in "playwright_*": "deny".'
    return Finding("trap", "permission_mcp", "permission.mcp matches no MCP tool.", fix)


def shells(spec: LockSpec, with_a_shell: Iterable[Agent]) -> Iterator[Finding]:
    """`with_a_shell` are the agents that OpenCode's own config leaves one."""
    tools = spec.config.tools
    for agent in with_a_shell:
        profiles = Profiles(tools, [tools.profile, tools.agents.get(agent, "")], GENERIC)
        if not profiles.judge(GENERIC.action("bash", {"command": "touch a"})):
            message = f"The {agent} agent looks read-only, and has a shell."
            fix = f"Take {agent} out of [tools.agents] in zdrgate's config."
            yield Finding("trap", f"{agent}_shell", message, fix)


def default_agent(name: str) -> Finding:
    message = f"default_agent is {name}, which is missing, hidden or a subagent, and cannot apply."
    return Finding("trap", "default_agent", message, 'Name a visible agent with "mode": "primary".')


def git(folder: Path) -> Iterator[Finding]:
    if not any(checkouts_around(folder)):
        message = "This folder has no git, and all such folders share one project and its sessions."
        yield Finding("trap", "no_git", message, "Run git init.")
