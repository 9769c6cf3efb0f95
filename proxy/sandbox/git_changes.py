"""Carries changes between a repository and a sandbox's view of it. Only harmless ones come back."""

import os
import re
import secrets
import shlex
import shutil
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path

from proxy import Env
from proxy.git import git_ls_files, git_output, named_in, repositories_in, tree_of
from proxy.sandbox import git_config, git_view
from proxy.sandbox.git_config import PER_WORKTREE, REF_FORMAT, SPARSE, Entry
from proxy.sandbox.git_view import COPIES, GitView
from proxy.sandbox.store import locked, remove
from proxy.sandbox.tool_settings import without_logins

_RELATIVE, _FORMAT = "extensions.relativeworktrees", "core.repositoryformatversion"
_A_REMOTES_URL = re.compile(r"remote\..+\.url")

Values = dict[str, list[str]]  # of a config, by key


def bring_in(view: GitView, env: Env) -> bool:
    """What git outside has changed in the config. False if git inside is writing its own."""
    before, now = _by_key(view.folder / "config"), _grouped(view.settings(env))
    changes = {key: now.get(key, []) for key in before | now if before.get(key) != now.get(key)}
    copies = (view.folder / name for name in ("view/config", "config") if now and changes)
    return all(_apply(changes, copy) for copy in copies)


def bring_back(view: GitView, store: Path) -> Iterator[str]:
    """Once nothing runs in the sandbox. Yields what the user must be told."""
    if view.is_redirected:
        remove(file := view.real / "commondir")
        yield f"the sandbox wrote {file}, which names another config, and was stopped for that"
    if (view.folder / "config").exists():  # else the run ended before it began
        settings = SettingsKeeper(view)
        with locked(view.real, wait=False) as is_alone:
            each_worktrees = chain(_worktrees(view, store, is_alone), settings.of_each_worktree())
            for text in chain(each_worktrees, settings.shared(is_alone), _hooks(view)):
                yield f"in {view.real}, {text}" if view.is_a_submodule else text


def _grouped(entries: Iterable[Entry]) -> Values:
    values = defaultdict(list)
    for entry in entries:
        values[entry.key].append(entry.value)
    return dict(values)


def _by_key(file: Path) -> Values:
    return _grouped(git_config.in_file(file))


