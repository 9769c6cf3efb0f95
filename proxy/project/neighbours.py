"""The other projects whose files a run may reach. Each file is under its own project's rules.

Those that the settings name are known from the start, and any other once a call reaches into it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from proxy.config import Config
from proxy.git import entries_for, is_within, projects_checkouts
from proxy.project.scope import Others, Scope, read_list
from proxy.projects import ROUTING, bound, stricter

_DEPTH, _MAX_BELOW = 3, 2000  # of the folders in which projects are sought


class Neighbours:
    def __init__(self, config: Config, folder: Path | None, reached: Iterable[str] = ()) -> None:
        """`reached` are the folders that earlier runs have come upon. Raises UserError."""
        self._config, self._scope = config, Scope(config.privacy, folder)
        self._closed: dict[str, str] = {}
        self._listed: dict[str, tuple[str, ...]] = {}
        self._judged: set[Path] = set()
        self.reached = list(filter(os.path.isdir, reached))
        self.patterns: list[str] = []  # for secrets, of the projects that are within reach
        for entry in (Path(name).resolve() for name in config.projects) if folder else ():
            is_below = bool(folder and is_within(entry, folder))
            for place in (entry, *_projects_below(entry)):
                self._judge(place, is_reached=is_below)
                for checkout in projects_checkouts(place)[:1]:
                    for tree in checkout.worktrees():
                        self._judge(tree / place.relative_to(checkout.root), is_reached=is_below)
        self.reach(list(self.reached))

    @property
    def others(self) -> Others:
        return Others(dict(self._closed), dict(self._listed))

    def reach(self, places: Iterable[str], searched: Iterable[str] = ()) -> None:
        """A call names these, or reads all that is below those. Raises UserError."""
        below = (each for top in self._outside(searched) for each in (top, *_projects_below(top)))
        around = (each for place in self._outside(places) for each in (*place.parents[::-1], place))
        for folder in dict.fromkeys([*around, *below]):
            before = self.others, len(self.patterns)
            self._judge(folder, is_reached=True)
            if before != (self.others, len(self.patterns)) and str(folder) not in self.reached:
                self.reached.append(str(folder))

    def _outside(self, places: Iterable[str]) -> Iterator[Path]:
        whole = (Path(os.path.realpath(place)) for place in places)
        return (each for each in whole if not any(map(each.is_relative_to, self._scope.roots)))

    def _judge(self, folder: Path, *, is_reached: bool) -> None:
        if not os.path.isdir(folder):
            return
        place, general = folder.as_posix(), self._config.general
        may_be_a_project = any(self._outside([place])) and not Path.home().is_relative_to(folder)
        if may_be_a_project and any(read_list(f"{place}/{n}") for n in self._scope.list_names):
            self._listed.setdefault(place, ())
        if not general.projects or (folder in self._judged and not is_reached):
            return
        self._judged.add(folder)
        theirs = bound(general, entries_for(general, folder))
        if not (theirs.entries or (folder / ".git").exists()):
            return
        changes = {} if theirs.entries == self._config.entries else stricter(self._config, theirs)
        rule = self._closed_by(theirs, changes)
        parents = (each.as_posix() for each in folder.parents)
        above = (self._closed[each] for each in parents if each in self._closed)
        if bool(rule) != bool(next(above, "")):
            self._closed[place] = rule
        own = self._config.privacy.private_files
        if added := changes.get("privacy.private_files", [])[len(own) :]:
            self._listed[place] = tuple(added)
        added = changes.get("secrets.patterns", ()) if is_reached else ()
        self.patterns += (each for each in added if each not in self.patterns)

    def _closed_by(self, theirs: Config, changes: Iterable[str]) -> str:
        """The setting that keeps that project from a route which this run may use."""
        settings = [name for name in changes if name.startswith(ROUTING)]
        if self._config.privacy.local_only:
            settings = [name for name in settings if not re.match(r"openrouter\.", name)]
        entry = "".join(f'projects."{name}".' for name in theirs.entries[-1:])
        return "".join(entry + name for name in settings[:1])


def _projects_below(top: Path) -> Iterator[Path]:
    """The repositories in it, and the folders that have a hidden file named like a list."""
    for place, folders, files in islice(os.walk(top), _MAX_BELOW):
        is_a_repository = ".git" in (*folders, *files)
        if is_a_repository or any(re.match(r"\.\w+(ignore|exclude)$", name) for name in files):
            yield Path(place)
        goes_on = not is_a_repository and len(Path(place).relative_to(top).parts) < _DEPTH
        folders[:] = [name for name in folders if goes_on and not name.startswith(".")]
