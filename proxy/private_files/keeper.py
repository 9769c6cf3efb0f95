"""Keeps up with the private files, so that each request is judged by what is on the disk."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread
from typing import TYPE_CHECKING

from proxy.config import Config
from proxy.private_files import PrivateFileView
from proxy.project.lists import Family, Scope
from proxy.project.scan import ProjectScan
from proxy.reasons import Reason, Refusal, UserError

if TYPE_CHECKING:
    from proxy.private_files.snapshot import PrivateIndexBuilder, Snapshot

_NAMED_IN_A_NOTE = 5
_SHRUNK = "a list of private files has shrunk; that counts only after `zdrgate reload`"


class PrivateFiles:
    def __init__(self, config: Config, folder: Path | None, state_dir: Path, secret: bytes) -> None:
        """Reads only the lists at the project's top. Raises UserError."""
        self._state_dir, self._secret, self._started = state_dir, secret, time.time()
        # Our answer to a request would tell a sandboxed agent what a file outside says.
        self._links_until = self._started if config.sandbox.enabled else math.inf
        self._scope = self._wanted = Scope(config.privacy, folder)
        self._survey = ProjectScan(self._scope, [], self._links_until)
        self._is_stale, self._lock = bool(folder or self._survey.lists), Lock()
        self._knowledge: PrivateIndexBuilder | None = None
        self._current: Snapshot | None = None
        self.tell: Callable[[str], object] = lambda _: None
        self._told: set[str] = set()

    def start(self, tell: Callable[[str], None]) -> None:
        """So that the first request need not wait for all of it. `tell` gets notes for the user."""
        loop = asyncio.get_running_loop()
        self.tell = lambda note: loop.is_closed() or loop.call_soon_threadsafe(tell, note)

        def read_ahead() -> None:
            with suppress(Refusal):
                self.refresh()

        Thread(target=read_ahead, name="private files", daemon=True).start()

    async def has_lists(self) -> bool:
        """With none at the project's top, it must be walked, as the first request would have it."""
        with suppress(Refusal):  # for a list that cannot be read
            return bool(self._survey.lists or await self.current())
        return True

    def reload(self, config: Config) -> None:
        """Only this lets a list shrink. Raises UserError, and then changes nothing."""
        scope = Scope(config.privacy, self._scope.folder)
        ProjectScan(scope, [], self._links_until)
        self._wanted = scope

    async def current(self) -> PrivateFileView | None:
        """None if there is no list. Raises Refusal."""
        if self._lock.acquire(blocking=False):
            try:
                if not self._is_stale and self._wanted is self._scope and self._survey.is_quiet():
                    return self._current
            finally:
                self._lock.release()
        return await asyncio.to_thread(self.refresh)

    def refresh(self) -> PrivateFileView | None:
        with self._lock:
            try:
                was_stale, self._is_stale = self._is_stale or self._wanted is not self._scope, True
                changed = None if was_stale else self._survey.changes()
                if changed is None:
                    self._survey_afresh()
                elif changed and self._knowledge:
                    known = self._knowledge.with_changed_files(self._scope, self._survey, changed)
                    self._adopt(known)
            except UserError as error:
                raise Refusal(Reason.PRIVATE_UNKNOWN, problem=str(error)) from None
            self._is_stale = False
            return self._current

    def _survey_afresh(self) -> None:
        scope, old = self._wanted, self._survey
        earlier = old.lists.families if scope is self._scope else []
        survey = ProjectScan(scope, earlier, self._links_until)
        survey.walk()
        self._scope, self._survey = scope, survey
        if earlier and _lines_of(old.families) - _lines_of(survey.families):
            self.tell(_SHRUNK)
        if not survey.lists:
            self._knowledge = self._current = None
            return
        from proxy.private_files.snapshot import PrivateIndexBuilder  # with NumPy

        if not self._knowledge:
            given = scope, self._state_dir, self._secret, self._started
            self._knowledge = PrivateIndexBuilder(*given)
        self._adopt(self._knowledge.with_new_lists(scope, survey))

    def _adopt(self, snapshot: "Snapshot") -> None:
        self._current, unread = snapshot, self.unread
        new = sorted(unread.keys() - self._told, key=lambda path: (unread[path] == "binary", path))
        self._told.update(new)
        first = new[:_NAMED_IN_A_NOTE]
        named = [f"{snapshot.names.shown(path)} ({unread[path]})" for path in first]
        if rest := len(new) - len(named):
            named.append(f"and {rest:,} more, which `zdrgate explain .` lists")
        if named:
            self.tell(f"private, but guarded by name only: {', '.join(named)}")

    @property
    def unread(self) -> dict[str, str]:
        """The private files and folders whose text is not known, each with the reason."""
        files = self._knowledge.contents.unread if self._knowledge else {}
        return self._survey.unread | {p: r for p, r in files.items() if p in self._survey.private}


def _lines_of(families: list[Family]) -> set[tuple[str, str]]:
    lists = (each for family in families for each in family.values())
    return {(each.source, line.strip()) for each in lists for line in each.lines if line.strip()}
