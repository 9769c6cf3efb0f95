"""A sandbox's view of a repository: the real one, with copies of its config and hooks on top.

So commits, the index and worktrees are shared as they are made. A config that git outside replaces
is open until `Sandbox` covers it again. `git_changes` carries changes between files and copies.
"""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from proxy import Env
from proxy.files import find_program, write_whole
from proxy.git import repositories_in, tree_of
from proxy.reasons import UserError
from proxy.sandbox import git_config
from proxy.sandbox.bubblewrap import OURS, READ, Mount, MountKind, Plan
from proxy.sandbox.git_config import PER_WORKTREE, REF_FORMAT, Entry
from proxy.sandbox.store import locked

COPIES = "per-worktree"  # a folder of the view, with a copy of each guarded `config.worktree`
# Git would prune a worktree whose `.git` is missing, and work in an empty folder that has one.
_NOT_INSIDE = "this worktree is not inside the sandbox"
_NOT_A_POINTER = Mount(MountKind.TEXT, text=f"{_NOT_INSIDE}\n")
_ITSELF = ".\n"
_STAND_IN_MODE = 0o444


@dataclass(frozen=True)
class GitView:
    real: Path  # the repository's common folder
    folder: Path  # on the host: the copies, in `view` and `hooks`, and what each began as
    number: int
    writable: list[Path]  # the project comes first

    @property
    def is_a_submodule(self) -> bool:
        return self.number > 0  # the project's own repository comes first

    @cached_property
    def _own_entries(self) -> list[Entry]:
        return git_config.in_file(self.real / "config")

    def _is_on(self, key: str) -> bool:
        return git_config.is_true(git_config.value_of(self._own_entries, key))

    @property
    def _is_reftable(self) -> bool:
        return git_config.value_of(self._own_entries, REF_FORMAT) == "reftable"

    @property
    def is_redirected(self) -> bool:
        """Whether a sandbox has written the one file that can have no stand-in."""
        file = self.real / "commondir"
        return self._is_reftable and os.path.lexists(file) and not is_stand_in(file, _ITSELF)

    def can_write(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.writable))

    def worktrees(self) -> list[Path]:
        """Git's folder for each."""
        return [each for each in self.real.glob("worktrees/*/") if each.resolve() == each]

    def guarded_worktrees(self) -> dict[Path, Path]:
        """Each with its tree. Where a sandbox can write the tree's `.git`, a guard is of no use."""
        guarded = {}
        for admin in self.worktrees():
            if (tree := tree_of(admin)) and (tree == self.writable[0] or not self.can_write(tree)):
                guarded[admin] = tree
        return guarded

    def guarded_repositories(self) -> list[Path]:
        """This one and its submodules'. A worktree with no guard can be removed with its own."""
        unguarded = set(self.worktrees()) - self.guarded_worktrees().keys()
        return [each for each in repositories_in(self.real) if unguarded.isdisjoint(each.parents)]

    def add_to(self, plan: Plan) -> None:
        """The project must be in the plan already. Raises UserError."""
        real, mounts, inside = self.real, plan.mounts, OURS / f"git-{self.number}"
        if (real / "config").is_symlink() or (real / "worktrees").is_symlink():
            raise UserError(f"the sandbox cannot guard {real}, since a link in it can be replaced")
        for folder in (real / "worktrees", *(guarded := self.guarded_worktrees())):
            plan.pin(folder)
        mounts[inside] = Mount(MountKind.OWN, self.folder / "view")
        if not (real / "hooks").is_symlink():  # else what it leads to is watched
            mounts[real / "hooks"] = Mount(MountKind.OWN, self.folder / "hooks")
        mounts |= dict.fromkeys(self._stand_ins(), READ)
        plan.cover(real / "config", inside / "config")
        for file in self._guarded_configs():
            plan.cover(file, inside / COPIES / file.relative_to(real))
        for admin, tree in guarded.items():
            mounts |= {admin / "commondir": READ, admin / "gitdir": READ}
            if not plan.shows(tree / ".git"):
                mounts[tree / ".git"] = _NOT_A_POINTER
        mounts[self._elsewhere] = Mount(MountKind.READ, self.folder / "elsewhere")

    @property
    def _elsewhere(self) -> Path:
        """Inside: a file for each later worktree, which stands for its `.git` and names itself."""
        return OURS / f"elsewhere-{self.number}"

    def later_guards(self) -> Iterator[tuple[Path, Path]]:
        """For each worktree that has been added or moved outside: a place, and what goes on it."""
        for admin in self.guarded_worktrees():
            pointer, copy = admin / "gitdir", self.as_at_start(admin / "gitdir")
            if copy.exists() and pointer.stat().st_mtime <= copy.stat().st_mtime:
                continue
            if not (own := self.folder / "elsewhere" / admin.name).exists():
                own.write_bytes(os.fsencode(f"{self._elsewhere / admin.name}\n"))
            if self._is_on(PER_WORKTREE) and not (admin / "locked").exists():  # as while it is made
                _place(admin / "config.worktree", "")
            yield from ((admin / name,) * 2 for name in ("", "commondir", "config.worktree"))
            yield pointer, self._elsewhere / admin.name

    def closing_the_main_worktree(self, plan: Plan) -> list[Entry]:
        """Settings that make git fail there. It looks empty, and git would commit that."""
        if self.real.name != ".git" or plan.shows(self.real.parent) or self._is_on("core.bare"):
            return []
        plan.mounts[OURS / "closed"] = Mount(MountKind.TEXT, text=f"[core]\nbare = {_NOT_INSIDE}")
        return [Entry(f"includeif.gitdir:{glob.escape(str(self.real))}.path", str(OURS / "closed"))]

    def _stand_ins(self) -> dict[Path, str]:
        """Only what exists can be mounted. Git behaves the same with each of these."""
        # `commondir` says where the config is. With any, git would lock a reftable twice.
        pointer = {} if self._is_reftable else {self.real / "commondir": _ITSELF}
        return pointer | dict.fromkeys(self._guarded_configs(), "")

    def _guarded_configs(self) -> list[Path]:
        folders = (self.real, *self.guarded_worktrees()) if self._is_on(PER_WORKTREE) else ()
        return [folder / "config.worktree" for folder in folders]

    @contextmanager
    def opened(self, env: Env) -> Iterator[None]:
        """The stand-ins last as long as any sandbox of this repository, in whichever worktree."""
        try:
            with locked(self.real, shared=True):
                self._place_stand_ins()
                self._copy(env)
                yield
        finally:
            self.remove_stand_ins()

    def _place_stand_ins(self) -> None:
        for name in ("hooks", "worktrees"):
            if not os.path.lexists(self.real / name):
                (self.real / name).mkdir()
        if not (self.real / "config").exists():
            (self.real / "config").touch()
        for file, text in self._stand_ins().items():
            _place(file, text)
            if file.is_symlink():
                raise UserError(f"the sandbox cannot guard {file}, since a link can be replaced")

    def remove_stand_ins(self) -> None:
        configs = {folder / "config.worktree": "" for folder in (self.real, *self.worktrees())}
        with suppress(OSError), locked(self.real, wait=False) as is_the_last:
            if is_the_last:
                for file, text in ({self.real / "commondir": _ITSELF} | configs).items():
                    if is_stand_in(file, text):
                        file.unlink()
                    unmark(file)
                (self.real / "worktrees").rmdir()  # unless it has any

    def as_at_start(self, file: Path) -> Path:
        """Our copy of a file of the repository's."""
        return self.folder / "first" / file.relative_to(self.real)

    def _copy(self, env: Env) -> None:
        real, view = self.real, self.folder / "view"
        (self.folder / "elsewhere").mkdir(parents=True)
        for name in () if (real / "hooks").is_symlink() else ("first-hooks", "hooks"):
            shutil.copytree(real / "hooks", self.folder / name, symlinks=True)
        names = ["gitdir", "config.worktree"] if self._is_on(PER_WORKTREE) else ["gitdir"]
        for file in (folder / name for folder in (real, *self.worktrees()) for name in names):
            if file.is_file() and not file.is_symlink():
                write_whole(self.as_at_start(file), file.read_bytes())
        for file in self._guarded_configs():
            write_whole(view / COPIES / file.relative_to(real), file.read_bytes())
        if not (entries := self.settings(env)) and self._own_entries:
            used = ", ".join(e.key for e in self._own_entries if e.key.startswith("extensions."))
            fix = "upgrade it, or work in a fresh clone"
            raise UserError(f"{find_program('git')} is too old to read {real} ({used}); {fix}")
        for file in (view / "config", self.folder / "config"):
            write_whole(file, os.fsencode(git_config.as_text(entries)))

    def settings(self, env: Env) -> list[Entry]:
        """With those of each file that it includes, which may not be inside."""
        everything = git_config.in_force(self.real, {**env, "GIT_DIR": str(self.real)})
        return [e for e in everything if e.scope == "local" and not git_config.is_include(e)]


def _place(file: Path, text: str) -> None:
    with suppress(FileExistsError), file.open("xb") as new:
        new.write(os.fsencode(text))
        os.fchmod(new.fileno(), _STAND_IN_MODE)


def _is_marked(file: Path) -> bool:
    return file.is_file() and file.lstat().st_mode & 0o777 == _STAND_IN_MODE


def unmark(file: Path) -> None:
    """A stand-in that gets settings is the user's. Git keeps the mode of what it replaces."""
    if file.name == "config.worktree" and _is_marked(file):
        file.chmod(0o644)


def is_stand_in(file: Path, text: str) -> bool:
    """A killed run's too."""
    return _is_marked(file) and file.read_bytes() == os.fsencode(text)
