"""The environment in which OpenCode can reach models only through the proxy."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from proxy.launch.edition import Edition
from proxy.launch.findings import Terms
from proxy.launch.opencode import CONFIG_CONTENT, Program
from proxy.launch.v1 import Version1
from proxy.launch.v2 import Version2
from proxy.reasons import UserError
from proxy.server.gateway import Gateway
from proxy.settings import KEY_VARIABLE, PREFIX

LOOPBACK = "127.0.0.1,localhost,::1"
_EDITIONS = {edition.major: edition for edition in (Version1, Version2)}
_READ_ONLY_SWITCHES = """
    PURE DISABLE_PROJECT_CONFIG DISABLE_LSP_DOWNLOAD DISABLE_MODELS_FETCH DISABLE_AUTOUPDATE
    DISABLE_EXTERNAL_SKILLS DISABLE_CLAUDE_CODE
""".split()


async def identify(opencode: Program, env: Mapping[str, str], cleanup: AsyncExitStack) -> Edition:
    """This comes first: what is a harmless question in one version starts a service in another."""
    version = await opencode.version(env)
    if not (edition := _EDITIONS.get(int(version.partition(".")[0]))):
        raise UserError(
            f"OpenCode {version} is not supported, only versions 1 and 2; look for a newer zdrgate"
        )
    return edition(opencode, cleanup)


def untested(version: str) -> str | None:
    """A warning, if this minor version is none that the tests run."""
    tested = [minor for edition in _EDITIONS.values() for minor in edition.tested]
    if ".".join(version.split(".")[:2]) in tested:
        return None
    return f"zdrgate was tested with OpenCode {', '.join(tested)}, not {version}."


@dataclass
class Lock:
    gateway: Gateway
    url: str
    egress_url: str | None
    model: str | None = None  # from the command line
    reviewed: bool = False
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)
    _terms: Terms | None = None

    async def terms(self) -> Terms:
        if self._terms is None:
            gateway, served = self.gateway, await self.gateway.served_models()
            proxy = (gateway.config, gateway.catalog.router, self.url, self.egress_url)
            self._terms = Terms(*proxy, gateway.access.token, served, self.model, self.reviewed)
        return self._terms

    async def environment(self, opencode: Program, inherited: Mapping[str, str]) -> dict[str, str]:
        """Raises UserError if the main model would not be served."""
        edition, terms = await identify(opencode, inherited, self.cleanup), await self.terms()
        return await edition.lock(terms, self._without_secrets(inherited) | self._variables(terms))

    def _without_secrets(self, inherited: Mapping[str, str]) -> dict[str, str]:
        key = self.gateway.openrouter.key
        env = {n: v for n, v in inherited.items() if n != KEY_VARIABLE and not n.startswith(PREFIX)}
        if not key:
            return env
        # These two hold more than the key, and the rest of them must still work.
        for name in env.keys() & {CONFIG_CONTENT, "OPENCODE_AUTH_CONTENT"}:
            env[name] = env[name].replace(key, self.gateway.access.token)
        return {name: value for name, value in env.items() if key not in value}

    def _variables(self, terms: Terms) -> dict[str, str]:
        variables = {f"OPENCODE_{name}": "1" for name in _READ_ONLY_SWITCHES if terms.read_only}
        # The user's own exemptions would go round the egress proxy, which honours them itself.
        proxies = {"NO_PROXY": LOOPBACK}
        if self.egress_url:
            proxies |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), self.egress_url)
        elif own := self.gateway.settings.proxies.get("no"):
            proxies["NO_PROXY"] = own if own == "*" else f"{own},{LOOPBACK}"
        return variables | proxies | {name.lower(): value for name, value in proxies.items()}
