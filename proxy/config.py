"""The shape of the settings and what makes them valid. `settings` reads them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from ipaddress import ip_network
from itertools import product
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from ada_url import URL
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from proxy import hosts, word_set

USER_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$"
READ_ONLY = "read-only"
STANDARD = "standard"
PLAN = "plan"  # unless the user has a profile of that name
OPENROUTER_KEY_PREFIX = "sk-or-"

# Fields that change the route, store content, bring in a third party or go round the gate.
NEVER_PASSED = word_set("""
    provider models fallbacks route speed service_tier inference_geo preset plugins
    web_search_options search_parameters mcp_servers store background previous_response_id
    conversation container prompt prompt_cache_retention trace debug extra_body
    n functions function_call
""")
_OWN_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding")


def _base_url(text: str) -> str:
    try:
        url = URL(text)
    except ValueError:
        raise ValueError("is not a URL that starts with http:// or https://") from None
    if url.protocol not in ("http:", "https:") or url.username or url.search or url.hash:
        raise ValueError("must be an http(s) URL with no credentials or query")
    if hosts.host_of(url) in hosts.OPENCODE:
        raise ValueError("points at OpenCode Zen or Go, which zdrgate never uses")
    return url.href.rstrip("/")


def _host_list(entries: list[str]) -> list[str]:
    hosts.HostList(entries)
    return entries


def header_safe(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]+", value):
        raise ValueError("must be one word of printable ASCII")
    return SecretStr(value)


def _headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or name.lower() in _OWN_HEADERS:
            raise ValueError(f"{name!r} is not a header that can be set")
        if not re.fullmatch(r"[ -~]*", value.get_secret_value()):
            raise ValueError(f"the value of {name} must be one line of printable ASCII")
    return headers


def _passable(field: str) -> str:
    if field.lower() in NEVER_PASSED:
        raise ValueError(f"{field!r} is never passed: it would weaken the route or the gate")
    return field


def _postgres_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://")
    return url


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


def _absolute(path: str) -> str:
    with suppress(RuntimeError):  # no such home folder, so it stays relative
        path = str(Path(path).expanduser()) if path.startswith("~") else path
    if not (PurePosixPath(path).is_absolute() or PureWindowsPath(path).is_absolute()):
        raise ValueError("must be an absolute path, as the agent sees it")
    return path


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Hosts = Annotated[list[str], AfterValidator(_host_list)]
Secret = Annotated[SecretStr, AfterValidator(header_safe)]
PassedFields = list[Annotated[str, AfterValidator(_passable)]]
Port = Annotated[int, Field(ge=0, le=65535)]
Dollars = Annotated[float, Field(ge=0)]
Stance = Literal["allow", "deny"]
WireFormat = Literal["chat", "responses", "messages"]


class ConfigTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class ServerTable(ConfigTable):
    host: str = "127.0.0.1"
    port: Port = 8484
    token: Secret | None = None
    state_dir: Path | None = None
    shared_key: Annotated[Secret, Field(min_length=16)] | None = None
    stall_seconds: float = Field(default=600, gt=0)
    log_format: Literal["text", "json"] = "text"


class Preferences(ConfigTable):
    """OpenRouter's `provider` object, as far as it is known to be harmless."""

    zdr: Literal[True] = True
    data_collection: Literal["deny"] = "deny"
    only: list[str] | None = None
    ignore: list[str] | None = None
    order: list[str] | None = None
    quantizations: list[str] | None = None
    allow_fallbacks: bool | None = None
    require_parameters: bool | None = None
    enforce_distillable_text: bool | None = None
    tee: bool | None = None
    max_price: dict[str, float] | None = None
    sort: str | dict[str, Any] | None = None
    preferred_min_throughput: float | dict[str, float] | None = None
    preferred_max_latency: float | dict[str, float] | None = None


class OpenRouter(ConfigTable):
    base_url: BaseUrl = "https://openrouter.ai/api/v1"
    key_file: Path | None = None
    safety_retention: Stance = "deny"
    require_catalog: bool = False
    provider: Preferences = Field(default_factory=Preferences)

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        url = URL(self.base_url)
        if url.protocol == "http:" and not hosts.is_loopback(hosts.host_of(url)):
            raise ValueError("base_url may be plain http only on loopback")
        return self


