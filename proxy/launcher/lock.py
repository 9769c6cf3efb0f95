"""The environment in which OpenCode can reach models only through the proxy.

Our config points each provider at the proxy, with a one-time token. What OpenCode has made of all
its configs is then read back, for the first folder and for each further one that it opens.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from proxy import Env
from proxy.git import entries_for
from proxy.opencode.findings import TELEMETRY_VARIABLE, unguarded_browsers
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.major_version import MajorVersion
from proxy.opencode.program import Program, find
from proxy.opencode.v1 import Version1
from proxy.opencode.v2 import Version2
from proxy.opencode_places import CONFIG_CONTENT
from proxy.reasons import Reason, Refusal, UserError
from proxy.sandbox import Sandbox
from proxy.sandbox.journal import check_accepted, settle_dead_runs
from proxy.server import Addon, Handlers
from proxy.server.exchange import Proxy
from proxy.server.wire import json_response
from proxy.settings import KEY_VARIABLE, PREFIX, Settings
from proxy.upstream.servers import Servers

# The proxy itself refuses these, so no prompt gets out.
_HARMLESS = ("unusable_model", "unusable_small_model")


class FolderCheck(Addon):
    """A server opens any folder that a client names, so our plugin asks here before each prompt."""

    def __init__(self, major: MajorVersion, proxy: Proxy) -> None:
        # This comes later, with its environment: OpenCode needs the proxy while it is locked.
        self.lock: asyncio.Future[tuple[LockSpec, dict[str, str]]] = asyncio.Future()
        self._major, self._access, self._state_dir = major, proxy.access, proxy.settings.state_dir
        self._sound, self._one_at_a_time = {major.opencode.folder}, asyncio.Lock()

    def handlers(self) -> Handlers:
        return {("GET", "/run/folder"): self._check}

    async def _check(self, request: web.BaseRequest) -> web.Response:
        self._access.check_token(request.headers)
        folder = Path(request.query.get("path", "")).resolve()
        if folder not in self._sound:
            async with self._one_at_a_time:
                if folder not in self._sound and (problems := await self._problems(folder)):
                    raise Refusal(Reason.UNLOCKED_FOLDER, problem=problems[0])
                self._sound.add(folder)
        return json_response({"locked": True})

    async def _problems(self, folder: Path) -> list[str]:
        spec, env = await asyncio.shield(self.lock)
        config = spec.config
        if {each.name for each in entries_for(config, folder)} != set(config.entries):
            return ["zdrgate's `projects` setting has other rules for it."]
        there = self._major.with_program(replace(self._major.opencode, folder=folder))
        try:
            if not there.opencode.sandbox:
                check_accepted(self._state_dir, folder)
            found = await there.examine(spec, env)
        except UserError as error:
            return [f"{error}."]
        leaks = [f.message for f in found if f.level == "leak" and f.code not in _HARMLESS]
        return leaks + unguarded_browsers(spec, found)


LOOPBACK = "127.0.0.1,localhost,::1"
_SHORTEST_KEY = 8  # a shorter one stands in other text by chance
_MAJOR_VERSIONS = {major.number: major for major in (Version1, Version2)}
# With the second, version 1 passes what its web page does not know on to app.opencode.ai.
_OPEN_AN_EXIT = (TELEMETRY_VARIABLE, "OPENCODE_DISABLE_EMBEDDED_WEB_UI")
_READ_ONLY_SWITCHES = """
    PURE DISABLE_PROJECT_CONFIG DISABLE_LSP_DOWNLOAD DISABLE_MODELS_FETCH DISABLE_AUTOUPDATE
    DISABLE_EXTERNAL_SKILLS DISABLE_CLAUDE_CODE
""".split()


async def program(
    settings: Settings,
    folder: Path,
    env: Env,
    cleanup: AsyncExitStack,
    may_be_sandboxed: bool = True,
) -> Program:
    """In its sandbox, if one was asked for. Raises UserError."""
    opencode = Program(find(env), folder, memory=settings.state_dir / "checked")
    if may_be_sandboxed and settings.config.sandbox.enabled:
        settle_dead_runs(settings.state_dir)
        opencode.sandbox = Sandbox(settings, folder, env)
        await opencode.sandbox.open(cleanup)
    else:
        check_accepted(settings.state_dir, folder)
    return opencode


async def identify(opencode: Program, env: Env, cleanup: AsyncExitStack) -> MajorVersion:
    """This comes first: what is a harmless question in one version starts a service in another."""
    version = await opencode.version(env)
    if not (major := _MAJOR_VERSIONS.get(int(version.partition(".")[0]))):
        problem = f"OpenCode {version} is not supported, only versions 1 and 2"
        raise UserError(f"{problem}; look for a newer zdrgate")
    return major(opencode, cleanup)


def untested(version: str) -> str | None:
    """A warning, if this minor version is none that the tests run."""
    tested = [minor for major in _MAJOR_VERSIONS.values() for minor in major.tested]
    if ".".join(version.split(".")[:2]) in tested:
        return None
    return f"zdrgate was tested with OpenCode {', '.join(tested)}, not {version}."


async def lock_spec(servers: Servers, url: str, egress_url: str | None) -> LockSpec:
    rules = await servers.rulebook.settled()
    token, served = rules.config.server.token, await servers.served_models(rules)
    key = token.get_secret_value() if token else ""
    own_models = servers.own_models(served)
    return LockSpec(rules.config, rules.router, url, egress_url, key, served, own_models)


async def locked_environment(
    major: MajorVersion, settings: Settings, spec: LockSpec, inherited: Env
) -> dict[str, str]:
    """Raises UserError if the main model would not be served."""
    env = _without_secrets(inherited, settings, spec.token) | _variables(settings, spec)
    return await major.lock(spec, {n: v for n, v in env.items() if n not in _OPEN_AN_EXIT})


def _without_secrets(inherited: Env, settings: Settings, token: str) -> dict[str, str]:
    env = {n: v for n, v in inherited.items() if n != KEY_VARIABLE and not n.startswith(PREFIX)}
    contracts = (route for route in settings.config.routes.values() if route.kind == "contract")
    keys = (settings.key, settings.config.gateway.token, *(route.api_key for route in contracts))
    for key in (each.get_secret_value() for each in keys if each):
        # These two hold more than the key, and the rest of them must still work.
        for name in env.keys() & {CONFIG_CONTENT, "OPENCODE_AUTH_CONTENT"}:
            env[name] = env[name].replace(key, token) if len(key) >= _SHORTEST_KEY else env[name]
        is_long = len(key) >= _SHORTEST_KEY
        env = {name: v for name, v in env.items() if not (key in v if is_long else key == v)}
    return env


def _variables(settings: Settings, spec: LockSpec) -> dict[str, str]:
    variables = {f"OPENCODE_{name}": "1" for name in _READ_ONLY_SWITCHES if spec.read_only}
    variables["OPENCODE_DISABLE_SHARE"] = "1"  # or 1.18 goes on with a session that was once shared
    # The user's own exemptions would go round the egress proxy, which honours them itself.
    proxies = {"NO_PROXY": LOOPBACK}
    if spec.egress_url:
        proxies |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), spec.egress_url)
    elif own := settings.proxies.get("no"):
        proxies["NO_PROXY"] = own if own == "*" else f"{own},{LOOPBACK}"
    return variables | proxies | {name.lower(): value for name, value in proxies.items()}
