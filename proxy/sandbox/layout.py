"""Decides what a project's sandbox shows. It reads the user's files, and changes none.

A write inside either reaches the project, or is kept in the sandbox's store, or fails. Only `/run`
and `/dev/shm` forget.
"""

import math
import os
import re
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path

from proxy import Env
from proxy.commands.paths import is_env_file
from proxy.config import READ_ONLY
from proxy.git import Checkout, checkouts_around, project_root, tracked_in
from proxy.opencode_places import home_of
from proxy.project.neighbours import Neighbours
from proxy.project.scan import ProjectScan
from proxy.project.scope import Scope
from proxy.reasons import UserError
from proxy.sandbox import git_config, opencode_files, tool_settings
from proxy.sandbox.bubblewrap import CLOSED, HIDDEN, READ, Mount, MountKind
from proxy.sandbox.git_config import Entry
from proxy.sandbox.git_view import GitView
from proxy.sandbox.journal import Journal, UnacceptedChanges, new_run_folder
from proxy.sandbox.planner import Planner, guard_our_own_code, lend_toolchains
from proxy.sandbox.signing import Signing
from proxy.sandbox.store import SandboxStore
from proxy.sandbox.tool_settings import Variables
from proxy.sandbox.watch import RunnableFiles, links_in
from proxy.settings import Settings
from proxy.workspaces import HeldLists

_SYSTEM_FOLDERS = "usr etc opt bin sbin lib lib32 lib64 sys nix/store var/lib/ca-certificates"
SYSTEM = [Path("/", name) for name in _SYSTEM_FOLDERS.split()]
# Tools make these when they first need them. Any other dot-folder is there if the user has it.
_USUAL_FOLDERS = ".config .local .cargo .rustup .m2 .gradle .bun .yarn .ssh .gnupg .pki .java go"
# Each of these has a folder of its own in the store.
_CACHES = """
    .npm .cargo/registry .cargo/git go/pkg .m2/repository .gradle/caches .bun/install/cache
    .local/share/pnpm/store .opencode/plan
""".split()
_OLD_CACHE = Path("/var/cache/agent")  # which paths inside a store of an older zdrgate still name


