"""What the state folder knows of each project: where it is, and what its runs have reached.

All else is kept under a hash of a project's path, so only this can say which lie below a folder.
"""

import json
import os
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from proxy.files import write_whole
from proxy.git import project_folder, project_key, projects_checkouts
from proxy.project.scan import MAX_FOLDERS, is_fetched


class Register:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "projects"

    def file_of(self, project: Path) -> Path:
        return self._folder / project_key(project)

    def reached_from(self, project: Path) -> list[str]:
        return _folders_in(self.file_of(project))[1:]

    def note(self, project: Path, reached: list[str]) -> None:
        if _folders_in(file := self.file_of(project)) != (folders := [str(project), *reached]):
            with suppress(OSError):  # as in a read-only container
                write_whole(file, json.dumps(folders).encode())

    def all(self) -> list[Path]:
        return sorted(Path(p) for file in self._folder.glob("*") for p in _folders_in(file)[:1])

    def below(self, top: Path) -> set[Path]:
        """Each folder that may have been a project there. Earlier releases registered none."""
        known, found = self.all(), {top}
        trees = {top, *(tree for each in projects_checkouts(top)[:1] for tree in each.worktrees())}
        for place, folders, _ in islice(chain.from_iterable(map(os.walk, trees)), MAX_FOLDERS):
            found.add(Path(place))
            folders[:] = [name for name in folders if name != ".git" and not is_fetched(name)]
        return found | {each for each in known if project_folder(each).is_relative_to(top)}


def _folders_in(file: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return list(json.loads(file.read_bytes()))
    return []
