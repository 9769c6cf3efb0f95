"""The project in the sandbox: writable, but for what a later run outside would execute unasked.

Only what exists can be mounted read-only. So each such file that is missing gets a harmless
stand-in, which is there for as long as any sandbox of this project is.
"""

import stat
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from proxy.launch.opencode.places import home_of, project_folders
from proxy.project import checkouts_around
from proxy.reasons import UserError

FOLDER = None  # in place of a stand-in's content
_STAND_INS: dict[str, str | None] = {
    "opencode.json": '{"$schema": "https://opencode.ai/config.json"}\n',
    "opencode.jsonc": '{"$schema": "https://opencode.ai/config.json"}\n',
    "tui.json": "{}\n",
    "tui.jsonc": "{}\n",
    ".opencode": FOLDER,
}
# `commondir` would tell git to take its config and hooks from somewhere else.
_GITS_STAND_INS: dict[str, str | None] = {"config": "", "commondir": ".\n", "hooks": FOLDER}
_STAND_IN_MODE = 0o444


class Project:
    def __init__(self, folder: Path, env: Mapping[str, str], *, writable: bool) -> None:
        home = home_of(env).resolve()
        if home.is_relative_to(folder):
            raise UserError(
                f"{folder} holds your home folder, so it cannot be sandboxed; start in a project"
            )
        folders = list(project_folders(folder))
        is_in_a_repository = (folders[-1] / ".git").exists() and not home.is_relative_to(
            folders[-1]
        )
        folders = folders if is_in_a_repository else [folder]
        self.root, self.writable = folders[-1], writable
        self.git_config = _git_config(folder, env)
        self.git_folder = _git_folder(self.root)
        self.pinned: list[Path] = []  # mounted on themselves, so that they cannot be moved away
        self.guarded: dict[Path, str | None] = {}  # each with its stand-in
        self._inodes: dict[Path, int] = {}
        if writable:
            self._choose(folders)

    def _choose(self, folders: list[Path]) -> None:
        self.guarded = {f / name: text for f in folders for name, text in _STAND_INS.items()}
        if self.git_folder != self.root / ".git":  # then it is a file that points there, or missing
            self.guarded[self.root / ".git"] = FOLDER
        stand_ins = dict(_GITS_STAND_INS)
        if self.git_config.get("extensions.worktreeconfig") == "true":
            stand_ins["config.worktree"] = ""
        for each in _git_folders(self.git_folder) if self.git_folder else ():
            is_a_worktrees = each.parent.name == "worktrees"
            names = stand_ins.keys() - ({"config", "hooks"} if is_a_worktrees else set())
            self.guarded |= {each / name: stand_ins[name] for name in names}
        hooks = (self.root / self.git_config.get("core.hookspath", "/")).resolve()
        if self.root in hooks.parents:
            self.guarded[hooks] = FOLDER
        tops = [self.root, *filter(None, [self.git_folder])]
        above = {each for path in self.guarded for each in path.parents}
        self.pinned = sorted(each for each in above if any(top in each.parents for top in tops))
        for path in (*self.guarded, *self.pinned):
            if path.is_symlink():
                raise UserError(f"the sandbox cannot guard {path}, since a link can be replaced")

    @property
    def stand_ins(self) -> list[Path]:
        """The files among them, a killed run's too."""
        return [path for path, text in self.guarded.items() if _is_stand_in(path, text)]

    def place_stand_ins(self) -> None:
        for path, text in self.guarded.items():
            if text is FOLDER and not path.exists():
                path.mkdir(parents=True)
            elif text is not None and not path.exists():
                path.write_text(text)
                path.chmod(_STAND_IN_MODE)
            self._inodes[path] = path.stat().st_ino

    def remove_stand_ins(self) -> None:
        for path in self.stand_ins:
            path.unlink()
        for path in self.guarded:
            with suppress(OSError):  # unless it is empty
                if path.name in (".opencode", ".git"):
                    path.rmdir()

    def replaced(self) -> list[Path]:
        """A file that is replaced from outside loses its mount, as when git rewrites its config."""
        return [
            p for p, inode in self._inodes.items() if not p.exists() or p.stat().st_ino != inode
        ]


def _is_stand_in(path: Path, text: str | None) -> bool:
    is_marked = path.is_file() and stat.S_IMODE(path.stat().st_mode) == _STAND_IN_MODE
    return is_marked and text is not None and path.read_bytes() == text.encode()


def _git_config(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    with suppress(OSError):
        command = ["git", "config", "--list", "--null"]
        listed = subprocess.run(command, cwd=folder, env=env, capture_output=True).stdout
        entries = (entry.partition("\n") for entry in listed.decode(errors="replace").split("\0"))
        return {key: value for key, _, value in entries}
    return {}


def _git_folder(root: Path) -> Path | None:
    """Where the history is. A `.git` file is believed only if the place that it names agrees."""
    checkout = next(checkouts_around(root), None)
    if not (checkout and checkout.root == root and (checkout.git_folder / "HEAD").exists()):
        return None
    if checkout.git_folder != checkout.common_folder:
        return checkout.common_folder if checkout.is_on_record else None
    places = [root / ".git", *(each / ".git/modules" for each in root.parents)]
    return checkout.git_folder if any(map(checkout.git_folder.is_relative_to, places)) else None


def _git_folders(folder: Path) -> Iterator[Path]:
    """This one, and those of its worktrees and submodules."""
    is_one = (folder / "HEAD").is_file()
    if is_one:
        yield folder
    for pattern in ("worktrees/*/", "modules/*/") if is_one else ("*/",):
        for inner in folder.glob(pattern):
            if inner.is_dir() and not inner.is_symlink():
                yield from _git_folders(inner)
