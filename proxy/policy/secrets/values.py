"""A secret's place in a text, and what a value looks like."""

import re
from enum import StrEnum
from typing import NamedTuple

PREFIX = "ZDRSECRET_"
_RUNS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_UNLIKE_A_WORD = re.compile(r"\d\D+\d|[a-z][A-Z]{2,}[a-z]+[A-Z]{2}|[b-df-hj-np-tv-xz]{6}")
_EXAMPLE = re.compile(
    r"example|your[-_ ]|change[-_]?(me|this|it)|placeholder|redacted|dummy|replace[-_]?(me|with)"
    r"|[-_]here$|xxxx|\*\*\*|\.\.\.|…|^<.*>$|\$\{|\$\(\w+[ )]|\{\{|^\{[\w.]*\}$|^%\(?\w*\)?[s%]$"
    rf"|^\$[a-z_]+$|^(?-i:\$[A-Z_\d]+)$|^(?P<one>.)(?P=one)+$|{PREFIX}",
    re.IGNORECASE,
)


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


class LongWords:
    """Finds each run of sixteen or more of some characters, much faster than a pattern does."""

    _RUN = re.compile(b"x" * 16 + b"x*+")

    def __init__(self, character: str) -> None:
        """`character` is a pattern. All that is not ASCII counts as `?`."""
        is_one = re.compile(character, re.ASCII).match
        self._marks = bytes(ord("x" if is_one(chr(byte)) else " ") for byte in range(256))

    def spans(self, text: str) -> list[tuple[int, int]]:
        marked = text.encode("ascii", "replace").translate(self._marks)
        return [run.span() for run in self._RUN.finditer(marked)]


def is_example(value: str) -> bool:
    return bool(_EXAMPLE.search(value[:200]))


def looks_random(value: str) -> bool:
    """Words come in long runs of one kind of character. This only ever backs up another sign."""
    runs = _RUNS.findall(value[:200])
    letters = sum(map(len, runs))
    if len(runs) <= 2:
        return letters >= 20 and len(set(value)) > 6
    has_signs = letters == len(value[:200]) and _UNLIKE_A_WORD.search(value[:200])
    return letters / len(runs) < (4.5 if has_signs else 3.2)
