"""What the programs on the PATH need in order to run, and as little else as can be."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from proxy.launch.sandbox.planner import Planner
from proxy.project import checkouts_around

PYTHON = Path(sys.executable).resolve()
# Beside a `bin`. Not the whole folder: `~/.cargo` also holds a registry's token.
_SIBLINGS = "lib lib64 libexec include share versions version installs plugins pyenv.d".split()
_WHOLE_IF_IT_HAS = "pyvenv.cfg conda-meta src/runtime lib/jvm.cfg jre/lib".split()  # Go, Java
_IN_THE_HOME = ".rustup/settings.toml .local/lib .tool-versions .volta/tools".split()
_MAX_LINKS = 8


def add(planner: Planner) -> None:
    folders = [Path(each) for each in planner.env.get("PATH", "").split(":") if each[:1] == "/"]
    needed = {Path(sys.base_prefix, "lib"), *_of_program(planner, PYTHON)}
    for folder in folders:
        if not (planner.plan.shows(folder) or planner.is_writable(planner.follow(folder))):
            needed |= {folder, *_around(planner, folder)}
            for link in _links_in(folder):
                needed.update(_of_program(planner, link))
    needed |= {planner.home / name for name in _IN_THE_HOME}
    needed |= {planner.xdg("CACHE") / "ms-playwright", planner.xdg("DATA") / "mise/installs"}
    needed |= set(planner.xdg("STATE").glob("mise/*-configs"))  # what is trusted, and ignored
    # Each version by itself, so that another can be installed beside them.
    for folder in open_folders(planner):
        needed |= set(folder.glob("[!.]*"))
    for path in sorted(needed):  # so that a folder comes before what it holds
        planner.lend(path)


def open_folders(planner: Planner) -> list[Path]:
    return [planner.xdg("DATA") / "uv/python", planner.home / ".rustup/toolchains"]


def _links_in(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry.path) for entry in entries if entry.is_symlink()]
    return []


def _of_program(planner: Planner, program: Path) -> Iterator[Path]:
    """Each step of a chain of links must be there too."""
    step = program
    for _ in range(_MAX_LINKS):
        if planner.is_writable(step):
            break
        yield step
        around = list(_around(planner, step.parent))
        project = _users_project(planner, planner.follow(step.parent))
        if not project or any(_is_installed(each) and each != project for each in around):
            yield from (each for each in around if planner.follow(each) != project)
        elif not planner.plan.shows(project):
            name = planner.short(project)
            fix = f'if that needs the rest: sandbox.read = ["{name}"]'
            planner.note(f"of {name}, only what the PATH links to is inside; {fix}")
        if not step.is_symlink():
            break
        step = Path(os.path.normpath(step.parent / step.readlink()))


def _users_project(planner: Planner, folder: Path) -> Path | None:
    """Version managers such as pyenv are repositories too, but in a hidden folder."""
    for checkout in checkouts_around(folder):
        root = checkout.root
        is_a_manager = any(part.startswith(".") for part in root.parts) or root.name == "Homebrew"
        if not (is_a_manager or planner.home.is_relative_to(root)):
            return root
    return None


def _is_installed(folder: Path) -> bool:
    return any(os.path.exists(folder / sign) for sign in _WHOLE_IF_IT_HAS)


def _around(planner: Planner, folder: Path) -> Iterator[Path]:
    parent = folder.parent
    if "node_modules" in folder.parts:
        yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    elif folder.name in ("bin", "sbin", "shims") and parent not in (
        planner.home,
        planner.home / ".local",
    ):
        if _is_installed(parent):
            yield parent
        else:
            yield from (folder, *(parent / name for name in _SIBLINGS))
