"""What git has of a project's secrets, and what it would take. If git cannot say, we assume harm.

Nothing here compares a file with the index, since that runs the filters that a repository names.
"""

import re
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from proxy.commands.output import Output
from proxy.commands.paths import ROOT, is_secret_file
from proxy.git import git_ls_files, git_output, project_root, projects_checkouts

_READ_BYTES = 16 * 2**20  # of one file
_STAGED = "diff --cached -U0 --no-color --no-ext-diff --no-textconv --ignore-submodules".split()


class SecretsInGit:
    """The `GitView`."""

    def __init__(self, root: str) -> None:
        self._root, self._started = root, time.time()
        self.files: Collection[str] = ()  # all of the project's
        self.sources: dict[str, set[str]] = {}  # where each value first stood

    def whole(self, path: str) -> Path:
        return Path(self._root, Path(path.replace(ROOT, self._root)).expanduser())

    def would_take(self, path: str) -> bool:
        file = self.whole(path).resolve()
        if not (checkouts := projects_checkouts(file.parent)) or ".git" in file.parts:
            return False
        return git_output(checkouts[0].root, "check-ignore", "-q", "--", str(file)) is None

    def found(self, place: str, texts: Collection[str], where: str) -> set[str]:
        sought = "\n".join(each for each in texts if "\n" not in each).encode()
        question = "grep", "--no-color", "-IFoh", "-f", "-", where, "--", ":/"
        root = project_root(self.whole(place).resolve())
        output = sought and git_output(root, *question, given=sought)
        return set((output or b"").decode(errors="replace").splitlines())

    def takes_its_source(self, value: str) -> bool:
        for file in map(self.whole, self.sources.get(value, ())):
            listed = git_ls_files(file.parent, "-co", "--exclude-standard", "--", file.name)
            if listed or (listed is None and not is_secret_file(str(file))):
                return True
        return False

    def taken(self, folder: str, listing: list[str]) -> Iterator[tuple[str, str]]:
        there = self.whole(folder)
        if listing and (names := git_ls_files(there, *listing)) is not None:
            is_forced = "-co" in listing and "--exclude-standard" not in listing
            for name in names:
                yield name, _text_since(there / name, 0 if is_forced else self._started)
        elif not listing and (diff := git_output(there, *_STAGED)) is not None:
            output = Output(diff.decode(errors="replace"))
            for hunks in output.headings:
                yield hunks.file, re.sub(r"(?m)^-.*", "", output.text[hunks.start : hunks.end])
        else:  # as when the same call makes the repository
            for path in (each for each in self.files if not is_secret_file(each)):
                yield path.removeprefix(f"{self._root}/"), _text_since(Path(path), self._started)


def _text_since(file: Path, since: float) -> str:
    """Empty unless it has changed. Without its zeros, UTF-16 reads as well as ASCII does."""
    with suppress(OSError):
        if stat.S_ISREG((facts := file.lstat()).st_mode) and facts.st_ctime >= since:
            with file.open("rb") as opened:
                return opened.read(_READ_BYTES).replace(b"\0", b"").decode(errors="replace")
    return ""