@dataclass
class SettingsKeeper:
    """Carries over the harmless changes to git's config, and yields a command for each other."""

    view: GitView

    def __post_init__(self) -> None:
        self._before = _by_key(self.view.folder / "config")
        self._after = _by_key(self.view.folder / "view/config")

    def shared(self, is_alone: bool) -> Iterator[str]:
        real, before, after = self.view.real, self._before, self._after
        if not after:  # it was removed or broken, which is no wish to unset everything
            return
        approved = {_RELATIVE, _FORMAT} if _RELATIVE in after.keys() - before.keys() else set()
        is_migrated = before.get(REF_FORMAT) != after.get(REF_FORMAT)  # by `git refs migrate`
        if is_migrated and (after.get(REF_FORMAT) == ["reftable"]) == (real / "reftable").is_dir():
            approved |= {REF_FORMAT, _FORMAT}
        urls = [before[key] for key in filter(_A_REMOTES_URL.fullmatch, before)]
        renamed = filter(_A_REMOTES_URL.fullmatch, before.keys() ^ after.keys())
        approved |= {key for key in renamed if key not in after or after[key] in urls}
        if PER_WORKTREE in after.keys() - before.keys():  # as by `sparse-checkout`
            own = _by_key(real / "config.worktree")
            if is_alone:  # it brings files to life that no running sandbox has guarded
                approved |= {PER_WORKTREE, *(own.keys() - after.keys())}  # such as core.bare
            else:  # so the shared file must do
                after |= {key: own[key] for key in own if SPARSE.fullmatch(key)}
        yield from self._carry_over(before, after, real / "config", approved)

    def of_each_worktree(self) -> Iterator[str]:
        view, is_in_use = self.view, PER_WORKTREE in self._before | self._after
        for folder in (view.real, *view.worktrees()) if is_in_use else ():
            is_new = not view.as_at_start(folder).exists()
            if is_new and PER_WORKTREE in self._before and folder in view.guarded_worktrees():
                continue  # the user's, which has had a guard since it was added
            # Git gives a new worktree the settings of the one that it is added from.
            before = _by_key(view.as_at_start(view.real if is_new else folder) / "config.worktree")
            now = _by_key(file := folder / "config.worktree")
            copy = view.folder / "view" / COPIES / file.relative_to(view.real)
            after = _by_key(copy) if copy.exists() else before
            if after.get("core.sparsecheckout") == ["false"] and _lacks_files(folder):
                after |= {key: before[key] for key in before if SPARSE.fullmatch(key)}
            yield from self._undo_what_is_risky(before, now, file)
            yield from self._carry_over(before, after, file)

    def _undo_what_is_risky(self, before: Values, now: Values, file: Path) -> Iterator[str]:
        """In a file that had no guard, or lost it for a moment."""
        changed = {key for key in now if now[key] != before.get(key)} - {"core.bare"}
        if all(map(self._is_its_tree, now.get("core.worktree", ()))):
            changed.discard("core.worktree")  # git moves both here from the shared file
        if risky := {k: before.get(k, []) for k in sorted(changed) if not _are_harmless(k, now[k])}:
            remove(Path(f"{file}.lock"))  # which the sandbox may have left, to stop this
            _apply(risky, file)
            yield from (self._not_kept(key, now[key], file) for key in risky)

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
        if harmless and not _apply(harmless, file):
            yield f"{file} is locked, so these were not kept: {', '.join(harmless)}"

    def _is_its_tree(self, path: str) -> bool:
        """Whether it is in the project, and names this repository. Git outside will write there."""
        dot_git = Path(os.path.realpath(self.view.real / path), ".git")
        is_in_the_project = self.view.can_write(dot_git) and not dot_git.is_symlink()
        return is_in_the_project and named_in(dot_git) == self.view.real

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


def _apply(changes: Values, config: Path) -> bool:
    """In place: a new file would lose the mount that guards it in another run's sandbox."""
    git_view.unmark(config)
    # Opened once, since a running sandbox may put a link in its place.
    descriptor = os.open(config, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    with os.fdopen(descriptor, "r+b") as file:
        # Git fails on a lock and does not wait, so the slow part comes first.
        changed = git_config.changed(before := file.read(), changes)
        try:
            (lock := Path(f"{config}.lock")).touch(exist_ok=False)
        except OSError:
            return False
        try:
            is_the_same_file = os.path.samestat(os.fstat(descriptor), config.lstat())
            if is_untouched := is_the_same_file and config.read_bytes() == before:
                file.seek(0)
                file.write(changed)
                file.truncate()
        finally:
            lock.unlink()
    return is_untouched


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


def _worktrees(view: GitView, store: Path, is_alone: bool) -> Iterator[str]:
    """Each must lead to the real config, and git outside must be able to reach it."""
    for admin in view.worktrees():
        if not (dot_git := named_in(admin / "gitdir")):
            continue
        if named_in(admin / "commondir") != view.real:
            remove(admin / "commondir")
            (admin / "commondir").write_text("../..\n")
        # The store has a folder for each place that is the sandbox's own, such as /tmp.
        tails = (dot_git.relative_to(above) for above in dot_git.parents)
        named = (named_in(f / tail, dot_git.parent) for f, tail in product(store.glob("*/"), tails))
        if is_alone and not tree_of(admin) and admin in named:
            yield from _set_aside(admin, dot_git.parent, store / "tmp")


def _set_aside(admin: Path, tree: Path, its_tmp: Path) -> Iterator[str]:
    """It may hold the only trace of a commit, and the only copy of a submodule's."""
    head = git_output(admin, "--git-dir=.", "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
    commit = re.fullmatch(r"([0-9a-f]+)\nHEAD\n", os.fsdecode(head or b""))  # if it is detached
    kept = Path(shutil.move(admin, its_tmp / f"git-{secrets.token_hex(4)}"))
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