class ModelPrice(ConfigTable):
    """In dollars a million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    context: int | None = Field(default=None, gt=0)  # in tokens


class NamedRoute(ConfigTable):
    base_url: BaseUrl
    format: WireFormat = "chat"
    api_key: Secret | None = None
    api_key_command: list[str] = []
    prices: dict[str, ModelPrice] = {}
    trusted: bool = False
    headers: Annotated[dict[str, SecretStr], AfterValidator(_headers)] = {}
    pass_fields: PassedFields = []
    kind: Literal["own", "contract"] | None = None
    mask_secrets: bool | None = None

    @model_validator(mode="after")
    def _may_be_used(self) -> Self:
        host = hosts.host_of(URL(self.base_url))
        sent = [each.get_secret_value() for each in (self.api_key, *self.headers.values()) if each]
        has_its_key = any(w.startswith(OPENROUTER_KEY_PREFIX) for w in " ".join(sent).split())
        if host in hosts.OPENROUTER or has_its_key:
            raise ValueError("a named route cannot point at OpenRouter or carry its key")
        # A name is checked each time that it is resolved.
        if hosts.addresses_in(host) and not (self.may_be_public or hosts.is_private(host)):
            raise ValueError(f"{host} is not a private address; to use it, set trusted = true")
        if self.api_key and self.api_key_command:
            raise ValueError("give api_key or api_key_command, and not both")
        return self

    @property
    def may_be_public(self) -> bool:
        return self.trusted or (self.kind == "contract" and self.base_url.startswith("https:"))


def _api_of(url: str) -> str:
    return url if url.endswith("/v1") else f"{url}/v1"


class GatewayTable(ConfigTable):
    """A team's `zdrgate serve`."""

    url: Annotated[BaseUrl, AfterValidator(_api_of)] | None = None
    token: Secret | None = None

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        host = hosts.host_of(URL(self.url)) if self.url else ""
        if host in hosts.OPENROUTER:
            raise ValueError("url must be that of a zdrgate")
        is_public = hosts.addresses_in(host) and not hosts.is_private(host)
        if is_public and str(self.url).startswith("http:"):
            raise ValueError("url may be plain http only at a private address")
        return self


class Models(ConfigTable):
    allow: list[str] = ["*"]
    deny: list[str] = []
    aliases: dict[str, str] = {}


class Privacy(ConfigTable):
    local_only: bool = False
    pass_fields: PassedFields = []
    private_files: list[str] = []
    ignore_files: list[str] = []
    skip_lists: list[str] = []


class Secrets(ConfigTable):
    mode: Literal["auto", "mask", "observe", "off"] = "auto"
    patterns: list[Annotated[str, AfterValidator(_pattern)]] = []
    exempt: list[SecretStr] = []


class Origins(ConfigTable):
    default: Stance = "allow"
    block: Hosts = []
    allow: Hosts = []


class Egress(ConfigTable):
    port: Port = 8485
    clients: list[Annotated[str, AfterValidator(lambda text: str(ip_network(text, False)))]] = []
    private_networks: Stance = "allow"
    model_providers: Stance = "allow"


class Profile(ConfigTable):
    allow: list[str] = ["*"]
    deny: list[str] = []


class ToolArguments(ConfigTable):
    """Which arguments of a tool hold URLs, page scripts, shell commands and files to upload."""

    urls: list[str] = []
    scripts: list[str] = []
    commands: list[str] = []
    uploads: list[str] = []


class Agent(StrEnum):
    """The parts that an agent may be playing. Each client has its own signs for them."""

    PLAN = "plan"
    EXPLORE = "explore"


_USUAL_PROFILES = dict.fromkeys(Agent, PLAN)  # both look read-only, and OpenCode gives both a shell


class Tools(ConfigTable):
    profile: str = STANDARD
    workspace: AbsolutePath | None = None
    allow_host_code: bool = False
    allow_project_plugins: bool = False
    agents: Annotated[dict[Agent, str], AfterValidator(_USUAL_PROFILES.__or__)] = _USUAL_PROFILES
    plan_allows: list[str] = []
    profiles: dict[str, Profile] = {}
    arguments: dict[str, ToolArguments] = {}

    def check_profiles(self, others: Iterable[str] = ()) -> None:
        """`others` are those that are defined elsewhere."""
        if self.profiles.keys() & {STANDARD, READ_ONLY}:
            raise ValueError("tools: a built-in profile cannot be redefined; choose another name")
        known = dict.fromkeys([STANDARD, READ_ONLY, PLAN, *self.profiles, *others])
        for name in {self.profile, *self.agents.values()} - known.keys():
            raise ValueError(f"there is no profile {name!r}; choose from {', '.join(known)}")


class SandboxTable(ConfigTable):
    enabled: bool = False
    read: list[AbsolutePath] = []
    write: list[AbsolutePath] = []
    ports: list[Annotated[int, Field(ge=1024, le=65535)]] = []
    variables: list[Annotated[str, Field(pattern=r"^[^=\s$]+$")]] = []


class Loops(ConfigTable):
    mode: Literal["enforce", "observe", "off"] = "enforce"
    repeats: int = Field(default=3, ge=2, le=20)
    exempt: list[str] = []
    max_steps: int = Field(default=500, ge=0)


