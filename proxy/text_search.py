"""Searches of long texts: in stretches, so that other threads run, or for many patterns at once.

A pattern given to `matches` must not match the empty text, nor set flags inline for all of itself.
"""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import hyperscan

from proxy import memory

QUICK_CHARACTERS = 2**17
STRETCH_CHARACTERS = 2**15
_FEW_LITERALS = 512  # which take little memory to compile


def matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The same as `pattern.finditer(text)`."""
    return pattern.finditer(text) if len(text) <= QUICK_CHARACTERS else _by_stretches(pattern, text)


def _by_stretches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    # The text is not cut, so a match may cross into the next stretch, or look behind its own.
    skipping = rf"(?s:.){{0,{STRETCH_CHARACTERS}}}?(?={pattern.pattern})"
    next_start = re.compile(skipping, pattern.flags)
    position = 0
    while position < len(text):
        skipped = next_start.match(text, position)
        if skipped and (found := pattern.match(text, skipped.end())):
            yield found
            position = found.end()
        else:
            position += STRETCH_CHARACTERS


def end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def as_ascii(text: str) -> bytes:
    """One byte for each character, so that positions hold. All that is not ASCII is `?`."""
    return text.encode("ascii", "replace")


class MultiPatternSearch:
    """It is compiled at its first use, which takes about a millisecond for each pattern."""

    def __init__(self, patterns: Sequence[bytes], *, literal: bool = False) -> None:
        """Unless they are literal, the patterns ignore case, and `^` is the start of a line."""
        self._patterns, self._literal = list(patterns), literal
        self._of_thread = threading.local()

    @cached_property
    def _database(self) -> hyperscan.Database:
        flags = 0 if self._literal else hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_MULTILINE
        database, numbers = hyperscan.Database(), list(range(len(self._patterns)))
        database.compile(self._patterns, ids=numbers, flags=flags, literal=self._literal)
        if not self._literal or len(numbers) > _FEW_LITERALS:
            memory.give_back()  # several megabytes
        return database

    def _scan(self, text: bytes, on_match: Callable[..., bool | None]) -> None:
        if (scratch := getattr(self._of_thread, "scratch", None)) is None:
            scratch = self._of_thread.scratch = hyperscan.Scratch(self._database)
        self._database.scan(text, on_match, scratch=scratch)

    def is_in(self, text: bytes) -> bool:
        try:
            self._scan(text, lambda *_: True)  # which ends the search
        except hyperscan.ScanTerminated:
            return True
        return False

    def hits(self, text: bytes) -> list[tuple[int, int]]:
        """The number of each pattern that matches, and where that match ends."""
        hits: list[tuple[int, int]] = []
        self._scan(text, lambda number, _start, end, *_: hits.append((number, end)))
        return hits

    def lines(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and the end of each line in which a match ends."""
        end = -1
        for _, hit in self.hits(as_ascii(text)):
            if hit > end:
                start, end = text.rfind("\n", 0, hit - 1) + 1, end_of_line(text, hit)
                yield start, end
