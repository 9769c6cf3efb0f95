"""A sandbox's view of a repository: the real one, with copies of its config and hooks on top.

So commits and the index are shared as they are made, while the real config and hooks cannot be
changed. A worktree that is added inside is the sandbox's own at first. At the end, `git_changes`
returns what is harmless.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from proxy import Env
from proxy.files import find_program, write_whole
from proxy.git import named_in
from proxy.reasons import UserError
from proxy.sandbox import git_config
from proxy.sandbox.bubblewrap import OURS, READ, WRITE, Mount, MountKind, Plan
from proxy.sandbox.git_config import Entry
from proxy.sandbox.store import locked

COPIES = "per-worktree"  # a folder of the view, with a copy of each `config.worktree`
# Git outside would remove an empty `worktrees`, and with it the mount. It passes over this entry.
_NO_WORKTREE = Path("worktrees/.zdrgate")
_ITSELF = ".\n"
_STAND_IN_MODE = 0o444


@dataclass(frozen=True)
class GitView:
    real: Path  # the repository's common folder
    folder: Path  # on the host; it holds `view`, `hooks`, and the config and hooks as they began
    number: int

    @property
    def is_a_submodule(self) -> bool:
        return self.number > 0  # the project's own repository comes first

    @property
    def gitdirs(self) -> Path:
        """A copy of each worktree's `gitdir` file, which `git worktree move` rewrites."""
        return self.folder / "gitdirs"

    @cached_property
    def _own_entries(self) -> list[Entry]:
        return git_config.in_file(self.real / "config")

    @property
    def _is_reftable(self) -> bool:
        return git_config.value_of(self._own_entries, "extensions.refstorage") == "reftable"

    @property
    def is_redirected(self) -> bool:
        """Whether a sandbox has written the one file that can have no stand-in."""
        file = self.real / "commondir"
        return self._is_reftable and os.path.lexists(file) and not is_stand_in(file, _ITSELF)

    def add_to(self, plan: Plan) -> None:
        """The project must be in the plan already. Raises UserError."""
        real, mounts, inside = self.real, plan.mounts, OURS / f"git-{self.number}"
        if (real / "config").is_symlink() or (real / "worktrees").is_symlink():
            raise UserError(f"the sandbox cannot guard {real}, since a link in it can be replaced")
        holder = plan.holder_of(real)
        plan.pins |= {each for each in (real, *real.parents) if holder in each.parents}
        mounts[inside] = Mount(MountKind.OWN, self.folder / "view")
        mounts[real / "worktrees"] = Mount(MountKind.OWN, self.folder / "view/worktrees")
        if not (real / "hooks").is_symlink():  # else what it leads to is watched
            mounts[real / "hooks"] = Mount(MountKind.OWN, self.folder / "hooks")
        mounts |= dict.fromkeys(self._stand_ins(), READ)
        plan.cover(real / "config", inside / "config")
        for name in self._worktrees_configs():
            plan.cover(real / name, inside / COPIES / name)

        for admin in self._worktrees():
            mounts |= {admin: WRITE, admin / "commondir": READ}
            if dot_git := named_in(admin / "gitdir"):
                mounts[admin / "gitdir"] = Mount(MountKind.WRITE, self.gitdirs / admin.name)
                is_its_own = dot_git.name == ".git" and named_in(dot_git) == admin
                if is_its_own and not plan.shows(dot_git):
                    mounts[dot_git] = READ  # or git would prune that worktree as gone

    def _worktrees(self) -> list[Path]:
        admins = (file.parent for file in self.real.glob("worktrees/*/commondir"))
        return [each for each in admins if not each.is_symlink()]

    def _stand_ins(self) -> dict[Path, str]:
        """Only what exists can be mounted. Git behaves the same with each of these."""
        # `commondir` says where the config is. With any, git would lock a reftable twice.
        files = {} if self._is_reftable else {self.real / "commondir": _ITSELF}
        if git_config.is_true(git_config.value_of(self._own_entries, "extensions.worktreeconfig")):
            files |= {folder / "config.worktree": "" for folder in (self.real, *self._worktrees())}
        return files

    def _worktrees_configs(self) -> list[Path]:
        files = (file for file in self._stand_ins() if file.name == "config.worktree")
        return [file.relative_to(self.real) for file in files]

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
        if not os.path.lexists(self.real / "hooks"):
            (self.real / "hooks").mkdir()
        if not (self.real / "config").exists():
            (self.real / "config").touch()
        write_whole(self.real / _NO_WORKTREE / "locked", b"while zdrgate's sandbox runs\n")
        for file, text in self._stand_ins().items():
            with suppress(FileExistsError), file.open("xb") as new:
                new.write(os.fsencode(text))
                os.fchmod(new.fileno(), _STAND_IN_MODE)
            if file.is_symlink():
                raise UserError(f"the sandbox cannot guard {file}, since a link can be replaced")

    def remove_stand_ins(self) -> None:
        with suppress(OSError), locked(self.real, wait=False) as is_the_last:
            if is_the_last:
                # The format may have changed since they were placed.
                for file, text in (self._stand_ins() | {self.real / "commondir": _ITSELF}).items():
                    if is_stand_in(file, text):
                        file.unlink()
                shutil.rmtree(self.real / _NO_WORKTREE)
                (self.real / "worktrees").rmdir()  # unless it has any

    def _copy(self, env: Env) -> None:
        view, real = self.folder / "view", self.real
        for admin in self._worktrees():
            if named_in(admin / "gitdir"):
                write_whole(self.gitdirs / admin.name, (admin / "gitdir").read_bytes())
        for name in () if (real / "hooks").is_symlink() else ("first-hooks", "hooks"):
            shutil.copytree(real / "hooks", self.folder / name, symlinks=True)
        for config in self._worktrees_configs():
            for top in (self.folder / "first", view / COPIES):
                write_whole(top / config, (real / config).read_bytes())

        # A file that it includes may not be inside, so each is read now.
        everything = git_config.in_force(real, {**env, "GIT_DIR": str(real)})
        entries = [e for e in everything if e.scope == "local" and not git_config.is_include(e)]
        if self._own_entries and not entries:
            used = ", ".join(e.key for e in self._own_entries if e.key.startswith("extensions."))
            fix = "upgrade it, or work in a fresh clone"
            raise UserError(f"{find_program('git')} is too old to read {real} ({used}); {fix}")
        for file in (view / "config", self.folder / "config"):
            write_whole(file, os.fsencode(git_config.as_text(entries)))


def is_stand_in(file: Path, text: str) -> bool:
    """A killed run's too."""
    is_marked = file.is_file() and file.lstat().st_mode & 0o777 == _STAND_IN_MODE
    return is_marked and file.read_bytes() == os.fsencode(text)
