"""Files whose own name is all that says what is in them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from proxy.commands import paths
from proxy.commands.file_types import Syntax, syntax_of
from proxy.commands.output import Line, Output
from proxy.policy.secrets.assignments import LineReader, Value
from proxy.policy.secrets.names import NameKind, classify
from proxy.policy.secrets.spans import Span
from proxy.policy.secrets.values import Place

CUE = r"^[^\s:]*(?:pass|netrc|key|secret|token|cookie|userlist)[^\s:]*[:-]"  # in grep's output

_TELLING = (NameKind.PASSWORD, NameKind.CREDENTIAL, NameKind.GENERIC)
_ONE_WORD = re.compile(r"^(?!<\W?[a-z]+>|```)([^\s=]{4,4096}+={0,2})\s*$")
_LAYOUTS = {
    r"\.?pgpass(\.conf)?": re.compile(r"^(?!#)(?:(?:[^:\\]|\\.)*+:){2,4}(.+?)\s*$"),
    r"[._]netrc|\.authinfo": re.compile(r"""(?:^|\s)password\s+"?((?<=")[^"]+|\S+)"""),
    r"\.?htpasswd.*": re.compile(r"^[^:#\s]+:(\S+)"),
    r"userlist\.txt": re.compile(r'^"[^"]+" +"(.+?)"'),
    r".*\.(key|secret|token|pass|pwd)|\.erlang\.cookie": _ONE_WORD,
}


@lru_cache(1024)
def layout_of(path: str) -> re.Pattern[str] | None:
    """A pattern whose group is the secret in a line of this file."""
    *folders, name = paths.normalised(path.lower()).split("/")
    for names, layout in _LAYOUTS.items():
        if re.fullmatch(names, name):
            return layout
    if syntax_of(name) is not Syntax.UNKNOWN or "." in name.removesuffix(".txt").lstrip("."):
        return None
    is_telling = classify(name.removesuffix(".txt")) in _TELLING
    is_in_a_store = [each for each in folders if each != "**"][-1:] in (["secrets"], [".secrets"])
    return _ONE_WORD if is_telling or is_in_a_store else None


def find(output: Output) -> Iterator[Span]:
    for layout in set(filter(None, map(layout_of, output.files))):
        for line in output.lines():
            yield from _in_line(output, line, layout)
    for heading in output.headings:
        if its_layout := layout_of(output.paths_of(heading)[0]):
            for line in output.lines(heading.start, heading.end):
                yield from _in_line(output, line, its_layout)


def behind_its_path(reader: LineReader) -> Iterator[Span]:
    if reader.line.path and (layout := layout_of(reader.output.file_of(reader.line))):
        yield from _in_line(reader.output, reader.line, layout)


def _in_line(output: Output, line: Line, layout: re.Pattern[str]) -> Iterator[Span]:
    for found in layout.finditer(line.text):
        value = Value(found.start(1), found[1], Place.SETTING)
        # With no decoration to tell it by, a lone word may be a heading or a folder's entry.
        is_doubtful = layout is _ONE_WORD and found[1].endswith((":", "/"))
        yield from () if is_doubtful else LineReader(output, line).secret(NameKind.PASSWORD, value)
