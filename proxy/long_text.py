"""Searches that let other threads run, which one call into `re` does not, however long it takes.

A pattern given here must not match the empty text, nor set flags inline for the whole of itself.
"""

import re
from collections.abc import Callable, Iterator

QUICK_CHARACTERS = 2**17  # characters
STRETCH_CHARACTERS = 2**15


def matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The same as `pattern.finditer(text)`."""
    return pattern.finditer(text) if len(text) <= QUICK_CHARACTERS else _by_stretches(pattern, text)


def _by_stretches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    # The text is not cut, so a match may cross into the next stretch, or look behind its own.
    next_start = re.compile(
        rf"(?s:.){{0,{STRETCH_CHARACTERS}}}?(?={pattern.pattern})", pattern.flags
    )
    position = 0
    while position < len(text):
        skipped = next_start.match(text, position)
        if skipped and (found := pattern.match(text, skipped.end())):
            yield found
            position = found.end()
        else:
            position += STRETCH_CHARACTERS


def replaced(pattern: re.Pattern[str], by: Callable[[re.Match[str]], str], text: str) -> str:
    """The same as `pattern.sub(by, text)`."""
    pieces, position = [], 0
    for found in matches(pattern, text):
        pieces += [text[position : found.start()], by(found)]
        position = found.end()
    return "".join([*pieces, text[position:]])
