"""What has been learned of the private files during a run, and the guard's view of it."""

import hmac
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from proxy.policy.private import passages
from proxy.policy.private.index import Index
from proxy.policy.private.known import PrivatePath
from proxy.private.contents import GONE, FileIndexer, not_ignored
from proxy.private.names import PrivatePaths
from proxy.private.remembered import WithheldHashes
from proxy.private.scope import Scope
from proxy.private.survey import ProjectScan


@dataclass(frozen=True)
class Snapshot:
    """A `Private`. A request keeps using its own while a later one has the files read again."""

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
        from proxy.private.pictures import original_of  # most requests have no attachment

        key, paths = self._contents.key_of([content]), self._contents.paths
        file = self._index.files_of(key)[0]
        path = paths[file] if file >= 0 else original_of(content, self._contents.unread.copy())
        if path is None:
            return None
        self._remembered.add(path, key)
        return self.names.shown(path)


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
        return Snapshot(
            self._version, self._names, contents.index, contents, self._remembered, survey
        )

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
