"""OpenCode 2. It has no command that prints its resolved config, so a private server is asked.

A first server, with no plugins and no MCP servers, shows what the user and the project have set.
A second one, locked to fit, is checked and then does the work: the client only attaches to it.
Unlike the shared service, each reads our environment, and ends when its standard input does.
"""

import asyncio
import secrets
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import orjson

from proxy import Env, Json
from proxy.clients import OPENCODE_2
from proxy.opencode import browsers, findings, fragments, v2_checks, v2_config
from proxy.opencode import process as processes
from proxy.opencode.arguments import TUI, Arguments
from proxy.opencode.config_cache import ConfigCache, picked
from proxy.opencode.findings import Finding
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.major_version import Launch, MajorVersion
from proxy.opencode.program import ANSWER_SECONDS, OpenCodeServer, Program, free_port
from proxy.opencode.reaper import kill_orphans
from proxy.opencode.v2_checks import V2Setup
from proxy.opencode.v2_config import CONFIG_FILE
from proxy.opencode_places import CONFIG_CONTENT, all_logins, project_folders
from proxy.reasons import UserError
from proxy.settings import merge

PASSWORD = "OPENCODE_PASSWORD"
_RETRY_SECONDS = 0.05


@asynccontextmanager
async def private_server(opencode: Program, env: Env) -> AsyncIterator[OpenCodeServer]:
    password = secrets.token_urlsafe(24)  # started this way, it keeps that from its shell
    words = ["serve", "--stdio", "--port", str(free_port() if opencode.sandbox else 0)]
    pipe, log = subprocess.PIPE, None if env.get("OPENCODE_PRINT_LOGS") else subprocess.DEVNULL
    env = {**env, PASSWORD: password}
    process = opencode.start(words, env, stdin=pipe, stdout=pipe, stderr=log)
    assert process.stdin and process.stdout
    try:
        try:
            reading = asyncio.to_thread(process.stdout.readline)
            line = await asyncio.wait_for(reading, ANSWER_SECONDS)
            url = orjson.loads(line)["url"]
        except (TimeoutError, ValueError, LookupError):
            raise UserError("`opencode serve` did not start; run it yourself to see why") from None
        opencode.reach((server := OpenCodeServer(url, password)).port)
        opencode.ports.add(server.port)
        try:
            yield server
        finally:
            opencode.ports.discard(server.port)
    finally:
        await processes.end(process, process.stdin.close)


async def ask(server: OpenCodeServer) -> list[Any]:
    """Its configs, models and agents. They may hold keys: never print them."""
    async with aiohttp.ClientSession(headers=server.headers) as http:
        return [await _ask(http, server, path) for path in ("config", "model", "agent")]


async def _ask(http: aiohttp.ClientSession, server: OpenCodeServer, path: str) -> Any:
    deadline = time.monotonic() + ANSWER_SECONDS
    with suppress(aiohttp.ClientError, TimeoutError, ValueError, LookupError):
        while time.monotonic() < deadline:
            async with http.get(f"{server.url}/api/{path}") as response:
                if response.status != 503:  # which it says while it installs and loads plugins
                    response.raise_for_status()
                    answer = orjson.loads(await response.read())
                    return answer if isinstance(answer, list) else answer["data"]
            await asyncio.sleep(_RETRY_SECONDS)
    raise UserError(f"OpenCode's server did not answer /api/{path}, so nothing can be checked")


_NEED_THE_SERVICE = ("service", "pair", "reload")
_SURVEYED = """
    type path info.model info.agents.*.model info.commands.*.model info.permissions info.plugins
    info.mcp.servers info.providers.*.models.*.modelID info.providers.*.models.*.limit
    info.providers.*.models.*.disabled
""".split()
_ARE_SERVERS = ("serve", "acp")


