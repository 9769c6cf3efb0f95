"""The user's variables and settings for package managers, brought in with no token or key."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ada_url import URL

from proxy import Env
from proxy.config import Secrets
from proxy.sandbox.bubblewrap import Mount, MountKind
from proxy.sandbox.planner import Planner
from proxy.secrets.nearby import in_variable
from proxy.secrets.scanner import Scanner, secrets_in
from proxy.secrets.values import NameKind, classify

_IN_THE_HOME = """
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml .pip/pip.conf .condarc .gemrc .bundle/config
    .cargo/config .cargo/config.toml .m2/settings.xml .gradle/gradle.properties .gradle/init.gradle
""".split()
_IN_THE_CONFIG_FOLDER = """
    pip/pip.conf uv/uv.toml pnpm/rc pnpm/config.yaml go/env mise/config.toml mise/settings.toml
""".split()
_BY_VARIABLE = "NPM_CONFIG_USERCONFIG npm_config_userconfig PIP_CONFIG_FILE UV_CONFIG_FILE GOENV"

_SECRET_NAME = (
    r"(?:_auth|auth_?ident|token|pass(?:word|wd|phrase)|secret|(?:api|private|access)[-_.]?key)s?"
)
_SECRET_LINE = re.compile(
    rf"""[^=#;<{{]*(?:{_SECRET_NAME}|(?<![\w-])key)["']?\s*[=: ]""", re.IGNORECASE
)
_SECRET_IN_A_LINE = re.compile(
    rf"""({_SECRET_NAME}["']?\s*[=:]\s*["']|<(?:{_SECRET_NAME}|value)>)(?!\$)[^"'<]+""",
    re.IGNORECASE,
)
_FROM_A_VARIABLE = re.compile(r"""[=: ]\s*["']?\$\{?[\w.]+\}?["']?\s*$""")  # which can be lent
_LOGIN_FOR_A_HOST = re.compile(r"BUNDLE_\w+__\w+: \S+:\S+")
_OTHER_PROXY = re.compile(r"(?i)\s*(systemProp\.)?(https?[-_.]?)?proxy(Host|Port)?\s*[=: ]")
_LOGIN_IN_A_URL = re.compile(r"(https?://)[^\s/@\"']+@", re.IGNORECASE)
_CERTIFICATE = re.compile(
    r"""^\s*(?:ca_?file|cert|cainfo)\s*[=: ]\s*["']?([^"'\n]+)""", re.MULTILINE
)
_LOCAL_PORT = re.compile(r"//(?:localhost|127\.0\.0\.1|\[::1\]):(\d{4,5})\b")
_PNPM_STORE = re.compile(r"""storeDir"?: "?(/.*(?:pnpm/store|pnpm-store))/v\d+""")


def add(planner: Planner, project: Path, lent_ports: list[int]) -> None:
    for file in _files(planner):
        if planner.plan.shows(file):  # the user has lent it whole
            continue
        if (text := planner.read(file)) is None:
            planner.lend(file)  # at most a link into the project
            continue
        name, kept = planner.short(file), without_secrets(text)
        lines = (line for line in kept.splitlines(keepends=True) if not _OTHER_PROXY.match(line))
        planner.plan.mounts[file] = Mount(MountKind.TEXT, text="".join(lines))
        if kept != text:
            fix = f'to lend them: sandbox.read = ["{name}"]'
            planner.note(f"{name} is inside without its logins; {fix}")
        for value in _CERTIFICATE.findall(kept):
            for path in planner.paths_in(value.strip()):
                planner.lend(path)
        ports = set(map(int, _LOCAL_PORT.findall(planner.plan.mounts[file].text)))
        for port in ports.difference(lent_ports):
            planner.note(f"{name} names a port of the host's; to lend it: sandbox.ports = [{port}]")
    _keep_pnpms_store(planner, project)


def _files(planner: Planner) -> Iterator[Path]:
    yield from (planner.home / name for name in _IN_THE_HOME)
    yield from (planner.xdg("CONFIG") / name for name in _IN_THE_CONFIG_FOLDER)
    named = filter(None, map(planner.env.get, _BY_VARIABLE.split()))
    yield from (Path(file).absolute() for file in named)


def without_logins(text: str) -> str:
    return _LOGIN_IN_A_URL.sub(r"\1", text)


