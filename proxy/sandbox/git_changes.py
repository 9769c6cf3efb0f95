"""What comes back from a sandbox's view of a repository, once nothing runs in there any more."""

import os
import re
import secrets
import shlex
import shutil
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from proxy.files import write_whole
from proxy.git import git_ls_files, named_in, repositories_in
from proxy.sandbox import git_config, git_view
from proxy.sandbox.git_config import SPARSE, Entry
from proxy.sandbox.git_view import COPIES, GitView
from proxy.sandbox.store import locked, remove
from proxy.sandbox.tool_settings import without_logins

_PER_WORKTREE, _REFS = "extensions.worktreeconfig", "extensions.refstorage"
_RELATIVE, _FORMAT = "extensions.relativeworktrees", "core.repositoryformatversion"

Values = dict[str, list[str]]  # of a config, by key


def bring_back(view: GitView, writable: list[Path], its_tmp: Path) -> Iterator[str]:
    """Yields what the user must be told."""
    if view.is_redirected:
        remove(file := view.real / "commondir")
        yield f"the sandbox wrote {file}, which names another config, and was stopped for that"
    if (view.folder / "config").exists():  # else the run ended before it began
        settings = SettingsKeeper(view, writable)
        with locked(view.real, wait=False) as is_alone:
            told = [*settings.shared(is_alone), *settings.of_each_worktree(), *_hooks(view)]
        for text in told:
            yield f"in {view.real}, {text}" if view.is_a_submodule else text
        yield from _new_worktrees(view, writable, its_tmp)
        _moved_worktrees(view, writable)


def _by_key(file: Path) -> Values:
    values = defaultdict(list)
    for entry in git_config.in_file(file):
        values[entry.key].append(entry.value)
    return dict(values)