class Layout:
    def __init__(self, settings: Settings, folder: Path, env: Env) -> None:
        """Raises UserError."""
        if home_of(env).resolve().is_relative_to(folder):
            problem = f"{folder} holds your home folder, so it cannot be sandboxed"
            raise UserError(f"{problem}; start in a project")
        asked = settings.config.sandbox
        for missing in filterfalse(os.path.exists, (*asked.read, *asked.write)):
            raise UserError(f"{missing} is in sandbox.read or sandbox.write, and does not exist")
        self.root = root = project_root(folder)
        self.store = SandboxStore.of(settings.state_dir, root)
        self.run_folder = new_run_folder(settings.state_dir)
        self.is_writable = settings.config.tools.profile != READ_ONLY
        repository = _repository_of(root)
        writable = [root, repository or root, *(Path(each).resolve() for each in asked.write)]
        self.planner = planner = Planner(env, list(dict.fromkeys(writable)))
        self.plan = planner.plan
        planner.leave_off_our_path()

        self._add_system_and_home()
        self._add_project(asked.read, asked.write)
        top = repository and GitView(repository, self.run_folder, 0, planner.writable)
        viewed = map(str, top.guarded_repositories() if top and self.is_writable else ())
        watch = RunnableFiles(list(map(str, planner.writable if self.is_writable else ())), [], {})
        self.journal = Journal(str(self.store.folder), list(viewed), watch)
        for view in self.journal.views(self.run_folder):
            if self.plan.access(view.real) is MountKind.WRITE:
                view.add_to(self.plan)
        self.journal.links = links_in(self.journal.repositories)

        guard_our_own_code(planner)
        lend_toolchains(planner)
        tool_settings.add(planner, root, asked.ports)
        entries = git_config.in_force(folder, env)
        self.signing = Signing.of(planner, entries) if self.is_writable else None
        ours = self.signing.add_to(planner, self.run_folder) if self.signing else []
        ours += top.closing_the_main_worktree(self.plan) if top else []
        unaccepted = set(map(Path, UnacceptedChanges(settings.state_dir).read()))
        ours += git_config.ignoring(planner, entries, self._hide_private_files(settings, folder))
        git_config.add(planner, entries, ours, unaccepted)
        for link in map(Path, self.journal.links):
            setting = "read" if {"hooks", "info"} & set(link.parts[-2:]) else "write"
            planner.name_if_missing(Path(os.path.realpath(link)), planner.short(link), setting)
        opencode_files.add(planner, folder)
        self._hide(settings)
        lent = [*asked.variables, *opencode_files.users_variables(planner)]
        self.variables = Variables(env, lent)
        self.plan.notes += self.variables.notes()
        if self.is_writable:
            named = filter(planner.is_writable, self._run_by_name(entries))
            watch.named = sorted(set(map(str, named)))
            watch.opencodes = opencode_files.loaded_from_the_project(planner, folder)

    def _add_system_and_home(self) -> None:
        """The home folder itself is read-only, so that nothing meant for the real one is lost."""
        mounts, planner, home = self.plan.mounts, self.planner, self.planner.home
        for path in filter(Path.exists, SYSTEM):
            mounts[path] = Mount(MountKind.LINK, path.readlink()) if path.is_symlink() else READ
        mounts |= {Path("/run"): Mount(MountKind.SCRATCH), home: CLOSED}

        dotted = {each.name for each in home.glob(".*") if os.path.isdir(each)} - {".git"}
        kept = {home / name: f"home/{name}" for name in sorted({*_USUAL_FOLDERS.split(), *dotted})}
        for kind in ("CONFIG", "DATA", "STATE"):
            if not any(map(planner.xdg(kind).is_relative_to, kept)):
                kept[planner.xdg(kind)] = f"xdg-{kind.lower()}"
        kept |= {home / name: name.replace("/", "-").lstrip(".") for name in _CACHES}
        for kind in ("DATA", "STATE"):
            kept[planner.xdg(kind) / "opencode"] = f"opencode-{kind.lower()}"
        kept |= {planner.xdg("CACHE"): "cache", _OLD_CACHE: "cache"}
        kept |= {Path("/tmp"): "tmp", Path("/var/tmp"): "var-tmp"}
        for place, name in kept.items():
            mounts[place] = Mount(MountKind.OWN, self.store.folder / name)

    def _add_project(self, read: list[str], write: list[str]) -> None:
        mounts, beside = self.plan.mounts, self.root.parent
        is_spoken_for = beside in mounts or beside in map(self.planner.xdg, ("DATA", "STATE"))
        if self.plan.access(beside) is MountKind.OWN and not is_spoken_for:
            mounts[beside] = CLOSED  # as under /tmp
        mounts |= {Path(path): READ for path in read}
        own = Mount(MountKind.WRITE if self.is_writable else MountKind.READ)
        apart = (each for each in self.planner.writable if each != self.root / ".git")
        mounts |= dict.fromkeys([*apart, *map(Path, write)], own)
        if (self.root / ".git").is_file():  # it says where git finds its config and hooks
            mounts[self.root / ".git"] = READ

    def _hide(self, settings: Settings) -> None:
        own = (settings.state_dir, settings.file, settings.config.openrouter.key_file)
        for path in (*(each.expanduser().resolve() for each in own if each), *host_sockets()):
            if os.path.exists(path) and self.plan.shows(path):
                self.plan.mounts[path] = CLOSED if path.is_dir() else HIDDEN

    def _hide_private_files(self, settings: Settings, folder: Path) -> Iterator[str]:
        """Yields each, from the root. Git has the tracked ones anyway, and programs need `.env`."""
        config, lent = settings.config, settings.config.sandbox
        scope = Scope(config.privacy, folder, Neighbours(config, folder).others)
        scan = ProjectScan(scope, HeldLists(settings.state_dir, scope).read(), math.inf)
        scan.walk()
        tracked = tracked_in(scope.roots[0]) if scan.private else set()
        lent_folders = tuple(f"{Path(each).resolve()}/" for each in lent.read)
        needed = set(filter(is_env_file, scan.private))
        needed |= {path for path in scan.private if f"{path}/".startswith(lent_folders)}
        needed |= tracked | scan.generated | {f"{self.root}/{name}" for name in scope.list_names}
        needed = {path for path in needed if not scope.is_anothers(path)}
        in_use = {str(above) for path in needed for above in Path(path).parents}
        for path in map(Path, {*scan.private, *scan.unread} - needed):
            rule = scan.lists.rule_for(str(path), is_folder=path.is_dir())
            steps = *reversed(path.parents), path
            whole = (each for each in steps if rule and each.is_relative_to(rule.path))
            outermost = next((each.resolve() for each in whole if str(each) not in in_use), None)
            if outermost and self.plan.shows(outermost):
                self.plan.mounts[outermost] = CLOSED if outermost.is_dir() else HIDDEN
                yield str(outermost).removeprefix(str(self.root))

    def _run_by_name(self, entries: list[Entry]) -> Iterator[Path]:
        """What git's config and the PATH lead to."""

        def follow(path: Path | str) -> Path:
            return self.planner.follow(Path(os.path.normpath(self.root / path)))

        yield from map(follow, self.planner.path_folders)
        for entry in entries:
            origin, value = Path(entry.origin), os.path.expanduser(entry.value)
            if origin.name not in ("config", "config.worktree") or entry.scope == "global":
                yield follow(origin)
            if git_config.is_include(entry):
                yield follow(origin.parent / value)
            elif entry.key == "core.hookspath":
                yield from (hooks := follow(value), *map(follow, hooks.glob("*")))
            elif not git_config.is_harmless(entry):  # such as a filter's or an alias's script
                yield from filter(os.path.isfile, map(follow, re.findall(r"[\w@./+-]+", value)))

    def environment(self, env: Env) -> dict[str, str]:
        kept = self.variables.inside(env)
        return kept | self.plan.variables | tool_settings.proxy_variables(kept)


def _repository_of(root: Path) -> Path | None:
    """Where the history is. A `.git` file is believed only if the place that it names agrees."""
    checkout: Checkout | None = next(checkouts_around(root), None)
    if not (checkout and checkout.root == root and (checkout.git_folder / "HEAD").exists()):
        return None
    if checkout.git_folder != checkout.common_folder:
        is_a_worktrees = checkout.git_folder.parent == checkout.common_folder / "worktrees"
        return checkout.common_folder if is_a_worktrees and checkout.is_on_record else None
    above = (each.git_folder / "modules" for each in checkouts_around(root.parent))
    is_in_place = any(map(checkout.git_folder.is_relative_to, (root / ".git", *above)))
    return checkout.git_folder if is_in_place else None


def host_sockets() -> set[Path]:
    """A Unix socket can be reached through a read-only mount too."""
    table = Path("/proc/net/unix").read_text(errors="replace")
    paths = map(Path, re.findall(r" (/(?!proc/).*)", table))
    return {path for path in paths if os.path.exists(path) and path.is_socket()}
