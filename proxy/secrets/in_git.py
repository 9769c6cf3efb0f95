"""What git has of a project's secrets, and what it would take.

Git is never asked what has changed, since it would run the filters that a repository names. Where
it cannot answer, each file changed since our start counts, unless its name is that of a secret.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.commands.paths import ROOT, is_secret_file, normalised
from proxy.git import checkouts_around, git_ls_files, git_output, project_root, projects_checkouts
from proxy.secrets import Taking

_READ_BYTES = 16 * 2**20  # of one file
_PLAIN_DIFF = "-U0 --no-color --no-ext-diff --no-textconv --ignore-submodules --no-prefix".split()
_STAGED = ["diff", "--cached", *_PLAIN_DIFF]
_HISTORY = "log --branches --tags --remotes --full-history --no-show-signature --format=".split()
_LISTED = re.compile(rb"([^\0]+)\0(?:  ctime: .*\n  mtime: (\d+):(\d+)\n(?:  \w+: .*\t.*\n)+)?")
_NOT_MEANT_FOR_GIT = re.compile(r"\.env((\.\w+)?\.local)?")  # unless it has them already


class SecretsInGit:
    """The `ProjectGit`."""

    def __init__(self, root: str) -> None:
        self._root, self._started = root, time.time()
        self.files: Collection[str] = ()  # all of the project's
        self.sources: dict[str, str] = {}

    def whole(self, path: str) -> Path:
        return Path(self._root, Path(path.replace(ROOT, self._root)).expanduser())

    def name_of(self, path: str | Path) -> str:
        return normalised(str(self.whole(str(path)))).removeprefix(f"{self._root}/")

    def _top_of(self, path: str) -> Path:
        return project_root(self.whole(path).resolve())

    def would_take(self, path: str) -> bool:
        file = self.whole(path).resolve()
        if not (checkouts := projects_checkouts(file.parent)) or ".git" in file.parts:
            return False
        return git_output(checkouts[0].root, "check-ignore", "-q", "--", str(file)) is None

    def found(self, place: str, texts: Collection[str], where: str) -> set[str]:
        sought = "\n".join(each for each in texts if "\n" not in each).encode()
        question = "grep", "--no-color", "-IFoh", "-f", "-", where, "--", ":/"
        output = sought and git_output(self._top_of(place), *question, given=sought)
        return set((output or b"").decode(errors="replace").splitlines())

    def history_of(self, path: str) -> str:
        question = *_HISTORY, *_PLAIN_DIFF, "--", str(self.whole(path))
        return (git_output(self._top_of(path), *question) or b"").decode(errors="replace")

    def is_for_git(self, path: str) -> bool:
        if not (file := self.whole(path)).exists():  # it may have been renamed
            return self.would_take(path) and not is_secret_file(path)
        which = "-c" if _NOT_MEANT_FOR_GIT.fullmatch(file.name) else "-co"
        listed = git_ls_files(file.parent, which, "--exclude-standard", "--", file.name)
        return not is_secret_file(path) if listed is None else bool(listed)

    def taken(self, taking: Taking) -> Iterator[tuple[str, str]]:
        there, options = self.whole(taking.folder), taking.listing
        question = ["ls-files", "-z", "--debug", *options] if options else _STAGED
        answer = _as_if_in_a_repository(there, *question, "--", *taking.named)
        if answer is None:  # as in the sidecar, which has no git
            for file in map(Path, (each for each in self.files if not is_secret_file(each))):
                with suppress(OSError):
                    if file.lstat().st_ctime >= self._started:
                        yield self.name_of(file), _text_of(file)
        elif options:
            for name, seconds, nanoseconds in _LISTED.findall(answer):
                file = there / os.fsdecode(name)
                if not (seconds and _changed_at(file) == (int(seconds), int(nanoseconds))):
                    yield self.name_of(file), _text_of(file)
        else:
            root = self._top_of(taking.folder)
            _, *pieces = re.split(r"(?m)^\+\+\+ (.*?)\t?$", answer.decode(errors="replace"))
            for name, changes in zip(pieces[::2], pieces[1::2], strict=True):
                yield self.name_of(root / name), "\n".join(re.findall(r"(?m)^\+(.*)", changes))


def _as_if_in_a_repository(folder: Path, *words: str) -> bytes | None:
    """The same call may be about to make one."""
    if any(checkouts_around(folder.resolve())):
        return git_output(folder, *words)
    with TemporaryDirectory() as empty:
        git_output(empty, "init", "-q")
        return git_output(folder, f"--git-dir={empty}/.git", "--work-tree=.", *words)


def _changed_at(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return divmod(file.lstat().st_mtime_ns, 10**9)
    return None


def _text_of(file: Path) -> str:
    """Without its zeros, UTF-16 reads as well as ASCII does."""
    with suppress(OSError):
        if stat.S_ISREG(file.lstat().st_mode):
            with file.open("rb") as opened:
                return opened.read(_READ_BYTES).replace(b"\0", b"").decode(errors="replace")
    return ""
