"""The Playwright MCP servers in an OpenCode config."""

import re
from collections.abc import Iterator

from proxy.conversation import Json

_PLAYWRIGHT = re.compile(r"@playwright[/\\]mcp|playwright-mcp|mcp-server-playwright")
_PROXY_FLAGS = ("--proxy-server", "--proxy-bypass")


def playwright_servers(servers: Json) -> Iterator[tuple[str, Json]]:
    for name, server in servers.items():
        command = " ".join(server.get("command") or ())
        is_on = server.get("enabled") is not False and not server.get("disabled")
        if is_on and _PLAYWRIGHT.search(command):
            yield name, server


def option(server: Json, name: str) -> str:
    """The value of an option, given as a flag or as a variable."""
    flag = re.search(rf"--{name}[= ]+(\S+)", " ".join(server["command"]))
    variable = f"PLAYWRIGHT_MCP_{name.upper().replace('-', '_')}"
    return flag[1] if flag else str((server.get("environment") or {}).get(variable, ""))


def through_proxy(servers: Json, egress_url: str) -> Json:
    """What to merge over the browsers among these servers."""
    return {name: _wired(server, egress_url) for name, server in playwright_servers(servers)}


def _wired(server: Json, egress_url: str) -> Json:
    """Set by variable, which reaches the server through any wrapper. Flags would override it."""
    command, words = [], iter(server["command"])
    for word in words:
        if word in _PROXY_FLAGS:
            next(words, None)
        elif not word.startswith(_PROXY_FLAGS):
            command.append(word)
    # A bypass for localhost would exempt link-local addresses too.
    variables = {"PLAYWRIGHT_MCP_PROXY_SERVER": egress_url, "PLAYWRIGHT_MCP_PROXY_BYPASS": ""}
    return {"type": "local", "command": command, "environment": variables}
