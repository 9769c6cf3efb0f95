"""How a search tool lays out its matches, and how to take one file's matches out again."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

# OpenCode's form, which a compaction quotes in the middle of other text.
_RESULT = re.compile(
    r"Found \d{1,9} matches([^\n]{0,200}+)\n((?:[^\n]+:\n(?:  Line \d++: [^\n]*+\n*+)++)++)"
)
_FILE = re.compile(r"^([^\n]+):\n(?:  Line \d++: [^\n]*+\n*+)++", re.MULTILINE)
# ripgrep's, in a terminal: a path, and under it `3:match` and `4-context`.
_HEADED = re.compile(r"^([^\n:]++)\n(?:(?:\d++[:-][^\n]*+|--)(?:\n|\Z))++", re.MULTILINE)
# grep's own: `path:3:match` and `path-4-context`, with or without the numbers.
_LINE = re.compile(r"^((?:[A-Za-z]:)?[^\n:\0]{0,4096}+)([:\0]?)[^\n]*+\n?", re.MULTILINE)
_CONTEXT_MARK = re.compile(r"-(?:\d++-|(?![\w.-]{0,255}+[/\\]))")
_MAX_READINGS = 16


def without_files(text: str, is_hidden: Callable[[str], bool], nothing_found: str) -> str:
    """As if the hidden files did not exist: even a count would let a secret be guessed."""

    def unless_hidden(match: re.Match[str]) -> str:
        return "" if is_hidden(match[1]) else match[0]

    def line_unless_hidden(line: re.Match[str]) -> str:
        return "" if any(map(is_hidden, _paths_of(line))) else line[0]

    def recounted(result: re.Match[str]) -> str:
        files = _FILE.sub(unless_hidden, result[2])
        if files == result[2]:
            return result[0]
        if count := files.count("\n  Line "):
            return f"Found {count} matches{result[1]}\n{files.rstrip()}\n"
        return nothing_found + ("\n" if result.end() < len(text) else "")

    rest = _FILE.sub(unless_hidden, _RESULT.sub(recounted, text))
    return _LINE.sub(line_unless_hidden, _HEADED.sub(unless_hidden, rest))


def _paths_of(line: re.Match[str]) -> Iterator[str]:
    """Each file that the line may be from: a dash ends a path, or is a part of it."""
    if line[1].startswith("  Line "):
        return
    if line[2]:
        yield line[1]
    for mark in islice(_CONTEXT_MARK.finditer(line[1]), _MAX_READINGS):
        yield line[1][: mark.start()]
