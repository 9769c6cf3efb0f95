"""Adds the user's files and toolchains to a plan, without lending more than was meant.

An agent can leave links behind in what it may write, so no path is ever followed through there.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from proxy import Env
from proxy.git import checkouts_around
from proxy.opencode_places import home_of
from proxy.sandbox.bubblewrap import HIDDEN, READ, Mount, MountKind, Plan

_MAX_LINKS = 40
_NOT_SEARCHED = ("node_modules", ".git")
_HOME = re.compile(r"(?<![\w./])(~|\$HOME|\$\{HOME\}|\{env:HOME\})(?=/)")
_PATH = re.compile(r"""(?:file://|(?<![\w./}-]))(/[^/\s"'`,;{}()<>|*][^\s"'`,;{}()<>|*]*)""")
_CODE = (".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".jar")


@dataclass
class Planner:
    env: Env
    writable: list[Path]  # all that an agent may have changed, in this run or an earlier one
    plan: Plan = field(default_factory=Plan)

    @property
    def home(self) -> Path:
        return home_of(self.env)

    @property
    def path_folders(self) -> list[Path]:
        return [Path(each) for each in self.env.get("PATH", "").split(":") if each[:1] == "/"]

    def xdg(self, kind: str) -> Path:
        usual = {"DATA": ".local/share", "STATE": ".local/state"}.get(kind, f".{kind.lower()}")
        return Path(self.env.get(f"XDG_{kind}_HOME") or self.home / usual)

    def short(self, path: Path) -> str:
        return f"~/{path.relative_to(self.home)}" if self.home in path.parents else str(path)

    def is_writable(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.writable))

    def leads_to_writable(self, path: Path) -> bool:
        return self.is_writable(self.follow(path))

    def follow(self, path: Path) -> Path:
        """Where it leads, or where it enters what an agent can write."""
        for _ in range(_MAX_LINKS):
            link = next((p for p in (*reversed(path.parents), path) if os.path.islink(p)), None)
            if link is None or self.is_writable(link):
                break
            path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
        return path

    def leave_off_our_path(self) -> None:
        """We run programs outside, such as git, and import modules late. None may be an agent's."""

        def is_safe(folder: str) -> bool:
            return not self.leads_to_writable(Path(folder).absolute())

        os.environ["PATH"] = ":".join(filter(is_safe, os.get_exec_path()))
        sys.path[:] = (e for e in sys.path if is_safe(e) or Path(e).is_relative_to(sys.prefix))

    def lend(self, place: Path, source: Path | None = None) -> None:
        """Read-only. Not what a careless PATH or link would lay open, such as the home folder."""
        real = self.follow(source or place)
        if self.plan.shows(place) or not os.path.exists(real):
            return
        private = (self.home.resolve(), *self.writable, Path("/tmp"), Path("/run"))
        if self.is_writable(real):
            self.plan.mounts[place] = Mount(MountKind.LINK, real)
        elif not any(each.is_relative_to(real) for each in private):
            self.plan.mounts[place] = Mount(MountKind.READ, None if real == place else real)

    def lend_with_links(self, place: Path, source: Path | None = None, depth: int = 4) -> None:
        """And whatever it links to, as a config that is kept in a dotfiles folder does."""
        self.lend(place, source)
        real = self.follow(source or place)
        if not (depth and self.plan.shows(place)) or self.is_writable(real):
            return
        for secret in real.glob(".env") if os.path.isdir(real) else ():
            if secret.is_file() and not secret.is_symlink():
                self.plan.mounts[place / secret.name] = HIDDEN
        for link in _links_in(real):
            inside = place / link.relative_to(real)
            target = Path(os.path.normpath(inside.parent / link.readlink()))
            self.lend_with_links(target, link, depth - 1)

    def read(self, file: Path) -> str | None:
        """One of the user's own, unless an agent could have made it lead elsewhere."""
        with suppress(OSError):
            if not self.is_writable(real := self.follow(file)) and real.is_file():
                return real.read_text(encoding="utf-8-sig", errors="surrogateescape")
        return None

    def paths_in(self, text: str) -> Iterator[Path]:
        """The absolute paths that a setting's value names."""
        text = _HOME.sub(lambda _: str(self.home), text)
        for name in dict.fromkeys([text, *_PATH.findall(text)]):
            if name.startswith("/") and "\0" not in name:
                yield Path(os.path.normpath(name))

    def name_if_missing(self, path: Path, user: str, setting: str = "read") -> None:
        """Say that `user` needs what is not there, with the line that lends it."""
        is_special = path.parts[1:2] in ((), ("dev",), ("proc",)) or path in self.plan.mounts
        if is_special or self.plan.shows(path) or not os.path.exists(path):
            return
        if not any(each.is_relative_to(path) for each in (self.home, *self.writable)):
            line = f'sandbox.{setting} = ["{self.short(self._what_to_lend(path))}"]'
            self.note(f"{user} names {self.short(path)}, which is not inside; to lend it: {line}")

    def _what_to_lend(self, path: Path) -> Path:
        """A program seldom runs without the files around it."""
        if path.suffix not in _CODE and not (path.is_file() and os.access(path, os.X_OK)):
            return path
        around = (*(each.root for each in checkouts_around(path)), path.parent)
        private = (self.home, *self.writable)
        return next((p for p in around if not any(q.is_relative_to(p) for q in private)), path)

    def note(self, text: str) -> None:
        if text not in self.plan.notes:
            self.plan.notes.append(text)


def _links_in(folder: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(place, name) for name in (*folders, *files)))
        folders[:] = [name for name in folders if name not in _NOT_SEARCHED]


