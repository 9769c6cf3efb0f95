"""A file inside a string, as JSON and logs hold one: `"A=1\\nDB_PASSWORD=…"`."""

import re
from bisect import bisect_left

from proxy.policy.secrets.spans import Span

_MEANINGS = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\"": '"', r"\'": "'", "\\\\": "\\"}


class Unescaped:
    """Each string of a line starts a line of its own."""

    def __init__(self, line: str) -> None:
        quote = '"' if '"' in line else "'"
        self._shortened: list[int] = []  # the places in `text` that stand for two characters
        self.text = re.sub(rf"""\\[nrt"'\\]|{quote}""", self._meaning, line)

    def _meaning(self, found: re.Match[str]) -> str:
        if len(found[0]) == 2:
            self._shortened.append(found.start() - len(self._shortened))
        return _MEANINGS.get(found[0], "\n")

    def in_the_line(self, span: Span, offset: int) -> Span:
        start, end = (at + offset + bisect_left(self._shortened, at) for at in span[:2])
        return span._replace(start=start, end=end)
