"""A plan as bubblewrap's options, and whether bubblewrap works here."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from proxy.launch.sandbox.git_config import system_program
from proxy.launch.sandbox.plan import Mount, MountKind, Plan
from proxy.programs import find_program
from proxy.reasons import UserError

_ISOLATED = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_ON_UBUNTU = (
    "AppArmor forbids it until its profile for bubblewrap, from apparmor-profiles, is copied and"
    " loaded: sudo apt install apparmor-profiles && sudo cp"
    " /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo"
    " apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)


def command(env: Mapping[str, str]) -> list[str]:
    """Raises UserError, with the cause and the fix, if there can be no sandbox here."""
    if sys.platform != "linux":
        way_out = "run zdrgate and OpenCode in WSL 2, or " * (sys.platform == "win32")
        raise UserError(
            f"the sandbox needs Linux; {way_out}use the docker-compose sidecar in deploy/,"
            " as with Docker Desktop, or a Linux virtual machine"
        )
    if not find_program("bwrap", env):
        raise UserError(
            "the sandbox needs bubblewrap; install it, as with: sudo apt install bubblewrap"
        )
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
    # Each mount lies over those before it, so the deeper ones come later.
    for place in sorted(plan.mounts, key=lambda place: len(place.parts))[1:]:
        words += _option(place, plan.mounts[place], texts)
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
            source.mkdir(mode=0o700, parents=True, exist_ok=True)
            return "--bind", source, place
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
        holder = plan.holder_of(place.parent)
        access, source, _ = plan.mounts[holder]
        if access is MountKind.OWN and source:
            for step in _steps(source, place.relative_to(holder)):
                if step.is_symlink():
                    step.unlink()


def _steps(start: Path, way: Path) -> Iterator[Path]:
    for name in way.parts:
        yield (start := start / name)
