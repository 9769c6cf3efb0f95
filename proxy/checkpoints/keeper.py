"""Takes a checkpoint before each turn's first call, and looks for losses after each call."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from proxy import Tell
from proxy.checkpoints import Checkpoint
from proxy.checkpoints.losses import note_losses
from proxy.checkpoints.store import CheckpointStore
from proxy.checkpoints.survey import Survey
from proxy.conversation import Kind
from proxy.guards.loops import LoopState
from proxy.ledger import Outcome, Record
from proxy.reasons import listed
from proxy.routing.admission import Admission
from proxy.routing.seal import Sealed
from proxy.server import Addon


class Checkpoints(Addon):
    """One thread does the work, in order. A failure costs the checkpoint, and never the run."""

    def __init__(self, state_dir: Path, root: Path) -> None:
        self._store = CheckpointStore.of(state_dir, root)
        self._survey, self._thread = Survey(root, self._store), ThreadPoolExecutor(1, "checkpoints")
        self._loop = asyncio.get_running_loop()
        self._taken: dict[str, Checkpoint] = {}  # the open one, and those with losses
        self._last_seen: Checkpoint | None = None
        self._turn: object = None
        self._told: set[str] = set()
        self._has_swept = False

    @property
    def losses(self) -> list[str]:
        return list(dict.fromkeys(loss for each in self._taken.values() for loss in each.losses))

    @contextmanager
    def kept(self, tell: Tell, toast: Tell) -> Iterator[None]:
        """It reads the project at once, so that the first call need not wait for that."""
        self._tell, self._toast = tell, toast
        with self._store.in_use(), self._thread:
            self._do(self._look)
            try:
                yield
            finally:
                self._do(self._end_the_turn)

    async def before_calls(self, admission: Admission) -> None:
        turn = admission.session.root.states.of(LoopState).turn
        is_new, self._turn = turn is not self._turn, turn
        await asyncio.shield(self._do(self._take if is_new else lambda: None))

    def on_departure(self, sealed: Sealed) -> None:
        if self._turn:
            self._do(self._check)

    def on_record(self, record: Record) -> None:
        if record.kind == Kind.MAIN and record.outcome is Outcome.OK and not record.tool_calls:
            self._turn = None  # what changes from here on is the user's doing
            self._do(self._end_the_turn)

    def _do(self, work: Callable[[], object]) -> "asyncio.Future[None]":
        def attempt() -> None:
            try:
                work()
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or "an earlier one is damaged"
                problem = f"no checkpoint could be kept in {self._store.folder}: {cause}"
                self._say(self._tell, problem)

        with suppress(RuntimeError):  # the run is over
            return asyncio.wrap_future(self._thread.submit(attempt))
        return asyncio.ensure_future(asyncio.sleep(0))

    # The rest runs on that thread.

    def _say(self, to: Tell, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._loop.call_soon_threadsafe(to, text)

    def _look(self) -> Checkpoint:
        now = self._survey.look(keeps=True)
        if left_out := self._survey.left_out:
            self._say(self._tell, f"too large for checkpoints: {listed(left_out)}")
        return now

    def _take(self) -> None:
        self._end_the_turn()
        now, seen = self._look(), self._last_seen
        for path, file in now.files.items():
            is_the_agents = seen and file.id == seen.id_at(path) and path not in seen.users
            if not (file.committed in file.ids or is_the_agents):
                now.users.add(path)
        self._store.write(name := self._store.new_name(), now)
        self._taken[name] = now
        if not self._has_swept:
            self._has_swept = True
            self._sweep(now)

    def _check(self) -> None:
        for name, checkpoint in ((n, each) for n, each in self._taken.items() if each.is_open):
            before, now = checkpoint.losses, self._survey.look(keeps=False)
            note_losses(self._survey.root, self._store, checkpoint, now)
            gone = (checkpoint.files[path] for path in checkpoint.files.keys() - now.files.keys())
            moved = {file.id for file in gone if not file.is_in_git}
            now.users = checkpoint.users | {p for p, file in now.files.items() if file.id in moved}
            self._last_seen = now
            if new := [each for each in checkpoint.losses if each not in before]:
                self._say(self._toast, f"Lost: {listed(new)}. `zdrgate restore` brings that back.")
            if checkpoint.losses != before:
                self._store.write(name, checkpoint)

    def _end_the_turn(self) -> None:
        self._check()
        for name in [name for name, each in self._taken.items() if each.is_open]:
            checkpoint = self._taken[name] if self._taken[name].losses else self._taken.pop(name)
            checkpoint.is_open = False
            self._store.write(name, checkpoint)

    def _sweep(self, now: Checkpoint) -> None:
        """Of earlier runs, only what has a loss is kept. One that was killed is judged now."""
        store, harmless = self._store, []
        for name in () if store.runs() else store.names()[:-1]:
            if (earlier := store.read(name)).is_open:
                note_losses(self._survey.root, self._store, earlier, now)
                earlier.is_open = False
                store.write(name, earlier)
                if earlier.losses:
                    lost = listed(earlier.losses)
                    self._say(self._tell, f"an earlier run lost {lost}; see `zdrgate restore`")
            harmless += [] if earlier.losses else [name]
        store.delete(harmless)
        for each in map(CheckpointStore, store.folder.parent.iterdir()):
            each.delete(each.expired())
