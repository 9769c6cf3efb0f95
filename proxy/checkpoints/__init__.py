"""Keeps what git could not bring back, and tells when the agent has destroyed some of it.

No command is judged. `survey` looks at the project, `store` keeps that as a checkpoint, `losses`
compares the two, and `restoring` puts things back. `keeper` does this for a run, turn by turn.
"""

from dataclasses import dataclass, field
from typing import NamedTuple


class File(NamedTuple):
    id: str  # of its content, as git would name it; a link's content is its target
    mode: int
    size: int
    stamp: str  # by which it need not be read again; empty if it may yet change unseen
    committed: str  # the ID of what HEAD has at its path, if anything
    with_lf: str = ""  # its ID if git converts its line ends

    @property
    def ids(self) -> set[str]:
        return {self.id, self.with_lf or self.id}

    @property
    def is_in_git(self) -> bool:
        return self.id == self.committed


class Staged(NamedTuple):
    """A file or a link that the index has otherwise than HEAD."""

    id: str = ""
    committed: str = ""
    mode: str = ""


@dataclass
class Checkpoint:
    """Paths are from the project's root. So is each repository's, which is "" or ends in "/"."""

    files: dict[str, File] = field(default_factory=dict)
    folders: dict[str, int] = field(default_factory=dict)  # with their modes
    # By repository: each branch, tag and stash entry, with its commit. An entry is "stash ID TEXT".
    refs: dict[str, dict[str, str]] = field(default_factory=dict)
    staged: dict[str, Staged] = field(default_factory=dict)
    users: set[str] = field(default_factory=set)  # the files that hold the user's uncommitted work
    lost_files: dict[str, str] = field(default_factory=dict)  # each with what became of it
    lost_refs: list[tuple[str, str]] = field(default_factory=list)  # with their repositories
    lost_staged: list[str] = field(default_factory=list)
    is_open: bool = True  # its turn may still destroy something

    def id_at(self, path: str) -> str:
        return self.files[path].id if path in self.files else ""

    def repository_of(self, path: str) -> str:
        return max(filter(path.startswith, self.refs), key=len)

    @property
    def losses(self) -> list[str]:
        refs = (f"{label_of(name, place)} (lost its commits)" for place, name in self.lost_refs)
        files = (f"{path} ({fate})" for path, fate in sorted(self.lost_files.items()))
        return [*files, *(f"{path} (its staged text)" for path in self.lost_staged), *refs]


def label_of(ref: str, repository: str = "") -> str:
    where = f" in {repository}" if repository else ""
    if ref.startswith("stash "):
        return f"stash entry {ref.split(' ', 2)[2]!r}{where}"
    return ref.replace("refs/heads/", "branch ", 1).replace("refs/tags/", "tag ", 1) + where
