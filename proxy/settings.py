"""The only reader of the environment and the config file.

Flags beat ZDRGATE_SECTION__KEY variables, which beat the file. No file is ever looked for in the
working directory: a cloned repository must not be able to set policy.
"""

import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, get_args, get_origin
from urllib.parse import quote

import platformdirs
from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from proxy import hosts
from proxy.config import READ_ONLY, Config, header_safe
from proxy.files import expanded, is_writable, read_text
from proxy.git import entries_for
from proxy.projects import bound, changed
from proxy.reasons import UserError, printable
from proxy.routing.route import Login, Offer, Retention, Routes, routes_of

PREFIX = "ZDRGATE_"
KEY_VARIABLE = "OPENROUTER_API_KEY"
CA_VARIABLE = "NODE_EXTRA_CA_CERTS"  # which OpenCode honours too
_LOGIN = re.compile("(?<=://)[^/]*(?=@)")  # as in `CORP\jo:p#ss@`, it may have any other sign
_PATHS = (("server", "state_dir"), ("openrouter", "key_file"))


@dataclass(frozen=True)
class Settings:
    config: Config
    file: Path | None
    state_dir: Path
    key: SecretStr | None
    proxies: Mapping[str, str]
    extra_certificates: str = ""  # a file of CAs to trust beside the system's
    nearby_secrets: tuple[str, ...] = field(default=(), repr=False)  # those that `run` has found
    key_is_borrowed: bool = False  # from OpenCode's login, so that a client's own key comes first
    uses_openrouter: bool = True  # false for a run that has no key
    offer: Offer | None = None  # of the gateway, once it has been joined
    projects_keys: Mapping[Path, SecretStr] = field(default_factory=dict)  # by their files

    @cached_property
    def routes(self) -> Routes:
        login = Login(self.key, prefers_clients_key=self.key_is_borrowed or not self.key)
        return routes_of(self.config, login if self.uses_openrouter else None, self.offer)

    def route_warnings(self) -> Iterator[str]:
        """What to say once, at the start."""
        for name in self.config.routes:
            if not (route := self.routes.get(name)):
                yield f"the route {name} leads to a model vendor, so local-only mode refuses it"
            elif route.retention is Retention.CONTRACT:
                yield f"the route {name} has zero retention by your contract, not verified"
            elif route.retention is Retention.UNVERIFIED:
                secrets = "masked" if route.masks_secrets else "not masked"
                may_be_own = not (route.is_a_vendor or route.via_gateway)
                fix = f'. If the server is yours, set routes.{name}.kind = "own"' * may_be_own
                rest = f"secrets are {secrets} there, and its cost is estimated{fix}"
                yield f"the route {name} is not verified to keep nothing; {rest}"
            elif route.is_a_vendor:
                yield f'the route {name} has kind = "own", but leads to a model vendor'

    @property
    def own_paths(self) -> tuple[str, ...]:
        """What only the user may change."""
        paths = (self.file, usual_file().parent, self.state_dir, running_folder())
        return tuple(str(expanded(path).absolute()) for path in paths if path)

    def where_set(self, setting: str) -> str:
        variable = PREFIX + setting.replace(".", "__").upper()
        file = str(self.file or usual_file())
        return f"{variable}, which needs a restart" if variable in os.environ else file

    @property
    def own_secrets(self) -> tuple[str, ...]:
        server, routes = self.config.server, self.config.routes.values()
        keys = [self.key, server.token, server.shared_key, self.config.gateway.token]
        keys += [*(route.api_key for route in routes), *self.projects_keys.values()]
        keys += [project.gateway.token for project in self.config.projects.values()]
        return tuple(key.get_secret_value() for key in keys if key)

    def proxy_for(self, scheme: str, host: str, port: int) -> str | None:
        """The corporate proxy to use for a host, if any."""
        proxy = self.proxies.get(scheme) or self.proxies.get("all")
        exempt = self.proxies.get("no", "")
        if not proxy or hosts.is_loopback(host) or hosts.is_exempt(host, port, exempt):
            return None
        url = proxy if "://" in proxy else f"http://{proxy}"
        return _LOGIN.sub(lambda login: quote(os.fsencode(login[0]), safe="%:"), url)


def environment() -> dict[str, str]:
    """A copy to start other programs with."""
    return dict(os.environ)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    tables = (key for key in over if all(isinstance(each.get(key), dict) for each in (base, over)))
    return {**base, **over} | {key: merge(base[key], over[key]) for key in tables}


def load(file: Path | None = None, **flags: Mapping[str, Any]) -> Settings:
    """Read the settings. `flags` are by section; a flag that is None was not given."""
    file = file or _default_file()
    values = merge(_read_file(file) if file else {}, _read_variables())
    for section, keys in flags.items():
        if given := {key: value for key, value in keys.items() if value is not None}:
            values = merge(values, {section: given})
    where = f"{file} or a {PREFIX} variable" if file else "the settings"
    config = validated(values, where)
    state_dir = config.server.state_dir or _ours(platformdirs.user_state_path)
    proxies, certificates = _read_proxies(), os.environ.get(CA_VARIABLE, "")
    settings = Settings(config, file, expanded(state_dir), _read_key(config), proxies, certificates)
    return replace(settings, projects_keys=dict(_projects_keys(config)))


def validated(values: Mapping[str, Any], where: str) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UserError(f"in {where}: {_describe(error.errors()[0])}") from None


