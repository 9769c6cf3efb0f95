"""Whether a path is private, by any name that it has: as given, through links, in any worktree."""

import glob
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from proxy.commands import paths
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
        return next(filter(None, map(self._at, self._meant_by(given, folder))), None)

    def among(self, files: Collection[str], pattern: str, folder: str) -> Iterator[str]:
        """Those that a glob takes in, or that lie in a folder which it does."""
        fixed, rest = paths.fixed_part(paths.with_slashes(pattern[:_LONGEST_PATH]))
        for start in self._meant_by(fixed or ".", folder):
            for each in self._with_twins([_plain(os.path.realpath(start)) + "/."], exists=True):
                inside = each.removesuffix(".").replace("//", "/")
                whole = paths.normalised(glob.escape(inside) + rest)
                near = whole[: len(whole) - len(paths.fixed_part(whole)[1])]
                below = (file for file in list(files) if file.startswith(near))
                yield from (file for file in below if paths.matches(file, whole, or_is_below=True))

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
        if len(given) > _LONGEST_PATH:
            return []
        given = given.replace(paths.ROOT, os.fspath(self._scope.root or folder or "."))
        given, scope = os.path.expanduser(given.replace("\0", "?")), self._scope
        starts = [os.fspath(each) for each in (folder, scope.folder, scope.root) if each] or [""]
        spellings = (paths.with_slashes(given), given)
        joined = dict.fromkeys(os.path.join(start, each) for start in starts for each in spellings)
        whole = [path for path in joined if os.path.isabs(path) and "\0" not in path]
        return list(filter(os.path.lexists, whole))[:1] or whole[::-1]

    def _with_twins(self, names: list[str], *, exists: bool) -> Iterator[str]:
        """What is in another worktree is judged as the same place in this one."""
        yield from names
        for root in self._scope.roots[:1]:
            may_be_elsewhere = exists or not all(path.startswith(f"{root}/") for path in names)
            for tree in self._scope.worktrees() if may_be_elsewhere else ():
                inside = (path for path in names if path.startswith(f"{tree}/") and tree != root)
                yield from (root + path.removeprefix(tree) for path in inside)


def _plain(path: str) -> str:
    return os.path.normpath(path).replace(os.sep, "/")
