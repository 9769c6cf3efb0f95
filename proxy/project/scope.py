"""Where private files may be, by the settings and the project."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from proxy.config import Privacy
from proxy.git import Checkout, checkouts_around, is_same, project_root
from proxy.project.lists import Family, PatternList

PROJECTS_LIST = ".aiignore"
SETTING = "privacy.private_files"
_ABSOLUTE = re.compile(r"!?(/|~[/\\]|[A-Za-z]:[/\\])")
_WILD = re.compile(r"[*?\[]")


def _checkouts(folder: Path) -> list[Checkout]:
    """Dotfiles make no project of all that is below them."""
    return [each for each in checkouts_around(folder) if not is_same(each.root, Path.home())]


@dataclass(frozen=True)
class Scope:
    privacy: Privacy
    folder: Path | None  # where OpenCode works; `serve` has none

    @cached_property
    def _checkouts(self) -> list[Checkout]:
        return _checkouts(self.folder.resolve()) if self.folder else []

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
        with_others = (
            c for c in self._checkouts[:1] if os.path.isdir(f"{c.common_folder}/worktrees")
        )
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
        return [
            ((start / n).as_posix(), n.is_absolute()) for n in named if (start / n).is_absolute()
        ]

    def families_of(self, patterns: PatternList) -> list[Family]:
        """Of a list that is the user's own. `/a` may start at the disk's root or the project's."""
        absolute = PatternList(patterns.source, tuple(map(_from_the_disks_root, patterns.lines)))
        families = [{"": absolute}, *({root: patterns} for root in self.roots)]
        return [family for family in families if all(family.values())]

    def repositories(self, places: list[str]) -> list[str]:
        """The project. Under `serve`, that is whichever one a private place lies in."""
        found = (each for place in places for each in _checkouts(Path(place))[:1])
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
