"""The browser MCP servers in an OpenCode config, and how each is sent through the egress proxy."""

import re
from collections.abc import Iterator

from proxy import Json

PLAYWRIGHT = re.compile(r"@playwright[/\\]mcp|playwright-mcp|mcp-server-playwright")
DEVTOOLS = re.compile(r"chrome-devtools-mcp")
# Without this, Chromium goes straight to loopback and link-local addresses.
NO_BYPASS = "--chromeArg=--proxy-bypass-list=<-loopback>"
_PLAYWRIGHT_PROXY = re.compile(r"--proxy-(server|bypass)")
_DEVTOOLS_PROXY = re.compile(r"--proxy-?server|--chrome-?arg=--(no-)?proxy-[\w-]+=?", re.IGNORECASE)
_ATTACHES = re.compile(r"(-u|-w|--browser-?url|--ws-?endpoint|--auto-?connect)(=|$)", re.IGNORECASE)


def running(kind: re.Pattern[str], servers: Json) -> Iterator[tuple[str, Json]]:
    for name, server in servers.items():
        command = " ".join(server.get("command") or ())
        is_on = server.get("enabled") is not False and not server.get("disabled")
        if is_on and kind.search(command):
            yield name, server


def names_and_browsers(servers: Json) -> Json:
    """Other servers' settings may hold keys, and nothing is made of them."""
    browsers = dict(running(PLAYWRIGHT, servers)) | dict(running(DEVTOOLS, servers))
    return {name: browsers.get(name, {}) for name in servers}


def flag(server: Json, name: str) -> str:
    """The value of a flag, which may also be spelled in camel case."""
    spelling = name.replace("-", "-?")
    found = re.search(rf"--{spelling}[= ]+(\S+)", " ".join(server["command"]), re.IGNORECASE)
    return found[1] if found else ""


def playwright_option(server: Json, name: str) -> str:
    variable = f"PLAYWRIGHT_MCP_{name.upper().replace('-', '_')}"
    return flag(server, name) or str((server.get("environment") or {}).get(variable, ""))


def can_be_wired(devtools: Json) -> bool:
    """Not if it attaches to a browser that is running, or if a shell's script hides its flags."""
    words = devtools["command"]
    is_in_a_script = any(DEVTOOLS.search(word) and re.search(r"\s-|npx\s", word) for word in words)
    return not (is_in_a_script or any(map(_ATTACHES.match, words)))


def through_proxy(servers: Json, egress_url: str) -> Json:
    """What to merge over the browsers among these servers."""
    wired: Json = {}
    # By variable, which reaches the server through any wrapper. Flags would override it.
    # A bypass for localhost would exempt link-local addresses too.
    variables = {"PLAYWRIGHT_MCP_PROXY_SERVER": egress_url, "PLAYWRIGHT_MCP_PROXY_BYPASS": ""}
    for name, server in running(PLAYWRIGHT, servers):
        command = _without(_PLAYWRIGHT_PROXY, server["command"])
        wired[name] = {"type": "local", "command": command, "environment": variables}
    for name, server in running(DEVTOOLS, servers):
        if can_be_wired(server):
            command = _without(_DEVTOOLS_PROXY, server["command"])
            command += [f"--proxyServer={egress_url}", NO_BYPASS]
            wired[name] = {"type": "local", "command": command}
    return wired


def _without(flags: re.Pattern[str], command: list[str]) -> list[str]:
    kept, words = [], iter(command)
    for word in words:
        if not flags.match(word):
            kept.append(word)
        elif "=" not in word:
            next(words, None)  # its value
    return kept
