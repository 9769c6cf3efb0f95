"""What a sandboxed run must still answer for. It is on disk, so a killed run is settled too."""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypedDict

from proxy.files import make_private_folder, write_whole
from proxy.reasons import UserError, say
from proxy.sandbox.git_changes import bring_back
from proxy.sandbox.git_view import GitView
from proxy.sandbox.planner import Planner
from proxy.sandbox.store import SandboxStore, locked, remove
from proxy.sandbox.watch import Fingerprints, RunnableFiles, fingerprint, undo_new_links


class Change(TypedDict):
    project: str
    before: str | None  # its fingerprint
    loaded_in: str | None  # the folder in and below which OpenCode would load it


def overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


class UnacceptedChanges:
    """The files that changed under a sandbox, until the user says that they have read them."""

    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / "sandbox-unaccepted.json"

    def read(self) -> dict[str, Change]:
        """Those that still differ from what the user had. Raises UserError."""
        try:
            changes: dict[str, Change] = json.loads(self._file.read_text())
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            fix = "remove it to accept all"
            raise UserError(f"{self._file} cannot be read ({error}); {fix}") from None
        return {path: change for path, change in changes.items() if _still_differs(path, change)}

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Change]]:
        with locked(self._file.parent):
            changes = self.read()
            yield changes
            write_whole(self._file, json.dumps(changes).encode())

    def add(self, watch: RunnableFiles, before: Fingerprints, changed: list[str]) -> bool:
        """Returns whether OpenCode would load any of them."""
        project = watch.folders[0]
        new = {
            path: Change(project=project, before=before.get(path), loaded_in=watch.loaded_in(path))
            for path in filter(os.path.lexists, changed)
        }
        if new:
            with self._editing() as changes:
                changes |= new | changes
        return any(change["loaded_in"] for change in new.values())

    def accept(self, folder: Path) -> list[str]:
        """All of the project that this folder is in."""
        if not self._file.exists():
            return []
        with self._editing() as changes:
            accepted = [path for path in changes if folder.is_relative_to(changes[path]["project"])]
            for path in accepted:
                del changes[path]
        return accepted

    def refuse_to_load(self, folder: Path) -> None:
        """Raises UserError if an OpenCode with no sandbox would load one of them there."""
        loaded = {}
        for path, change in self.read().items():
            if change["loaded_in"] and overlap(folder, Path(change["loaded_in"])):
                loaded[path] = change["project"]
        if loaded:
            files, project = ", ".join(list(loaded)[:10]), next(iter(loaded.values()))
            raise UserError(
                f"OpenCode was not started, since a sandbox changed {files}."
                f" Read that, and then run `zdrgate sandbox accept` in {project}; or use --sandbox."
            )


def _still_differs(path: str, change: Change) -> bool:
    if os.path.isdir(path) and not os.path.islink(path):
        return True  # one that could not be listed, or installed packages
    return os.path.lexists(path) and fingerprint(path, change["project"]) != change["before"]


_RUNS = "sandbox-runs"
_NAMED_AT_MOST = 30


def new_run_folder(state_dir: Path) -> Path:
    return state_dir.resolve() / _RUNS / secrets.token_hex(8)


@dataclass
class Journal:
    store: str
    repositories: list[str]  # each has a view, in the run's folder
    watch: RunnableFiles
    before: Fingerprints = field(default_factory=dict)
    links: dict[str, str] | None = None  # those in git's folder, where they were noted
    started: float = field(default_factory=time.time)

    def views(self, folder: Path) -> list[GitView]:
        numbered = enumerate(self.repositories)
        return [GitView(Path(r), folder / f"git-{n}", n, self.writable) for n, r in numbered]

    @property
    def writable(self) -> list[Path]:
        return list(map(Path, self.watch.folders))

    @contextmanager
    def kept_in(self, folder: Path) -> Iterator[None]:
        """While this lasts, no other process takes the run for a dead one."""
        with locked(make_private_folder(folder)):
            self.before = self.watch.fingerprints()
            write_whole(folder / "journal.json", json.dumps(asdict(self)).encode())
            yield

    @staticmethod
    def read(folder: Path) -> "Journal":
        fields = json.loads((folder / "journal.json").read_text())
        return Journal(**fields | {"watch": RunnableFiles(**fields["watch"])})

    def settle(self, folder: Path) -> list[str]:
        """Once nothing runs in the sandbox. Returns what the user must be told."""
        store = SandboxStore(Path(self.store))
        told: list[str] = []
        for view in self.views(folder):
            try:
                told += bring_back(view, store.folder)
            except OSError as error:
                told.append(f"not all of git's changes were kept: {error}")
        if self.links is not None:
            told += undo_new_links(self.repositories, self.links)
        changed = self.watch.changed(self.before)
        blocks_a_run = UnacceptedChanges(folder.parent.parent).add(self.watch, self.before, changed)
        changed.sort(key=lambda path: not self.watch.loaded_in(path))
        for path in changed[:_NAMED_AT_MOST]:
            told.append(f"{path} {self._what_became_of(path)}")
        if len(changed) > _NAMED_AT_MOST:
            rest = len(changed) - _NAMED_AT_MOST
            told.append(f"so did {rest} more; `zdrgate sandbox list` has them")
        if blocks_a_run:
            told.append("read what OpenCode loads; then: zdrgate sandbox accept")
        if written := ", ".join(f"~/{path}" for path in store.written_in_home(self.started)):
            told.append(f"{written} went to the sandbox's own home, {store.home}")
        remove(folder)
        return told

    def _what_became_of(self, path: str) -> str:
        if not os.path.lexists(path):
            return "was removed during the run"
        by_whom = ", since OpenCode loads it" if self.watch.loaded_in(path) else ""
        return f"changed during the run, and can run outside the sandbox{by_whom}"


def settle_dead_runs(state_dir: Path) -> None:
    for file in sorted(state_dir.resolve().glob(f"{_RUNS}/*/journal.json")):
        folder = file.parent
        with suppress(FileNotFoundError), locked(folder, wait=False) as is_dead:  # or it just ended
            journal = Journal.read(folder)
            Planner(os.environ, journal.writable).leave_off_our_path()
            if is_dead:
                views, project = journal.views(folder), SandboxStore(Path(journal.store)).project
                for text in journal.settle(folder):
                    say(f"in {project}, from a sandbox that was killed: {text}")
                for view in views:
                    view.remove_stand_ins()


def note_live_changes(state_dir: Path, project: Path) -> None:
    """What a sandbox that still runs there has changed so far."""
    for file in state_dir.resolve().glob(f"{_RUNS}/*/journal.json"):
        with suppress(FileNotFoundError):
            journal = Journal.read(file.parent)
            if journal.watch.opencodes or any(overlap(project, each) for each in journal.writable):
                changed = journal.watch.changed(journal.before)
                UnacceptedChanges(state_dir).add(journal.watch, journal.before, changed)


def check_accepted(state_dir: Path, folder: Path) -> None:
    """Raises UserError if an OpenCode with no sandbox would load there what a sandbox wrote."""
    settle_dead_runs(state_dir)
    note_live_changes(state_dir, folder)
    UnacceptedChanges(state_dir).refuse_to_load(folder)
