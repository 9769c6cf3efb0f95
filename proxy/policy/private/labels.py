"""The lines that a tool itself says are a file's: under its name, or behind it.

These need no index. So they cover short lines, a file's past in git, and a file past the limits.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, dropwhile, pairwise, takewhile

from proxy.policy.views import COLOUR, Line, Section, View

_OPENS_A_FILE = re.compile(r"<type>file|<content>|\+\+\+ |$")
_REST_OF_A_LINE = re.compile(r"[^\r\n]+")
_ENDS_A_DIFF = re.compile(r"diff -|commit [0-9a-f]{4}|[0-9a-f]{7,40} |\[[A-Z][a-z]+[\w ]*\]: |\Z")
_WITHIN_A_FILE = re.compile(r"@@|--$")


def find(
    text: str, name_of: Callable[[str], str | None], *, needs_numbers: bool
) -> Iterator[tuple[int, int, str]]:
    """Each stretch with its file's name. `name_of` gives none for a path that is not private."""
    colours = list(COLOUR.finditer(text))
    taken_out = list(accumulate((len(each[0]) for each in colours), initial=0))
    places = [each.start() - before for each, before in zip(colours, taken_out, strict=False)]
    for start, end, name in _in_plain(COLOUR.sub("", text), name_of, needs_numbers):
        start += taken_out[bisect_right(places, start)]
        yield start, end + taken_out[bisect_right(places, end)], name


def _in_plain(
    text: str, name_of: Callable[[str], str | None], needs_numbers: bool
) -> Iterator[tuple[int, int, str]]:
    view = View(text)
    for section, following in pairwise([*view.sections, Section(len(text) + 2, "", False)]):
        if (name := name_of(section.file)) and (lines := _lines_under(view, section, following)):
            yield lines[0].start, lines[-1].start + len(lines[-1].text), name
    for prefix in view.paths_before_lines():
        is_sure = not needs_numbers or prefix[0][-2].isdigit()
        line = _REST_OF_A_LINE.match(text, prefix.end())
        if is_sure and line and (name := name_of(prefix["path"])):
            yield line.start(), line.end(), name


def _lines_under(view: View, section: Section, following: Section) -> list[Line]:
    def is_of_the_file(line: Line) -> bool:
        is_the_rest_of_one = view.text[line.outer_start - 1] != "\n"
        is_decorated = line.start > line.outer_start or is_the_rest_of_one
        return section.is_plain or is_decorated or bool(_WITHIN_A_FILE.match(line.text))

    def is_a_preamble(line: Line) -> bool:
        return not is_of_the_file(line) and bool(_OPENS_A_FILE.match(line.text))

    start = view.text.find("\n", section.start - 1) + 1 or len(view.text)
    lines = takewhile(lambda line: line.outer_end < following.start, view.lines(start))
    body = list(dropwhile(is_a_preamble, lines))
    if body and body[0].text.startswith("@@"):  # whose lines have no sign under `--word-diff`
        return list(
            takewhile(lambda line: not _ENDS_A_DIFF.match(view.text, line.outer_start), body)
        )
    return list(takewhile(is_of_the_file, body))