def without_secrets(text: str) -> str:
    """A whole setting goes if it can: a wrong token would fail where none is needed."""
    kept = []
    for line in without_logins(text).splitlines(keepends=True):
        is_secret = _SECRET_LINE.match(line) and not _FROM_A_VARIABLE.search(line)
        if not (is_secret or _LOGIN_FOR_A_HOST.match(line)):
            kept.append(_SECRET_IN_A_LINE.sub(r"\1", line))
    text = "".join(kept)
    for start, end, *_ in reversed(secrets_in(text)):
        text = text[:start] + text[end:]
    return text


def _keep_pnpms_store(planner: Planner, project: Path) -> None:
    """pnpm insists on the store that `node_modules` came from, but would choose another in here."""
    own = planner.xdg("DATA") / "pnpm/store"
    store = Path(planner.env["PNPM_HOME"], "store") if planner.env.get("PNPM_HOME") else own
    with suppress(OSError):
        record = project / "node_modules/.modules.yaml"
        if record.is_file() and (used := _PNPM_STORE.search(record.read_text(errors="replace"))):
            store = Path(used[1])
    if ".." in store.parts or (planner.plan.shows(store) and not store.is_dir()):
        return
    if not planner.is_writable(store):
        planner.plan.mounts[store] = planner.plan.mounts[planner.home / ".local/share/pnpm/store"]
    planner.plan.variables["pnpm_config_store_dir"] = str(store)  # from version 11 on
    rc = planner.xdg("CONFIG") / "pnpm/rc"
    if not planner.plan.shows(rc):
        users = planner.plan.mounts.get(rc, Mount(MountKind.TEXT)).text
        planner.plan.mounts[rc] = Mount(MountKind.TEXT, text=f"store-dir={store}\n{users}")


def proxy_variables(env: dict[str, str]) -> dict[str, str]:
    """Java and Node take no notice of HTTPS_PROXY unless they are told to."""
    if not env.get("HTTPS_PROXY"):
        return {}
    proxy = URL(env["HTTPS_PROXY"])
    host, port = proxy.hostname, proxy.port
    options = [f"-D{each}.proxyHost={host} -D{each}.proxyPort={port}" for each in ("http", "https")]
    options.append("-Daether.connector.http.useSystemProperties=true")  # or Maven ignores those
    options.append(env.get("JAVA_TOOL_OPTIONS", ""))
    return {"JAVA_TOOL_OPTIONS": " ".join(options).strip(), "NODE_USE_ENV_PROXY": "1"}


# These name what a sandbox does not have, or hold the logins that only zdrgate may use.
_USELESS = re.compile(
    r"SSH_A\w+|DBUS_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|DOCKER_HOST|GPG_AGENT_INFO"
    r"|TMPDIR|OPENCODE_AUTH_CONTENT|GOOGLE_APPLICATION_CREDENTIALS|OPENROUTER_API_KEY|ZDRGATE_\w+"
)
# OpenCode's own settings, its server's password among them, and what the launcher replaces.
_NEEDED = re.compile(r"OPENCODE_(?!API_KEY)\w+|(?i:(https?|all)_proxy)")
_IS_A_SWITCH = re.compile(r"|[01]|true|false|yes|no|on|off", re.IGNORECASE)
_GIT_SETTINGS = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")


class Variables:
    def __init__(self, env: Env, lent: Collection[str]) -> None:
        scanner = Scanner(Secrets(), b"")
        judged = (n for n in env if not (_USELESS.fullmatch(n) or _NEEDED.fullmatch(n)))
        secret = {name for name in judged if _looks_secret(scanner, name, env[name])}
        self.lent_secrets = sorted(secret.intersection(lent))
        self._secret = secret.difference(lent)
        if any(map(_GIT_SETTINGS.fullmatch, self._secret)):  # git fails if one of them is missing
            self._secret.update(filter(_GIT_SETTINGS.fullmatch, env))

    def inside(self, env: Env) -> dict[str, str]:
        return {n: v for n, v in env.items() if not (n in self._secret or _USELESS.fullmatch(n))}

    def notes(self) -> list[str]:
        if not (names := sorted(self._secret)):
            return []
        fix = f'to lend one: sandbox.variables = ["{names[0]}"]'
        return [f"left out, since they look secret: {', '.join(names)}; {fix}"]


def _looks_secret(scanner: Scanner, name: str, value: str) -> bool:
    is_named = classify(name) not in (None, NameKind.VAGUE) or name == "AWS_ACCESS_KEY_ID"
    is_plain = _IS_A_SWITCH.fullmatch(value) or (value.startswith("/") and os.path.exists(value))
    return not is_plain and (is_named or bool(in_variable(scanner, name, value)))