@dataclass
class SettingsKeeper:
    """Carries over the harmless changes to git's config, and yields a command for each other."""

    view: GitView
    writable: list[Path]

    def shared(self, is_alone: bool) -> Iterator[str]:
        folder, real = self.view.folder, self.view.real
        before, after = _by_key(folder / "config"), _by_key(folder / "view/config")
        if not after:  # it was removed or broken, which is no wish to unset everything
            return
        approved = {_RELATIVE, _FORMAT} if _RELATIVE in after.keys() - before.keys() else set()
        is_migrated = before.get(_REFS) != after.get(_REFS)  # by `git refs migrate`
        if is_migrated and (after.get(_REFS) == ["reftable"]) == (real / "reftable").is_dir():
            approved |= {_REFS, _FORMAT}
        # As by `sparse-checkout`. It brings files to life that no running sandbox has guarded.
        if is_alone and _PER_WORKTREE in after and _PER_WORKTREE not in before:
            by_git = _by_key(real / "config.worktree").items()  # such as core.bare
            moved = {key: values for key, values in by_git if values == before.get(key)}
            for admin in (real, *_real_folders(real / "worktrees")):
                yield from self.make_harmless(admin, moved if admin == real else {})
            approved |= {_PER_WORKTREE, *(moved.keys() - after.keys())}
        elif _PER_WORKTREE in after and _PER_WORKTREE not in before:  # so the shared file must do
            own = _by_key(real / "config.worktree")
            after |= {key: own[key] for key in own if SPARSE.fullmatch(key)}
        yield from self._carry_over(before, after, real / "config", approved)

    def of_each_worktree(self) -> Iterator[str]:
        for first in (self.view.folder / "first").rglob("config.worktree"):
            name = first.relative_to(self.view.folder / "first")
            before, file = _by_key(first), self.view.real / name
            after = _by_key(self.view.folder / "view" / COPIES / name)
            if after.get("core.sparsecheckout") == ["false"] and _lacks_files(file.parent):
                after |= {key: before[key] for key in before if SPARSE.fullmatch(key)}
            if (now := _by_key(file)) and file.stat().st_mtime_ns > first.stat().st_mtime_ns:
                yield from self._settle_a_clash(before, after, now, file)
            else:
                yield from self._carry_over(before, after, file)

    def _settle_a_clash(
        self, before: Values, after: Values, now: Values, file: Path
    ) -> Iterator[str]:
        """Git outside has had its say. That ends the mount, so the sandbox could write the file."""
        changed = (key for key in now if now[key] != before.get(key))
        risky = {key: before.get(key, []) for key in changed if not _are_harmless(key, now[key])}
        if risky:
            remove(Path(f"{file}.lock"))  # which the sandbox may have left, to stop this
            _apply(risky, file, self.view.folder / "draft")
            yield from (self._not_kept(key, now[key], file) for key in risky)
        for key in before | after:
            if after.get(key) not in (before.get(key), now.get(key)):
                yield self._not_kept(key, after.get(key, []), file)

    def make_harmless(self, admin: Path, trusted: Values) -> Iterator[str]:
        """For a worktree whose own settings a sandbox could write."""
        written = _by_key(file := admin / "config.worktree")
        remove(file)
        yield from self._carry_over({}, written | trusted, file, trusted)

    def _carry_over(
        self, before: Values, after: Values, file: Path, approved: Container[str] = ()
    ) -> Iterator[str]:
        now, harmless = _by_key(file), {}
        for key in before | after:
            if (values := after.get(key, [])) in (before.get(key, []), now.get(key, [])):
                continue
            names_its_tree = key == "core.worktree" and key not in approved
            if names_its_tree and any(map(self._is_its_tree, now.get(key, ()))):
                continue  # git outside has put the submodule there since
            is_a_move = names_its_tree and all(map(self._is_its_tree, values))  # `git mv`
            is_safe = key in approved or _are_harmless(key, values or before[key])
            if is_a_move or (is_safe and now.get(key) == before.get(key)):  # or changed outside too
                harmless[key] = values
                if values and key.endswith("url"):
                    yield f"git's {key} is now {shlex.join(map(without_logins, values))}"
            else:
                yield self._not_kept(key, values, file)
        if harmless and not _apply(harmless, file, self.view.folder / "draft"):
            yield f"{file} is locked, so these were not kept: {', '.join(harmless)}"

    def _is_its_tree(self, path: str) -> bool:
        return _leads_to(self.view.real, self.view.real / path / ".git", self.writable)

    def _not_kept(self, key: str, values: list[str], file: Path) -> str:
        is_the_usual = file.name == "config" and not self.view.is_a_submodule
        git = ["git", "config", *([] if is_the_usual else ["-f", str(file)])]
        steps = [["--unset-all", key], *(["--add", key, without_logins(v)] for v in values)]
        steps = [[key, without_logins(values[0])]] if len(values) == 1 else steps
        command = "; ".join(shlex.join([*git, *step]) for step in steps)
        return f"a change to git's config was not kept; to make it: {command}"


def _lacks_files(git_folder: Path) -> bool:
    """By its index, which git outside may have made sparse again."""
    return any(entry.startswith("S ") for entry in git_ls_files(git_folder, "-t") or ())


def _are_harmless(key: str, values: list[str]) -> bool:
    return all(git_config.is_harmless(Entry(key, value)) for value in values)


def _leads_to(git_folder: Path, dot_git: Path, writable: list[Path]) -> bool:
    """Whether it is in the project, and names that folder. Git outside will write beside it."""
    is_in_the_project = any(map(Path(os.path.realpath(dot_git)).is_relative_to, writable))
    return is_in_the_project and not dot_git.is_symlink() and named_in(dot_git) == git_folder


