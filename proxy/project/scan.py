"""Walks the project, and again through whatever has changed. Each file is of one kind.

public     on no list
private    on a list, and somebody's own work, so its text must be known
generated  build output, dependencies, lock files, caches and logs. If a list names it, it is
           guarded by name, unless this run made it. Its text makes nothing private or public.
"""

import os
import posixpath
import re
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice

from proxy import word_set
from proxy.commands.paths import Syntax, syntax_of
from proxy.project.lists import Family, Lists, PatternList, Rule
from proxy.project.scope import SETTING, Scope, places_in, read_list
from proxy.project.watch import Watch
from proxy.reasons import UserError

MAX_FOLDERS, MAX_FILES, _MAX_BUILT_FILES = 20_000, 8000, 50_000
_FETCHED = word_set("""
    node_modules bower_components site-packages __pycache__ .venv .tox .nox .gradle .terraform .next
    .nuxt .svelte-kit .turbo .parcel-cache .yarn .pnpm-store .mypy_cache .ruff_cache .cache Pods
""")
_MARKS_A_CACHE = ("CACHEDIR.TAG", "pyvenv.cfg")
_BUILT = word_set("""
    dist build _build out .output target obj bin coverage htmlcov .nyc_output test-results logs log
    vendor venv deps cache generated storybook-static playwright-report DerivedData
""")
_GENERATED_NAME = re.compile(
    r"(?:\.(?:log(?:\.\d+)?|lock|lockb|map|min\.(?:js|css)|py[co]|o|a|so|dll|class|jar|wasm"
    r"|tsbuildinfo|egg-info|lcov|pid)|[-.]lock\.(?:json|yaml)|/go\.sum|/\.coverage|/\.DS_Store)$"
)


def is_fetched(folder_name: str) -> bool:
    return folder_name in _FETCHED


