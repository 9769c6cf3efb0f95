"""A file's lines as a tool shows them: numbered, behind a path, or in a diff.

A `View` takes that decoration off and says which file a line is from. It reads only the lines
that it is asked for, and every position is one in the text as it came.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from proxy.policy.file_types import has_known_type

LONGEST_LINE = 16_384  # a longer one is read in stretches
COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")
_LOOK_BACK = 1024  # from the middle of one

_GREP_PATH = re.compile(
    r"(?:[0-9a-f]{7,40}:|HEAD[~^\d]{0,4}:)?"  # as `git grep` names a commit
    r"(?P<path>(?:[A-Za-z]:)?[\w.@~+/\\()\[\]$-]{1,300}?)(?::\d{1,7}:|-\d{1,7}-|:(?!//))"
)
_GREP_CONTEXT = re.compile(r"(?P<path>[\w.@~+/\\-]{1,300}?\.\w{1,10})-(?=[ \t]|[A-Z_]{3})")
_LABEL = re.compile(
    r"""\ {0,8}\d{1,7}(?:[:|]\ ?|\t|→)                              # read, grep -n, cat -n
      | \ \ Line\ \d{1,7}:\ ?                                       # OpenCode's grep
      | \^?[0-9a-f]{7,40}\ (?:\S{1,300}\ +)?\([^\n]{0,120}?\ \d{1,7}\)\ ?  # git blame
      | [a-z][\w.-]{0,60}[-_]\d{1,3}\ {1,40}\|\                     # docker compose logs
      | [<>]\                                                       # diff, or a quotation
    """,
    re.VERBOSE,
)
_PATH_BEFORE_A_LINE = re.compile(  # which, unlike the above, may have spaces in it
    r"^(?:[0-9a-f]{7,40}:|HEAD[~^\d]{0,4}:)?"
    r"(?P<path>(?:[A-Za-z]:)?[^\s:][^\n:]{0,300}?)(?::\d{1,7}:|(?<=[a-z])-\d{1,7}-(?!\d\d\b)|:(?!//))",
    re.MULTILINE,
)
_DECORATION = re.compile(
    rf"^(?:{_LABEL.pattern}|\d{{1,7}}-|(?=[^\s:]{{0,300}}[./])(?:{_GREP_PATH.pattern}))",
    re.VERBOSE | re.MULTILINE,
)
_CONTEXT_NUMBER = re.compile(r"\d{1,7}- ?")
_NUMBERED_LINE = re.compile(r"\n\d{1,7}:")
_MAY_BE_A_PATH = re.compile(r"[^(=\"']*[/\\.][\w-]+").fullmatch
_HUNK = re.compile(r"@@ -\d|\*\*\* (?:Add|Update) File: ")
_HEADER = re.compile(
    r"""\n(?:
        (?:\[Tool\ result\]:\ )?(?:<path>([^\n<]{1,999})</path>|Read\ file\ ([^\n,]{1,999}))
      | (?:\+\+\+\ (?!/dev/null)|---\ a/)(?:b/)?([^\n\t]{1,999})
      | \*\*\*\ (?:Add|Update)\ File:\ ([^\n]{1,999})
      | ([^\s:][^\n:]{0,999}+)(?::(?=\n\ \ Line\ \d)|(?=\n\d{1,7}[:-]))  # a search's matches
      | ==>\ (?P<plain>[^\n]{1,999})\ <==
    )""",
    re.VERBOSE,
)


class Line(NamedTuple):
    text: str  # without its decoration or its line end
    start: int  # of that text
    outer_start: int
    outer_end: int  # where the next line starts
    path: str = ""  # if the decoration has one

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())


class Section(NamedTuple):
    """What follows a header that names a file."""

    start: int
    file: str
    is_plain: bool  # its lines have no decoration


class View:
    def __init__(self, text: str, file: str = "") -> None:
        """`file` is the one that all of the text is from, if a call says so."""
        self.text, self.file = text, file

    def line_at(self, position: int) -> Line:
        text, earliest = self.text, max(position - LONGEST_LINE // 2, 0)
        start = text.rfind("\n", earliest, position) + 1 or (earliest and position - _LOOK_BACK)
        end = text.find("\n", position, start + LONGEST_LINE)
        end = min(start + LONGEST_LINE, len(text)) if end < 0 else end
        inner, path = self._past_decoration(start, end)
        return Line(text[inner:end].removesuffix("\r"), inner, start, end + 1, path)

    def lines(self, start: int = 0, end: int | None = None) -> Iterator[Line]:
        while start < (len(self.text) if end is None else end):
            yield (line := self.line_at(start))
            start = line.outer_end

    def below(self, line: Line) -> Iterator[Line]:
        return self.lines(line.outer_end)

    def above(self, line: Line) -> Iterator[Line]:
        while line.outer_start > 0:
            yield (line := self.line_at(line.outer_start - 1))

    def file_of(self, line: Line) -> str:
        if line.path or self.file:
            return line.path or self.file
        if not (count := bisect_right(self.sections, line.start, key=lambda each: each.start)):
            return ""
        section = self.sections[count - 1]
        return section.file if section.is_plain or line.start > line.outer_start else ""

    def paths_before_lines(self) -> Iterator[re.Match[str]]:
        """What `grep -r` puts before a line, with its group `path`."""
        prefixes = _PATH_BEFORE_A_LINE.finditer(self.text)
        return (each for each in prefixes if each[0][-2].isdigit() or _MAY_BE_A_PATH(each["path"]))

    @cached_property
    def sections(self) -> list[Section]:
        headers = ((each, each[each.lastindex or 0]) for each in _HEADER.finditer("\n" + self.text))
        return [
            Section(header.end(), file, bool(header["plain"]))
            for header, file in headers
            if not file[0].isdigit() or has_known_type(file)
        ]

    def _past_decoration(self, start: int, end: int) -> tuple[int, str]:
        text, path = self.text, ""
        if label := _LABEL.match(text, start, end):
            start = label.end()
        elif (grep := self._grep_prefix(start, end)) is not None:
            start, path = grep.end(), grep["path"]
        elif (number := _CONTEXT_NUMBER.match(text, start, end)) and self._is_numbered:
            start = number.end()
        signs = ("+", "-", " ") if start > self._first_hunk else ()
        return start + text.startswith(signs, start, end), path

    def _grep_prefix(self, start: int, end: int) -> re.Match[str] | None:
        for form in _GREP_PATH, _GREP_CONTEXT:
            if (prefix := form.match(self.text, start, end)) and _is_a_path(prefix["path"]):
                return prefix
        return None

    @cached_property
    def _is_numbered(self) -> bool:
        return bool(_NUMBERED_LINE.search(self.text))

    @cached_property
    def _first_hunk(self) -> int:
        hunk = ("@@ -" in self.text or " File: " in self.text) and _HUNK.search(self.text)
        return hunk.start() if hunk else len(self.text)


def undecorated(text: str) -> str:
    """With spaces for all that may be decoration. It is quicker than a `View`, and less sure."""
    return _DECORATION.sub(lambda found: " " * len(found[0]), text)


def _is_a_path(word: str) -> bool:
    return has_known_type(word) or ("/" in word and not word.startswith("//"))
