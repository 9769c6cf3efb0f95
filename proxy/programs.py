"""Finds a program on the PATH, and never in the working folder, which may be a stranger's clone."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_USUAL_ENDINGS = ".COM;.EXE;.BAT;.CMD"


def find_program(name: str, env: Mapping[str, str] = os.environ) -> str | None:
    """Unlike `shutil.which` and the system, this passes over `.` and an empty entry too."""
    endings = [""]
    if sys.platform == "win32":
        endings = env.get("PATHEXT", _USUAL_ENDINGS).lower().split(";")
        endings = [""] if Path(name).suffix.lower() in endings else endings
    folders = (Path(each.strip('"')) for each in env.get("PATH", os.defpath).split(os.pathsep))
    files = (
        f"{folder / name}{end}" for folder in folders if folder.is_absolute() for end in endings
    )
    return next((file for file in files if os.access(file, os.X_OK) and Path(file).is_file()), None)


def program(name: str) -> str:
    """Raises FileNotFoundError, as starting it would."""
    if not (found := find_program(name)):
        raise FileNotFoundError(2, "it is not on the PATH", name)
    return found


def git_ls_files(folder: Path | str, *options: str, seconds: float) -> list[str] | None:
    """None if git is missing, fails or takes too long."""
    # A repository's config may name a program as its monitor.
    words = ["-c", "core.fsmonitor=false", "ls-files", "-z", *options]
    try:
        done = subprocess.run(
            [program("git"), *words], cwd=folder, capture_output=True, check=True, timeout=seconds
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]
