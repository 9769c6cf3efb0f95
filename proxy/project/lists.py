"""Lists in gitignore's syntax, and what they say of a path.

Paths here are absolute, with forward slashes. A `!` line undoes only the lines of lists with its
own name, as among `.gitignore` files. So no list can loosen another kind, or the settings.
"""

import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from proxy.reasons import UserError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_IGNORES_CASE = sys.platform in ("darwin", "win32")
_AS_ON_WINDOWS = re.compile(r"\\(?![ #!\[\]\\])")  # any other escape would be a needless one
_REMARK = re.compile(r"\s+#.*")


@dataclass(frozen=True)
class PatternList:
    source: str  # its file or its setting
    lines: tuple[str, ...]

    @cached_property
    def _patterns(self) -> list[tuple[int, str]]:
        numbered = enumerate(self.lines, 1)
        return [(number, each) for number, line in numbered for each in _patterns_in(line)]

    @cached_property
    def _spec(self) -> "GitIgnoreSpec":
        from pathspec import GitIgnoreSpec  # most users have no list

        for number, pattern in self._patterns:
            try:
                is_sound = GitIgnoreSpec.from_lines([pattern], backend="simple").patterns[0].regex
            except (ValueError, re.error):
                is_sound = None
            if not is_sound:
                raise UserError(f"line {number} of {self.source} is not a pattern: {pattern}")
        return GitIgnoreSpec.from_lines([each for _, each in self._patterns], backend="simple")

    def __bool__(self) -> bool:
        """Raises UserError."""
        return bool(self._patterns and self._spec)

    def says(self, path: str) -> tuple[bool, int] | None:
        """Whether a path below its folder is private, and by which line."""
        found = self._spec.check_file(path.lower() if _IGNORES_CASE else path)
        return (
            None if found.index is None else (bool(found.include), self._patterns[found.index][0])
        )


def _patterns_in(line: str) -> Iterator[str]:
    """Git would match nothing with a line as people often type it, and so protect nothing."""
    line = line.lstrip() if line.endswith("\\ ") else line.strip()
    if line and not line.startswith("#"):
        line = re.sub(r"^(!?)\./", r"\1/", _AS_ON_WINDOWS.sub("/", line))
        for pattern in dict.fromkeys([line, _REMARK.sub("", line)]):
            pattern += "/*" if pattern.endswith("/**") else ""  # which is not the folder itself
            yield pattern.lower() if _IGNORES_CASE else pattern


Family = Mapping[str, PatternList]  # the lists of one name, by the folder that each speaks of


class Lists:
    def __init__(self, families: Iterable[Family]) -> None:
        self.families = list(families)
        self._of_folder = lru_cache(4096)(self._rule_for_a_folder)

    def __bool__(self) -> bool:
        return bool(self.families)

    def rule_for(self, path: str, *, is_folder: bool) -> str | None:
        """The line that makes a path private. What is in a private folder is private."""
        if is_folder:
            return self._of_folder(path)
        return self._of_folder(posixpath.dirname(path)) or self._own_rule(path, "")

    def _rule_for_a_folder(self, path: str) -> str | None:
        above = posixpath.dirname(path)
        return None if above == path else self._of_folder(above) or self._own_rule(path, "/")

    def _own_rule(self, path: str, ending: str) -> str | None:
        return next(filter(None, (_rule_of(each, path, ending) for each in self.families)), None)


def _rule_of(family: Family, path: str, ending: str) -> str | None:
    """The nearest list that has a word on it decides."""
    path = path if path.startswith("/") else f"/{path}"  # a drive is a folder at the top
    end = len(path)
    while (end := path.rfind("/", 0, end)) >= 0:
        patterns = family.get(path[:end]) or family.get(path[1:end] or "/")
        if patterns and (said := patterns.says(path[end + 1 :] + ending)):
            is_private, number = said
            line = patterns.lines[number - 1].strip()
            return f"{patterns.source}:{number}: {line}" if is_private else None
    return None