class Version2(MajorVersion):
    number = 2
    client = OPENCODE_2
    tested = ("2.1", "2.2")
    exports, imports = ("session", "export", "--standalone"), ("session", "import", "--standalone")
    fragment = staticmethod(fragments.for_version_2)

    def check(self, arguments: Arguments) -> None:
        if "server" in arguments.flags:
            raise UserError("--server names a running OpenCode, which cannot be locked")
        if arguments.command in _NEED_THE_SERVICE or "service" in arguments.flags:
            raise UserError("OpenCode's shared service would outlive the proxy, so it is not used")

    def logins(self, env: Env) -> dict[str, Json]:
        return all_logins(env)

    async def lock(self, spec: LockSpec, env: dict[str, str]) -> dict[str, str]:
        if spec.egress_url and "opencode.ai" not in spec.config.origins.allow:
            env = env | {"OPENCODE_DISABLE_AUTOUPDATE": "1"}  # or each start would show a refusal
        own = v2_config.users_own(env)
        # Our form of a provider would hide the user's own, if that is in version 1's form.
        base = merge(v2_config.in_the_new_form(own), v2_config.base_settings(spec))
        folder = self._cleanup.enter_context(TemporaryDirectory(prefix="zdrgate-"))
        self.opencode.show(Path(folder))
        policy_file = Path(folder, "policies.json")

        def with_settings(settings: Json) -> dict[str, str]:
            content = orjson.dumps(v2_config.joined(own, settings)).decode()
            return env | {CONFIG_FILE: str(policy_file), CONFIG_CONTENT: content}

        asked = await self.opencode.version(env), sorted(spec.own_models.items()), spec.providers
        cache = ConfigCache(self.opencode, env, *asked)
        if not (survey := cache.recall()):
            policy_file.write_bytes(orjson.dumps(v2_config.policies(spec, [], with_mcp=False)))
            async with private_server(self.opencode, with_settings(base)) as server:
                survey = _what_the_lock_needs(policy_file, *await ask(server))
            cache.keep(survey)
        setup = V2Setup(spec, env | {CONFIG_FILE: str(policy_file)}, **survey)
        plugins = [] if spec.read_only else v2_config.users_plugins(setup)
        rules = v2_config.policies(spec, plugins, with_mcp=not spec.read_only)
        policy_file.write_bytes(orjson.dumps(rules))
        settings = merge(base, v2_config.settings_for(setup))
        self.picker = setup.picker
        return with_settings(settings)

    async def verify(self, spec: LockSpec, env: dict[str, str], arguments: Arguments) -> Launch:
        if "print-logs" in arguments.flags:
            env = env | {"OPENCODE_PRINT_LOGS": "1"}
        self._cleanup.callback(kill_orphans, partial(_is_from_the_agents_shell, spec))
        servers = await self._cleanup.enter_async_context(AsyncExitStack())
        server = await servers.enter_async_context(private_server(self.opencode, env))
        setup = V2Setup(spec, env, *await ask(server))
        found = v2_checks.examine(setup, self.logins(env))
        findings.refuse_leaks(found)
        if arguments.command == TUI:
            self._refuse_tui_plugins(setup)
            arguments = arguments.without("model")  # it has no such flag; the config has the model
            env = v2_config.with_toasts(env, spec)
        left_out = filterfalse(setup.allows_plugin, setup.project_plugins)
        notes = findings.unguarded_browsers(spec, found)
        notes += map(findings.plugin_not_loaded, left_out)
        if arguments.command in _ARE_SERVERS:
            await servers.aclose()
            return Launch(arguments.words, env, notes=notes)
        attached = arguments.without("standalone").with_flags("--server", server.url)
        return Launch(attached.words, env | {PASSWORD: server.password}, server, notes)

    async def examine(self, spec: LockSpec, env: dict[str, str]) -> list[Finding]:
        async with private_server(self.opencode, env) as server:
            return v2_checks.examine(V2Setup(spec, env, *await ask(server)), self.logins(env))

    def shared_state(self, env: Env) -> list[Finding]:
        return list(v2_checks.running_service(env))

    def _refuse_tui_plugins(self, setup: V2Setup) -> None:
        """The TUI loads these itself, whatever the policies, and it holds the server's password."""
        if setup.spec.config.tools.allow_project_plugins:
            return
        for folder in project_folders(self.opencode.folder):
            for plugin in folder.glob(".opencode/plugins/*/"):
                has_one = any(plugin.glob("tui*")) or (plugin / "package.json").exists()
                is_projects = setup.is_projects({"path": str(plugin)})
                if has_one and is_projects and not setup.allows_plugin(str(plugin)):
                    raise UserError(
                        f"OpenCode was not started. Its TUI would run the code in {plugin}."
                        " If you trust that, set tools.allow_project_plugins."
                    )


def _is_from_the_agents_shell(spec: LockSpec, env: Env) -> bool:
    """Not so a browser that OpenCode opened for the user, which has our token too."""
    has_our_token = bool(spec.token) and spec.token in env.get(CONFIG_CONTENT, "")
    return has_our_token and "OPENCODE_SESSION_ID" in env


def _what_the_lock_needs(
    ours: Path, sources: list[Json], models: list[Json], agents: list[Json]
) -> Json:
    """The server that does the work is checked every time, so a stale survey cannot leak."""
    kept = [picked(each, *_SURVEYED) for each in sources if each.get("path") != str(ours)]
    for source in kept:
        info = source.get("info", {})
        plugins = info.get("plugins", ())
        info["plugins"] = [each if isinstance(each, str) else each["package"] for each in plugins]
        servers = info.get("mcp", {}).get("servers", {})
        servers |= browsers.names_and_browsers(servers)
    models = [picked(each, "id", "providerID") for each in models]
    agents = [picked(each, "id", "model", "permissions") for each in agents]
    return {"sources": kept, "models": models, "agents": agents}
