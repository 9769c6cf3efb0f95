"""A secret's place in a text."""

import re
from enum import StrEnum
from typing import NamedTuple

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


class Span(NamedTuple):
    start: int
    end: int
    kind: SecretKind
    is_certain: bool = True  # or else a guess, which is masked only where it stands
