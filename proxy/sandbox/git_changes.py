"""What comes back from a sandbox's view of a repository, once nothing runs in there any more."""

import os
import re
import secrets
import shlex
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse, product
from pathlib import Path

from proxy import word_set
from proxy.git import named_in
from proxy.sandbox import git_config
from proxy.sandbox.git_config import Entry
from proxy.sandbox.git_view import MADE_WHEN_NEEDED, PRIVATE, GitView, repositories_in
from proxy.sandbox.store import locked, remove
from proxy.sandbox.tool_settings import without_logins

_PER_WORKTREE = "extensions.worktreeconfig"
_GITS_FOLDERS = word_set("""
    hooks info lfs logs modules objects rebase-apply rebase-merge refs rr-cache sequencer worktrees
""")


def bring_back(view: GitView, writable: list[Path], its_tmp: Path) -> Iterator[str]:
    """Yields what the user must be told."""
    if (view.folder / "config").exists():  # else the run ended before it began
        with locked(view.real, wait=False) as is_alone:
            told = [*_config(view, writable, is_alone), *_hooks(view)]
        for text in told:
            yield f"in {view.real}, {text}" if view.is_a_submodule else text
        yield from _new_worktrees(view, writable, its_tmp)
        _moved_worktrees(view, writable)
        _other_entries(view)


def _by_key(file: Path) -> dict[str, list[str]]:
    values = defaultdict(list)
    for entry in git_config.in_file(file):
        values[entry.key].append(entry.value)
    return dict(values)


def _config(view: GitView, writable: list[Path], is_alone: bool) -> Iterator[str]:
    before, after = _by_key(view.folder / "config"), _by_key(view.folder / "view/config")
    if not after:  # it was removed or broken, which is no wish to unset everything
        return
    changed = {k: after.get(k, []) for k in before | after if before.get(k) != after.get(k)}
    if changed.pop("extensions.relativeworktrees", []):  # their paths are made absolute below
        changed.pop("core.repositoryformatversion", [])
    harmless = {}
    # As by `sparse-checkout`. It brings files to life that no running sandbox has guarded.
    if is_alone and _PER_WORKTREE in after and _PER_WORKTREE not in before:
        by_git = git_config.in_file(view.folder / "view/config.worktree")  # such as core.bare
        moved = [each for each in by_git if each.value in before.get(each.key, ())]
        for admin in (view.real, *_real_folders(view.real / "worktrees")):
            yield from _make_harmless(admin / "config.worktree", moved * (admin == view.real))
        gone = (each.key for each in moved if each.key not in after)
        harmless = {key: changed.pop(key) for key in {_PER_WORKTREE, *gone}}
    for key, values in changed.items():
        are_its_own = (_leads_to(view.real, view.real / v / ".git", writable) for v in values)
        is_a_move = key == "core.worktree" and all(are_its_own)  # as by `git mv` of a submodule
        if is_a_move or all(git_config.is_harmless(Entry(key, v)) for v in values or before[key]):
            harmless[key] = values
            if values and key.endswith("url"):
                yield f"git's {key} is now {shlex.join(map(without_logins, values))}"
        else:
            yield _not_kept(key, values, view.real / "config" if view.is_a_submodule else None)
    if harmless and not _apply(harmless, view):
        yield f"{view.real}/config is locked, so these were not kept: {', '.join(harmless)}"


def _make_harmless(file: Path, trusted: list[Entry]) -> Iterator[str]:
    entries = git_config.in_file(file)
    remove(file)
    if kept := [*trusted, *filter(git_config.is_harmless, entries)]:
        file.write_bytes(os.fsencode(git_config.as_text(kept)))
    for each in filterfalse(git_config.is_harmless, entries):
        yield _not_kept(each.key, [each.value], file)


def _not_kept(key: str, values: list[str], file: Path | None) -> str:
    words = [key, *map(without_logins, values)] if values else ["--unset-all", key]
    command = shlex.join(["git", "config", *(["-f", str(file)] if file else []), *words])
    return f"a change to git's config was not kept; to make it: {command}"


def _leads_to(git_folder: Path, dot_git: Path, writable: list[Path]) -> bool:
    """Whether it is in the project, and names that folder. Git outside will write beside it."""
    is_in_the_project = any(map(Path(os.path.realpath(dot_git)).is_relative_to, writable))
    return is_in_the_project and not dot_git.is_symlink() and named_in(dot_git) == git_folder


