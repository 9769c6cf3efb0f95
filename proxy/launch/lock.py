"""The environment in which OpenCode can reach models only through the proxy."""

from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from proxy.config import READ_ONLY
from proxy.conversation import Json
from proxy.launch import browsers, permissions
from proxy.launch.fragment import fragment
from proxy.launch.models import Picker
from proxy.launch.opencode import CONFIG_CONTENT, OpenCode, parse_jsonc
from proxy.server.gateway import Gateway
from proxy.settings import KEY_VARIABLE, PREFIX, merge

LOOPBACK = "127.0.0.1,localhost,::1"
_READ_ONLY_SWITCHES = """
    PURE DISABLE_PROJECT_CONFIG DISABLE_LSP_DOWNLOAD DISABLE_MODELS_FETCH DISABLE_AUTOUPDATE
    DISABLE_EXTERNAL_SKILLS DISABLE_CLAUDE_CODE
""".split()


@dataclass
class Lock:
    gateway: Gateway
    url: str
    egress_url: str | None
    model: str | None = None  # from the command line
    asked_permissions: tuple[str, ...] = ()

    @property
    def _read_only(self) -> bool:
        return self.gateway.config.tools.profile == READ_ONLY

    async def environment(self, opencode: OpenCode, inherited: Mapping[str, str]) -> dict[str, str]:
        """Raises UserError if the main model would not be served."""
        env = self._without_secrets(inherited) | self._variables()
        own = parse_jsonc(env.get(CONFIG_CONTENT) or "{}", CONFIG_CONTENT)
        current = await opencode.config(env)
        env.pop("OPENCODE_PERMISSION", None)  # it would beat ours; `current` has its rules
        if inherited.get("OPENCODE_PERMISSION"):
            own["permission"] = current.get("permission", {})
        overlay = self._overlay(current, await self.gateway.served_models())
        if "permission" in own:
            own["permission"] = permissions.table(own["permission"])
        return env | {CONFIG_CONTENT: orjson.dumps(merge(own, overlay)).decode()}

    def _without_secrets(self, inherited: Mapping[str, str]) -> dict[str, str]:
        key = self.gateway.openrouter.key
        env = {n: v for n, v in inherited.items() if n != KEY_VARIABLE and not n.startswith(PREFIX)}
        if not key:
            return env
        # These two hold more than the key, and the rest of them must still work.
        for name in env.keys() & {CONFIG_CONTENT, "OPENCODE_AUTH_CONTENT"}:
            env[name] = env[name].replace(key, self.gateway.access.token)
        return {name: value for name, value in env.items() if key not in value}

    def _variables(self) -> dict[str, str]:
        variables = {f"OPENCODE_{name}": "1" for name in _READ_ONLY_SWITCHES if self._read_only}
        # The user's own exemptions would go round the egress proxy, which honours them itself.
        proxies = {"NO_PROXY": LOOPBACK}
        if self.egress_url:
            proxies |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), self.egress_url)
        elif own := self.gateway.settings.proxies.get("no"):
            proxies["NO_PROXY"] = own if own == "*" else f"{own},{LOOPBACK}"
        return variables | proxies | {name.lower(): value for name, value in proxies.items()}

    def _overlay(self, current: Json, served: dict[str, str]) -> Json:
        config = self.gateway.config
        overlay = fragment(self.url, self.gateway.access.token, config.routes, served)
        picker = Picker(config, self.gateway.catalog.router, current)
        has_catalog = self.gateway.catalog.catalog is not None
        overlay = merge(overlay, picker.overlay(self.model, served, has_catalog=has_catalog))
        overlay |= self._permissions(current)
        if self._read_only:
            servers = {name: {"enabled": False} for name in current.get("mcp") or {}}
            return overlay | {"mcp": servers, "lsp": False, "formatter": False}
        if self.egress_url:
            found = browsers.playwright_servers(current)
            overlay["mcp"] = {n: browsers.through_proxy(s, self.egress_url) for n, s in found}
        return overlay

    def _permissions(self, current: Json) -> Json:
        # An agent's own rules come after the global ones, so each needs the last word too.
        result = self._rules_over(current, self.asked_permissions)
        for form in ("agent", "mode"):
            agents = (current.get(form) or {}).items()
            result[form] = {n: self._rules_over(a, ()) for n, a in agents if a.get("permission")}
        return result

    def _rules_over(self, holder: Json, asked: tuple[str, ...]) -> Json:
        own = holder.get("permission")
        rules = permissions.read_only(own) if self._read_only else permissions.asking(own, asked)
        return {"permission": permissions.having_last_word(own, rules | {"websearch": "deny"})}
