"""What a major version of OpenCode must provide, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import ClassVar, Self

from proxy import Env, Json
from proxy.clients.generic import Client
from proxy.opencode.arguments import Arguments
from proxy.opencode.findings import Finding
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.models import ModelPicker
from proxy.opencode.program import OpenCodeServer, Program
from proxy.upstream.servers import OwnModels


@dataclass
class Launch:
    """How to start an OpenCode that has been checked."""

    words: list[str]
    env: dict[str, str]
    server: OpenCodeServer | None = None  # that it will work through, if that is already running
    notes: list[str] = field(default_factory=list)  # for the user


class MajorVersion(ABC):
    number: ClassVar[int]
    client: ClassVar[Client]  # how the proxy is to read its requests
    tested: ClassVar[tuple[str, ...]]  # minor versions, oldest first
    exports: ClassVar[tuple[str, ...]]  # the command that prints a session
    imports: ClassVar[tuple[str, ...]]

    fragment: Callable[[str, str, OwnModels], Json]  # one of `fragments`
    picker: ModelPicker  # once it is locked

    def __init__(self, opencode: Program, cleanup: AsyncExitStack) -> None:
        """What it starts or writes lasts until `cleanup` is closed."""
        self.opencode = opencode
        self._cleanup = cleanup

    def with_program(self, opencode: Program) -> Self:
        return type(self)(opencode, self._cleanup)

    def check(self, arguments: Arguments) -> None:  # noqa: B027
        """Raises UserError for a command that cannot be locked."""

    @abstractmethod
    def logins(self, env: Env) -> dict[str, Json]:
        """What `opencode auth login` has stored, by provider."""

    @abstractmethod
    async def lock(self, spec: LockSpec, env: dict[str, str]) -> dict[str, str]:
        """Add our config to an environment. Raises UserError if the model would not be served."""

    @abstractmethod
    async def verify(self, spec: LockSpec, env: dict[str, str], arguments: Arguments) -> Launch:
        """Other configs can outrank ours, so look at what came out. Raises UserError."""

    @abstractmethod
    async def examine(self, spec: LockSpec, env: dict[str, str]) -> list[Finding]:
        """All that is wrong with the set-up that this environment gives."""

    def shared_state(self, env: Env) -> list[Finding]:
        """What is wrong beyond that, for an OpenCode that is started by hand."""
        return []
