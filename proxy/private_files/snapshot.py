"""What has been learned of the private files in a run: their paths by any name, and their text."""

import glob
import hmac
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from proxy.commands import paths
from proxy.private_files import PrivatePath, passages
from proxy.private_files.index import Index
from proxy.private_files.indexer import GONE, FileIndexer, WithheldHashes, not_ignored, shape_of
from proxy.project.lists import Lists, Scope
from proxy.project.scan import ProjectScan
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


@dataclass(frozen=True)
class Snapshot:
    """The guard's view. A request keeps its own while a later one has the files read again."""

    version: int
    names: PrivatePaths
    _index: Index
    _contents: FileIndexer
    _remembered: WithheldHashes
    _scan: ProjectScan

    def at(self, path: str, folder: str = "") -> PrivatePath | None:
        return self.names.at(path, folder)

    def matching(self, pattern: str, folder: str = "", *, alone: bool) -> PrivatePath | None:
        private = min(self.names.among(self._scan.private, pattern, folder), default=None)
        if not private or (alone and any(self.names.among(self._scan.public, pattern, folder))):
            return None
        return self.at(private)

    def passages(self, text: str) -> Iterator[tuple[int, int, str]]:
        for start, end, file, keys in passages.find(text, self._index):
            self._remembered.add(path := self._contents.paths[file], keys)
            yield start, end, self.names.shown(path)

    def file_with(self, content: bytes) -> str | None:
        for key in (self._contents.key_of([each]) for each in (content, shape_of(content))):
            if (file := self._index.files_of(key)[0]) >= 0:
                self._remembered.add(path := self._contents.paths[file], key)
                return self.names.shown(path)
        return None


class PrivateIndexBuilder:
    def __init__(self, scope: Scope, state_dir: Path, secret: bytes, started: float) -> None:
        self.contents = FileIndexer(int.from_bytes(hmac.digest(secret, b"private", "sha256")[:8]))
        self._remembered = WithheldHashes(state_dir, secret, "".join(scope.roots[-1:]))
        self._started = started
        self._has_recalled = False

    def with_new_lists(self, scope: Scope, survey: ProjectScan) -> Snapshot:
        contents, lists = self.contents, survey.lists
        self._names = PrivatePaths(scope, lists)
        self._version = hash(tuple(each for family in lists.families for each in family.items()))
        contents.forget([p for p in contents.paths[1:] if not lists.rule_for(p, is_folder=False)])
        contents.add(survey.private)
        if not self._has_recalled:
            self._recall(survey)
        self._share(scope, survey)
        return self._snapshot(survey, survey.private)

    def with_changed_files(self, scope: Scope, survey: ProjectScan, changed: set[str]) -> Snapshot:
        is_one_new = not changed <= set(self.contents.paths)
        self.contents.add(changed)
        # A file that has been moved into a private folder must no longer vouch for its own text.
        if is_one_new and not self.contents.shared_files <= survey.public:
            self._share(scope, survey)
        return self._snapshot(survey, changed)

    def _snapshot(self, survey: ProjectScan, changed: set[str]) -> Snapshot:
        self._names.note_links(changed)
        contents = self.contents
        index = contents.index
        return Snapshot(self._version, self._names, index, contents, self._remembered, survey)

    def _recall(self, survey: ProjectScan) -> None:
        self._has_recalled, contents = True, self.contents
        if stored := list(self._remembered.by_file()):
            paths = {self._remembered.key_of(each): each for each in survey.private | survey.public}
            contents.index = replace(contents.index, has_fields=True).with_keys(
                (contents.number_of(paths[file]) if file in paths else GONE, keys)
                for file, keys in stored
                if paths.get(file) not in survey.public
            )

    def _share(self, scope: Scope, survey: ProjectScan) -> None:
        repositories = scope.repositories(survey.places)
        others = (path for each in repositories for path in not_ignored(each, survey.public))
        self.contents.share(others, survey.private, self._started)
