"""What a sandboxed run must still answer for. It is on disk, so a killed run is settled too."""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from proxy.launch.sandbox.git_return import bring_back
from proxy.launch.sandbox.git_view import GitView
from proxy.launch.sandbox.locks import locked
from proxy.launch.sandbox.store import SandboxStore, remove
from proxy.launch.sandbox.unaccepted import UnacceptedChanges, overlap
from proxy.launch.sandbox.watch import Fingerprints, RunnableFiles
from proxy.reasons import say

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
    started: float = field(default_factory=time.time)

    def views(self, folder: Path) -> list[GitView]:
        return [
            GitView(Path(real), folder / f"git-{n}", n) for n, real in enumerate(self.repositories)
        ]

    @contextmanager
    def kept_in(self, folder: Path) -> Iterator[None]:
        """While this lasts, no other process takes the run for a dead one."""
        folder.mkdir(mode=0o700, parents=True)
        with locked(folder):
            self.before = self.watch.fingerprints()
            (folder / "draft").write_text(json.dumps(asdict(self)))
            (folder / "draft").rename(folder / "journal.json")
            yield

    @staticmethod
    def read(folder: Path) -> "Journal":
        fields = json.loads((folder / "journal.json").read_text())
        return Journal(**fields | {"watch": RunnableFiles(**fields["watch"])})

    def settle(self, folder: Path) -> list[str]:
        """Once nothing runs in the sandbox. Returns what the user must be told."""
        told: list[str] = []
        for view in self.views(folder):
            try:
                told += bring_back(view, list(map(Path, self.watch.folders)))
            except OSError as error:
                told.append(f"not all of git's changes were kept: {error}")
        changed = self.watch.changed(self.before)
        blocks_a_run = UnacceptedChanges(folder.parent.parent).add(self.watch, self.before, changed)
        changed.sort(key=lambda path: not self.watch.loaded_in(path))
        for path in changed[:_NAMED_AT_MOST]:
            told.append(f"{path} {self._what_became_of(path)}")
        if len(changed) > _NAMED_AT_MOST:
            told.append(
                f"so did {len(changed) - _NAMED_AT_MOST} more; `zdrgate sandbox list` has them"
            )
        if blocks_a_run:
            told.append("read what OpenCode loads; then: zdrgate sandbox accept")
        store = SandboxStore(Path(self.store))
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
            if is_dead:
                views = journal.views(folder)
                for text in journal.settle(folder):
                    say(f"from a sandbox that was killed: {text}")
                for view in views:
                    view.remove_stand_ins()


def note_live_changes(state_dir: Path, project: Path) -> None:
    """What a sandbox that still runs there has changed so far."""
    for file in state_dir.resolve().glob(f"{_RUNS}/*/journal.json"):
        with suppress(FileNotFoundError):
            journal = Journal.read(file.parent)
            folders = list(map(Path, journal.watch.folders))
            if journal.watch.opencodes or any(overlap(project, each) for each in folders):
                changed = journal.watch.changed(journal.before)
                UnacceptedChanges(state_dir).add(journal.watch, journal.before, changed)


def check_accepted(state_dir: Path, folder: Path) -> None:
    """Raises UserError if an OpenCode with no sandbox would load there what a sandbox wrote."""
    settle_dead_runs(state_dir)
    note_live_changes(state_dir, folder)
    UnacceptedChanges(state_dir).refuse_to_load(folder)
