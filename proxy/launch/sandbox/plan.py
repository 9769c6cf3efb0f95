"""What a sandbox shows, as plain data. It starts empty, so whatever is not named here is absent."""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

OURS = Path("/run/zdrgate")  # inside, where zdrgate's own few files are


class MountKind(Enum):
    READ = auto()  # the host's, read-only
    WRITE = auto()  # the host's
    OWN = auto()  # writable, and kept in a folder that only sandboxes use
    TEXT = auto()  # a read-only file that zdrgate has written
    LINK = auto()
    SCRATCH = auto()  # writable, and gone at the end
    CLOSED = auto()  # a read-only folder that holds nothing but deeper mounts
    HIDDEN = auto()  # a file of the host's that cannot be opened


class Mount(NamedTuple):
    access: MountKind
    source: Path | None = None  # where it is on the host, if not at the same path; a link's target
    text: str = ""


@dataclass
class Plan:
    mounts: dict[Path, Mount] = field(default_factory=lambda: {Path("/"): Mount(MountKind.CLOSED)})
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what the user's set-up needs and cannot have

    def holder_of(self, path: Path) -> Path:
        """The deepest mount that it is in, which is the one that counts."""
        return next(each for each in (path, *path.parents) if each in self.mounts)

    def access(self, path: Path) -> MountKind:
        return self.mounts[self.holder_of(path)].access

    def shows(self, path: Path) -> bool:
        """Whether what the host has at this path is there inside."""
        return self.access(path) in (MountKind.READ, MountKind.WRITE, MountKind.LINK)

    def places(self, access: MountKind) -> list[Path]:
        return [place for place, mount in self.mounts.items() if mount.access is access]