def load_for_a_run(
    file: Path | None,
    folder: Path,
    *,
    profile: str | None = None,
    sandbox: bool | None = None,
    local_only: bool = False,
    gateway: str | None = None,
) -> Settings:
    """With what the user has bound to this folder, and what a profile or the sandbox brings."""
    settings = load(file)
    general, key = settings.config, settings.key
    config = bound(general, entries_for(general, folder))
    if (key_file := config.openrouter.key_file) and key_file != general.openrouter.key_file:
        key = _key_from(read_text(key_file), key_file)
    profile = profile or config.tools.profile
    sandbox = config.sandbox.enabled if sandbox is None else sandbox
    flags = {"tools.profile": profile, "sandbox.enabled": sandbox}
    if profile == READ_ONLY or config.tools.workspace is None:
        flags["tools.workspace"] = str(folder)
    flags |= {"egress.model_providers": "deny"} if sandbox else {}
    flags |= {"privacy.local_only": True} if local_only else {}
    if gateway:
        flags["gateway.url"] = validated({"gateway": {"url": gateway}}, "--gateway").gateway.url
    validated((config := changed(config, flags)).model_dump(exclude={"projects"}), "the settings")
    # The key that is not used here must not leave either.
    keys = {**settings.projects_keys, **({Path(): settings.key} if settings.key else {})}
    return replace(settings, config=config, key=key, projects_keys=keys)


def _default_file() -> Path | None:
    if named := os.environ.get(f"{PREFIX}CONFIG"):
        return Path(named)
    return usual_file() if usual_file().exists() else None


def _ours(users_folder: Callable[..., Path]) -> Path:
    try:
        return users_folder("zdrgate", appauthor=False)
    except RuntimeError:
        raise UserError("this user has no home folder; set HOME") from None


def usual_file() -> Path:
    return _ours(platformdirs.user_config_path) / "config.toml"


def running_folder() -> Path:
    """Where each running proxy leaves its address, whatever its own state folder is."""
    usual = _ours(platformdirs.user_state_path)
    # A container's user has no home to write in.
    own = None if is_writable(usual) else os.environ.get(f"{PREFIX}SERVER__STATE_DIR")
    return Path(own or usual) / "running"


def _read_file(file: Path) -> dict[str, Any]:
    text = read_text(file)
    try:
        values = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "; it has a no-break space, as pasted text often does" if "\xa0" in text else ""
        raise UserError(f"{file} is not valid TOML: {error}{hint}") from None
    entries = values["projects"].values() if isinstance(values.get("projects"), dict) else ()
    for tables, (section, key) in product([values, *entries], _PATHS):
        table = tables.get(section) if isinstance(tables, dict) else None
        if isinstance(table, dict) and isinstance(table.get(key), str):
            table[key] = expanded(file).absolute().parent / expanded(Path(table[key]))
    return values


def _read_variables() -> dict[str, Any]:
    sections = list(Config.model_fields)
    ours = [variable for variable in os.environ if variable.upper().startswith(PREFIX)]
    for variable in ours:
        name = variable.lower().removeprefix(PREFIX.lower())
        if name.partition("__")[0] in sections:
            continue
        if "__" in name or name.partition("_")[0] in sections:
            known = [key.replace(".", "__") for key in setting_names()]
            nearest = get_close_matches(name, known, 1, 0)[0]
            raise UserError(f"unknown variable {variable}; did you mean {PREFIX}{nearest.upper()}?")
    if not ours:
        return {}
    from pydantic_settings import EnvSettingsSource, SettingsError  # slow to import

    try:
        return EnvSettingsSource(
            Config,  # type: ignore[arg-type]  # only its fields are read
            case_sensitive=False,
            env_prefix=PREFIX,
            env_nested_delimiter="__",
            env_ignore_empty=True,
        )()
    except SettingsError as error:
        raise UserError(f'{error}: write a list or table as JSON, such as ["a", "b"]') from None


def _read_proxies() -> dict[str, str]:
    """As with curl, an empty variable counts as none."""
    names = {kind: f"{kind}_proxy" for kind in ("http", "https", "all", "no")}
    return {kind: os.getenv(name) or os.getenv(name.upper(), "") for kind, name in names.items()}


def _read_key(config: Config) -> SecretStr | None:
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        return _key_from(key, KEY_VARIABLE)
    return _key_from(read_text(file), file) if (file := config.openrouter.key_file) else None


def _projects_keys(config: Config) -> Iterator[tuple[Path, SecretStr]]:
    """One that cannot be read stops the work on its own project, and on no other."""
    for file in filter(None, (each.openrouter.key_file for each in config.projects.values())):
        with suppress(UserError):
            yield file, _key_from(read_text(file), file)


def _key_from(text: str, source: Path | str) -> SecretStr:
    try:
        return header_safe(SecretStr(text))
    except ValueError as error:
        raise UserError(f"the key in {source} {error}") from None


def setting_names(section: type[BaseModel] = Config, prefix: str = "") -> list[str]:
    """The dotted name of every setting; NAME stands for a name that the user chooses."""
    found = []
    for name, definition in section.model_fields.items():
        inner: Any = definition.annotation
        path = f"{prefix}{name}."
        if get_origin(inner) is dict:
            inner, path = get_args(inner)[1], f"{path}NAME."
        nested = isinstance(inner, type) and issubclass(inner, BaseModel)
        found += setting_names(inner, path) if nested and name != "projects" else [prefix + name]
    return found


def _describe(error: ErrorDetails) -> str:
    key = printable(".".join(map(str, error["loc"])), 200)
    if error["type"] == "extra_forbidden":
        known = setting_names() + list(Config.model_fields)
        misplaced = [each for each in known if each.endswith(f".{error['loc'][-1]}")]
        nearest = get_close_matches(key.lower(), misplaced or known, 1, 0)[0]
        return f"unknown key {key}; did you mean {nearest}?"
    problem = printable(error["msg"].removeprefix("Value error, "), 300)
    return f"{key}: {problem}" if key else problem
