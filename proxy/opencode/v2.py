"""OpenCode 2. It has no command that prints its resolved config, so a private server is asked.

A first server, with no plugins and no MCP servers, shows what the user and the project have set.
A second one, locked to fit, is checked and then does the work: the client only attaches to it.
Unlike the shared service, each reads our environment, and ends when its standard input does.

The lock has two parts. Settings go in OPENCODE_CONFIG_CONTENT, which outranks a project's. For
policies the order is reversed, so they go in an OPENCODE_CONFIG file. That holds no secret.
"""

import asyncio
import re
import secrets
import subprocess
import time
from collections.abc import AsyncIterator, Iterable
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
from proxy.files import read_text
from proxy.lenient_json import parse_jsonc
from proxy.opencode import browsers, findings, v2_checks
from proxy.opencode import process as processes
from proxy.opencode.arguments import TUI, Arguments
from proxy.opencode.config_cache import ConfigCache, picked
from proxy.opencode.findings import ENV_FILES, MAKERS, Finding
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.major_version import Launch, MajorVersion
from proxy.opencode.models import route_models
from proxy.opencode.program import ANSWER_SECONDS, OpenCodeServer, Program, free_port
from proxy.opencode.reaper import kill_orphans
from proxy.opencode.v2_checks import V2Setup, is_denied, rule, rules_for
from proxy.opencode_places import CONFIG_CONTENT, PLUGINS, all_logins, project_folders, users_folder
from proxy.reasons import UserError
from proxy.routing.route import OPENROUTER
from proxy.settings import merge
from proxy.upstream.servers import OwnModels

PASSWORD = "OPENCODE_PASSWORD"
_RETRY_SECONDS = 0.05


@asynccontextmanager
async def private_server(opencode: Program, env: Env) -> AsyncIterator[OpenCodeServer]:
    password = secrets.token_urlsafe(24)  # started this way, it keeps that from its shell
    words = ["serve", "--stdio", "--port", str(free_port() if opencode.sandbox else 0)]
    pipe, log = subprocess.PIPE, None if env.get("OPENCODE_PRINT_LOGS") else subprocess.DEVNULL
    process = opencode.start(
        words, {**env, PASSWORD: password}, stdin=pipe, stdout=pipe, stderr=log
    )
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
CONFIG_FILE = "OPENCODE_CONFIG"
PLUGIN = PLUGINS / "v2"
_TUI_CONFIG = "OPENCODE_CLI_CONFIG_CONTENT"
_PACKAGES = {name: f"@opencode/ai/providers/{maker}" for name, maker in MAKERS.items()}
# These would ask a route's baseURL, which is now the proxy, for its models.
_DISCOVERY = [f"-opencode.provider.{name}" for name in ("ollama", "lmstudio", "vllm")]
# No ZDR route is known for images. `experimental.image_generate` would replace the user's block.
_NO_IMAGES = "-opencode.tool.image-generate"
_RELATIVE_FILE = re.compile(r"(?<=\{file:)(?![/~\\]|\w:)")