def _apply(changes: Values, config: Path, draft: Path) -> bool:
    """In place: a new file would lose the mount that guards it in another run's sandbox."""
    try:
        (lock := Path(f"{config}.lock")).touch(exist_ok=False)
    except OSError:
        return False
    try:
        draft.write_bytes(config.read_bytes() if config.exists() else b"")
        for key, values in changes.items():
            git_config.run("--file", draft, "--unset-all", key)
            for value in values:
                git_config.run("--file", draft, "--add", "--", key, value)
        if git_view.is_stand_in(config, ""):
            config.chmod(0o644)
        descriptor = os.open(config, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with os.fdopen(descriptor, "wb") as file:
            file.write(draft.read_bytes())
            file.truncate()
    finally:
        lock.unlink()
    return True


def _hooks(view: GitView) -> Iterator[str]:
    def contents(folder: Path) -> dict[str, object]:
        hooks = (each for each in folder.glob("*") if each.suffix != ".sample")
        return {h.name: h.readlink() if h.is_symlink() else _content(h) for h in hooks}

    def _content(hook: Path) -> object:
        return hook.is_file() and hook.read_bytes()

    if (view.folder / "hooks").exists():
        old, new = contents(view.folder / "first-hooks"), contents(view.folder / "hooks")
        if names := sorted(name for name in old | new if old.get(name) != new.get(name)):
            yield f"changes to git's hooks were not kept ({', '.join(names)}); install them outside"


def _new_worktrees(view: GitView, writable: list[Path], its_tmp: Path) -> Iterator[str]:
    """One that was added in the project is registered for real, with its harmless settings."""
    for admin in _real_folders(view.folder / "view/worktrees"):
        real = seen_inside = view.real / "worktrees" / admin.name
        if not (dot_git := named_in(admin / "gitdir", seen_inside)):
            continue
        if not _leads_to(seen_inside, dot_git, writable):
            yield from _set_aside(admin, dot_git.parent, its_tmp)
            continue
        while real.exists():  # the name has been taken outside
            real = real.with_name(f"{real.name}1")
        remove(admin / "commondir")
        real.parent.mkdir(exist_ok=True)
        shutil.move(admin, real)
        yield from SettingsKeeper(view, writable).make_harmless(real, {})
        (real / "commondir").write_text("../..\n")
        if real != seen_inside:
            _connect(real, dot_git)
            for submodule in repositories_in(real):
                _reconnect(submodule, seen_inside / submodule.relative_to(real), writable)


def _set_aside(admin: Path, tree: Path, its_tmp: Path) -> Iterator[str]:
    """It may hold the only trace of a commit, and the only copy of a submodule's."""
    kept = admin.rename(its_tmp / f"git-{secrets.token_hex(4)}")
    head = (kept / "HEAD").read_text(errors="replace") if (kept / "HEAD").is_file() else ""
    commit = re.fullmatch(r"([0-9a-f]+)\n", head)
    fate = f"to keep its last commit: git branch NAME {commit[1]}" if commit else "its branch stays"
    yield f"the worktree {tree} was only the sandbox's, and is now a plain folder there; {fate}"
    for submodule in (each for each in repositories_in(kept) if each != kept):
        if "core.worktree" in _by_key(submodule / "config"):  # it leads nowhere, and stops a fetch
            git_config.run("--file", submodule / "config", "--unset-all", "core.worktree")
        name = f"/{submodule.relative_to(kept)}".replace("/modules/", "/")[1:]
        into = f"refs/remotes/{kept.name}"
        refs = f"HEAD:{into}/last", f"refs/heads/*:{into}/*"
        command = shlex.join(["git", "fetch", "--no-recurse-submodules", str(submodule), *refs])
        yield f"for ten days, this gets its commits when run in the submodule {name}: {command}"


def _reconnect(submodule: Path, seen_inside: Path, writable: list[Path]) -> None:
    """Its files name its repository, which has moved."""
    own = _by_key(submodule / "config") | _by_key(submodule / "config.worktree")
    for path in own.get("core.worktree", ()):
        tree = Path(os.path.realpath(submodule / path))
        if _leads_to(seen_inside, tree / ".git", writable):
            pointer = f"gitdir: {os.path.relpath(submodule, tree)}\n"
            (tree / ".git").write_bytes(os.fsencode(pointer))


def _moved_worktrees(view: GitView, writable: list[Path]) -> None:
    for copy in view.gitdirs.glob("*"):
        dot_git = named_in(copy, admin := view.real / "worktrees" / copy.name)
        if (
            dot_git
            and dot_git != named_in(admin / "gitdir")
            and _leads_to(admin, dot_git, writable)
        ):
            (admin / "gitdir").write_bytes(copy.read_bytes())


def _connect(admin: Path, dot_git: Path) -> None:
    write_whole(admin / "gitdir", os.fsencode(f"{dot_git}\n"))
    dot_git.write_bytes(os.fsencode(f"gitdir: {admin}\n"))


def _real_folders(parent: Path) -> list[Path]:
    return [each for each in parent.glob("*/") if each.resolve() == each]
