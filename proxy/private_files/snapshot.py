"""What has been learned of the private files in a run: their paths by any name, and their text."""

import glob
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from proxy.commands import paths
from proxy.private_files import PrivatePath, passages
from proxy.private_files.index import Index
from proxy.private_files.indexer import LARGEST_ATTACHMENT, Indexer, shape_of
from proxy.private_files.memory import memory_of
from proxy.project.scan import ProjectScan
from proxy.reasons import printable

_LONGEST_PATH, _LONGEST_NAME, _DEEPEST = 4096, 200, 200
_A_FILES_NAME = re.compile(r"(?<![\w./~-])[\w./~-]+\.\w+")


class PrivatePaths:
    def __init__(self, scan: ProjectScan) -> None:
        self._scan, self._scope, self._lists = scan, scan.scope, scan.lists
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
        return next(filter(None, map(self._at, self.meant_by(given, folder))), None)

    def among(self, files: Iterable[str], pattern: str, folder: str) -> Iterator[str]:
        """Those that a glob takes in, or that lie in a folder which it does."""
        files = list(files)
        fixed, rest = paths.fixed_part(paths.with_slashes(pattern[:_LONGEST_PATH]))
        for start in self.meant_by(fixed or ".", folder):
            for each in self._with_twins([_plain(os.path.realpath(start)) + "/."], exists=True):
                inside = each.removesuffix(".").replace("//", "/")
                whole = paths.normalised(glob.escape(inside) + rest)
                near = whole[: len(whole) - len(paths.fixed_part(whole)[1])]
                below = (file for file in files if file.startswith(near))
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
            if rule and self._scan.is_guarded(name, rule):
                is_closed = bool(self._lists.closed.get(rule.path))
                kinds = is_file, is_folder, self._scan.is_generated(name, rule), is_closed
                return PrivatePath(self.shown(name), self.shown(rule.line), *kinds)
        return None

    def meant_by(self, given: str, folder: str) -> list[str]:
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
    _scan: ProjectScan
    _indexer: Indexer
    _index: Index
    _paths: list[str]

    @staticmethod
    def of(scan: ProjectScan, state_dir: Path, secret: bytes) -> "Snapshot":
        indexer = Indexer(secret, memory_of(state_dir, secret, "".join(scan.scope.roots[-1:])))
        indexer.read_all(scan)
        (names := PrivatePaths(scan)).note_links(scan.private)
        lists = (*scan.lists.families, scan.lists.closed)
        version = hash(tuple(each for family in lists for each in family.items()))
        return Snapshot(version, names, scan, indexer, indexer.index, indexer.paths)

    def with_changes(self, changed: set[str]) -> "Snapshot":
        self._indexer.read_again(self._scan, changed)
        self.names.note_links(changed)
        return replace(self, _index=self._indexer.index, _paths=self._indexer.paths)

    @cached_property
    def unread(self) -> dict[str, str]:
        """The private files and folders whose text is not known, each with the reason."""
        files = self._indexer.unread.items()
        return self._scan.unread | {path: why for path, why in files if path in self._scan.private}

    def at(self, path: str, folder: str = "") -> PrivatePath | None:
        return self.names.at(path, folder)

    def matching(self, pattern: str, folder: str = "", *, alone: bool) -> PrivatePath | None:
        guarded = self._scan.private | self._scan.generated
        private = min(self.names.among(guarded, pattern, folder), default=None)
        if not private or (alone and any(self.names.among(self._scan.public, pattern, folder))):
            return None
        return self.at(private)

    def unread_among(self, words: Collection[str], text: str, folder: str) -> str | None:
        names = {path: paths.name_of(path) for path in self.unread}
        maybe = {path: re.escape(name) for path, name in names.items() if name in text}
        named = (p for p, name in maybe.items() if re.search(rf"(?<![\w.-]){name}(?![\w-])", text))
        given = (word for word in words if paths.is_pattern(word) or self.at(word, folder))
        reached = (path for word in given for path in self.names.among(self.unread, word, folder))
        found = map(self.names.shown, chain(named, reached) if self.unread else ())
        return next(found, None) or self._binary_copy_in(text, folder)

    def closed_among(self, pattern: str, folder: str) -> str | None:
        closed = (each for each, rule in self._scan.lists.closed.items() if rule)
        return next(map(self.names.shown, self.names.among(closed, pattern, folder)), None)

    def _binary_copy_in(self, text: str, folder: str) -> str | None:
        for word in set(_A_FILES_NAME.findall(text[:_LONGEST_PATH])):
            for path in map(Path, self.names.meant_by(word, folder)):
                with suppress(OSError):
                    is_likely = path.is_file() and not paths.has_known_type(word)
                    is_likely = is_likely and path.stat().st_size <= LARGEST_ATTACHMENT
                    content = path.read_bytes() if is_likely else b""
                    is_binary = b"\0" in content and not self.at(word, folder)
                    if name := is_binary and self.file_with(content):
                        return name
        return None

    def passages(self, text: str) -> Iterator[tuple[int, int, str]]:
        found = list(passages.find(text, self._index))
        for file in {each.file for each in found}:
            keys = np.concatenate([each.keys for each in found if each.file == file])
            self._indexer.note_withheld(self._paths[file], keys)
        return ((each.start, each.end, self.names.shown(self._paths[each.file])) for each in found)

    def file_with(self, content: bytes) -> str | None:
        for key in map(self._indexer.key_of, (content, repr(shape_of(content)).encode())):
            if (file := self._index.files_of(key)[0]) >= 0:
                self._indexer.note_withheld(self._paths[file], key)
                return self.names.shown(self._paths[file])
        return None

    def note_public(self, text: str) -> None:
        self._indexer.note_public(text)
