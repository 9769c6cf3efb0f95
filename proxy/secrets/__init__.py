"""Secrets are replaced on the way out, and put back in the calls that return.

`scanner` finds them: by their value (`known`), their form (`vendors`) or their surroundings
(`by_context`). `masking` rewrites a request, `restoring` a call, and the `vault` is in between.
"""

import re
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple, Protocol

from proxy.commands.script import Command
from proxy.reasons import Reason, Refusal

MAX_VALUES = 20_000  # in a session
PREFIX = "ZDRSECRET_"
PLACEHOLDER = re.compile(rf"{PREFIX}[0-9a-f]{{16}}")


class SecretKind(StrEnum):
    KNOWN = "known"
    NAMED = "named"
    URL = "url_password"
    HEADER = "authorization"
    JWT = "jwt"
    PRIVATE_KEY = "private_key"
    VENDOR = "vendor_key"
    PATTERN = "pattern"
    CARD = "payment_card"
    IBAN = "iban"


class Span(NamedTuple):
    start: int
    end: int
    kind: SecretKind
    is_certain: bool = True  # or else a guess, which is masked only where it stands


def check_count(secrets: int) -> None:
    if secrets > MAX_VALUES:
        cause = f"a session with over {MAX_VALUES:,} secrets in it; start a new one"
        raise Refusal(Reason.SCAN_FAILED, cause=cause)


class GitStep(NamedTuple):
    """What a `git add`, `commit` or `push` takes."""

    folder: str
    listing: list[str]  # the options by which `git ls-files` lists that; none for what is staged
    named: list[str]  # paths, or a push's revisions
    after: list[Command]  # those before it, which have yet to run
    is_a_push: bool = False
    is_a_guess: bool = False  # at what a script would commit


class NewText(NamedTuple):
    file: str
    text: str
    commit: str = ""  # if one has it already
    parents: tuple[str, ...] = ()


class ProjectGit(Protocol):
    """What git says. A path may be from the project's root."""

    sources: dict[str, str]  # the oldest of the settings files in which each value was first seen

    def name_of(self, path: str) -> str: ...

    def aliases(self, folder: str) -> dict[str, str]: ...

    def would_take(self, path: str) -> bool: ...

    def found(self, place: str, texts: Collection[str], *where: str) -> set[str]:
        """Those that `git grep` finds, in the repository of that place."""

    def has_had(self, taken: NewText, spellings: Collection[str]) -> bool:
        """Whether the commit before has one in any file, or an older one in this file."""

    def is_for_git(self, path: str) -> bool:
        """Whether the user means git to have whatever is in this settings file."""

    def taken(self, step: GitStep) -> Iterator[NewText]:
        """Raises Refusal if git cannot say."""


class ProjectView(Protocol):
    """What the disk says."""

    @property
    def git(self) -> ProjectGit: ...

    def find(self, text: str) -> Iterator[Span]:
        """The values of its settings files."""

    def values(self) -> Collection[str]: ...

    def text_of(self, path: str) -> str:
        """Empty if there is no such file."""