class CheckpointsTable(ConfigTable):
    enabled: bool = True


class Compaction(ConfigTable):
    restate: bool = False


class BudgetTable(ConfigTable):
    session_usd: Dollars | None = None
    daily_usd: Dollars | None = None


class User(ConfigTable):
    token_sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    daily_usd: Dollars | None = None


class LedgerTable(ConfigTable):
    url: Annotated[SecretStr, AfterValidator(_postgres_url)] | None = None
    retention_days: int = Field(default=0, ge=0)
    file_names: bool = True


class ReviewTable(ConfigTable):
    model: str | None = None
    countdown_seconds: float = Field(default=5, ge=0)
    timeout_seconds: float = Field(default=15, gt=0)
    messages: int = Field(default=3, ge=1)
    decisions: int = Field(default=20, ge=0)


class _ByProject(ConfigTable):
    """The tables that may differ from one project to the next."""

    openrouter: OpenRouter = Field(default_factory=OpenRouter)
    gateway: GatewayTable = Field(default_factory=GatewayTable)
    models: Models = Field(default_factory=Models)
    privacy: Privacy = Field(default_factory=Privacy)
    secrets: Secrets = Field(default_factory=Secrets)
    origins: Origins = Field(default_factory=Origins)
    egress: Egress = Field(default_factory=Egress)
    tools: Tools = Field(default_factory=Tools)
    sandbox: SandboxTable = Field(default_factory=SandboxTable)
    loops: Loops = Field(default_factory=Loops)
    compaction: Compaction = Field(default_factory=Compaction)
    checkpoints: CheckpointsTable = Field(default_factory=CheckpointsTable)
    budget: BudgetTable = Field(default_factory=BudgetTable)
    review: ReviewTable = Field(default_factory=ReviewTable)


_FOR_ALL_PROJECTS = {
    "server egress.port egress.clients users": "one proxy serves them all",
    "ledger": "the overall budget needs one ledger",
    "routes openrouter.base_url": "routes are shared; choose among them with models.allow",
    "projects": "entries do not nest; give its whole path in an entry of its own",
}
# As the second and third config files have them
_MOVED = {"local_only": "privacy.local_only", "profile": "tools.profile", "models": "models.allow"}


class Project(_ByProject):
    """What it sets is laid over the rest, for one folder and all below it."""

    @model_validator(mode="before")
    @classmethod
    def _as_tables(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        moved = [key for key in _MOVED if not isinstance(given.get(key, {}), dict)]
        tables = {key: value for key, value in given.items() if key not in moved}
        for key in moved:
            table, name = _MOVED[key].split(".")
            tables[table] = {name: given[key], **tables.get(table, {})}
        inner = (f"{t}.{key}" for t in tables if isinstance(tables[t], dict) for key in tables[t])
        for name, (names, why) in product([*tables, *inner], _FOR_ALL_PROJECTS.items()):
            if name in names.split():
                raise ValueError(f"{name} cannot differ by project, since {why}")
        return tables


class Config(_ByProject):
    server: ServerTable = Field(default_factory=ServerTable)
    routes: dict[str, NamedRoute] = {}
    ledger: LedgerTable = Field(default_factory=LedgerTable)
    projects: dict[AbsolutePath, Project] = {}
    users: dict[Annotated[str, Field(pattern=USER_NAME)], User] = {}
    _general: "Config | None" = None
    _entries: tuple[str, ...] = ()

    @property
    def general(self) -> "Config":
        """As it is with no entry of `projects` laid over it."""
        return self._general or self

    @property
    def entries(self) -> tuple[str, ...]:
        return self._entries

    def as_bound(self, general: "Config", entries: Iterable[str]) -> Self:
        copy = self.model_copy()
        copy._general, copy._entries = general, tuple(dict.fromkeys(entries))  # noqa: SLF001
        return copy

    @property
    def has_tokens(self) -> bool:
        return bool(self.server.token or self.users)

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if not (self.has_tokens or hosts.is_loopback(self.server.host)):
            raise ValueError(f"listening on {self.server.host!r} needs server.token, or users")
        if len({user.token_sha256 for user in self.users.values()}) < len(self.users):
            raise ValueError("two users have the same token")
        self.tools.check_profiles()
        for project in self.projects.values():
            project.tools.check_profiles(self.tools.profiles)
        return self

    @model_validator(mode="after")
    def _routes_stand_apart(self) -> Self:
        for name, route in self.routes.items():
            if not re.fullmatch(r"(?!opencode|openrouter$)[\w.-]+", name, re.IGNORECASE):
                raise ValueError(f"routes.{name}: this name is reserved or is not one word")
            if URL(route.base_url).origin == URL(self.openrouter.base_url).origin:
                raise ValueError(f"routes.{name}: a named route cannot point at OpenRouter")
        return self
