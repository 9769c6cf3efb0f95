"""Whether a path is private, by any name that it has: as given, through links, in any worktree."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from proxy.policy.private.known import PrivatePath
from proxy.private.lists import Lists
from proxy.private.scope import Scope
from proxy.reasons import printable

_LONGEST_PATH, _LONGEST_NAME, _DEEPEST = 4096, 200, 200


class PrivatePaths:
    def __init__(self, scope: Scope, lists: Lists) -> None:
        self._scope, self._lists = scope, lists
        self._by_identity: dict[tuple[int, int], str] = {}

    def note_links(self, files: Iterable[str]) -> None:
        """A private file that is a link makes its other names private."""
        for file in files:
            with suppress(OSError):
                if (facts := os.stat(file)).st_nlink > 1 or os.path.realpath(file) != file:
                    self._by_identity[facts.st_dev, facts.st_ino] = file

    def shown(self, path: str) -> str:
        name = path.removeprefix(f"{self._scope.roots[0]}/") if self._scope.roots else path
        return printable(name[-_LONGEST_NAME:], _LONGEST_NAME) or "a file that is gone"

    def at(self, given: str, folder: str = "") -> PrivatePath | None:
        paths = self._meant_by(given, folder) if len(given) <= _LONGEST_PATH else []
        return next(filter(None, map(self._at, paths)), None)

    def _at(self, path: str) -> PrivatePath | None:
        mode, names = 0, [_plain(path)]
        with suppress(OSError):
            mode = (facts := os.stat(path)).st_mode
            twin = self._by_identity.get((facts.st_dev, facts.st_ino))
            names += [twin] if twin and os.path.samefile(twin, path) else []
        names.append(_plain(os.path.realpath(path)))
        is_file, is_folder = stat.S_ISREG(mode), stat.S_ISDIR(mode)
        for name in self._with_twins(list(dict.fromkeys(names)), exists=bool(mode)):
            rule = name.count("/") < _DEEPEST and self._lists.rule_for(name, is_folder=is_folder)
            if rule:
                return PrivatePath(self.shown(name), self.shown(rule), is_file, is_folder)
        return None

    def _meant_by(self, given: str, folder: str) -> list[str]:
        """Git gives paths from the repository's root, wherever it is run."""
        given, scope = os.path.expanduser(given.replace("\0", "?")), self._scope
        starts = [os.fspath(each) for each in (folder, scope.folder, scope.root) if each] or [""]
        spellings = (given.replace("\\", "/"), given)
        joined = dict.fromkeys(os.path.join(start, each) for start in starts for each in spellings)
        paths = [path for path in joined if os.path.isabs(path) and "\0" not in path]
        return list(filter(os.path.lexists, paths))[:1] or paths[::-1]

    def _with_twins(self, paths: list[str], *, exists: bool) -> Iterator[str]:
        """What is in another worktree is judged as the same place in this one."""
        yield from paths
        for root in self._scope.roots[:1]:
            may_be_elsewhere = exists or not all(path.startswith(f"{root}/") for path in paths)
            for tree in self._scope.worktrees() if may_be_elsewhere else ():
                inside = (path for path in paths if path.startswith(f"{tree}/") and tree != root)
                yield from (root + path.removeprefix(tree) for path in inside)


def _plain(path: str) -> str:
    return os.path.normpath(path).replace(os.sep, "/")
