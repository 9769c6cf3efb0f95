"""What a project's sandboxes keep between runs: sessions, caches, their home and their /tmp."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from proxy.files import make_private_folder
from proxy.opencode_places import in_sessions


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """On a folder, or a file named `lock`, which is made if need be. Gives whether it was had.

    The system lets go of it when the process ends, however that ends.
    """
    import fcntl  # which Windows lacks

    descriptor = os.open(path, os.O_RDONLY | (os.O_CREAT if path.name == "lock" else 0), 0o600)
    kind, is_ours = fcntl.LOCK_SH if shared else fcntl.LOCK_EX, False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
    finally:
        os.close(descriptor)


_TEMPORARY = ("tmp", "var-tmp")
_TEMPORARY_SECONDS = 10 * 86_400  # as systemd keeps them
# What tools write for themselves, of which nobody needs to be told.
_ROUTINE = re.compile(
    r"\.(cargo|m2|gradle|bun|pki|java|rustup/(tmp|downloads)|config/(chromium|go|google-chrome.*)"
    r"|local/(state|share/(pnpm|pki)))|go"
)


@dataclass(frozen=True)
class SandboxStore:
    folder: Path

    @staticmethod
    def of(state_dir: Path, project: Path) -> "SandboxStore":
        name = hashlib.sha256(bytes(project)).hexdigest()[:12]
        return SandboxStore(state_dir / "sandbox" / f"{project.name[:40]}-{name}")

    @staticmethod
    def all(state_dir: Path) -> list["SandboxStore"]:
        return [SandboxStore(folder) for folder in sorted(state_dir.glob("sandbox/*/"))]

    @property
    def project(self) -> Path | None:
        """None if only an older zdrgate has used it."""
        with suppress(OSError):
            return Path(os.fsdecode((self.folder / "project").read_bytes()))
        return None

    def is_of(self, projects: set[Path]) -> bool:
        state_dir = self.folder.parents[1]
        return self.project in projects or any(self == self.of(state_dir, p) for p in projects)

    @property
    def last_used(self) -> float:
        return max(each.lstat().st_mtime for each in (self.folder, *self.folder.iterdir()))

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def database(self) -> Path:
        return self.folder / "opencode-data/opencode.db"

    @contextmanager
    def in_use(self, project: Path) -> Iterator[None]:
        with locked(make_private_folder(self.folder) / "lock", wait=False) as is_unused:
            if is_unused:
                self._forget_old_temporary_files()
        with locked(self.folder / "lock", shared=True):
            (self.folder / "project").write_bytes(bytes(project))
            yield

    def _forget_old_temporary_files(self) -> None:
        oldest = time.time() - _TEMPORARY_SECONDS
        for entry in (each for name in _TEMPORARY for each in self.folder.glob(f"{name}/*")):
            if all(facts.st_ctime < oldest for facts in _facts_of_all(entry)):
                remove(entry)

    def written_in_home(self, since: float) -> list[Path]:
        """The outermost places that say what it is, from the home folder."""
        found = []
        for place, folders, files in os.walk(self.home):
            here = Path(place).relative_to(self.home)
            folders[:] = [name for name in folders if not _ROUTINE.fullmatch(str(here / name))]
            for name in files:
                facts = Path(place, name).lstat()
                if facts.st_size and facts.st_ctime >= since:  # a mount leaves an empty file
                    depth = 3 if here.parts[0] == ".local" else 2
                    found.append(Path(*(here / name).parts[:depth]))
        return sorted(set(found))

    def size(self) -> int:
        return sum(facts.st_size for facts in _facts_of_all(self.folder))

    def clear(self) -> bool:
        """Whether it could be, which it cannot while a sandbox uses it."""
        with locked(self.folder / "lock", wait=False) as is_unused:
            if is_unused:
                remove(self.folder)
        return is_unused


def _facts_of_all(top: Path) -> Iterator[os.stat_result]:
    yield top.lstat()
    for place, folders, files in () if top.is_symlink() else os.walk(top):
        for name in (*folders, *files):
            with suppress(OSError):
                yield Path(place, name).lstat()


def remove(path: Path) -> None:
    """Also what is read-only, as Go's cache is. No link is followed."""

    def allow_and_retry(_: object, failed: str, __: object) -> None:
        for folder in filter(Path.is_dir, (Path(failed).parent, Path(failed))):
            if not folder.is_symlink() and folder.is_relative_to(path):
                folder.chmod(0o700)
        remove(Path(failed))

    if path.is_symlink() or not path.is_dir():
        return path.unlink(missing_ok=True)
    return shutil.rmtree(path, onerror=allow_and_retry)


def count_sessions(database: Path) -> int:
    return sum(count for (count,) in in_sessions(database, "count(*)", "true"))
