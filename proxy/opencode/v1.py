"""OpenCode 1. Our config, in OPENCODE_CONFIG_CONTENT, is merged over the project's, key by key."""

from contextlib import suppress
from pathlib import Path

import orjson

from proxy import Env, Json
from proxy import opencode_places as places
from proxy.clients import OPENCODE_1
from proxy.files import read_text
from proxy.lenient_json import parse_jsonc
from proxy.opencode import browsers, findings, fragments, v1_checks
from proxy.opencode.arguments import TUI, Arguments
from proxy.opencode.config_cache import ConfigCache, picked
from proxy.opencode.findings import Finding
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.major_version import Launch, MajorVersion
from proxy.opencode.models import ModelPicker
from proxy.opencode.v1_checks import V1Setup
from proxy.reasons import UserError
from proxy.routing.route import OPENROUTER
from proxy.settings import merge

_ARE_SERVERS = ("serve", "web", "acp")
_SURVEYED = """
    model small_model permission mcp command.*.model agent.*.model agent.*.permission mode.*.model
    mode.*.permission provider.*.whitelist provider.*.models.*.id provider.*.models.*.limit
""".split()
_SURVEY_FORM = 3  # raised whenever a survey gains a key, so that none is recalled without it
_REVIEWED = ("bash", "external_directory")


class Version1(MajorVersion):
    number = 1
    client = OPENCODE_1
    tested = ("1.18", "1.19")
    exports, imports = ("export", "--pure"), ("import", "--pure")
    _warnings: list[str] | None = None  # once the config has been checked
    fragment = staticmethod(fragments.for_version_1)

    def logins(self, env: Env) -> dict[str, Json]:
        return places.logins_in_file(env)

    async def lock(self, spec: LockSpec, env: dict[str, str]) -> dict[str, str]:
        own = parse_jsonc(env.get(places.CONFIG_CONTENT) or "{}", places.CONFIG_CONTENT)
        current = await self._survey(spec, env)
        self.picker = v1_checks.picker_for(spec, current)
        self.picker.choose(spec.model, spec.default_models)
        if env.pop("OPENCODE_PERMISSION", None):  # it would beat ours; `current` has its rules
            own["permission"] = current.get("permission", {})
        if "permission" in own:
            own["permission"] = v1_checks.table(own["permission"])
        ours = self.fragment(spec.url, spec.token, spec.own_models)
        for route in spec.own_models:
            declared = v1_checks.provider_config(current, route).get("models") or {}
            for name, model in declared.items():
                if model.get("limit"):  # the user's own stands
                    ours["provider"][route]["models"].get(name, {}).pop("limit", None)
        ours = merge(ours, _models(spec, current, self.picker)) | _permissions(spec, current)
        ours = merge(ours, self.picker.overrides()) | {"enabled_providers": spec.providers}
        ours |= _servers(spec, current)
        if self._untrusted_plugins(spec):
            env[v1_checks.PURE] = "1"  # it cannot leave out only some
        return env | {places.CONFIG_CONTENT: orjson.dumps(merge(own, ours)).decode()}

    def _untrusted_plugins(self, spec: LockSpec) -> list[str]:
        return [] if spec.config.tools.allow_project_plugins else self._current["project_plugins"]

    async def _survey(self, spec: LockSpec, env: dict[str, str]) -> Json:
        """What the user and the project have set, as far as the lock must fit it."""
        logins = {name: login.get("type") for name, login in self.logins(env).items()}
        routes = [(name, route.format) for name, route in spec.router.routes.items()]
        asked = _SURVEY_FORM, routes, spec.read_only, spec.reviewed, bool(spec.egress_url), logins
        self._cache = ConfigCache(self.opencode, env, await self.opencode.version(env), *asked)
        if kept := self._cache.recall():
            self._current, self._warnings = kept["config"], kept["warnings"]
        else:
            resolved = await self._config(env)
            self._current = picked(resolved, *_SURVEYED)
            self._current["sets_session_headers"] = v1_checks.sets_session_headers(resolved)
            self._current["has_plugins"] = bool(resolved.get("plugin"))
            self._current["project_plugins"] = v1_checks.project_plugins(resolved, env)
            self._current["mcp"] = browsers.names_and_browsers(self._current.get("mcp", {}))
        return dict(self._current)

    async def verify(self, spec: LockSpec, env: dict[str, str], arguments: Arguments) -> Launch:
        if self._warnings is None:  # else this very config has passed before
            resolved = await self._config(env)
            enabled = set(resolved.get("enabled_providers") or ["opencode"])
            found = v1_checks.examine(V1Setup(spec, resolved, enabled, env, self.logins(env)))
            findings.refuse_leaks(found)
            self._warnings = findings.unguarded_browsers(spec, found)
            self._cache.keep({"config": self._current, "warnings": self._warnings})
        launch = Launch(arguments.words, dict(env), notes=list(self._warnings))
        if untrusted := self._untrusted_plugins(spec):
            launch.notes += map(findings.plugin_not_loaded, untrusted)
            launch.notes.append("so no other plugin is loaded")
        is_pure = "pure" in arguments.flags or bool(env.get(v1_checks.PURE))
        has_an_address = arguments.flags.keys() & {"port", "hostname"}
        is_a_server = arguments.command in _ARE_SERVERS or has_an_address
        if not is_pure:
            # Only our plugin can check other folders, name sessions truly, and show toasts.
            may_hide_sessions = any(map(self._current.get, ("sets_session_headers", "has_plugins")))
            shows_toasts = arguments.command == TUI and self._loads_plugins_at_once(env)
            if is_a_server or may_hide_sessions or shows_toasts:
                _add_plugin(launch, spec)
        elif is_a_server:
            launch.env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
            cause = "with plugins off, no other folder can be checked"
            launch.notes.append(f"{cause}: so no project's config is read")
        elif self._current["sets_session_headers"]:
            raise UserError(
                "OpenCode was not started. Its config sets x-session-id or another header by which"
                " sessions are told apart, which --pure lets stand. Remove that, or drop --pure."
            )
        return launch

    def _loads_plugins_at_once(self, env: Env) -> bool:
        """With any plugin it waits for an install in each config folder, a minute if offline."""
        folders = places.config_folders(self.opencode.folder, env)
        if sandbox := self.opencode.sandbox:  # where the user's own pass for installed
            folders = [folder for folder in folders if folder.is_relative_to(sandbox.layout.root)]
        return all((folder / "node_modules").is_dir() for folder in folders)

    async def examine(self, spec: LockSpec, env: dict[str, str]) -> list[Finding]:
        resolved = await self._config(env)
        # A provider is on by config, by a login or by a key in the environment.
        listed = (await self.opencode.ask(env, "models")).decode(errors="replace").split()
        providers = {line.partition("/")[0] for line in listed if "/" in line}
        files = {} if env.get("OPENCODE_DISABLE_PROJECT_CONFIG") else self._project_files()
        return v1_checks.examine(V1Setup(spec, resolved, providers, env, self.logins(env), files))

    async def _config(self, env: Env) -> Json:
        """The resolved config. It may hold keys: never print it."""
        output = await self.opencode.ask(env, "debug", "config")
        try:
            return dict(orjson.loads(output[output.find(b"{") :]))
        except ValueError:
            raise UserError("`opencode debug config` printed no JSON to check") from None

    def _project_files(self) -> dict[Path, Json]:
        found = {}
        for each in places.project_folders(self.opencode.folder):
            for file in (*each.glob("opencode.json*"), *each.glob(".opencode/opencode.json*")):
                if file.suffix in (".json", ".jsonc"):
                    with suppress(UserError):  # OpenCode has read it, and its effects are judged
                        found[file] = parse_jsonc(read_text(file), file)
        return found


