"""A project's checkpoints in the state folder, with each content once. It raises OSError."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from proxy.checkpoints import Checkpoint, File, Staged
from proxy.files import make_private_folder, private_file, write_whole
from proxy.git import project_key

KEPT_DAYS = 14


@dataclass(frozen=True)
class CheckpointStore:
    folder: Path

    @staticmethod
    def of(state_dir: Path, root: Path) -> "CheckpointStore":
        return CheckpointStore(state_dir / "checkpoints" / project_key(root))

    def content(self, content_id: str) -> Path:
        return self.folder / "contents" / content_id

    def names(self) -> list[str]:
        """The oldest first. Each is a time, and the process that made it."""
        return sorted(file.stem for file in self.folder.glob("*.json"))

    def new_name(self) -> str:
        return f"{time.time_ns()}-{os.getpid()}"

    def read(self, name: str) -> Checkpoint:
        kept = Checkpoint(**json.loads((self.folder / f"{name}.json").read_bytes()))
        kept.files = {path: File(*each) for path, each in kept.files.items()}
        kept.staged = {path: Staged(*each) for path, each in kept.staged.items()}
        kept.users = set(kept.users)
        kept.lost_refs = [(repository, ref) for repository, ref in kept.lost_refs]
        return kept

    def write(self, name: str, checkpoint: Checkpoint) -> None:
        content = json.dumps(vars(checkpoint), default=list)
        write_whole(self.folder / f"{name}.json", content.encode())

    def move_aside(self, path: Path, name: str, when: str) -> Path:
        """What `restore` replaces stays until the user deletes it."""
        place = make_private_folder(self.folder / "replaced" / when) / name
        place.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(path, place))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        mark = self.folder / f"in-use-{os.getpid()}"
        with suppress(OSError):  # then no checkpoint can be written either, and that is told
            private_file(mark)
        try:
            yield
        finally:
            with suppress(OSError):
                mark.unlink()

    def runs(self) -> set[str]:
        """The other processes that are using it."""
        marks = (file.name.rpartition("-")[2] for file in self.folder.glob("in-use-*"))
        return {pid for pid in marks if int(pid) != os.getpid() and psutil.pid_exists(int(pid))}

    def expired(self) -> list[str]:
        oldest = (time.time() - KEPT_DAYS * 86_400) * 1e9
        return [name for name in self.names() if int(name.partition("-")[0]) < oldest]

    def delete(self, names: list[str]) -> None:
        """With the contents that no other checkpoint has. Nothing goes while another run is on."""
        if not names or self.runs():
            return
        for name in names:
            (self.folder / f"{name}.json").unlink()
        kept = (each for name in self.names() for each in self.read(name).files.values())
        wanted = {each.id for each in kept if not each.is_in_git}
        for file in self.folder.glob("contents/*"):
            if file.name not in wanted:
                file.unlink()
