"""Walks the project for lists and private files, and again through whatever has changed."""

import os
import posixpath
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from proxy import word_set
from proxy.files import read_text
from proxy.project.lists import SETTING, Family, Lists, PatternList, Scope, places_in
from proxy.project.watch import Watch
from proxy.reasons import UserError

MAX_FOLDERS, MAX_FILES = 20_000, 8000
_MAX_LIST_BYTES = 2**18
_DEPENDENCIES = word_set("""
    node_modules bower_components site-packages __pycache__ .venv .tox .gradle .terraform .next
    .nuxt .yarn .pnpm-store Pods
""")
_MARKS_A_CACHE = ("CACHEDIR.TAG", "pyvenv.cfg")


class ProjectScan:
    """Raises UserError for a list that cannot be read."""

    def __init__(self, scope: Scope, earlier: list[Family], links_until: float) -> None:
        """`earlier` lists still hold. A link that is newer than `links_until` is not followed."""
        self._scope, self._earlier, self._links_until = scope, earlier, links_until
        self.private: set[str] = set()  # files
        self.public: set[str] = set()
        self.unread: dict[str, str] = {}  # folders, each with the reason
        self._folders: dict[str, set[str]] = {}  # with the paths of their entries
        self._list_files: set[str] = set()
        self._by_name: dict[str, dict[str, PatternList]] = {n: {} for n in scope.list_names}
        self._watch = Watch()
        self._read_top_lists()

    @property
    def families(self) -> list[Family]:
        """Those that are on the disk now."""
        found = [dict(each) for each in self._by_name.values()]
        return list(filter(None, [*self._users_own, *found, *map(self._scope.brought_here, found)]))

    @property
    def places(self) -> list[str]:
        """What absolute patterns name."""
        return sorted({place for family in self.lists.families for place in places_in(family)})

    def _renew_lists(self) -> None:
        now = self.families
        self.lists = Lists([*now, *(each for each in self._earlier if each not in now)])

    def _read_top_lists(self) -> None:
        scope = self._scope
        for folder in (*scope.roots, *scope.folders_above):
            for name in scope.list_names:
                self._take_list(folder, name)
        own = [PatternList(SETTING, tuple(scope.privacy.private_files))]
        for path, must_exist in scope.named_lists:
            if must_exist and not os.path.exists(path):
                raise UserError(f"privacy.ignore_files names {path}, which does not exist")
            own.append(self._read_list(path))
        self._users_own = [family for patterns in own for family in scope.families_of(patterns)]
        self._renew_lists()

    def _read_list(self, path: str) -> PatternList:
        self._list_files.add(path)
        self._watch.add(path)
        if not os.path.isfile(path):
            return PatternList(path, ())
        if os.path.getsize(path) > _MAX_LIST_BYTES:
            raise UserError(f"{path} is over 256 KiB; list folders, and not each file")
        if "\0" in (text := read_text(Path(path))):
            raise UserError(f"{path} is not UTF-8 text; save it as UTF-8")
        return PatternList(path, tuple(text.split("\n")))

    def _take_list(self, folder: str, name: str) -> None:
        if patterns := self._read_list(posixpath.join(folder, name)):
            self._by_name[name][folder] = patterns

    def walk(self) -> None:
        """With no list at all, only the project's top is watched afterwards."""
        if not self.lists:
            self._scan(self._scope.roots)
        if self.lists:
            self._folders.clear()
            self._watch, self._list_files = Watch(), set()
            self._read_top_lists()
            for root in reversed(self._scope.roots):  # the main worktree's lists hold here too
                self._scan([root])
            self._scan([*self.places, *self._scope.repositories(self.places)])

    def is_quiet(self) -> bool:
        return self._watch.is_quiet()

    def changes(self) -> set[str] | None:
        """The private files that are new or changed. None if a list has changed."""
        if not (changed := self._watch.changed()):
            return changed
        if changed & self._list_files:
            return None
        lists, known = self.lists.families, set(self.private)
        self._scan(sorted(changed), again=changed)
        is_as_before = self.lists.families == lists
        return (changed | (self.private - known)) & self.private if is_as_before else None

    def _scan(self, places: Iterable[str], again: Collection[str] = ()) -> None:
        """Level by level, so that a limit costs what is deepest."""
        waiting, stale = deque(places), set(again)
        while waiting:
            path = waiting.popleft()
            if not os.path.isdir(path):
                self._look_at_a_file(path)
            elif path in stale or (path not in self._folders and self._may_enter(path)):
                stale.discard(path)
                waiting += self._look_into(path)

    def _look_at_a_file(self, path: str) -> None:
        is_a_place = path not in self.private and path in self.places
        self._forget(path)
        if os.path.isfile(path) and self.lists.rule_for(path, is_folder=False):
            self.private.add(path)
        if path in self.private or is_a_place:
            self._watch.add(path)

    def _may_enter(self, path: str) -> bool:
        is_a_cache = any(os.path.exists(f"{path}/{mark}") for mark in _MARKS_A_CACHE)
        if path in self._scope.roots:
            return True
        if posixpath.basename(path) in _DEPENDENCIES or is_a_cache:
            if self.lists.rule_for(path, is_folder=True):
                self.unread[path] = "dependencies or a cache"
            return False
        if len(self._folders) >= MAX_FOLDERS:
            self.unread[path] = f"past {MAX_FOLDERS:,} folders"
        return len(self._folders) < MAX_FOLDERS

    def _look_into(self, folder: str) -> list[str]:
        """Returns the folders in it."""
        if self.lists:
            self._watch.add(folder)
        entries: dict[str, os.DirEntry[str]] = {}
        with suppress(OSError), os.scandir(folder) as found:
            entries = {posixpath.join(folder, each.name): each for each in found}
        for gone in self._folders.get(folder, set()) - entries.keys():
            self._forget(gone)
        self._folders[folder] = set(entries)
        is_in_the_project = any(f"{folder}/".startswith(f"{r}/") for r in self._scope.roots)
        for name in self._scope.list_names if is_in_the_project else ():
            if (path := posixpath.join(folder, name)) in entries and path not in self._list_files:
                self._take_list(folder, name)
                self._renew_lists()
        return [path for path, entry in entries.items() if self._sort(path, entry)]

    def _sort(self, path: str, entry: os.DirEntry[str]) -> bool:
        """Notes a file. Returns whether this is a folder to go into."""
        if entry.name == ".git" or path in self.private or path in self.public:
            return False
        try:
            is_folder, is_file, is_link = entry.is_dir(), entry.is_file(), entry.is_symlink()
            is_new_link = is_link and entry.stat(follow_symlinks=False).st_ctime > self._links_until
        except OSError:
            return False
        if not (self.lists and self.lists.rule_for(path, is_folder=is_folder)):
            if self.lists and is_file and not is_link:
                self.public.add(path)
            return is_folder and not is_link
        if is_new_link or (is_link and path.startswith(f"{os.path.realpath(path).rstrip('/')}/")):
            return False
        if is_file and len(self.private) >= MAX_FILES:
            self.unread[posixpath.dirname(path)] = f"past {MAX_FILES:,} files"
        elif is_file:
            self._watch.add(path)
            self.private.add(path)
        return is_folder

    def _forget(self, path: str) -> None:
        self.private.discard(path)
        self.public.discard(path)
        for inner in self._folders.pop(path, ()):
            self._forget(inner)
