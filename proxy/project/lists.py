"""Lists in gitignore's syntax, and what they say of a path.

Paths here are absolute, with forward slashes. A `!` line undoes only the lines of lists with its
own name, as among `.gitignore` files. So no list can loosen another kind, or the settings.
"""

import posixpath
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from proxy.reasons import UserError

_IGNORES_CASE = sys.platform in ("darwin", "win32")
_AS_ON_WINDOWS = re.compile(r"\\(?![ #!\[\]\\])")
_REMARK = re.compile(r"\s+#.*")
_UNFINISHED = re.compile(r"(?>\\.|[^\\\[]|\[[!^]?+\]?+[^\]]*\])*+.+")


class _Pattern(NamedTuple):
    number: int  # of its line
    regex: re.Pattern[str]
    is_private: bool
    only_folders: bool


def _comparable(text: str) -> str:
    """One spelling of a name, whatever the locale and however its accents are composed."""
    if not text.isascii():
        text = text.encode(errors="surrogateescape").decode(errors="replace")
        text = unicodedata.normalize("NFC", text)
    return text.lower() if _IGNORES_CASE else text


@dataclass(frozen=True)
class PatternList:
    source: str  # its file or its setting
    lines: tuple[str, ...]

    @cached_property
    def _patterns(self) -> list[_Pattern]:
        """The last first."""
        numbered = enumerate(self.lines, 1)
        return [self._read(n, each) for n, line in numbered for each in _readings(line)][::-1]

    def _read(self, number: int, line: str) -> _Pattern:
        from wcmatch import glob  # most users have no list

        path = re.sub(r"\*{3,}", "**", line.removeprefix("!"))
        if _UNFINISHED.fullmatch(path) or not path:
            raise UserError(f"line {number} of {self.source} is not a pattern: {line}")
        bare = path.rstrip("/")
        whole = bare.lstrip("/") if "/" in bare else f"**/{bare}"
        [regex], _ = glob.translate(whole, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
        return _Pattern(number, re.compile(regex), not line.startswith("!"), path.endswith("/"))

    def __bool__(self) -> bool:
        """Raises UserError."""
        return bool(self._patterns)

    def says(self, path: str, is_folder: bool) -> _Pattern | None:
        """Of that very path, from this list's folder, and not of what is above it."""
        path = _comparable(path)
        fitting = (each for each in self._patterns if is_folder or not each.only_folders)
        return next((each for each in fitting if each.regex.match(path)), None)


def _readings(line: str) -> Iterator[str]:
    """As git reads it, and as it was meant where git would match, and so protect, nothing."""
    line = _comparable(line.lstrip() if line.rstrip("\r").endswith("\\ ") else line.strip())
    if line and not line.startswith("#"):
        meant = re.sub(r"^(!?)\./", r"\1/", _AS_ON_WINDOWS.sub("/", line))
        as_it_is = meant if line.endswith("\\") else line
        yield from dict.fromkeys([as_it_is, meant, _REMARK.sub("", meant)])


Family = Mapping[str, PatternList]  # the lists of one name, by the folder that each speaks of


class Rule(NamedTuple):
    line: str  # with where it stands
    path: str  # the file or the outermost folder that it names


class Lists:
    def __init__(self, families: Iterable[Family], closed: Mapping[str, str]) -> None:
        """A `closed` folder is private as a whole, but for one within it that has no rule."""
        self.families, self.closed = list(families), closed
        self._of_folder = lru_cache(4096)(self._rule_for_a_folder)

    def __bool__(self) -> bool:
        return bool(self.families or self.closed)

    def rule_for(self, path: str, *, is_folder: bool) -> Rule | None:
        """What makes a path private. What is in a private folder is private."""
        inside = _comparable(f"{path}/")
        around = [each for each in self.closed if inside.startswith(_comparable(f"{each}/"))]
        if around and (line := self.closed[folder := max(around, key=len)]):
            return Rule(line, folder)
        if is_folder:
            return self._of_folder(path)
        return self._of_folder(posixpath.dirname(path)) or self._own_rule(path, False)

    def _rule_for_a_folder(self, path: str) -> Rule | None:
        above = posixpath.dirname(path)
        return None if above == path else self._of_folder(above) or self._own_rule(path, True)

    def _own_rule(self, path: str, is_folder: bool) -> Rule | None:
        line = next(filter(None, (_line_of(each, path, is_folder) for each in self.families)), None)
        return Rule(line, path) if line else None


def _line_of(family: Family, path: str, is_folder: bool) -> str | None:
    """The nearest list that has a word on it decides."""
    path = path if path.startswith("/") else f"/{path}"  # a drive is a folder at the top
    end = len(path)
    while (end := path.rfind("/", 0, end)) >= 0:
        patterns = family.get(path[:end]) or family.get(path[1:end] or "/")
        if patterns and (said := patterns.says(path[end + 1 :], is_folder)):
            line = patterns.lines[said.number - 1].strip()
            return f"{patterns.source}:{said.number}: {line}" if said.is_private else None
    return None


def is_looser(old: list[Family], new: list[Family]) -> bool:
    """Whether a line has gone or moved, or a `!` line has come."""
    before, after = _lines_of(old), _lines_of(new)
    known = set(before)
    return before != [each for each in after if each in known or each[1].startswith("!")]


def _lines_of(families: list[Family]) -> list[tuple[str, str]]:
    lists = {each.source: each.lines for family in families for each in family.values()}
    lines = ((source, line.strip()) for source in sorted(lists) for line in lists[source])
    return list(dict.fromkeys(each for each in lines if each[1][:1] not in ("", "#")))
