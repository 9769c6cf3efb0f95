"""Private keys, line by line, so that line numbers and an edit beside them still work.

A tool may show only the start or the end of one, with a number or a path before each line.
"""

import re
from collections.abc import Iterator

from proxy.policy.secrets.spans import SecretKind, Span
from proxy.policy.secrets.values import looks_random

_MARKER = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_BASE64 = re.compile(r"(?:\\{1,4}[nr])?([A-Za-z0-9+/]++={0,2})")
# What may stand between a key's last line and its END: a line end, and the next line's label.
_LAST_GAP = re.compile(r"""["',+ ]{0,9}(?:\r?\n|\\{1,4}[nr]|$)""")
_LONGEST_KEY = 16_384
_LONGEST_GAP = 300


def find(text: str) -> Iterator[Span]:
    markers = list(_MARKER.finditer(text)) if "PRIVATE KEY" in text else []
    edges = [0, *(edge for marker in markers for edge in marker.span()), len(text)]
    for number, marker in enumerate(markers):
        is_added_by_a_diff = text[max(marker.start() - 2, 0) : marker.start()] in ("+", "\n+")
        if marker[1] == "BEGIN":
            end = min(edges[2 * number + 3], marker.end() + _LONGEST_KEY)
            lines = _adjoining(_lines(text, marker.end(), end), marker.end())
        elif number == 0 or markers[number - 1][1] == "END":
            start = max(edges[2 * number], marker.start() - _LONGEST_KEY)
            lines = _adjoining(_lines(text, start, marker.start())[::-1], marker.start())
        else:
            continue
        for start, end in lines:
            yield Span(start + is_added_by_a_diff, end, SecretKind.PRIVATE_KEY)


def _lines(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Each long run of base64, and the short one that may end them."""
    lines: list[tuple[int, int]] = []
    after_a_full_line = False
    for run in _BASE64.finditer(text, start, end):
        size = len(run[1])
        if size >= 60 or (size >= 24 and looks_random(run[1])):
            lines.append(run.span(1))
            after_a_full_line = size >= 60
        elif after_a_full_line and size >= 4 and _LAST_GAP.match(text, run.end(), end):
            is_base64 = size % 4 == 0 or run[1].startswith("+") or looks_random(run[1])
            if is_base64 and run.start() - lines[-1][1] <= _LONGEST_GAP:
                lines.append(run.span(1))
            after_a_full_line = False
    return lines


def _adjoining(lines: list[tuple[int, int]], position: int) -> Iterator[tuple[int, int]]:
    for start, end in lines:
        if min(abs(start - position), abs(end - position)) > _LONGEST_GAP:
            return
        yield start, end
        position = end if end > position else start
