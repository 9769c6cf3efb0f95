"""Keeps up with each project's files, so that a request is judged by what is on the disk."""

import asyncio
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from threading import Lock, Thread
from typing import TYPE_CHECKING

import orjson
from cachetools import LRUCache

from proxy import Tell
from proxy.commands import paths
from proxy.commands.effects import Touch
from proxy.config import Config
from proxy.files import write_whole
from proxy.git import entries_for, project_folder, project_key, project_root
from proxy.private_files import PrivateFileView
from proxy.project.lists import Family, PatternList, is_looser
from proxy.project.neighbours import Neighbours
from proxy.project.register import Register
from proxy.project.scan import ProjectScan
from proxy.project.scope import Scope
from proxy.projects import bound_for_a_caller
from proxy.reasons import Reason, Refusal, UserError, listed
from proxy.secrets.nearby import ProjectSecrets
from proxy.tool_calls import ToolAction

if TYPE_CHECKING:
    from proxy.private_files.snapshot import Snapshot

_MAX_PROJECTS = 16
_MAX_PATHS, _LONGEST_SCRIPT = 500, 2**16  # of one call
_LEADS_OUT = re.compile(r"(?<![\w.:/-])(?:\.\.|~)?/[\w.@/-]{1,500}")
_SHRUNK = (
    "a list of private files has shrunk during a run; the old one holds until you put it back or,"
    " if you meant that, run `zdrgate accept`"
)


class HeldLists:
    """A project's lists, from a run's start until it has ended with none of them loosened."""

    def __init__(self, state_dir: Path, scope: Scope) -> None:
        self.file, self._scope = state_dir / "lists" / project_key(scope.root or ""), scope

    def read(self) -> list[Family]:
        with suppress(OSError, ValueError):
            stored = orjson.loads(self.file.read_bytes())
            found = [{at: PatternList(s, tuple(lines)) for at, s, lines in each} for each in stored]
            names = tuple(self._scope.list_names)  # the user may have turned one off since
            return [f for f in found if all(each.source.endswith(names) for each in f.values())]
        return []

    def write(self, families: list[Family]) -> None:
        stored = [[(at, each.source, each.lines) for at, each in f.items()] for f in families]
        with suppress(OSError, TypeError):
            write_whole(self.file, orjson.dumps(stored)) if stored else self.file.unlink()


class Workspace:
    def __init__(self, config: Config, folder: Path | None, state_dir: Path, secret: bytes) -> None:
        """Reads only the lists at the project's top. Raises UserError."""
        self._state_dir, self._secret, self._register = state_dir, secret, Register(state_dir)
        # Our answer to a request would tell a sandboxed agent what a file outside says.
        self._links_until = time.time() if config.sandbox.enabled else math.inf
        self.folder, self._lock = folder, Lock()
        self.root = str(project_root(folder.resolve())) if folder else ""
        self.project = str(project_folder(folder.resolve())) if folder else ""
        self._held_lists = HeldLists(state_dir, Scope(config.privacy, folder))
        self._held = self._held_lists.read()
        self.reload(config)
        self.scan = ProjectScan(self._wanted, self._held, self._links_until)
        self._is_stale, self._is_reloaded = bool(folder or self.scan.lists), False
        self._current: Snapshot | None = None
        self.notes: list[str] = []  # until there is someone to tell
        self.tell: Callable[[str], object] = self.notes.append
        self._told: set[str] = set()

    def reload(self, config: Config) -> None:
        """Only this lets a list shrink. Raises UserError, and then changes nothing."""
        neighbours = Neighbours(config, self.folder, self._register.reached_from(Path(self.root)))
        scope = Scope(config.privacy, self.folder, neighbours.others)
        ProjectScan(scope, [], self._links_until)
        self._neighbours, self._wanted, self._is_reloaded = neighbours, scope, True
        self.secrets = self._secrets_by(config)
        self.take_in([])

    def reach(self, use: ToolAction, folder: str) -> PrivateFileView | None:
        """What is private, if a call brings another project within reach. Raises Refusal."""
        if not (start := folder or (self.folder and str(self.folder))) or not self.folder:
            return None
        effects, text = use.effects, "\n".join([*use.commands, *use.scripts])[:_LONGEST_SCRIPT]
        searched = list(effects.paths(Touch.PRINTS, Touch.SEARCHES, Touch.UPLOADS))
        searched += effects.folders if effects.is_a_search else ()
        named = *effects.paths(*Touch), *effects.folders, *_LEADS_OUT.findall(text)
        before = self._wanted
        self.take_in(_whole(named, start), _whole(searched, start))
        return None if self._wanted is before else self.refresh()

    def take_in(self, places: Iterable[str], searched: Iterable[str] = ()) -> None:
        """From now on, the rules of the projects that hold these count too. Raises Refusal."""
        with _not_knowing():
            self._neighbours.reach(places, searched)
        if self._neighbours.others != self._wanted.others:
            self._wanted = replace(self._wanted, others=self._neighbours.others)
        if self.secrets:
            self.secrets.patterns = list(map(re.compile, self._neighbours.patterns))
        if self.folder:
            self._register.note(Path(self.root), self._neighbours.reached)
        if self.project != self.root:
            self._register.note(main := Path(self.project), self._register.reached_from(main))

    def _secrets_by(self, config: Config) -> ProjectSecrets | None:
        roots = self._wanted.roots if config.secrets.mode != "off" else []
        return ProjectSecrets(config.secrets, roots[0]) if roots else None

    async def current(self) -> PrivateFileView | None:
        """None if there is no list. Raises Refusal."""
        has_work = self._wanted.folder or self._is_stale or self._current
        return await asyncio.to_thread(self.refresh) if has_work or self._is_reloaded else None

    def refresh(self) -> PrivateFileView | None:
        with self._lock, _not_knowing():
            was_stale = self._is_stale or self._wanted is not self.scan.scope
            self._is_stale = True  # until all has gone well
            changed = None if was_stale else self.scan.changes()
            if changed is None:
                self._walk_afresh()
            elif changed and self._current:
                self._current = self._current.with_changes(changed)
            if self.secrets:
                self.secrets.refresh(self.scan)
            self._is_stale = False
            self._name_what_is_unread()
            return self._current

    async def list_names(self) -> list[str]:
        with suppress(Refusal):  # with none at the project's top, it must be walked
            if not self.scan.lists:
                await self.current()
        lists = (each for family in self.scan.lists.families for each in family.values())
        root = f"{self.scan.scope.roots[0]}/"
        own = (each.source for each in lists if not self.scan.scope.is_anothers(each.source))
        return list(dict.fromkeys(source.removeprefix(root) for source in own))

    def _walk_afresh(self) -> None:
        is_reloaded, self._is_reloaded = self._is_reloaded, False
        scan = ProjectScan(self._wanted, [] if is_reloaded else self._held, self._links_until)
        scan.walk()
        if is_reloaded or not _has_shrunk(self._held, scan):
            self._held = []
        else:
            self.tell(_SHRUNK)
        self._held += [each for each in scan.projects_own if each not in self._held]
        self._held_lists.write(self._held)
        self.scan = scan
        if scan.lists:
            from proxy.private_files.snapshot import Snapshot  # with NumPy

        self._current = Snapshot.of(scan, self._state_dir, self._secret) if scan.lists else None

    def _name_what_is_unread(self) -> None:
        if not self._current or not (new := sorted(self._current.unread.keys() - self._told)):
            return
        self._told.update(new)
        shown, unread = self._current.names.shown, self._current.unread
        named = listed([f"{shown(path)} ({unread[path]})" for path in new])
        more = "; see `zdrgate explain .`" if len(new) > 5 else ""
        self.tell(f"private, but guarded by name only: {named}{more}")

    def close(self) -> None:
        """A list may have shrunk after the last request."""
        with self._lock, suppress(UserError):
            if self._held:
                (scan := ProjectScan(self._wanted, [], self._links_until)).walk()
                self._held_lists.write(self._held if _has_shrunk(self._held, scan) else [])


