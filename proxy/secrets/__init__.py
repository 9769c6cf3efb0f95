"""Secrets are replaced on the way out, and put back in the calls that return.

`scanner` finds them: by their value (`known`), their form (`vendors`) or their surroundings
(`by_context`). `masking` rewrites a request, `restoring` a call, and the `vault` is in between.
"""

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
