"""OpenCode 1. Our config, in OPENCODE_CONFIG_CONTENT, is merged over the project's, key by key."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import orjson

from proxy.conversation import Json
from proxy.launch import browsers
from proxy.launch.arguments import TUI, Arguments
from proxy.launch.edition import Edition, Launch
from proxy.launch.findings import (
    OPENAI_COMPATIBLE,
    Finding,
    Terms,
    refuse_leaks,
    unguarded_browsers,
)
from proxy.launch.models import Picker, route_models
from proxy.launch.opencode import CONFIG_CONTENT, PLUGINS, parse_jsonc
from proxy.launch.places import config_folders, logins_in_file, project_folders
from proxy.launch.remembered import Remembered, picked
from proxy.launch.v1 import permissions
from proxy.launch.v1.checks import Setup, examine, picker_for, provider_config
from proxy.policy.routing.routes import OPENROUTER
from proxy.reasons import UserError
from proxy.settings import merge, read_text
from proxy.upstream.servers import OwnModels

_ARE_SERVERS = ("serve", "web", "acp")
_SURVEYED = """
    model small_model permission mcp command.*.model agent.*.model agent.*.permission mode.*.model
    mode.*.permission provider.*.whitelist provider.*.models.*.id provider.*.models.*.limit
""".split()
_REVIEWED = ("bash", "external_directory")


class Version1(Edition):
    major = 1
    tested = ("1.18", "1.19")
    _warnings: list[str] | None = None  # once the config has been checked

    @staticmethod
    def fragment(url: str, api_key: str, own: OwnModels) -> Json:
        options = {"baseURL": f"{url}/v1", "apiKey": api_key}
        providers: Json = {OPENROUTER: {"options": options}}
        for route in own:
            models = route_models(route, own[route], "id")
            providers[route] = {"npm": OPENAI_COMPATIBLE, "options": options, "models": models}
        return {
            "provider": providers,
            "enabled_providers": list(providers),
            "share": "disabled",
            "permission": {"websearch": "deny"},
        }

    def logins(self, env: Mapping[str, str]) -> dict[str, Json]:
        return logins_in_file(env)

    async def lock(self, terms: Terms, env: dict[str, str]) -> dict[str, str]:
        own = parse_jsonc(env.get(CONFIG_CONTENT) or "{}", CONFIG_CONTENT)
        current = await self._survey(terms, env)
        self.picker = picker_for(terms, current)
        self.picker.choose(terms.model, terms.default_models)
        if env.pop("OPENCODE_PERMISSION", None):  # it would beat ours; `current` has its rules
            own["permission"] = current.get("permission", {})
        if "permission" in own:
            own["permission"] = permissions.table(own["permission"])
        ours = self.fragment(terms.url, terms.token, terms.own_models)
        for route in terms.own_models:
            for name, model in (provider_config(current, route).get("models") or {}).items():
                if model.get("limit"):  # the user's own stands
                    ours["provider"][route]["models"].get(name, {}).pop("limit", None)
        ours = merge(ours, _models(terms, current, self.picker)) | _permissions(terms, current)
        ours = merge(ours, self.picker.overrides()) | {"enabled_providers": terms.providers}
        ours |= _servers(terms, current)
        return env | {CONFIG_CONTENT: orjson.dumps(merge(own, ours)).decode()}

    async def _survey(self, terms: Terms, env: dict[str, str]) -> Json:
        """What the user and the project have set, as far as the lock must fit it."""
        logins = {name: login.get("type") for name, login in self.logins(env).items()}
        asked = (terms.providers, terms.read_only, terms.reviewed, bool(terms.egress_url), logins)
        self._remembered = Remembered(self.opencode, env, await self.opencode.version(env), *asked)
        if kept := self._remembered.recall():
            self._current, self._warnings = kept["config"], kept["warnings"]
        else:
            self._current = picked(await self._config(env), *_SURVEYED)
            self._current["mcp"] = browsers.names_and_browsers(self._current.get("mcp", {}))
        return dict(self._current)

    async def verify(self, terms: Terms, env: dict[str, str], arguments: Arguments) -> Launch:
        if self._warnings is None:  # else this very config has passed before
            self._warnings = await self._checked(terms, env)
        launch = Launch(arguments.words, dict(env), notes=list(self._warnings))
        is_pure = "pure" in arguments.flags or bool(env.get("OPENCODE_PURE"))
        if arguments.command in _ARE_SERVERS or arguments.flags.keys() & {"port", "hostname"}:
            _guard_other_folders(launch, terms, is_pure=is_pure)
        elif arguments.command == TUI and not is_pure and self._loads_plugins_at_once(env):
            _add_plugin(launch, terms)  # for its toasts
        return launch

    async def _checked(self, terms: Terms, env: dict[str, str]) -> list[str]:
        resolved = await self._config(env)
        enabled = set(resolved.get("enabled_providers") or ["opencode"])
        found = examine(Setup(terms, resolved, enabled, env, self.logins(env)))
        refuse_leaks(found)
        warnings = unguarded_browsers(terms, found)
        self._remembered.keep({"config": self._current, "warnings": warnings})
        return warnings

    def _loads_plugins_at_once(self, env: Mapping[str, str]) -> bool:
        """With any plugin it waits for an install in each config folder, a minute if offline."""
        folders = config_folders(self.opencode.folder, env)
        return bool(self.opencode.sandbox) or all((f / "node_modules").is_dir() for f in folders)

    async def examine(self, terms: Terms, env: dict[str, str]) -> list[Finding]:
        resolved = await self._config(env)
        # A provider is on by config, by a login or by a key in the environment.
        listed = (await self.opencode.ask(env, "models")).decode(errors="replace").split()
        providers = {line.partition("/")[0] for line in listed if "/" in line}
        files = {} if env.get("OPENCODE_DISABLE_PROJECT_CONFIG") else self._project_files()
        return examine(Setup(terms, resolved, providers, env, self.logins(env), files))

    async def _config(self, env: Mapping[str, str]) -> Json:
        """The resolved config. It may hold keys: never print it."""
        output = await self.opencode.ask(env, "debug", "config")
        try:
            return dict(orjson.loads(output[output.find(b"{") :]))
        except ValueError:
            raise UserError(
                "`opencode debug config` printed no JSON, so nothing can be checked"
            ) from None

    def _project_files(self) -> dict[Path, Json]:
        found = {}
        for each in project_folders(self.opencode.folder):
            for file in (*each.glob("opencode.json*"), *each.glob(".opencode/opencode.json*")):
                if file.suffix in (".json", ".jsonc"):
                    with suppress(UserError):  # OpenCode has read it, and its effects are judged
                        found[file] = parse_jsonc(read_text(file), file)
        return found


def _guard_other_folders(launch: Launch, terms: Terms, *, is_pure: bool) -> None:
    if is_pure or launch.env.get("OPENCODE_PURE"):
        launch.env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        launch.notes.append(
            "with plugins off, no other folder can be checked: so no project's config is read"
        )
    else:
        _add_plugin(launch, terms)


def _add_plugin(launch: Launch, terms: Terms) -> None:
    config = orjson.loads(launch.env[CONFIG_CONTENT])
    config.setdefault("plugin", []).append([(PLUGINS / "v1.js").as_uri(), terms.plugin_options])
    launch.env[CONFIG_CONTENT] = orjson.dumps(config).decode()


def _models(terms: Terms, current: Json, picker: Picker) -> Json:
    """The main and small models, and a picker that shows only what would be served."""
    entries: Json = {}
    for provider in terms.providers:
        shown, ids = picker.menu(provider, terms.served)
        listed = provider_config(current, provider).get("whitelist", shown)
        entries[provider] = {
            "models": {name: {"id": sent} for name, sent in ids.items()},
            "whitelist": [name for name in shown if name in (*listed, *picker.chosen(provider))],
        }
    if OPENROUTER in entries and not terms.router.has_catalog:  # then any full ID is served
        del entries[OPENROUTER]["whitelist"]
    main = {"model": picker.main} if picker.main else {}
    return {"provider": entries, "small_model": picker.small or ""} | main


def _permissions(terms: Terms, current: Json) -> Json:
    def over(holder: Json, asked: tuple[str, ...]) -> Json:
        own = holder.get("permission")
        rules = permissions.read_only(own) if terms.read_only else permissions.asking(own, asked)
        return {"permission": permissions.having_last_word(own, rules | {"websearch": "deny"})}

    result = over(current, _REVIEWED if terms.reviewed else ())
    # An agent's own rules come after the global ones, so each needs the last word too.
    for form in ("agent", "mode"):
        agents = (current.get(form) or {}).items()
        result[form] = {name: over(agent, ()) for name, agent in agents if agent.get("permission")}
    return result


def _servers(terms: Terms, current: Json) -> Json:
    servers = current.get("mcp") or {}
    if terms.read_only:
        off = {name: {"enabled": False} for name in servers}
        return {"mcp": off, "lsp": False, "formatter": False}
    return {"mcp": browsers.through_proxy(servers, terms.egress_url)} if terms.egress_url else {}
