"""The project's files that can run outside the sandbox without anyone asking for them.

They stay writable, since branches and installs change them. Each is fingerprinted before a run and
after it, and those that differ are named. A new link among git's own files is removed.
"""

import hashlib
import json
import os
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from proxy import word_set
from proxy.git import named_in, project_root
from proxy.sandbox import git_config

_OPENCODES = re.compile(r"/((opencode|tui)\.jsonc?|\.opencode)(/|$)")
_OTHERS = re.compile(
    r"""/(
        \.husky | \.githooks | \.pre-commit-config\.yaml | \.?lefthook(-local)?\.\w+   # git hooks
      | \.envrc | \.?mise(\.local)?\.toml | \.mise                        # on entering a folder
      | package\.json | setup\.py | build\.rs | \.cargo | \.mvn           # on installing
      | \.npmrc | \.yarnrc(\.yml)? | \.pnpmfile\.cjs
      | \.vscode | [^/]*\.code-workspace | \.devcontainer | \.zed         # in an editor
      | \.run | runConfigurations | \.exrc | \.nvim\.lua | \.dir-locals\.el
      | \.claude | \.mcp\.json | \.cursor | \.codex                       # in another agent
    )$""",
    re.VERBOSE,
)
_NEVER_RUN = re.compile(
    r"/(\.opencode/(plans?|\.gitignore)|hooks/[^/]*\.sample|\.claude/worktrees)$"
)
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")
_INSTALL_SCRIPT = re.compile(r"(pre|post)?(install|prepare|prepublish)|dependencies")
_SET_BY_GIT = re.compile(
    r"core\.(repositoryformatversion|bare|worktree)"
    r"|extensions\.(\w+format|refstorage|worktreeconfig|relativeworktrees)"
)
_USUAL_POINTER = re.compile(r"\.(git|bare)/(modules|worktrees)/")
_GITS_FOLDERS = word_set("""
    hooks info lfs logs modules objects rebase-apply rebase-merge refs rr-cache sequencer worktrees
""")
_LARGEST_HASHED = 2**22
_UNREADABLE = "unreadable"

Fingerprints = dict[str, str]  # by path


@dataclass
class RunnableFiles:
    folders: list[str]  # all that the sandbox can write
    named: list[str]  # by a setting of git's or the PATH, whether or not they exist
    opencodes: dict[str, str]  # likewise by OpenCode's config, each with the folder that has it

    def fingerprints(self) -> Fingerprints:
        scan = _Scan(list(map(Path, self.folders)))
        for folder in scan.folders:
            scan.search(folder)
        for path in (*self.named, *self.opencodes):
            scan.take(Path(path))
        return scan.found

    def changed(self, before: Fingerprints) -> list[str]:
        now = self.fingerprints()
        differing = (path for path in before | now if before.get(path) != now.get(path))
        return sorted(p for p in differing if not self._is_checked_out_again(p, before, now))

    def _is_checked_out_again(self, path: str, before: Fingerprints, now: Fingerprints) -> bool:
        """In a new worktree, as the project had it. What OpenCode loads may name other files."""
        if path in before or self.loaded_in(path):
            return False
        tree = project_root(Path(path).parent)
        original = self.folders[0] / Path(path).relative_to(tree)
        return (tree / ".git").is_file() and before.get(str(original)) == now[path]

    def loaded_in(self, path: str) -> str | None:
        """The folder whose OpenCode would load it, if any would."""
        for named, folder in self.opencodes.items():
            if Path(path).is_relative_to(named):
                return folder
        if found := _OPENCODES.search(path):
            return path[: found.start()] or "/"
        is_unlisted = os.path.isdir(path) and not os.access(path, os.R_OK)  # so it may hide one
        return path if is_unlisted else None


def fingerprint(path: str, project: str) -> str | None:
    scan = _Scan([Path(project)])
    scan.take(Path(path))
    return scan.found.get(path)


