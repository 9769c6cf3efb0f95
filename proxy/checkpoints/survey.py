"""Looks at a project as it is now, and copies what no commit has. It changes nothing of git's."""

import hashlib
import math
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from proxy.checkpoints import Checkpoint, File, Staged
from proxy.checkpoints.store import CheckpointStore
from proxy.config import Privacy
from proxy.files import write_whole
from proxy.git import git_output
from proxy.project.scan import MAX_FOLDERS, ProjectScan
from proxy.project.scope import USUAL_LISTS, Scope

MAX_FILE_BYTES, MAX_BYTES = 256 * 2**20, 2 * 2**30
_SETTLED_SECONDS = 2  # the coarsest clock of a file system


def git_lines(repository: Path, *words: str, end: str = "\n", given: str = "") -> list[str]:
    """None if it fails."""
    output = git_output(repository, *words, given=os.fsencode(given))
    return os.fsdecode(output or b"").split(end)[:-1]


def refs_of(repository: Path) -> dict[str, str]:
    """The stash's entries come last, in the order in which they were made."""
    listed = git_lines(repository, "show-ref", "--head")
    refs = {name: commit for commit, _, name in (line.partition(" ") for line in listed)}
    stash = "log", "-g", "--no-show-signature", "--format=%H %gs", "refs/stash"
    entries = git_lines(repository, *stash) if "refs/stash" in refs else []
    own = {n: refs[n] for n in refs if n.startswith(("HEAD", "refs/heads/", "refs/tags/"))}
    return own | {f"stash {entry}": entry.partition(" ")[0] for entry in reversed(entries)}


def _staged_in(root: Path, repository: str) -> Iterator[tuple[str, Staged]]:
    question = "diff", "--cached", "--raw", "-z", "--no-abbrev", "--no-renames"
    fields = git_lines(root / repository, *question, end="\0")
    for facts, path in zip(map(str.split, fields[::2]), fields[1::2], strict=True):
        if facts[1].startswith(("100", "120")):
            yield repository + path, Staged(facts[3], facts[2], facts[1])


class Survey:
    def __init__(self, root: Path, store: CheckpointStore) -> None:
        self.root, self._store = root, store
        self.left_out: list[str] = []  # for their size, at the last look
        self._scan = ProjectScan(Scope(Privacy(skip_lists=USUAL_LISTS), root), [], math.inf)
        self._known: dict[str, File] | None = None
        self._trees: dict[tuple[str, str], dict[str, str]] = {}
        self._is_skipped: dict[str, bool] = {}

    def look(self, *, keeps: bool) -> Checkpoint:
        """With `keeps`, what git lacks is copied into the store. Raises OSError."""
        if self._known is None:
            self._scan.walk()
            latest = self._store.names()[-1:]
            self._known = {p: f for name in latest for p, f in self._store.read(name).files.items()}
        self._scan.changes()
        top, own = f"{self.root.as_posix()}/", f"{self._store.folder.parents[1].as_posix()}/"
        inside = (path for path in self._scan.entries() if path.startswith(top))
        entries = [path.removeprefix(top) for path in inside if not path.startswith(own)]
        now, committed = Checkpoint(), dict[str, str]()
        for repository in sorted(path[:-4] for path in entries if f"/{path}".endswith("/.git")):
            refs = now.refs[repository] = refs_of(self.root / repository)
            # `git clean` can take a repository within ours whole, with its history.
            if not (repository and "" in now.refs and os.path.isdir(f"{top}{repository}.git")):
                committed |= self._tree(repository, refs.get("HEAD", ""))
        self._judge_the_new([path for path in entries if path not in self._is_skipped], now)
        self.left_out = ["some folders"] * (self._scan.folder_count >= MAX_FOLDERS)
        for path in (each for each in entries if each in committed or not self._is_skipped[each]):
            with suppress(FileNotFoundError, PermissionError, NotADirectoryError):
                facts = os.lstat(top + path)
                if stat.S_ISDIR(facts.st_mode):
                    now.folders[path] = stat.S_IMODE(facts.st_mode)
                elif facts.st_size > MAX_FILE_BYTES:
                    self.left_out.append(path)
                elif stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
                    now.files[path] = self._file(path, facts, committed.get(path, ""))
        staged = (each for repository in now.refs for each in _staged_in(self.root, repository))
        now.staged = {path: each for path, each in staged if not self._is_skipped.get(path)}
        self._known = dict(now.files)
        if keeps:
            self._keep(now)
        return now

    def _tree(self, repository: str, commit: str) -> dict[str, str]:
        if commit and (repository, commit) not in self._trees:
            self._trees = {key: tree for key, tree in self._trees.items() if key[0] != repository}
            lines = git_lines(self.root / repository, "ls-tree", "-rz", commit, end="\0")
            listed = (line.partition("\t") for line in lines)
            ids = {repository + name: facts.split()[2] for facts, _, name in listed}
            self._trees[repository, commit] = ids
        return self._trees.get((repository, commit), {})

    def _judge_the_new(self, paths: list[str], now: Checkpoint) -> None:
        """A file is generated only if it looks so and git ignores it too."""
        self._is_skipped |= {path: f"/{path}".endswith("/.git") for path in paths}
        likely = {p for p in paths if self._scan.is_generated(f"{self.root.as_posix()}/{p}", None)}
        for repository in sorted(now.refs, reverse=True):
            if inside := {path for path in likely if path.startswith(repository)}:
                likely -= inside
                given = "".join(f"./{path.removeprefix(repository)}\0" for path in inside)
                question = "check-ignore", "--no-index", "-z", "--stdin"
                ignored = git_lines(self.root / repository, *question, end="\0", given=given)
                self._is_skipped |= {repository + path.removeprefix("./"): True for path in ignored}

    def _file(self, path: str, facts: os.stat_result, committed: str) -> File:
        stamp = f"{facts.st_ctime_ns} {facts.st_mtime_ns} {facts.st_size} {facts.st_ino}"
        if (known := (self._known or {}).get(path)) and known.stamp == stamp:
            return known if known.committed == committed else known._replace(committed=committed)
        is_settled = time.time() - facts.st_ctime > _SETTLED_SECONDS
        content_id = _id_of(content := self._content(path, facts.st_mode), committed)
        is_text = b"\r\n" in content and b"\0" not in content
        with_lf = _id_of(content.replace(b"\r\n", b"\n"), committed) if is_text else ""
        stamp = stamp if is_settled else ""
        return File(content_id, facts.st_mode, facts.st_size, stamp, committed, with_lf)

    def _content(self, path: str, mode: int) -> bytes:
        file = self.root / path
        return os.fsencode(os.readlink(file)) if stat.S_ISLNK(mode) else file.read_bytes()

    def _keep(self, now: Checkpoint) -> None:
        """The smallest first, so that one dump does not use up the limit."""
        room, held = MAX_BYTES, {file.name for file in self._store.folder.glob("contents/*")}
        wanted = sorted((file.size, path) for path, file in now.files.items() if not file.is_in_git)
        for size, path in wanted:
            if (room := room - size) < 0:
                self.left_out.append(path)
                del now.files[path]
            elif (file := now.files[path]).id not in held:
                del now.files[path]
                with suppress(FileNotFoundError, PermissionError):
                    content = self._content(path, file.mode)  # which may have changed meanwhile
                    now.files[path] = file = file._replace(id=_id_of(content, file.committed))
                    write_whole(self._store.content(file.id), content)


def _id_of(content: bytes, like: str) -> str:
    digest = hashlib.new("sha256" if len(like) == 64 else "sha1", b"blob %d\0" % len(content))
    digest.update(content)
    return digest.hexdigest()
