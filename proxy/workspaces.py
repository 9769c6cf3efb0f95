"""Keeps up with each project's files, so that a request is judged by what is on the disk."""

import asyncio
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread
from typing import TYPE_CHECKING

import orjson
from cachetools import LRUCache

from proxy import Tell
from proxy.config import Config
from proxy.files import write_whole
from proxy.git import project_key, project_root
from proxy.private_files import PrivateFileView
from proxy.project.lists import Family, PatternList, is_looser
from proxy.project.scan import ProjectScan
from proxy.project.scope import Scope
from proxy.reasons import Reason, Refusal, UserError
from proxy.secrets.nearby import ProjectSecrets

if TYPE_CHECKING:
    from proxy.private_files.snapshot import Snapshot

_NAMED_IN_A_NOTE, _MAX_PROJECTS = 5, 16
_SHRUNK = (
    "a list of private files has shrunk during a run; the old one holds until `zdrgate accept`"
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
        self._state_dir, self._secret = state_dir, secret
        # Our answer to a request would tell a sandboxed agent what a file outside says.
        self._links_until = time.time() if config.sandbox.enabled else math.inf
        self._wanted = Scope(config.privacy, folder)
        self._held_lists = HeldLists(state_dir, self._wanted)
        self._held = self._held_lists.read()
        self.scan = ProjectScan(self._wanted, self._held, self._links_until)
        self._is_stale, self._lock = bool(folder or self.scan.lists), Lock()
        self._current: Snapshot | None = None
        self.secrets = self._secrets_by(config)
        self.notes: list[str] = []  # until there is someone to tell
        self.tell: Callable[[str], object] = self.notes.append
        self._told: set[str] = set()

    def reload(self, config: Config) -> None:
        """Only this lets a list shrink. Raises UserError, and then changes nothing."""
        scope = Scope(config.privacy, self._wanted.folder)
        ProjectScan(scope, [], self._links_until)
        self._wanted, self.secrets = scope, self._secrets_by(config)

    def _secrets_by(self, config: Config) -> ProjectSecrets | None:
        roots = self._wanted.roots if config.secrets.mode != "off" else []
        return ProjectSecrets(config.secrets, roots[0]) if roots else None

    async def current(self) -> PrivateFileView | None:
        """None if there is no list. Raises Refusal."""
        has_work = self._wanted.folder or self._is_stale or self._current
        is_reloaded = self._wanted is not self.scan.scope
        return await asyncio.to_thread(self.refresh) if has_work or is_reloaded else None

    def refresh(self) -> PrivateFileView | None:
        with self._lock:
            try:
                is_reloaded = self._wanted is not self.scan.scope
                was_stale, self._is_stale = self._is_stale or is_reloaded, True
                changed = None if was_stale else self.scan.changes()
                if changed is None:
                    self._walk_afresh(is_reloaded)
                elif changed and self._current:
                    self._current = self._current.with_changes(changed)
            except UserError as error:
                raise Refusal(Reason.PRIVATE_UNKNOWN, problem=str(error)) from None
            if self.secrets:
                self.secrets.refresh(self.scan)
            self._is_stale = False
            self._name_what_is_unread()
            return self._current

    async def list_names(self) -> list[str]:
        with suppress(Refusal):  # with none at the project's top, it must be walked
            await self.current() if not self.scan.lists else None
        lists = (each for family in self.scan.lists.families for each in family.values())
        root = f"{self.scan.scope.roots[0]}/"
        return list(dict.fromkeys(each.source.removeprefix(root) for each in lists))

    def _walk_afresh(self, is_reloaded: bool) -> None:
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
        named = [f"{shown(path)} ({unread[path]})" for path in new[:_NAMED_IN_A_NOTE]]
        if rest := len(new) - len(named):
            named.append(f"and {rest:,} more, which `zdrgate explain .` lists")
        self.tell(f"private, but guarded by name only: {', '.join(named)}")

    def close(self) -> None:
        """A list may have shrunk after the last request."""
        with suppress(UserError):
            if self._held:
                (scan := ProjectScan(self._wanted, [], self._links_until)).walk()
                self._held_lists.write(self._held if _has_shrunk(self._held, scan) else [])


def _has_shrunk(held: list[Family], scan: ProjectScan) -> bool:
    def name_of(family: Family) -> str:
        return next(each.source.rpartition("/")[2] for each in family.values())

    now = scan.projects_own
    return any(is_looser([old], [f for f in now if name_of(f) == name_of(old)]) for old in held)


class Workspaces:
    """A run has one. `serve` has each that a caller on this machine names."""

    def __init__(self, config: Config, folder: Path | None, state_dir: Path, secret: bytes) -> None:
        """Raises UserError."""
        self._config, self._given = config, (state_dir, secret)
        self.usual = Workspace(config, folder, state_dir, secret)
        self._others: LRUCache[Path, Workspace] = LRUCache(_MAX_PROJECTS)

    def start(self, tell: Tell) -> None:
        """So that the first request need not wait for all of it."""
        loop = asyncio.get_running_loop()
        self.usual.tell = lambda note: loop.is_closed() or loop.call_soon_threadsafe(tell, note)
        for note in self.usual.notes:
            tell(note)

        def read_ahead() -> None:
            with suppress(Refusal):
                self.usual.refresh()

        Thread(target=read_ahead, name="private files", daemon=True).start()

    def at(self, folder: str) -> Workspace:
        """Raises Refusal."""
        if not (Path(folder).is_absolute() and os.path.isdir(folder)):
            return self.usual
        if (root := project_root(Path(folder).resolve())) == self.usual.scan.scope.root:
            return self.usual
        try:
            if root not in self._others:
                self._others[root] = Workspace(self._config, root, *self._given)
                self._others[root].tell = self.usual.tell
        except UserError as error:
            raise Refusal(Reason.PRIVATE_UNKNOWN, problem=str(error)) from None
        return self._others[root]

    def reload(self, config: Config) -> None:
        for each in (self.usual, *self._others.values()):
            each.reload(config)
        self._config = config

    def close(self) -> None:
        for each in (self.usual, *self._others.values()):
            each.close()