def _add_plugin(launch: Launch, spec: LockSpec) -> None:
    config = orjson.loads(launch.env[places.CONFIG_CONTENT])
    plugin = (places.PLUGINS / "v1.js").as_uri()
    config.setdefault("plugin", []).append([plugin, spec.plugin_options])
    launch.env[places.CONFIG_CONTENT] = orjson.dumps(config).decode()


def _models(spec: LockSpec, current: Json, picker: ModelPicker) -> Json:
    """The main and small models, and a picker that shows only what would be served."""
    entries: Json = {}
    for provider in spec.providers:
        shown, ids = picker.menu(provider, spec.served)
        listed = v1_checks.provider_config(current, provider).get("whitelist", shown)
        entries[provider] = {
            "models": {name: {"id": sent} for name, sent in ids.items()},
            "whitelist": [name for name in shown if name in (*listed, *picker.chosen(provider))],
        }
    if OPENROUTER in entries and not spec.router.has_catalog:  # then any full ID is served
        del entries[OPENROUTER]["whitelist"]
    main = {"model": picker.main} if picker.main else {}
    return {"provider": entries, "small_model": picker.small or ""} | main


def _permissions(spec: LockSpec, current: Json) -> Json:
    def over(holder: Json, asked: tuple[str, ...]) -> Json:
        own = holder.get("permission")
        rules = v1_checks.read_only(own) if spec.read_only else v1_checks.asking(own, asked)
        return {"permission": v1_checks.having_last_word(own, rules | {"websearch": "deny"})}

    result = over(current, _REVIEWED if spec.reviewed else ())
    # An agent's own rules come after the global ones, so each needs the last word too.
    for form in ("agent", "mode"):
        agents = (current.get(form) or {}).items()
        result[form] = {name: over(agent, ()) for name, agent in agents if agent.get("permission")}
    return result


def _servers(spec: LockSpec, current: Json) -> Json:
    servers = current.get("mcp") or {}
    if spec.read_only:
        off = {name: {"enabled": False} for name in servers}
        return {"mcp": off, "lsp": False, "formatter": False}
    return {"mcp": browsers.through_proxy(servers, spec.egress_url)} if spec.egress_url else {}