class Version2(MajorVersion):
    number = 2
    client = OPENCODE_2
    tested = ("2.1", "2.2")
    exports, imports = ("session", "export", "--standalone"), ("session", "import", "--standalone")

    @staticmethod
    def fragment(url: str, api_key: str, own: OwnModels) -> Json:
        # A stored login replaces apiKey, and cannot replace a header.
        settings = {"baseURL": f"{url}/v1", "apiKey": api_key}
        pointed = {"settings": settings, "headers": {"x-api-key": api_key}}
        providers: Json = {OPENROUTER: pointed}
        for route, (wire_format, limits) in own.items():
            models = route_models(route, limits, "modelID")
            providers[route] = pointed | {"package": _PACKAGES[wire_format], "models": models}
        closed = {"websearch": False, "plugins": [_NO_IMAGES]}
        return {"providers": providers, "enabled_providers": list(providers)} | closed

    def check(self, arguments: Arguments) -> None:
        if "server" in arguments.flags:
            raise UserError("--server names a running OpenCode, which cannot be locked")
        if arguments.command in _NEED_THE_SERVICE or "service" in arguments.flags:
            raise UserError("OpenCode's shared service would outlive the proxy, so it is not used")

    def logins(self, env: Env) -> dict[str, Json]:
        return all_logins(env)

    async def lock(self, spec: LockSpec, env: dict[str, str]) -> dict[str, str]:
        own = _users_own(env)
        # Our form of a provider would hide the user's own, if that is in version 1's form.
        base = merge(_in_the_new_form(own), _base_settings(spec))
        folder = self._cleanup.enter_context(TemporaryDirectory(prefix="zdrgate-"))
        self.opencode.show(Path(folder))
        policy_file = Path(folder, "policies.json")

        def with_settings(settings: Json) -> dict[str, str]:
            content = orjson.dumps(_joined(own, settings)).decode()
            return env | {CONFIG_FILE: str(policy_file), CONFIG_CONTENT: content}

        asked = await self.opencode.version(env), sorted(spec.own_models.items()), spec.providers
        cache = ConfigCache(self.opencode, env, *asked)
        if not (survey := cache.recall()):
            policy_file.write_bytes(orjson.dumps(_policies(spec, [], with_mcp=False)))
            async with private_server(self.opencode, with_settings(base)) as server:
                survey = _what_the_lock_needs(policy_file, *await ask(server))
            cache.keep(survey)
        setup = V2Setup(spec, env | {CONFIG_FILE: str(policy_file)}, **survey)
        plugins = [] if spec.read_only else _users_plugins(setup)
        rules = _policies(spec, plugins, with_mcp=not spec.read_only)
        policy_file.write_bytes(orjson.dumps(rules))
        settings = merge(base, settings_for(setup))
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
            env = _with_toasts(env, spec)
        left_out = filterfalse(setup.allows_plugin, setup.project_plugins)
        notes = [
            *findings.unguarded_browsers(spec, found),
            *map(findings.plugin_not_loaded, left_out),
        ]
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


def _in_the_new_form(own: Json) -> Json:
    """The models that the user declares in version 1's form."""
    providers: Json = {}
    for provider, entry in (own.get("provider") or {}).items():
        models = providers.setdefault(provider, {"models": {}})["models"]
        for name, model in (entry.get("models") or {}).items():
            models[name] = {"modelID": model.get("id", name), "limit": model.get("limit", {})}
    return {"providers": providers}


def _users_own(env: Env) -> Json:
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
    return _joined(moved, own)


def _joined(base: Json, over: Json) -> Json:
    """As OpenCode would read two documents: these lists add up."""
    lists = base.keys() & over.keys() & {"plugins", "permissions", "policies"}
    return merge(base, over) | {key: [*base[key], *over[key]] for key in lists}


def _base_settings(spec: LockSpec) -> Json:
    pin = {"package": str(PLUGIN), "options": spec.plugin_options}
    # Naming a plugin turns it on again, if a project has turned it off.
    plugins = ["opencode.config.*", *_DISCOVERY, _NO_IMAGES, pin, "zdrgate"]
    # Limits come later, once it is known which the user has set.
    own = {r: m._replace(limits=dict.fromkeys(m.limits)) for r, m in spec.own_models.items()}
    ours = {"plugins": plugins, "enabled_providers": spec.providers}
    return Version2.fragment(spec.url, spec.token, own) | ours


def _policies(spec: LockSpec, plugins: Iterable[str], *, with_mcp: bool) -> Json:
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


def _users_plugins(setup: V2Setup) -> list[str]:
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
            package = {"package": _PACKAGES[spec.router.routes[provider].format]}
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


def _with_toasts(env: dict[str, str], spec: LockSpec) -> dict[str, str]:
    own = parse_jsonc(env.get(_TUI_CONFIG) or "{}", _TUI_CONFIG)
    plugin = {"package": str(PLUGINS / "v2-tui"), "options": spec.plugin_options}
    return env | {_TUI_CONFIG: orjson.dumps(_joined(own, {"plugins": [plugin]})).decode()}
