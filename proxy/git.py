"""Which project a folder belongs to: a repository, with its worktrees and subfolders.

Git's files are read directly. The program may be missing, and may refuse another user's repository.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from subprocess import DEVNULL, SubprocessError, check_output
from tempfile import TemporaryDirectory
from typing import Any

from proxy.config import Config
from proxy.files import program
from proxy.projects import Applied, Entries

_SECONDS = 60
_RUN_NOTHING = (
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "hook.reference-transaction.enabled=false",  # newer gits take hooks from the config too
    "hook.post-index-change.enabled=false",
)


@dataclass(frozen=True)
class Checkout:
    """One working tree of a repository."""

    root: Path
    git_folder: Path  # its own, with HEAD and the index
    common_folder: Path  # the repository's, with the history and the config

    @property
    def main(self) -> Path:
        """The first working tree or, where git does not say, the repository itself."""
        common = self.common_folder
        if common == self.git_folder:
            return self.root
        return common.parent if common.name.startswith(".") else common

    def worktrees(self) -> list[Path]:
        """Those that the repository has on record."""
        return [self.main, *filter(None, map(tree_of, self.common_folder.glob("worktrees/*/")))]

    @property
    def is_on_record(self) -> bool:
        """Anyone can write a `.git` file, so it is believed only if the repository agrees."""
        return any(is_same(self.root, each) for each in self.worktrees())


def tree_of(git_folder: Path) -> Path | None:
    """A linked worktree's, if the two name each other. An agent can write either one."""
    dot_git = named_in(git_folder / "gitdir")
    back = named_in(dot_git) if dot_git and dot_git.name == ".git" else None
    return dot_git.parent if dot_git and back and is_same(back, git_folder) else None


def checkouts_around(folder: Path) -> Iterator[Checkout]:
    """The nearest first. There are more if it is a submodule, or lies in another repository."""
    for root in (folder, *folder.parents):
        dot_git = root / ".git"
        if git_folder := dot_git.resolve() if os.path.isdir(dot_git) else named_in(dot_git):  # noqa: PTH112
            yield Checkout(root, git_folder, named_in(git_folder / "commondir") or git_folder)


def repositories_in(common: Path) -> Iterator[Path]:
    """This one, and those of its submodules, in every worktree."""
    is_one = (common / "HEAD").is_file()
    if is_one:
        yield common
    for pattern in ("modules/*/", "worktrees/*/modules/*/") if is_one else ("*/",):
        for inner in common.glob(pattern):
            if inner.resolve() == inner:
                yield from repositories_in(inner)


def projects_checkouts(folder: Path) -> list[Checkout]:
    """Dotfiles make no project of all that is below them."""
    home = Path.home().resolve()
    return list(takewhile(lambda each: not is_within(home, each.root), checkouts_around(folder)))


def project_root(folder: Path) -> Path:
    """The top of the working tree that a folder is in, or else that folder."""
    return next((each.root for each in projects_checkouts(folder)), folder)


def project_folder(folder: Path) -> Path:
    """The same for all of a repository's working trees."""
    return next((each.main for each in projects_checkouts(folder)), folder)


def project_name(folder: Path) -> str:
    main = project_folder(folder)
    return main.name.removesuffix(".git") or main.name


def project_key(folder: Path | str) -> str:
    """Tells projects of one name apart in the ledger, which holds no path."""
    return hashlib.sha256(os.fsencode(os.path.normcase(folder))).hexdigest()[:16]


def entries_for(config: Config, folder: Path) -> Entries:
    """What holds at the same place in another worktree holds here too, below this one's own."""
    places = {Path(name).resolve(): name for name in config.projects}

    def at(place: Path, below: Path | None = None) -> list[str]:
        above = sorted((p for p in places if is_within(place, p)), key=lambda p: len(p.parts))
        return [places[path] for path in above if not below or is_within(path, below)]

    found = list(map(Applied, at(folder := folder.resolve())))
    for checkout in reversed(list(checkouts_around(folder))) if places else ():
        for other in _other_worktrees(checkout, list(places)):
            names = at(other / folder.relative_to(checkout.root))
            found += (Applied(name, True, checkout.is_on_record) for name in names)
        found += map(Applied, at(folder, below=checkout.root))
    return tuple(found)


def _other_worktrees(checkout: Checkout, entries: list[Path]) -> list[Path]:
    """The main one last. An entry may lie in one that the repository does not list."""
    named = (each for entry in entries for each in checkouts_around(entry))
    unlisted = [each.root for each in named if is_same(each.common_folder, checkout.common_folder)]
    roots = [*unlisted, *reversed(checkout.worktrees())]
    return [root for root in roots if not is_same(root, checkout.root)]


def is_same(one: Path, other: Path) -> bool:
    """As the disk sees it, which may ignore letter case."""
    with suppress(OSError):
        return one == other or one.samefile(other)
    return False


def is_within(path: Path, folder: Path) -> bool:
    return any(is_same(each, folder) for each in (path, *path.parents))


def named_in(file: Path, start: Path | None = None) -> Path | None:
    """The path in one of git's pointer files. `start` is where git saw that, if elsewhere."""
    with suppress(OSError, ValueError, RuntimeError):
        line = os.fsdecode(file.read_bytes()) if file.is_file() else ""
        if line := line.removeprefix("gitdir:").strip():
            return ((start or file.parent) / line).resolve()
    return None


def output_of(name: str, *words: str, **options: Any) -> bytes | None:
    """None if the program is missing, fails or takes too long."""
    with suppress(OSError, SubprocessError):
        return bytes(check_output([program(name), *words], stderr=DEVNULL, **options))
    return None


def git_output(folder: Path | str, *words: str, given: bytes = b"") -> bytes | None:
    """An agent may have written the repository's config, so no program that it names is run."""
    options = (word for setting in _RUN_NOTHING for word in ("-c", setting))
    env = os.environ | {"GIT_ALLOW_PROTOCOL": "none"}  # or a partial clone would fetch
    return output_of("git", *options, *words, cwd=folder, env=env, input=given, timeout=_SECONDS)


def stage(root: Path, mode: str, content_id: str, path: str) -> bool:
    with TemporaryDirectory() as empty:  # with no files to look at, git runs no filter
        words = f"--git-dir={root}/.git", "--work-tree=.", "update-index", "--add", "--cacheinfo"
        return git_output(empty, *words, f"{mode},{content_id},{path}") is not None


def git_ls_files(folder: Path | str, *options: str) -> list[str] | None:
    listed = git_output(folder, "ls-files", "-z", *options)
    return None if listed is None else [os.fsdecode(name) for name in listed.split(b"\0") if name]


def tracked_in(repository: str) -> set[str]:
    return {f"{repository}/{name}" for name in git_ls_files(repository) or ()}