PYTHON = Path(sys.executable).resolve()
# Beside a `bin`. Not the whole folder: `~/.cargo` also holds a registry's token.
_SIBLINGS = "lib lib64 libexec include share versions version installs plugins pyenv.d".split()
_WHOLE_IF_IT_HAS = "pyvenv.cfg conda-meta src/runtime lib/jvm.cfg jre/lib".split()  # Go, Java
_IN_THE_HOME = ".rustup/settings.toml .local/lib .tool-versions .volta/tools".split()
_LONGEST_CHAIN = 8


def lend_toolchains(planner: Planner) -> None:
    needed = {Path(sys.base_prefix, "lib"), *_of_program(planner, PYTHON)}
    for folder in planner.path_folders:
        if not (planner.plan.shows(folder) or planner.leads_to_writable(folder)):
            needed |= {folder, *_around(planner, folder)}
            for link in _direct_links(folder):
                needed.update(_of_program(planner, link))
    needed |= {planner.home / name for name in _IN_THE_HOME}
    needed |= {planner.xdg("CACHE") / "ms-playwright", planner.xdg("DATA") / "mise/installs"}
    needed |= set(planner.xdg("STATE").glob("mise/*-configs"))  # what is trusted, and ignored
    # Each version by itself, so that another can be installed beside them.
    for folder in open_folders(planner):
        needed |= set(folder.glob("[!.]*"))
    for path in sorted(needed):  # so that a folder comes before what it holds
        planner.lend(path)


def guard_our_own_code(planner: Planner) -> None:
    for folder in (Path(sys.prefix).resolve(), Path(__file__).resolve().parents[1]):
        if planner.plan.access(folder) is MountKind.WRITE:
            planner.plan.pin(folder)
            planner.plan.mounts[folder] = READ
            name = planner.short(folder)
            planner.note(f"{name} is read-only, since zdrgate runs from it; install that elsewhere")


def open_folders(planner: Planner) -> list[Path]:
    return [planner.xdg("DATA") / "uv/python", planner.home / ".rustup/toolchains"]


def bare_python(script: str) -> list[str]:
    """The command that runs a file of this package by itself, even where nothing of ours is."""
    return [str(PYTHON), "-I", "-S", "-c", Path(__file__).with_name(script).read_text()]


def _direct_links(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry.path) for entry in entries if entry.is_symlink()]
    return []


def _of_program(planner: Planner, program: Path) -> Iterator[Path]:
    """Each step of a chain of links must be there too."""
    step = program
    for _ in range(_LONGEST_CHAIN):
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
    is_in_the_home = parent in (planner.home, planner.home / ".local")
    if "node_modules" in folder.parts:
        yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    elif folder.name in ("bin", "sbin", "shims") and not is_in_the_home:
        if _is_installed(parent):
            yield parent
        else:
            yield from (folder, *(parent / name for name in _SIBLINGS))
