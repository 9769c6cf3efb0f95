"""How a search tool lays out its matches, and how to take one file's matches out again."""

import re
from collections.abc import Callable

# OpenCode's form, which a compaction quotes in the middle of other text.
_RESULT = re.compile(r"Found \d+ matches([^\n]*)\n((?:[^\n]+:\n(?:  Line \d+: [^\n]*\n*)+)+)")
_FILE = re.compile(r"^([^\n]+):\n(?:  Line \d+: [^\n]*\n*)+", re.MULTILINE)
# grep's own: `path:line`.
_PLAIN_MATCH = re.compile(r"^((?:[A-Za-z]:)?[^\n:]*\.env[^\n:/\\]*):[^\n]*\n?", re.M | re.I)


def without_files(text: str, is_hidden: Callable[[str], bool], nothing_found: str) -> str:
    """As if the hidden files did not exist: even a count would let a secret be guessed."""

    def unless_hidden(match: re.Match[str]) -> str:
        return "" if is_hidden(match[1]) else match[0]

    def recounted(result: re.Match[str]) -> str:
        files = _FILE.sub(unless_hidden, result[2])
        if files == result[2]:
            return result[0]
        if count := files.count("\n  Line "):
            return f"Found {count} matches{result[1]}\n{files.rstrip()}\n"
        return nothing_found + ("\n" if result.end() < len(text) else "")

    return _PLAIN_MATCH.sub(unless_hidden, _FILE.sub(unless_hidden, _RESULT.sub(recounted, text)))