@dataclass
class _Scan:
    folders: list[Path]
    found: Fingerprints = field(default_factory=dict)
    _taken: set[Path] = field(default_factory=set)

    def search(self, top: Path) -> None:
        """For the names that matter, at any depth."""
        waiting = [top]
        while waiting:
            entries = self._entries(folder := waiting.pop())
            names = {entry.name for entry in entries}
            if "HEAD" in names and names & {"objects", "commondir"}:
                self._take_git_folder(folder)
                if ".git" in folder.parts:
                    entries = [each for each in entries if each.name in ("modules", "worktrees")]
            for entry in entries:
                if _OPENCODES.match(name := f"/{entry.name}") or _OTHERS.match(name):
                    self.take(Path(entry.path))
                elif entry.is_dir(follow_symlinks=False):
                    waiting += [] if entry.name in _NOT_SEARCHED else [Path(entry.path)]
                elif entry.name == ".git":
                    self._take_pointer(Path(entry.path))

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return list(entries)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError:
            self.found[str(folder)] = _UNREADABLE
            return []

    def take(self, path: Path) -> None:
        """A file or all of a folder, and what its links lead to in the project."""
        if path in self._taken or _NEVER_RUN.search(str(path)) or not os.path.lexists(path):
            return
        self._taken.add(path)
        if os.path.islink(path):
            target = Path(os.path.realpath(path))
            self.found[str(path)] = f"link to {target}"
            if any(map(target.is_relative_to, self.folders)):
                self.take(target)
                # So that a change behind the link counts as a change of what OpenCode loads.
                behind = (v for k, v in self.found.items() if Path(k).is_relative_to(target))
                self.found[str(path)] += _hashed("".join(sorted(behind)).encode(errors="replace"))
        elif path.name == "node_modules":
            self.found[str(path)] = _of_all_files(path)
        elif os.path.isdir(path):
            for entry in self._entries(path):
                self.take(Path(entry.path))
        elif fingerprint := _of_file(path):
            self.found[str(path)] = fingerprint

    def _take_git_folder(self, folder: Path) -> None:
        self.take(folder / "hooks")
        for file in (folder / "config", folder / "config.worktree"):
            entries = git_config.in_file(file)
            own = (entry for entry in entries if not _SET_BY_GIT.fullmatch(entry.key))
            risky = list(filterfalse(git_config.is_harmless, own))
            if file.is_symlink():
                self.take(file)
            elif risky:
                self.found[str(file)] = _hashed(ascii(risky).encode())
        usual = (None, folder, folder.parent.parent if folder.parent.name == "worktrees" else None)
        if named_in(folder / "commondir") not in usual:
            self.take(folder / "commondir")
        with suppress(OSError):
            todo = folder / "rebase-merge/git-rebase-todo"
            if todo.is_file() and re.search(rb"(?m)^\s*(x|exec)\s", todo.read_bytes()):
                self.take(todo)

    def _take_pointer(self, dot_git: Path) -> None:
        """Unless it leads to a folder of git's that is watched itself."""
        target = named_in(dot_git)
        is_watched = target and any(map(target.is_relative_to, self.folders))
        if not (is_watched and _USUAL_POINTER.search(str(target))):
            self.found[str(dot_git)] = f"leads to {target or os.path.realpath(dot_git)}"


def _hashed(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _of_file(file: Path) -> str | None:
    try:
        facts = file.stat()
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > _LARGEST_HASHED:
            return f"{facts.st_size} bytes, changed at {facts.st_ctime_ns}"
        content = file.read_bytes()
    except OSError:
        return _UNREADABLE
    if file.name == "package.json" and not _OPENCODES.search(str(file)):
        # Most of it runs only when asked.
        with suppress(ValueError, AttributeError, RecursionError):
            scripts = json.loads(content).get("scripts") or {}
            unasked = {name: scripts[name] for name in filter(_INSTALL_SCRIPT.fullmatch, scripts)}
            return _hashed(ascii(unasked).encode()) if unasked else None
    return f"{facts.st_mode & stat.S_IXUSR} {_hashed(content)}"


def _of_all_files(top: Path) -> str:
    """Too many to read, and no change leaves the time of the last one alone."""
    paths = (Path(place, name) for place, _, files in os.walk(top) for name in (".", *files))
    return _hashed(ascii([path.lstat().st_ctime_ns for path in paths]).encode())


def links_in(repositories: list[str], *, by_force: bool = False) -> dict[str, str]:
    """Each with its target. The others lie in the first, and so may a working tree."""
    links, waiting = {}, repositories[:1]
    while waiting:
        with suppress(OSError):  # git outside may be at work in there
            if not os.access(folder := waiting.pop(), os.R_OK | os.X_OK) and by_force:
                _open_up(Path(folder))
            for entry in list(os.scandir(folder)):
                if entry.is_symlink():
                    links[entry.path] = str(Path(entry).readlink())
                elif entry.is_dir() and (folder not in repositories or entry.name in _GITS_FOLDERS):
                    waiting.append(entry.path)
    return links


def undo_new_links(repositories: list[str], before: dict[str, str]) -> Iterator[str]:
    """Git outside would write through one, as when it adds a line to `logs/HEAD`."""
    hooks = tuple(f"{each}/hooks/" for each in repositories)  # which no sandbox can write
    for name, target in sorted(links_in(repositories, by_force=True).items() - before.items()):
        names_a_branch = name.endswith("HEAD") and target.startswith("refs/") and ".." not in target
        if names_a_branch or name.startswith(hooks):  # as with core.preferSymlinkRefs
            continue
        try:
            _open_up((link := Path(name)).parent)
            link.unlink()
            if name in before:
                link.symlink_to(before[name])
            command = shlex.join(["ln", "-sfn", "--", target, name])
            yield f"a new link in git's folder was removed; if it was yours: {command}"
        except OSError as error:
            yield f"a new link in git's folder, {name}, could not be removed: {error.strerror}"


def _open_up(folder: Path) -> None:
    folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
