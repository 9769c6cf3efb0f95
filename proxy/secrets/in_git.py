"""What git has of a project's secrets, and what it would take.

Git is never asked what has changed, since it would run the filters that a repository names.
"""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from proxy.commands.paths import ROOT, is_secret_file, normalised
from proxy.git import checkouts_around, git_output, project_root, projects_checkouts
from proxy.reasons import Reason, Refusal
from proxy.secrets import GitStep, NewText

_READ_BYTES = 256 * 2**20  # of one file, with all that it unpacks to
_PIECE, _OVERLAP = 2**20, 2**14
_PLAIN_DIFF = "-U0 --no-color --no-ext-diff --no-textconv --ignore-submodules --no-prefix".split()
_AN_ARCHIVE = re.compile(
    r"(?m)^index \w+\.\.(\w+).*\nBinary files .* and (.*\.(?:zip|[tjw]ar|t?gz|bz2|xz|whl))\W+differ"
)
_STAGED = ["diff", "--cached", *_PLAIN_DIFF]
_LOG = ["log", "--full-history", "--no-show-signature", "--ignore-missing", "--root", *_PLAIN_DIFF]
_EVERY_BRANCH = "--branches", "--tags", "--remotes"
_UNPUSHED = "--format=%x00%h %P%n%B", "--cc", "--since=30.days", "--not", "--remotes"
_LISTED = re.compile(rb"([^\0]+)\0(?:  ctime: .*\n  mtime: (\d+):(\d+)\n(?:  \w+: .*\t.*\n)+)?")
_NOT_MEANT_FOR_GIT = re.compile(r"\.env((\.\w+)?\.local)?")


class SecretsInGit:
    """The `ProjectGit`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.sources: dict[str, str] = {}

    def whole(self, path: str) -> Path:
        return Path(self._root, Path(path.replace(ROOT, self._root)).expanduser())

    def name_of(self, path: str | Path) -> str:
        return normalised(str(self.whole(str(path)))).removeprefix(f"{self._root}/")

    def _ask(self, place: str, *words: str, given: bytes = b"") -> str:
        """In the repository of that place. Empty if git fails."""
        top = project_root(self.whole(place).resolve())
        return (git_output(top, *words, given=given) or b"").decode(errors="replace")

    def _existing(self, folder: str) -> str:
        """One that the call is about to make is likely to be a copy of the project."""
        return folder if self.whole(folder).is_dir() else self._root

    def aliases(self, folder: str) -> dict[str, str]:
        question = "config", "-z", "--get-regexp", r"^alias\."
        listed = self._ask(self._existing(folder), *question).split("\0")
        return dict(each.removeprefix("alias.").partition("\n")[::2] for each in listed[:-1])

    def would_take(self, path: str) -> bool:
        file = self.whole(path).resolve()
        if not (checkouts := projects_checkouts(file.parent)) or ".git" in file.parts:
            return False
        return git_output(checkouts[0].root, "check-ignore", "-q", "--", str(file)) is None

    def found(self, place: str, texts: Collection[str], *where: str) -> set[str]:
        sought = "\n".join(each for each in texts if "\n" not in each).encode()
        question = "grep", "--no-color", "-IFoh", "-f", "-", *where, "--", ":/"
        return set(self._ask(place, *question, given=sought).splitlines()) if sought else set()

    def has_had(self, taken: NewText, spellings: Collection[str]) -> bool:
        before = taken.parents if taken.commit else ["HEAD"]
        if before and self.found(taken.file, spellings, *before):
            return True
        branches = [*before, "--remotes"] if taken.commit else _EVERY_BRANCH
        asked = "--format=", *branches, "--", str(self.whole(taken.file))
        history = self._ask(taken.file, *_LOG, *asked)
        return any(each in history for each in spellings)

    def is_for_git(self, path: str) -> bool:
        if not (file := self.whole(path)).exists():  # it may have been renamed
            return self.would_take(path) and not is_secret_file(path)
        is_ignored = self._ask(path, "check-ignore", "--no-index", "--", str(file))
        is_usual = any(checkouts_around(file.parent)) or not is_secret_file(path)
        return is_usual and not (is_ignored or _NOT_MEANT_FOR_GIT.fullmatch(file.name))

    def taken(self, step: GitStep) -> Iterator[NewText]:
        there = self.whole(self._existing(step.folder))
        top = project_root(there.resolve())
        if step.is_a_push:
            log = _answer(there, [*_LOG, *step.named, *_UNPUSHED], [])
            for entry in re.split("(?m)^\0", log.decode(errors="replace"))[1:]:
                commit, *parents = entry.partition("\n")[0].split()
                message = entry.partition("\ndiff --")[0]
                for name, text in chain([("its message", message)], _added_in(entry, there)):
                    yield NewText(self.name_of(top / name), text, commit, tuple(parents))
        elif step.listing:
            listed = _answer(there, ["ls-files", "-z", "--debug", *step.listing], step.named)
            for name, seconds, nanoseconds in _LISTED.findall(listed):
                file = there / os.fsdecode(name)
                if not (seconds and _changed_at(file) == (int(seconds), int(nanoseconds))):
                    yield from (NewText(self.name_of(file), text) for text in _texts_of(file))
        else:
            staged = _answer(there, _STAGED, step.named).decode(errors="replace")
            for name, text in _added_in(staged, there):
                yield NewText(self.name_of(top / name), text)


def _answer(folder: Path, question: list[str], named: list[str]) -> bytes:
    """For the whole repository, if git does not take these paths. Raises Refusal."""
    with TemporaryDirectory() as empty:
        if not any(checkouts_around(folder.resolve())):  # the same call may be about to make one
            git_output(empty, "init", "-q")
            question = [f"--git-dir={empty}/.git", "--work-tree=.", *question]
        for paths in (named, [":/"]):
            if (answer := git_output(folder, *question, "--", *paths)) is not None:
                return answer
    remedy = f"To see what git would take, zdrgate needs a git of its own that works in {folder}."
    raise Refusal(Reason.UNDECIDED, remedy=remedy)


def _added_in(diff: str, repository: Path) -> Iterator[tuple[str, str]]:
    """Each file's new lines, and all that a changed archive holds."""
    _, *pieces = re.split(r"(?m)^\+\+\+ (.*?)\t?$", diff)
    for name, changes in zip(pieces[::2], pieces[1::2], strict=True):
        yield name, "\n".join(re.findall(r"(?m)^\+(.*)", changes))
    for blob, name in _AN_ARCHIVE.findall(diff):
        if int(_answer(repository, ["cat-file", "-s", blob], [])) <= _READ_BYTES // 2:
            content = _answer(repository, ["cat-file", "blob", blob], [])
            yield from ((name, text) for text in _texts_in(BytesIO(content)))


def _changed_at(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return divmod(file.lstat().st_mtime_ns, 10**9)
    return None


def _texts_of(file: Path) -> Iterator[str]:
    yield ""  # one that is empty or gone still replaces what was staged
    with suppress(OSError):
        if stat.S_ISREG(file.lstat().st_mode):
            with file.open("rb") as opened:
                yield from _texts_in(opened)


def _texts_in(file: IO[bytes]) -> Iterator[str]:
    """In pieces that overlap. Without its zeros, UTF-16 reads as well as ASCII does."""
    from proxy.project.text import unpacked  # slow to import

    size = 0
    for content in unpacked(file):
        for start in range(0, len(content), _PIECE):
            piece = content[start : start + _PIECE + _OVERLAP]
            yield piece.replace(b"\0", b"").decode(errors="replace")
        if (size := size + len(content)) > _READ_BYTES:
            return
