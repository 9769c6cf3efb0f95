"""Looks for many patterns in one pass, with Hyperscan, so that Python reads only where they are."""

import threading
from collections.abc import Sequence

import hyperscan


def as_ascii(text: str) -> bytes:
    """One byte for each character, so that positions hold. All that is not ASCII is `?`."""
    return text.encode("ascii", "replace")


class Sieve:
    def __init__(self, patterns: Sequence[bytes], *, literal: bool = False) -> None:
        """Unless they are literal, the patterns ignore case, and `^` is the start of a line."""
        flags = 0 if literal else hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_MULTILINE
        self._database = hyperscan.Database()
        self._database.compile(
            list(patterns), ids=list(range(len(patterns))), flags=flags, literal=literal
        )
        self._of_thread = threading.local()

    def hits(self, text: bytes) -> list[tuple[int, int]]:
        """The number of each pattern that matches, and where that match ends."""
        if (scratch := getattr(self._of_thread, "scratch", None)) is None:
            scratch = self._of_thread.scratch = hyperscan.Scratch(self._database)
        hits: list[tuple[int, int]] = []

        def note(number: int, _start: int, end: int, _flags: int, _context: object) -> None:
            hits.append((number, end))

        self._database.scan(text, note, scratch=scratch)
        return hits