@contextmanager
def _not_knowing() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise Refusal(Reason.PRIVATE_UNKNOWN, problem=str(error)) from None


def _whole(given: Iterable[str], start: str) -> Iterator[str]:
    """Of a pattern, the folder in which its matches lie."""
    for path in islice(dict.fromkeys(given), _MAX_PATHS):
        path = paths.from_the_start(paths.from_home(path)).replace(paths.ROOT, start)
        fixed = paths.fixed_part(path)[0] if paths.is_pattern(path) else path
        yield os.path.join(start, os.path.expanduser(fixed[: paths.LONGEST_PATH]))


def _has_shrunk(held: list[Family], scan: ProjectScan) -> bool:
    def name_of(family: Family) -> str:
        return next(each.source.rpartition("/")[2] for each in family.values())

    now = scan.projects_own
    return any(is_looser([old], [f for f in now if name_of(f) == name_of(old)]) for old in held)


class Workspaces:
    """A run has one. `serve` has each that a caller on this machine names."""

    def __init__(self, config: Config, folder: Path | None, state_dir: Path, secret: bytes) -> None:
        """Raises UserError."""
        self._given = state_dir, secret
        self.usual = Workspace(config, folder, state_dir, secret)
        self._others: LRUCache[tuple[Path, tuple[str, ...]], Workspace] = LRUCache(_MAX_PROJECTS)

    def report_to(self, tell: Tell) -> None:
        """Passes on what there was to say so far, and all that follows."""
        loop = asyncio.get_running_loop()
        self.usual.tell = lambda note: loop.is_closed() or loop.call_soon_threadsafe(tell, note)
        for note in self.usual.notes:
            tell(note)

    def read_ahead(self) -> None:
        """So that the first request need not wait for all of it."""

        def read() -> None:
            with suppress(Refusal):
                self.usual.refresh()

        Thread(target=read, name="private files", daemon=True).start()

    def at(self, folders: list[str], config: Config) -> Workspace:
        """That of the last, with the others within its reach. Raises Refusal."""
        if not (folders and os.path.isdir(folders[-1])):
            return self.usual
        root = project_root(folder := Path(folders[-1]).resolve())
        if root == self.usual.scan.scope.root and not config.entries:
            return self.usual
        if (key := (root, config.entries)) not in self._others:
            with _not_knowing():
                start = folder if config.entries else root
                self._others[key] = Workspace(config, start, *self._given)
            self._others[key].tell = self.usual.tell
        self._others[key].take_in(folders[:-1])
        return self._others[key]

    def reload(self, config: Config) -> None:
        self.usual.reload(config)
        for (root, entries), each in list(self._others.items()):
            places = [entries_for(config, each.folder or root)]
            if (theirs := bound_for_a_caller(config, places, are_known=True)).entries == entries:
                each.reload(theirs)
            else:
                self._others.pop((root, entries)).close()

    def close(self) -> None:
        for each in (self.usual, *self._others.values()):
            each.close()
