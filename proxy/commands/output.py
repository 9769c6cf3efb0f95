"""A result's plain text: its lines without their decoration, and the file that each is shown under.

Every position is one in `Output.text`, which has no colours. `replaced` maps them back.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from proxy.commands import labels, paths
from proxy.commands.effects import SHOWING, Effects
from proxy.commands.labels import Label
from proxy.commands.paths import has_known_type

LONGEST_LINE = 16_384  # a longer one is read in stretches
REST_OF_AN_ESCAPE = "\x01"
_LOOK_BACK = 1024  # from the middle of a long line

# A terminal's control sequences, as they are or inside a string of JSON.
_COLOUR = re.compile(
    r"(?:\x1b|\\u001[bB])(?:\[[0-9;:?]*+[A-Za-z]|\(B|\]8;[^\x1b\a\n]*+(?:\a|\x1b\\))"
)
_JSON_ESCAPE = re.compile(r"\\++(?:([nrt])|u([0-9a-fA-F]{4}))")
_IN_A_STRING = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\"": '"', r"\'": "'", "\\\\": "\\"}

_GREP_PATH = re.compile(
    labels.COMMIT
    + r"(?P<path>(?:[A-Za-z]:)?[\w.@~+/\\()\[\]$-]{1,300}?)(?::\d{1,7}:|-\d{1,7}-|:(?!//))"
)
_GREP_CONTEXT = re.compile(r"(?P<path>[\w.@~+/\\-]{1,300}?\.\w{1,10})-(?=[ \t]|[A-Z_]{3})")
_NUMBERING = re.compile(
    r"""\ {0,8}\d{1,7}(?:[:|]\ ?|\t|→)                              # read, grep -n, cat -n
      | \ \ Line\ \d{1,7}:\ ?                                       # OpenCode's grep
      | \^?[0-9a-f]{7,40}\ (?:\S{1,300}\ +)?\([^\n]{0,120}?\ \d{1,7}\)\ ?  # git blame
      | [a-z][\w.-]{0,60}[-_]\d{1,3}\ {1,40}\|\                     # docker compose logs
      | [<>]\                                                       # diff, or a quotation
    """,
    re.VERBOSE,
)
_DECORATION = re.compile(
    rf"^(?:{_NUMBERING.pattern}|\d{{1,7}}-|(?=[^\s:]{{0,300}}[./])(?:{_GREP_PATH.pattern}))",
    re.VERBOSE | re.MULTILINE,
)
_CONTEXT_NUMBER = re.compile(r"\d{1,7}- ?")
_NUMBERED_LINE = re.compile(r"\n\d{1,7}:")
_HUNK = re.compile(r"@@ -\d|\*\*\* (?:Add|Update) File: ")


class Line(NamedTuple):
    text: str  # without its decoration or its line end
    start: int  # of that text
    outer_start: int
    outer_end: int  # where the next line starts
    path: str = ""  # if the decoration has one

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())


class Output:
    """It reads only the lines that it is asked for."""

    def __init__(self, original: str, file: str = "", call: Effects | None = None) -> None:
        """It is the text of `file`, or the result of `call`, if either is known."""
        self.original, self.text = original, without_colours(original)
        self._call = call
        # Each that it may show with no name, and the one that all of it is from
        self.files = call.paths(*SHOWING) if call else [file] * bool(file)
        is_of_one = call and len(call.printed) == 1 and call.prints_only_files
        self.file = call.printed[0] if call and is_of_one else file

    def replaced(self, changes: Iterable[tuple[int, int, str]]) -> str:
        """The original, with another text in place of each stretch. They must be in order."""
        colours = list(_COLOUR.finditer(self.original)) if self.text != self.original else []
        taken_out = list(accumulate((len(each[0]) for each in colours), initial=0))
        places = [each.start() - before for each, before in zip(colours, taken_out, strict=False)]
        pieces, position = [], 0
        for start, end, new in changes:
            until = start + taken_out[bisect_right(places, start)]
            pieces += [self.original[position:until], new]
            position = max(position, end + taken_out[bisect_left(places, end)])
        return "".join([*pieces, self.original[position:]])

    # Files

    @cached_property
    def headings(self) -> list[Label]:
        return list(labels.headings(self.text))

    @cached_property
    def _prefixes(self) -> list[Label]:
        return list(labels.prefixes(self.text))

    @cached_property
    def labels(self) -> list[Label]:
        """A file's own text may name others in JSON or in a tag, and then shows nothing of them."""
        found = [*self.headings, *self._prefixes]
        if not has_known_type(self.file):
            structured = (*labels.tags(self.text), *labels.in_json(self.text))
            found += (each for each in structured if not self.file_of(self.line_at(each.start)))
        return found

    def paths_of(self, label: Label) -> list[str]:
        """Each that it may mean, from the client's folder, the likeliest first."""
        folders = self._call.folders if self._call else ["."]
        starts = [paths.ROOT, *folders] if label.is_from_the_root else folders
        file = paths.from_url(label.file)
        return [paths.joined(start, file).removeprefix("./") for start in starts]

    def shown_under(self, name_of: Callable[[list[str]], str | None]) -> list[Label]:
        """The stretches of those files to which `name_of` gives a name, in order and renamed."""
        by_file = {each.file: each for each in self.labels}
        names = {file: name_of(self.paths_of(label)) for file, label in by_file.items()}
        matches = [each for each in self._prefixes if names[each.file]]
        found = (*self.labels, *labels.lines_around(self.text, matches))
        named = (each._replace(file=name) for each in found if (name := names[each.file]))
        return sorted(named, key=lambda each: each.start)

    def file_of(self, line: Line) -> str:
        if line.path:
            label = Label(line.path, line.start, line.outer_end, line.outer_start, line.outer_end)
            return self.paths_of(label)[0]
        if self.file:
            return self.file
        count = bisect_right(self.headings, line.outer_end - 1, key=lambda each: each.start)
        heading = self.headings[count - 1] if count else None
        return self.paths_of(heading)[0] if heading and line.outer_start < heading.end else ""

    # Lines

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

    def _past_decoration(self, start: int, end: int) -> tuple[int, str]:
        text, path = self.text, ""
        if numbering := _NUMBERING.match(text, start, end):
            start = numbering.end()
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
        hunk = ("@@ -" in self.text or "***" in self.text) and _HUNK.search(self.text)
        return hunk.start() if hunk else len(self.text)


