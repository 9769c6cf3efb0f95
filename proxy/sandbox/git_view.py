"""A sandbox's own view of a repository: the real history, with a copy of its config and hooks.

Git takes the config and hooks from the folder that a `commondir` file names. Inside, that is a
folder of ours whose other entries link to the real ones. So commits and the index are shared as
they are made, while the real config and hooks cannot be changed. `git_changes` returns what
is harmless.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from proxy import Env
from proxy.files import find_program, system_program, write_whole
from proxy.git import named_in
from proxy.reasons import UserError
from proxy.sandbox import git_config
from proxy.sandbox.bubblewrap import OURS, READ, WRITE, Mount, MountKind, Plan
from proxy.sandbox.git_config import Entry
from proxy.sandbox.store import locked

COPIES = "per-worktree"  # a folder of the view, with a copy of each `config.worktree`
PRIVATE = {COPIES, *"HEAD config config.worktree commondir gitdir locked worktrees".split()}
MADE_WHEN_NEEDED = ("packed-refs", "shallow")  # git writes a file through a link that dangles
_LOCK_REASON = "the repository itself, as zdrgate's sandbox sees it\n"
_STAND_IN_MODE = 0o444


@dataclass(frozen=True)
class GitView:
    real: Path  # the repository's common folder
    folder: Path  # on the host; it holds `view`, `hooks`, and the config and hooks as they began
    number: int

    @property
    def inside(self) -> Path:
        return OURS / f"git-{self.number}"

    @property
    def is_a_submodule(self) -> bool:
        return self.number > 0  # the project's own repository comes first

    @property
    def gitdirs(self) -> Path:
        """A copy of each worktree's `gitdir` file, which `git worktree move` rewrites."""
        return self.folder / "gitdirs"

    def add_to(self, plan: Plan) -> None:
        """The project must be in the plan already. Raises UserError."""
        real, mounts = self.real, plan.mounts
        if (real / "config").is_symlink() or (real / "worktrees").is_symlink():
            raise UserError(f"the sandbox cannot guard {real}, since a link in it can be replaced")
        if git_config.value_of(self._own_entries, "extensions.refstorage") == "reftable":
            # With a `commondir`, git locks its tables twice; without, the agent could write one.
            raise UserError(
                f"the sandbox cannot guard {real}, since its branches are in git's reftable format;"
                " convert them with `git refs migrate --ref-format=files` or, if it has worktrees,"
                " work in a `git clone --ref-format=files` of it"
            )
        # What is mounted on itself cannot be moved away and replaced.
        holder = plan.holder_of(real)
        pinned = [each for each in real.parents if holder in each.parents]
        mounts |= dict.fromkeys([*pinned, real], WRITE)
        mounts[self.inside] = Mount(MountKind.OWN, self.folder / "view")
        if not (real / "hooks").is_symlink():  # else what it leads to is watched
            mounts[real / "hooks"] = Mount(MountKind.OWN, self.folder / "hooks")
        if not (real / "objects").is_symlink():  # `git clone .` refuses to follow a link to them
            mounts[real / "objects"] = WRITE
            mounts[self.inside / "objects"] = Mount(MountKind.WRITE, real / "objects")
        guarded = ["config", "worktrees", *self._stand_ins(real)]
        mounts |= {real / name: READ for name in guarded}
        # Git writes these by their real paths, and would follow a link there.
        copies = {real / name: self.inside / COPIES / name for name in self._worktrees_configs()}
        copies |= {real / "config": self.inside / "config"} if self.is_a_submodule else {}
        for number, (place, copy) in enumerate(copies.items()):
            cover = OURS / f"covers/{self.number}-{number}"
            mounts[cover / "link"] = Mount(MountKind.LINK, copy)
            mounts[cover / "place"] = Mount(MountKind.LINK, place)
        redirected = mounts[real / "commondir"] = Mount(MountKind.TEXT, text=f"{self.inside}\n")

        # Only those that there are now: one that is added outside meanwhile could not be guarded.
        for admin in self._worktrees():
            mounts[admin] = WRITE
            mounts |= {admin / name: READ for name in self._stand_ins(admin)}
            mounts[admin / "commondir"] = redirected
            if dot_git := named_in(admin / "gitdir"):
                mounts[admin / "gitdir"] = Mount(MountKind.WRITE, self.gitdirs / admin.name)
                is_its_own = dot_git.name == ".git" and named_in(dot_git) == admin
                if is_its_own and not plan.shows(dot_git):
                    mounts[dot_git] = READ  # or git would prune that worktree as gone

    def _worktrees(self) -> list[Path]:
        return [each for each in self.real.glob("worktrees/*/") if not each.is_symlink()]

    def _stand_ins(self, git_folder: Path) -> dict[str, str]:
        """Only what exists can be mounted. Outside, git behaves the same with each of these."""
        files = {}
        if git_folder == self.real:
            # Inside it is listed as a worktree, so that git knows which branch it has checked out.
            files = {"commondir": ".\n", "gitdir": f"{self.real}\n", "locked": _LOCK_REASON}
        if git_config.is_true(git_config.value_of(self._own_entries, "extensions.worktreeconfig")):
            files["config.worktree"] = ""
        return files

    @cached_property
    def _own_entries(self) -> list[Entry]:
        return git_config.in_file(self.real / "config")

    @contextmanager
    def opened(self, env: Env) -> Iterator[None]:
        """The stand-ins last as long as any sandbox of this repository, in whichever worktree."""
        try:
            with locked(self.real, shared=True):
                self._place_stand_ins()
                self._build(env)
                yield
        finally:
            self.remove_stand_ins()

    def _all_stand_ins(self) -> dict[Path, str]:
        folders = (self.real, *self._worktrees())
        stand_ins = ((folder, self._stand_ins(folder)) for folder in folders)
        return {folder / name: text for folder, files in stand_ins for name, text in files.items()}

    def _worktrees_configs(self) -> list[Path]:
        files = (file for file in self._all_stand_ins() if file.name == "config.worktree")
        return [file.relative_to(self.real) for file in files]

    def _place_stand_ins(self) -> None:
        has_lfs = ["lfs"] if find_program("git-lfs") else []
        for name in ("hooks", "info", "logs", "worktrees", *has_lfs):
            if not os.path.lexists(self.real / name):
                (self.real / name).mkdir()
        if not (self.real / "config").exists():
            (self.real / "config").touch()
        for file, text in self._all_stand_ins().items():
            with suppress(FileExistsError), file.open("xb") as new:
                new.write(os.fsencode(text))
                os.fchmod(new.fileno(), _STAND_IN_MODE)
            if file.is_symlink():
                raise UserError(f"the sandbox cannot guard {file}, since a link can be replaced")

    def remove_stand_ins(self) -> None:
        with suppress(OSError), locked(self.real, wait=False) as is_the_last:
            for file, text in self._all_stand_ins().items() if is_the_last else ():
                if is_stand_in(file, text):
                    file.unlink()
            if is_the_last:
                (self.real / "worktrees").rmdir()  # unless it has any

    def _build(self, env: Env) -> None:
        view, real = self.folder / "view", self.real
        (view / "worktrees").mkdir(parents=True)
        names = {*(each.name for each in real.iterdir()), *MADE_WHEN_NEEDED}
        for name in names.difference(PRIVATE):
            (view / name).symlink_to(real / name)
        self.gitdirs.mkdir()
        for admin in self._worktrees():
            (view / "worktrees" / admin.name).symlink_to(admin)
            if named_in(admin / "gitdir"):
                shutil.copyfile(admin / "gitdir", self.gitdirs / admin.name)
        if not git_config.is_true(git_config.value_of(self._own_entries, "core.bare")):
            (view / "worktrees" / "zdrgate-main").symlink_to(real)
        (view / "HEAD").write_text("ref: refs/heads/zdrgate-sandbox\n")  # which holds no branch
        for name in () if (real / "hooks").is_symlink() else ("first-hooks", "hooks"):
            shutil.copytree(real / "hooks", self.folder / name, symlinks=True)
        for config in self._worktrees_configs():
            for top in (self.folder / "first", view / COPIES):
                write_whole(top / config, (real / config).read_bytes())

        # A relative include would lead elsewhere from the view, so each is read now.
        everything = git_config.in_force(real, {**env, "GIT_DIR": str(real)})
        entries = [e for e in everything if e.scope == "local" and not git_config.is_include(e)]
        if self._own_entries and not entries:
            git = system_program("git", env)
            used = ", ".join(e.key for e in self._own_entries if e.key.startswith("extensions."))
            raise UserError(
                f"{git} is too old to read {real} ({used}); upgrade it, since the sandbox is set up"
                " with the system's git, or work in a fresh clone"
            )
        entries.append(Entry("worktree.userelativepaths", "false"))  # the view is elsewhere outside
        for file in (view / "config", self.folder / "config"):
            file.write_bytes(os.fsencode(git_config.as_text(entries)))


def is_stand_in(file: Path, text: str) -> bool:
    """A killed run's too."""
    is_marked = file.is_file() and file.lstat().st_mode & 0o777 == _STAND_IN_MODE
    return is_marked and file.read_bytes() == os.fsencode(text)
