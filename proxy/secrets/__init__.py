"""Secrets are replaced on the way out, and put back in the calls that return.

`scanner` finds them: by their value (`known`), their form (`vendors`) or their surroundings
(`by_context`). `masking` rewrites a request, `restoring` a call, and the `vault` is in between.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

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


class ProjectView(Protocol):
    """What the disk says. A path may be from the project's root."""

    def find(self, text: str) -> Iterator[Span]:
        """The values of its settings files."""

    def values(self) -> Collection[str]: ...

    def text_of(self, path: str) -> str:
        """Empty if there is no such file."""

    def would_publish(self, path: str, spellings: Collection[str]) -> bool:
        """Whether git would take that file, and neither git nor the file has the value already."""

    def search(self, folder: str, where: Sequence[str], texts: Collection[str]) -> dict[str, str]:
        """Those that `git grep` finds there, each with a file that has it."""
