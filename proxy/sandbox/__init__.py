"""Runs OpenCode under bubblewrap, with no network and almost no files of the user's.

Inside, a command does what it does outside, or it fails and says why. Each process that we start
gets a sandbox of its own, all of one `plan`, which `layout` decides and `bubblewrap` carries out.
`bridge` carries what connections there are, and `inside` runs in there before OpenCode does. When
the run ends, or has been killed, its `journal` is settled: see `git_changes` and `watch`.
"""

import asyncio
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import orjson
import psutil

from proxy import Env
from proxy.project.watch import Stamp, stamp_of
from proxy.reasons import UserError, say
from proxy.sandbox import bubblewrap, git_changes, inside, opencode_files, planner
from proxy.sandbox.bridge import Bridge
from proxy.sandbox.bubblewrap import OURS, MountKind
from proxy.sandbox.layout import Layout, host_sockets
from proxy.sandbox.planner import bare_python
from proxy.settings import Settings

# Signals go to the whole group. bubblewrap must sit them out, or OpenCode would be killed with it.
_DEAF = ("/bin/sh", "-c", 'trap "" INT TERM HUP QUIT; exec "$@"', "-")
_END_SECONDS = 2


class Sandbox:
    def __init__(self, settings: Settings, folder: Path, env: Env) -> None:
        """Changes nothing yet. Raises UserError."""
        self._bwrap = bubblewrap.command(env)
        self._folder, self._env = folder, env
        self.layout = Layout(settings, folder, env)
        self.bridge = Bridge(settings.config.sandbox.ports if self.layout.is_writable else ())
        self._processes = ExitStack()
        self._views = self.layout.journal.views(self.layout.run_folder)
        self._copied = {view.real: stamp_of(f"{view.real}/config") for view in self._views}
        self._say_once = cache(say)

    async def open(self, cleanup: AsyncExitStack) -> None:
        layout, run_folder = self.layout, self.layout.run_folder
        try:
            cleanup.enter_context(layout.store.in_use(layout.root))
            upgrading = opencode_files.upgrade(layout.store, self._folder)
            for text in upgrading if layout.is_writable else ():
                say(text)
            self._forget_removed_toolchains()
            cleanup.enter_context(layout.journal.kept_in(run_folder))
            cleanup.callback(self._settle)
            for view in self._views:
                cleanup.enter_context(view.opened(self._env))
            cleanup.enter_context(self._processes)  # which end before their guards do
            if layout.signing:
                await cleanup.enter_async_context(layout.signing.serving(run_folder))
        except OSError as error:
            raise UserError(f"the sandbox cannot use {error.filename}: {error.strerror}") from None
        cleanup.push_async_callback(self.bridge.close)

    def _forget_removed_toolchains(self) -> None:
        """Each has left an empty mount point, which would pass for a broken install."""
        plan = self.layout.plan
        for folder in planner.open_folders(self.layout.planner):
            holder = plan.holder_of(folder)
            if plan.access(folder) is MountKind.OWN and (source := plan.mounts[holder].source):
                for point in (source / folder.relative_to(holder)).glob("[!.]*"):
                    if folder / point.name not in plan.mounts and point.resolve() == point:
                        with suppress(OSError):
                            point.rmdir()

    def start(
        self, command: Sequence[str | Path], env: Env, cwd: Path, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        """In a session of its own, so that it cannot type into our terminal."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        report = self._processes.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._processes.callback(_wait_for_the_end, report)
        options = bubblewrap.options(self.layout.plan, cwd, self.layout.run_folder)
        words: list[str | Path] = [*_DEAF, *self._bwrap, "--info-fd", str(report.fileno())]
        words += options
        words += [*bare_python("inside.py"), str(theirs.fileno())]
        words += [",".join(map(str, self.bridge.lent)), OURS, *command]
        streams["env"] = self.layout.environment(env)
        streams["pass_fds"] = theirs.fileno(), report.fileno()
        with theirs:
            process = subprocess.Popen(words, start_new_session=True, **streams)
        self.bridge.add(ours, partial(self._follow_git, process, {}))
        return process

    async def _follow_git(
        self, process: "subprocess.Popen[bytes]", mounted: dict[Path, Stamp], mounts: int
    ) -> None:
        """`mounted` has the stamp of each file as it was when this sandbox got its guard."""
        with suppress(OSError):  # as when a folder goes while it is read
            if any(view.is_redirected for view in self._views):
                process.kill()  # and settling says why
            is_starting, mount = not mounted, partial(self._mount_guards, mounted, mounts)
            if error := await mount() and await mount():  # a file may go as it gets its guard
                problem = f"a guard on git's files could not be mounted ({os.strerror(error)})"
                if is_starting:  # bubblewrap has left them read-only
                    mounted |= _stamps_of(self.layout.plan.covers)
                    self._say_once(f"sandbox: {problem}; change git's config only outside")
                else:
                    process.kill()
                    self._say_once(f"sandbox: {problem}, so the run was stopped")
            await self._bring_in_settings()

    async def _mount_guards(self, mounted: dict[Path, Stamp], mounts: int) -> int:
        """Git outside may add a worktree, or replace a file, which takes the cover off it."""
        later = (guard for view in self._views for guard in view.later_guards())
        stamps = _stamps_of(sources := dict(later) | self.layout.plan.covers)
        bare = [place for place in sources if stamps[place] not in ((), mounted.get(place))]
        paths = (str(path) for place in bare for path in (sources[place], place))
        error = await asyncio.to_thread(_mount, mounts, *paths) if bare else 0
        mounted |= {} if error else stamps
        return error

    async def _bring_in_settings(self) -> None:
        for view in self._views:
            if (stamp := stamp_of(f"{view.real}/config")) != self._copied[view.real]:
                self._copied[view.real] = stamp
                if not await asyncio.to_thread(git_changes.bring_in, view, self._env):
                    self._copied[view.real] = ()  # to be tried again

    def _settle(self) -> None:
        plan = self.layout.plan
        for path in () if inside.can_close_sockets() else filter(plan.shows, host_sockets()):
            say(f"the socket {path} was opened during the run, and could be reached from inside")
        for text in self.layout.journal.settle(self.layout.run_folder):
            say(text)


def _stamps_of(places: Iterable[Path]) -> dict[Path, Stamp]:
    """A folder's own stamp changes with each commit."""
    return {each: stamp_of(str(each / "commondir" if each.is_dir() else each)) for each in places}


def _mount(mounts: int, *paths: str) -> int:
    return subprocess.call([*bare_python("covers.py"), str(mounts), *paths], pass_fds=[mounts])


def _wait_for_the_end(report: IO[bytes]) -> None:
    """Bubblewrap's report names the first process, which ends last, a moment after bubblewrap."""
    report.seek(0)
    with suppress(ValueError, KeyError, OSError, psutil.Error):  # which it raises once that is gone
        first = psutil.Process(orjson.loads(report.read())["child-pid"])
        deadline = time.monotonic() + _END_SECONDS
        while first.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.005)