class ProjectScan:
    """Raises UserError for a list that cannot be read."""

    def __init__(self, scope: Scope, earlier: list[Family], links_until: float) -> None:
        """`earlier` lists still hold. A link that is newer than `links_until` is not followed."""
        self.scope, self._earlier, self._links_until = scope, earlier, links_until
        self.private: set[str] = set()  # files
        self.public: set[str] = set()
        self.links: set[str] = set()  # on no list
        self.version = 0  # grows when one of those may have changed
        self.unread: dict[str, str] = {}  # folders, each with the reason
        self.generated: set[str] = set()  # the private files and folders that the first walk found
        self._folders: dict[str, set[str]] = {}  # with the paths of their entries
        self._list_files: set[str] = set()
        self._by_name: dict[str, dict[str, PatternList]] = {n: {} for n in scope.list_names}
        self._watch, self._has_walked = Watch(), False
        for folder in (*scope.roots, *scope.folders_above, *scope.others.listed):
            for name in scope.list_names:
                self._take_list(folder, name)
        own = [PatternList(SETTING, tuple(scope.privacy.private_files))]
        for path, must_exist in scope.named_lists:
            if must_exist and not os.path.exists(path):
                raise UserError(f"privacy.ignore_files names {path}, which does not exist")
            own.append(self._read_list(path))
        self._users_own = [family for patterns in own for family in scope.families_of(patterns)]
        for folder, lines in scope.others.listed.items():
            self._users_own += [{folder: PatternList(SETTING, lines)}] if lines else []
        self._renew_lists()

    @property
    def projects_own(self) -> list[Family]:
        """The lists that are in the project now."""
        found = [dict(each) for each in self._by_name.values()]
        return list(filter(None, [*found, *map(self.scope.brought_here, found)]))

    def _renew_lists(self) -> None:
        now = [*self._users_own, *self.projects_own]
        closed = self.scope.others.closed
        self.lists = Lists([*now, *(each for each in self._earlier if each not in now)], closed)
        named = {place for each in self.lists.families for place in places_in(each)}
        self.places = [*sorted(named), *filter(closed.get, closed)]

    def _read_list(self, path: str) -> PatternList:
        self._list_files.add(path)
        self._watch.add(path)
        return read_list(path)

    def _take_list(self, folder: str, name: str) -> None:
        if patterns := self._read_list(posixpath.join(folder, name)):
            self._by_name[name][folder] = patterns

    def walk(self) -> None:
        for root in reversed(self.scope.roots):  # the main worktree's lists hold here too
            self._scan([root])
        self._scan([*self.places, *self.scope.repositories(self.places)])
        self._has_walked = True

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

    def entries(self) -> list[str]:
        """Of each folder that was walked, whatever their kind."""
        return [path for paths in self._folders.values() for path in paths]

    @property
    def folder_count(self) -> int:
        return len(self._folders)

    def is_generated(self, path: str, rule: Rule | None) -> bool:
        """In a private folder, `out/` and `a.log` may be anything, unless this run made them."""
        root = next((each for each in self.scope.roots if path.startswith(f"{each}/")), "")
        names = path.removeprefix(root).split("/") if root else []
        is_listed_so = (
            rule and rule.path.rpartition("/")[2] in _BUILT and rule.path not in self.places
        )
        if is_listed_so or _FETCHED.intersection(names):
            return True
        if rule and rule.path != path and not _GENERATED_NAME.search(rule.path):
            is_new = self._has_walked and path not in self.private
            return is_new and bool(_GENERATED_NAME.search(path))
        is_built = _BUILT.intersection(names[:-1]) and (not rule or syntax_of(path) is Syntax.CODE)
        return bool(is_built or _GENERATED_NAME.search(rule.path if rule else path))

    def is_guarded(self, path: str, rule: Rule) -> bool:
        """All that a list names, but for what this run has generated."""
        above = (path[: each.start()] for each in re.finditer("/|$", path))
        is_new = self.generated.isdisjoint(above) and rule.path not in self.lists.closed
        return not (is_new and self.is_generated(path, rule))

    def _scan(self, places: Iterable[str], again: Collection[str] = ()) -> None:
        """Level by level, so that a limit costs what is deepest."""
        waiting, stale = deque(places), set(again)
        self.version += 1
        while waiting:
            path = waiting.popleft()
            if not os.path.isdir(path):
                self._look_at_a_file(path)
            elif path in stale or (path not in self._folders and self._may_enter(path)):
                stale.discard(path)
                waiting += self._look_into(path)

    def _look_at_a_file(self, path: str) -> None:
        self._forget(path)
        if os.path.isfile(path) and self.lists.rule_for(path, is_folder=False):
            self.private.add(path)
        if path in self.private or path in self.places:
            self._watch.add(path)

    def _may_enter(self, path: str) -> bool:
        if path in self.scope.roots:
            return True
        rule = self.lists.rule_for(path, is_folder=True)
        is_a_cache = any(os.path.exists(f"{path}/{mark}") for mark in _MARKS_A_CACHE)
        is_whole = is_a_cache or is_fetched(posixpath.basename(path))
        if is_whole or (rule and self.is_generated(path, rule)):
            if rule and not self._has_walked:
                self._note_generated(path, is_whole)
            return False
        if len(self._folders) >= MAX_FOLDERS and self.lists:
            self.unread[path] = f"past {MAX_FOLDERS:,} folders"
        return len(self._folders) < MAX_FOLDERS

    def _note_generated(self, folder: str, as_a_whole: bool) -> None:
        inside = (f"{place}/{name}" for place, _, names in os.walk(folder) for name in names)
        first = () if as_a_whole else islice(inside, _MAX_BUILT_FILES)
        files = [file.replace(os.sep, "/") for file in first]
        self.generated.update([folder] if as_a_whole or len(files) == _MAX_BUILT_FILES else files)

    def _look_into(self, folder: str) -> list[str]:
        """Returns the folders in it."""
        self._watch.add(folder)
        entries: dict[str, os.DirEntry[str]] = {}
        with suppress(OSError), os.scandir(folder) as found:
            entries = {posixpath.join(folder, each.name): each for each in found}
        for gone in self._folders.get(folder, set()) - entries.keys():
            self._forget(gone)
        self._folders[folder] = set(entries)
        projects = *self.scope.roots, *self.scope.others.listed
        is_in_a_project = any(f"{folder}/".startswith(f"{each}/") for each in projects)
        for name in self.scope.list_names if is_in_a_project else ():
            is_there = f"{folder}/{name.partition('/')[0]}" in entries
            if is_there and f"{folder}/{name}" not in self._list_files:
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
        if not (rule := self.lists.rule_for(path, is_folder=is_folder) if self.lists else None):
            (self.links if is_link else self.public).update([path] * (is_file and not is_new_link))
            return is_folder and not is_link
        if is_new_link or (is_link and path.startswith(f"{os.path.realpath(path).rstrip('/')}/")):
            return False
        if is_file and self.is_generated(path, rule):
            self.generated.update(() if self._has_walked else [path])
        elif is_file and len(self.private) >= MAX_FILES:
            self.unread[posixpath.dirname(path)] = f"past {MAX_FILES:,} files"
        elif is_file:
            self._watch.add(path)
            self.private.add(path)
        return is_folder

    def _forget(self, path: str) -> None:
        self.private.discard(path)
        self.public.discard(path)
        self.links.discard(path)
        self.unread.pop(path, None)
        for inner in self._folders.pop(path, ()):
            self._forget(inner)
