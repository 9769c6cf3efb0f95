"""Finds the places where a tool's output names a file, and the text that it shows under each name.

These need no knowledge of the files. So they cover short lines, and a file's past in git.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import orjson

from proxy.commands.paths import has_known_type
from proxy.text_search import end_of_line

COMMIT = r"(?:[0-9a-f]{7,40}:|HEAD[~^\d]{0,4}:)?"  # as `git grep` names one

# Each heading has the file's name in its group, and the lines that belong under it.
_NUMBERED = r"(?>(?:<type>file[^\n]*|<content>)?\n)*+(?P<text>(?>\d{1,7}[:|][^\n]*+(?:\n|\Z))++)"
_HUNKS = (
    r"(?:\+\+\+ [^\n]*\n)?(?P<text>@@(?s:.*?))"
    r"(?=^(?:diff -|commit [0-9a-f]{4}|[0-9a-f]{7,40} |\[[A-Z][a-z]+[\w ]*\]: )|\Z)"
)
_HEADINGS = {
    r"(?:\[Tool result\]: )?<path>([^\n<]{1,999})</path>": _NUMBERED,
    r"(?:\[Tool result\]: )?Read file ([^\n,]{1,999})[^\n]*": _NUMBERED,
    r'(?:\+\+\+ (?!/dev/null)|--- (?=[^\n]*\n\+\+\+ |"?a/))([^\n\t]{1,999})[^\n]*': _HUNKS,
    r"\*\*\* (?:Add|Update) File: ([^\n]{1,999})": r"(?P<text>(?>(?:[-+ ]|@@)[^\n]*+\n?)++)",
    r"([^\s:][^\n:]{0,999}+|[A-Za-z]:[^\n:]{1,999}+):(?=\n  Line \d)": (
        r"(?P<text>(?>  Line \d++:[^\n]*+\n*+)++)"
    ),
    r"([\w./~@][^\n:]{0,999}+)(?=\n(?:\d{1,7}[:-]| +\d+:\d+ ))": (
        r"(?P<text>(?>(?:\d++[:-]| +\d+:\d+ |--$)[^\n]*+\n?)++)"
    ),
    r"==> ([^\n]{1,999}) <==": r"(?P<text>(?s:.+))",
}
_HEADING = re.compile(f"\n(?:{'|'.join(_HEADINGS)})")
_BODIES = [re.compile(body, re.MULTILINE) for body in _HEADINGS.values()]
_FIRST_NUMBER = re.compile(r"(  Line )?\d+[:|-] ?")
_IN_A_DIFF = re.compile(r"^[abciow]/")

_BEFORE_A_LINE = re.compile(
    rf"""\n(?:\ *(?:-->|┌─|File(?=\ "))\ )?{COMMIT}
    (?P<file>(?:[A-Za-z]:)?[^\s:][^\n:\0]{{0,300}}?)
    (?: (?P<number>:\d{{1,7}}:|(?<=[a-z])-\d{{1,7}}-(?!\d\d\b|[\w.-]*+[/\\])
                  |\(\d+(?:,\d+)*\)\ ?:|,\ line\ \d+)
      | :(?!//) | \0 )""",
    re.VERBOSE,
)
_BEFORE_CONTEXT = re.compile(r"\n([^\s:]{0,300}?\.[A-Za-z][\w.]{0,20}+)-(?![\w.-]*+[/\\]|\d+-)")
# A compiler quotes the source below its message: behind a gutter, indented, or after a number.
_WITH_A_QUOTATION = re.compile(
    r"[^\r\n]*+(?>\r?\n(?:[ \t]*+\d*+ *+[|│]|[ \t]++(?!File \"|at )|\r?\n\d++ )[^\r\n]*+)*+"
)
_MAY_BE_A_PATH = re.compile(r"(?![-+*#]+\s)[^(=\"']*[/\\.][\w-]+").fullmatch
_TAG = re.compile(
    r'<([\w-]{1,40})\s[^<>\n]{0,200}?\b(?:file|path|name)="([^"\n]{1,999})"[^<>]*(?<!/)>'
)

_OPENS_JSON = re.compile(r'^\s*+(?:\[\s*+)?\{\s*+"', re.MULTILINE)
_JSON_TOKEN = re.compile(r'("(?>[^"\\\n]++|\\.)*+")(\s*+:)?|[][{}]')
_PATH_KEY = re.compile(r'"(?:\w*?(?:path|file|file_?name)|uri|name|source)"', re.IGNORECASE)


class Label(NamedTuple):
    """A file's name, and the stretch of text that is shown under it."""

    file: str
    start: int
    end: int
    outer_start: int  # these two take in the name, and the end of the last line
    outer_end: int
    is_from_the_root: bool = False  # of the repository, as in git's diffs
    is_sure: bool = True  # or else a person may have typed it, as in `notes.md: leave this alone`


def headings(text: str) -> Iterator[Label]:
    """Names on a line of their own."""
    named = ((each, each[each.lastindex or 0]) for each in _HEADING.finditer(f"\n{text}"))
    found = [each for each, name in named if not name[0].isdigit() or has_known_type(name)]
    for heading, following in pairwise([*found, None]):
        assert heading and heading.lastindex
        file, layout = _unquoted(heading[heading.lastindex]), _BODIES[heading.lastindex - 1]
        is_a_diff = layout.pattern == _HUNKS
        is_renamed = is_a_diff and following and following.start() == heading.end()
        limit = following.start() if following and not is_renamed else len(text)
        if body := layout.match(text, heading.end(), limit):
            number = None if "==>" in heading[0] else _FIRST_NUMBER.match(body["text"])
            start = body.start("text") + (number.end() if number else 0)
            end = max(start, body.start("text") + len(body["text"].rstrip()))
            file = _IN_A_DIFF.sub("", file) if is_a_diff else file
            yield Label(file, start, end, heading.start(), body.end(), is_a_diff)


def prefixes(text: str) -> Iterator[Label]:
    """Names at the start of a line, as searches and compilers give them."""
    for prefix in _BEFORE_A_LINE.finditer(f"\n{text}"):
        file, start = _unquoted(prefix["file"]), prefix.end() - 1
        if prefix["number"] or _MAY_BE_A_PATH(file):
            end = end_of_line(text, start)
            if prefix["number"] and (quoting := _WITH_A_QUOTATION.match(text, start)):
                end = quoting.end()
            yield Label(file, start, end, prefix.start(), end + 1, is_sure=bool(prefix["number"]))
    for prefix in _BEFORE_CONTEXT.finditer(f"\n{text}"):
        end = end_of_line(text, start := prefix.end() - 1)
        yield Label(prefix[1], start, end, prefix.start(), end + 1, is_sure=False)


def lines_around(text: str, matches: list[Label]) -> Iterator[Label]:
    """What a search shows before and after its matches has only a dash after the name."""
    files = {text[each.outer_start : each.start].partition(":")[0]: each.file for each in matches}
    names = "|".join(map(re.escape, files))
    for line in re.finditer(rf"^({names})-(?![\w.-]*+[/\\])", text, re.M) if files else ():
        end = end_of_line(text, line.end())
        yield Label(files[line[1]], line.end(), end, line.start(), end + 1)


def tags(text: str) -> Iterator[Label]:
    """As in `<diagnostics file="a.py">`."""
    position = 0
    while tag := _TAG.search(text, position):
        position = tag.end()
        if _MAY_BE_A_PATH(tag[2]):
            closing = text.find(f"</{tag[1]}>", position)
            start, position = position, len(text) if closing < 0 else closing
            yield Label(tag[2], start, position, start, position)


@dataclass
class _Bracket:
    start: int
    key: str  # under which it stands
    file: str = ""
    named_at: tuple[int, int] | None = None


def in_json(text: str) -> Iterator[Label]:
    """A value whose key is a path, and an object that has one in a field such as `file`."""
    if not (opening := "{" in text and _OPENS_JSON.search(text)):
        return
    brackets: list[_Bracket] = []
    key, key_start = "", 0
    for token in _JSON_TOKEN.finditer(text, opening.start()):
        named = _decoded(key) if "." in key or "/" in key else ""
        if token[0] in "[{":
            brackets.append(_Bracket(token.end(), key, named if _MAY_BE_A_PATH(named) else ""))
        elif token[0] in "]}":
            yield from _under(brackets.pop(), token.start()) if brackets else ()
        elif not token[2] and _MAY_BE_A_PATH(named):
            yield from _under(_Bracket(token.start() + 1, key, named), token.end() - 1)
        elif not token[2]:
            # ripgrep wraps each path once more, as `"path": {"text": ...}`.
            is_wrapped = key == '"text"' and len(brackets) > 1
            has_a_path = _PATH_KEY.fullmatch(brackets[-1].key if is_wrapped else key)
            if brackets and has_a_path and _MAY_BE_A_PATH(file := _decoded(token[1])):
                holder = brackets[-1 - is_wrapped]
                if not holder.file or file.endswith(holder.file):
                    name_start = holder.start if is_wrapped else key_start
                    holder.file, holder.named_at = file, (name_start, token.end())
        key, key_start = token[1] if token[2] else "", token.start()
    for cut_short in brackets:
        yield from _under(cut_short, len(text))


def _under(bracket: _Bracket, end: int) -> Iterator[Label]:
    before, after = bracket.named_at or (end, end)
    for start, stop in ((bracket.start, before), (after, end)) if bracket.file else ():
        if stop > start:
            yield Label(bracket.file, start, stop, start, stop)


def _decoded(json_string: str) -> str:
    with suppress(ValueError):
        return str(orjson.loads(json_string)) if len(json_string) < 1000 else ""
    return ""


def _unquoted(name: str) -> str:
    """Git puts a name with an unusual character in quotes, and gives its bytes in octal."""
    if not (len(name) > 2 and name[0] == name[-1] == '"'):
        return name
    if not re.search(r"\\[0-3][0-7]{2}|\\\"", name):
        return name[1:-1]
    with suppress(ValueError):
        return codecs.escape_decode(name[1:-1].encode())[0].decode(errors="replace")
    return name
