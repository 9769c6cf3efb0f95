"""Adds the user's files to a plan, without lending more than was meant.

An agent can leave links behind in what it may write, so no path is ever followed through there.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from proxy.launch.opencode.places import home_of
from proxy.launch.sandbox.plan import Mount, MountKind, Plan
from proxy.project import checkouts_around

_MAX_LINKS = 40
_NOT_SEARCHED = ("node_modules", ".git")
_HOME = re.compile(r"(?<![\w./])(~|\$HOME|\$\{HOME\}|\{env:HOME\})(?=/)")
_PATH = re.compile(r"""(?:file://|(?<![\w./}-]))(/[^/\s"'`,;{}()<>|*][^\s"'`,;{}()<>|*]*)""")
_CODE = (".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".jar")


@dataclass
class Planner:
    env: Mapping[str, str]
    writable: list[Path]  # all that an agent may have changed, in this run or an earlier one
    plan: Plan = field(default_factory=Plan)

    @property
    def home(self) -> Path:
        return home_of(self.env)

    def xdg(self, kind: str) -> Path:
        usual = {"DATA": ".local/share", "STATE": ".local/state"}.get(kind, f".{kind.lower()}")
        return Path(self.env.get(f"XDG_{kind}_HOME") or self.home / usual)

    def short(self, path: Path) -> str:
        return f"~/{path.relative_to(self.home)}" if self.home in path.parents else str(path)

    def is_writable(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.writable))

    def follow(self, path: Path) -> Path:
        """Where it leads, or where it enters what an agent can write."""
        for _ in range(_MAX_LINKS):
            link = next((p for p in (*reversed(path.parents), path) if os.path.islink(p)), None)
            if link is None or self.is_writable(link):
                break
            path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
        return path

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
                self.plan.mounts[place / secret.name] = Mount(MountKind.HIDDEN)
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

    def name_if_missing(self, path: Path, user: str) -> None:
        """Say that `user` needs what is not there, with the line that lends it."""
        is_special = path.parts[1:2] in ((), ("dev",), ("proc",)) or path in self.plan.mounts
        if is_special or self.plan.shows(path) or not os.path.exists(path):
            return
        if not any(each.is_relative_to(path) for each in (self.home, *self.writable)):
            line = f'sandbox.read = ["{self.short(self._what_to_lend(path))}"]'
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
