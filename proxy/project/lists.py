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
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.config import Privacy
from proxy.git import Checkout, project_root, projects_checkouts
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
        at = found.index
        return None if at is None else (bool(found.include), self._patterns[at][0])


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


# Where private files may be, by the settings and the project.
PROJECTS_LIST = ".aiignore"
SETTING = "privacy.private_files"
_ABSOLUTE = re.compile(r"!?(/|~[/\\]|[A-Za-z]:[/\\])")
_WILD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Scope:
    privacy: Privacy
    folder: Path | None  # where OpenCode works; `serve` has none

    @cached_property
    def _checkouts(self) -> list[Checkout]:
        return projects_checkouts(self.folder.resolve()) if self.folder else []

    @cached_property
    def root(self) -> Path | None:
        return self.folder and project_root(self.folder.resolve())

    @cached_property
    def roots(self) -> list[str]:
        """A list or a file that git does not track may be in the main worktree alone."""
        main = [each.main for each in self._checkouts[:1] if each.is_on_record]
        return list(dict.fromkeys(each.as_posix() for each in (self.root, *main) if each))

    def brought_here(self, family: Family) -> Family:
        """The main worktree's lists, at the same places in this one."""
        return {
            self.roots[0] + folder.removeprefix(main): patterns
            for main in self.roots[1:]
            for folder, patterns in family.items()
            if f"{folder}/".startswith(f"{main}/")
        }

    def worktrees(self) -> list[str]:
        with_others = (c for c in self._checkouts[:1] if (c.common_folder / "worktrees").is_dir())
        return [tree.as_posix() for each in with_others for tree in each.worktrees()]

    @cached_property
    def list_names(self) -> list[str]:
        """Those that any folder of the project may have."""
        bare = (name for name in self.privacy.ignore_files if not re.search(r"[/\\]", name))
        return list(dict.fromkeys([PROJECTS_LIST, *bare])) if self.root else []

    @cached_property
    def folders_above(self) -> list[str]:
        """Within a repository that this one lies in."""
        if not (self.root and self._checkouts):
            return []
        outermost = self._checkouts[-1].root
        return [each.as_posix() for each in self.root.parents if each.is_relative_to(outermost)]

    @cached_property
    def named_lists(self) -> list[tuple[str, bool]]:
        """Those that the settings give with a path, and whether each must exist."""
        named = [Path(n).expanduser() for n in self.privacy.ignore_files if re.search(r"[/\\]", n)]
        start = self.root or Path()
        whole = ((start / name, name.is_absolute()) for name in named)
        return [(path.as_posix(), must_exist) for path, must_exist in whole if path.is_absolute()]

    def families_of(self, patterns: PatternList) -> list[Family]:
        """Of a list that is the user's own. `/a` may start at the disk's root or the project's."""
        absolute = PatternList(patterns.source, tuple(map(_from_the_disks_root, patterns.lines)))
        families = [{"": absolute}, *({root: patterns} for root in self.roots)]
        return [family for family in families if all(family.values())]

    def repositories(self, places: list[str]) -> list[str]:
        """The project. Under `serve`, that is whichever one a private place lies in."""
        found = (each for place in places for each in projects_checkouts(Path(place))[:1])
        return self.roots[:1] or list(dict.fromkeys(each.root.as_posix() for each in found))


def is_absolute(pattern: str) -> bool:
    return bool(_ABSOLUTE.match(pattern.strip()))


def _from_the_disks_root(line: str) -> str:
    """With the links in its fixed part followed, as they are in each path that is judged."""
    if not is_absolute(line):
        return ""
    sign, path = re.findall(r"(!?)(.*)", line.strip().replace("\\", "/"))[0]
    parts = Path(path).expanduser().parts
    fixed = list(takewhile(lambda part: not _WILD.search(part), parts))
    if len(fixed) < 2:  # `/*.csv` means the project's
        return ""
    whole = Path(*fixed).resolve().joinpath(*parts[len(fixed) :]).as_posix()
    return f"{sign}/{whole.lstrip('/')}{'/' * path.endswith('/')}"


def places_in(family: Family) -> Iterator[str]:
    """The deepest folder or file that holds all that each absolute pattern matches."""
    for line in family[""].lines if "" in family else ():
        if line.startswith("/"):
            parts = takewhile(lambda part: not _WILD.search(part), line.split("/")[1:])
            place = "/".join(parts).rstrip("/")
            yield place if re.match("[A-Za-z]:", place) else f"/{place}"