class StringsOfALine:
    """Files inside strings, as in JSON and logs: `"A=1\\nB=2"`. Each string starts a line."""

    def __init__(self, line: str) -> None:
        quote = '"' if '"' in line else "'"
        self._shortened: list[int] = []  # the places in `text` that stand for two characters
        self.text = re.sub(rf"""\\[nrt"'\\]|{quote}""", self._meaning, line)

    def _meaning(self, found: re.Match[str]) -> str:
        if len(found[0]) == 2:
            self._shortened.append(found.start() - len(self._shortened))
        return _IN_A_STRING.get(found[0], "\n")

    def in_the_line(self, position: int) -> int:
        return position + bisect_left(self._shortened, position)


def without_colours(text: str) -> str:
    may_have_some = "\x1b" in text or ("\\" in text and "\\u001" in text)
    return _COLOUR.sub("", text) if may_have_some else text


def unescaped(text: str) -> str:
    """With what JSON's escapes mean in their place. Every position holds."""

    def meant(escape: re.Match[str]) -> str:
        if escape[2]:
            return chr(int(escape[2], 16)).ljust(len(escape[0]), REST_OF_AN_ESCAPE)
        return ("\n" if escape[1] == "n" else "").ljust(len(escape[0]))

    return _JSON_ESCAPE.sub(meant, text) if "\\" in text else text


def undecorated(text: str) -> str:
    """With spaces for all that may be decoration. It is quicker than lines, and less sure."""
    return _DECORATION.sub(lambda found: " " * len(found[0]), text)


def _is_a_path(word: str) -> bool:
    return has_known_type(word) or ("/" in word and not word.startswith("//"))
