"""What a sandbox shows, as plain data and as bubblewrap's options. What is not named is absent."""

import hashlib
import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

from proxy import Env
from proxy.files import find_program, make_private_folder, system_program
from proxy.reasons import UserError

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


READ, WRITE, CLOSED = Mount(MountKind.READ), Mount(MountKind.WRITE), Mount(MountKind.CLOSED)
HIDDEN = Mount(MountKind.HIDDEN)


@dataclass
class Plan:
    mounts: dict[Path, Mount] = field(default_factory=lambda: {Path("/"): Mount(MountKind.CLOSED)})
    pins: set[Path] = field(default_factory=set)  # folders that cannot be moved away and replaced
    covers: dict[Path, Path] = field(default_factory=dict)  # files, each with a link to mount on it
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what the user's set-up needs and cannot have

    def pin(self, folder: Path) -> None:
        """With each folder on the way to it."""
        holder = self.holder_of(folder)
        self.pins |= {each for each in (folder, *folder.parents) if holder in each.parents}

    def cover(self, file: Path, copy: Path) -> None:
        """Programs replace a file, which a mount would not let them do, but follow a link first."""
        link = self.covers[file] = OURS / f"covers/{len(self.covers)}"
        self.mounts |= {file: READ, link: Mount(MountKind.LINK, copy)}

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


_ISOLATED = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_ON_UBUNTU = (
    "AppArmor forbids it until its profile for bubblewrap, from apparmor-profiles, is copied and"
    " loaded: sudo apt install apparmor-profiles && sudo cp"
    " /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo"
    " apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)


def command(env: Env) -> list[str]:
    """Raises UserError, with the cause and the fix, if there can be no sandbox here."""
    if sys.platform != "linux":
        way_out = "run zdrgate and OpenCode in WSL 2, or " * (sys.platform == "win32")
        raise UserError(
            f"the sandbox needs Linux; {way_out}use the docker-compose sidecar in deploy/,"
            " as with Docker Desktop, or a Linux virtual machine"
        )
    if not find_program("bwrap", env):
        fix = "install it, as with: sudo apt install bubblewrap"
        raise UserError(f"the sandbox needs bubblewrap; {fix}")
    isolated = [system_program("bwrap", env) or "bwrap", *_ISOLATED]
    trial = [*isolated, "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
    tried = subprocess.run(trial, capture_output=True, text=True, errors="replace")
    if tried.returncode:
        fix = "allow user namespaces, or in a container use the compose sidecar"
        if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
            fix = _ON_UBUNTU
        raise UserError(f"the sandbox cannot start ({tried.stderr.strip()[:200]}); {fix}")
    return isolated


def options(plan: Plan, cwd: Path, texts: Path) -> list[str]:
    """Makes what the mounts need on the host. `texts` is a folder for the files that we write."""
    _clear_the_way(plan)
    words: list[str | Path] = []
    pins = defaultdict[Path, list[str | Path]](list)
    for pin in sorted(plan.pins - plan.mounts.keys(), reverse=True):
        pins[plan.holder_of(pin)] += "--tmpfs", pin
    # Each mount lies over those before it, so the deeper ones come later.
    for place in sorted(plan.mounts, key=lambda place: len(place.parts))[1:]:
        words += (option := _option(place, plan.mounts[place], texts))
        if place in pins:  # even a hidden mount holds its folder, and files can still move into it
            words += *pins[place], *option
    words += ["--proc", "/proc", "--dev", "/dev", "--dir", cwd, "--chdir", cwd]
    for place in plan.places(MountKind.CLOSED):
        words += ["--remount-ro", place]
    return list(map(str, words))


def _option(place: Path, mount: Mount, texts: Path) -> tuple[str | Path, ...]:
    source = mount.source or place
    match mount.access:
        case MountKind.READ:
            return "--ro-bind", source, place
        case MountKind.WRITE:
            return "--bind", source, place
        case MountKind.OWN:
            return "--bind", make_private_folder(source), place
        case MountKind.TEXT:
            return "--ro-bind", _written(mount.text, texts), place
        case MountKind.LINK:
            return "--symlink", source, place
        case MountKind.HIDDEN:
            return "--ro-bind", "/dev/null", place
        case MountKind.SCRATCH | MountKind.CLOSED:
            return "--tmpfs", place


def _written(text: str, folder: Path) -> Path:
    file = folder / hashlib.sha256(content := os.fsencode(text)).hexdigest()[:16]
    if not file.exists():
        file.write_bytes(content)
        file.chmod(0o700 if text.startswith("#!") else 0o600)
    return file


def _clear_the_way(plan: Plan) -> None:
    """bubblewrap would follow a link that an agent has left where a mount point belongs."""
    for place in plan.mounts:
        access, source, _ = plan.mounts[holder := plan.holder_of(place.parent)]
        if access is MountKind.OWN and source:
            way = accumulate(place.relative_to(holder).parts, Path.joinpath, initial=source)
            for step in filter(Path.is_symlink, islice(way, 1, None)):
                step.unlink()