def _apply(changes: dict[str, list[str]], view: GitView) -> bool:
    """In place: a new file would lose the mount that guards it in another run's sandbox."""
    config, lock, draft = view.real / "config", view.real / "config.lock", view.folder / "draft"
    try:
        lock.touch(exist_ok=False)
    except OSError:
        return False
    try:
        shutil.copyfile(config, draft)
        for key, values in changes.items():
            git_config.run("--file", draft, "--unset-all", key)
            for value in values:
                git_config.run("--file", draft, "--add", "--", key, value)
        with config.open("r+b") as file:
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
        seen_inside = view.inside / "worktrees" / admin.name
        if not (dot_git := named_in(admin / "gitdir", seen_inside)):
            continue
        if not _leads_to(seen_inside, dot_git, writable):
            yield from _set_aside(admin, dot_git.parent, its_tmp)
            continue
        real = view.real / "worktrees" / admin.name
        while real.exists():
            real = real.with_name(f"{real.name}1")
        for name in ("commondir", "gitdir"):
            remove(admin / name)
        real.parent.mkdir(exist_ok=True)
        shutil.move(admin, real)
        yield from _make_harmless(real / "config.worktree", [])
        (real / "commondir").write_text("../..\n")
        _connect(real, dot_git)
        for submodule, name in product(repositories_in(real), ("config", "config.worktree")):
            _reconnect(submodule / name, seen_inside / submodule.relative_to(real), writable)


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
        command = shlex.join(["git", "fetch", str(submodule), "HEAD"])
        yield f"for ten days, this gets the last commit of a submodule of it: {command}"


def _reconnect(config: Path, seen_inside: Path, writable: list[Path]) -> None:
    """A submodule's repository and its files name each other by relative paths."""
    submodule = config.parent
    for path in _by_key(config).get("core.worktree", ()):
        tree = Path(os.path.realpath(seen_inside / path))
        if _leads_to(seen_inside, tree / ".git", writable):
            git_config.run("--file", config, "core.worktree", os.path.relpath(tree, submodule))
            pointer = f"gitdir: {os.path.relpath(submodule, tree)}\n"
            (tree / ".git").write_bytes(os.fsencode(pointer))


def _moved_worktrees(view: GitView, writable: list[Path]) -> None:
    for copy in view.gitdirs.glob("*"):
        admin, seen_inside = (each / "worktrees" / copy.name for each in (view.real, view.inside))
        dot_git = named_in(copy, admin)
        if not dot_git or dot_git == named_in(admin / "gitdir"):
            continue
        if _leads_to(admin, dot_git, writable) or _leads_to(seen_inside, dot_git, writable):
            _connect(admin, dot_git)


def _connect(admin: Path, dot_git: Path) -> None:
    (admin / "gitdir").write_bytes(os.fsencode(f"{dot_git}\n"))
    dot_git.write_bytes(os.fsencode(f"gitdir: {admin}\n"))


def _real_folders(parent: Path) -> list[Path]:
    return [each for each in parent.glob("*/") if each.resolve() == each]


def _other_entries(view: GitView) -> None:
    """What git made or removed where the view had no link for it, such as rerere's cache."""
    own = view.folder / "view"
    for entry in own.glob("*"):
        real = view.real / entry.name
        is_new = entry.name in MADE_WHEN_NEEDED or not os.path.lexists(real)
        if is_new and not (entry.name in PRIVATE or entry.is_symlink() or real.is_symlink()):
            shutil.move(entry, real)
    if not os.path.lexists(own / "shallow") and (own / "refs").is_symlink():
        (view.real / "shallow").unlink(missing_ok=True)  # as `fetch --unshallow` does


def links_in(repositories: list[str]) -> dict[str, str]:
    """Each with its target. The others lie in the first, and so may a working tree."""
    links, waiting = {}, repositories[:1]
    while waiting:
        with suppress(OSError):  # git outside may be at work in there
            if not os.access(folder := waiting.pop(), os.R_OK | os.X_OK):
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
    for name, target in sorted(links_in(repositories).items() - before.items()):
        is_a_branch = target.startswith("refs/") and ".." not in target  # core.preferSymlinkRefs
        if is_a_branch or name.startswith(hooks):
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
