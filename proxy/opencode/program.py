"""The `opencode` program: finding it, starting it, and asking it questions."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import tempfile
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from proxy import Env
from proxy.files import find_program, or_user_error, write_whole
from proxy.opencode import process as processes
from proxy.reasons import UserError
from proxy.sandbox import Sandbox
from proxy.sandbox.bubblewrap import OURS, READ, Mount, MountKind

ANSWER_SECONDS = 120
_VERSION = re.compile(r"\d+\.\d+\.\d+[\w.+-]*")
_SHARED_MEMORY = "/dev/shm"
_SMALLEST_PROGRAM = 80 * 2**20
_EXE = "opencode-windows-*"
_WINDOWS_PACKAGES = ("@opencode/cli", "opencode-ai", f"opencode-ai/node_modules/{_EXE}", _EXE)


def find(env: Env) -> Path:
    found = find_program("opencode", env)
    if not found:
        raise UserError(
            "opencode is not on the PATH; install version 2 with: npm install -g @opencode/cli"
            " (or version 1 with: npm install -g opencode-ai)"
        )
    return behind_shim(Path(found)) if sys.platform == "win32" else Path(found)


def behind_shim(program: Path) -> Path:
    """npm's opencode.cmd goes through cmd.exe, which cuts a prompt at `<`."""
    if program.suffix.lower() == ".exe":
        return program
    global_and_local = (program.parent / "node_modules", program.parent.parent)
    for modules in global_and_local:
        for package in _WINDOWS_PACKAGES:
            if real := sorted(modules.glob(f"{package}/bin/opencode.exe")):
                return real[0]
    raise UserError(f"found only the shim {program}; put the folder of opencode.exe on the PATH")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def folder_in_memory() -> str | None:
    """For what should not reach the disk, such as keys and prompts, where there is one."""
    is_there = sys.platform == "linux" and os.access(_SHARED_MEMORY, os.W_OK)
    return _SHARED_MEMORY if is_there else None


def _scratch_file() -> IO[bytes]:
    """OpenCode exits before a pipe has taken all of a long answer, so it gets a nameless file."""
    return tempfile.TemporaryFile(dir=folder_in_memory())


@dataclass(frozen=True)
class OpenCodeServer:
    """Where an OpenCode's API is."""

    url: str
    password: str
    user: str = "opencode"

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    @property
    def headers(self) -> dict[str, str]:
        pair = f"{self.user}:{self.password}".encode()
        return {"Authorization": f"Basic {b64encode(pair).decode()}"}


@dataclass
class Program:
    file: Path
    folder: Path  # the project
    sandbox: Sandbox | None = None
    memory: Path | None = None  # a folder in which to keep its answers
    ports: set[int] = field(default_factory=set)  # of its API, which its own browser must not reach
    _version: str = ""

    def start(
        self,
        words: Sequence[str],
        env: Env,
        *,
        cwd: Path | None = None,
        in_foreground: bool = False,
        **streams: Any,
    ) -> "subprocess.Popen[bytes]":
        """The one place where it is started. Only in the foreground does it get our Ctrl-C."""
        cwd = cwd or self.folder
        command: list[str | Path] = [self.file, *words]
        env = {**env, "PWD": str(cwd)}
        with or_user_error(f"cannot start opencode in {cwd}"):
            if self.sandbox:
                return self.sandbox.start(command, env, cwd, **streams)
            apart = not in_foreground
            return subprocess.Popen(command, cwd=cwd, env=env, start_new_session=apart, **streams)

    def show(self, path: Path) -> None:
        """A file of ours that it must be able to read."""
        if self.sandbox:
            self.sandbox.layout.plan.mounts[path] = READ

    @contextmanager
    def showing(self, file: Path) -> Iterator[Path]:
        """A file that will not last. Gives its path as the program sees it."""
        mounts = self.sandbox.layout.plan.mounts if self.sandbox else {}
        seen = OURS / file.name if self.sandbox else file  # the sandbox has a /dev/shm of its own
        mounts[seen] = Mount(MountKind.READ, file)
        try:
            yield seen
        finally:
            del mounts[seen]

    def reach(self, port: int) -> None:
        """Let us, and its later processes, connect to a port that it has just opened."""
        if self.sandbox:
            if port not in self.sandbox.bridge.open_ports():
                raise UserError(f"port {port} was taken while OpenCode started; try again")
            self.sandbox.bridge.lent.add(port)

    async def ask(self, env: Env, *words: str) -> bytes:
        command, nothing = f"`opencode {' '.join(words)}`", subprocess.DEVNULL
        with _scratch_file() as output:
            # Its errors can quote the config, keys included.
            process = self.start(words, env, stdin=nothing, stdout=output, stderr=nothing)
            try:
                if await asyncio.wait_for(asyncio.to_thread(process.wait), ANSWER_SECONDS):
                    raise UserError(f"{command} failed; run it yourself to see why")
            except TimeoutError:
                raise UserError(f"{command} did not answer") from None
            finally:
                await processes.end(process, process.kill)
            output.seek(0)
            return output.read()

    async def version(self, env: Env) -> str:
        self._version = self._version or await self._ask_for_version(env)
        return self._version

    async def _ask_for_version(self, env: Env) -> str:
        facts, real_name = self.file.stat(), self.file.resolve().stem
        # A shim or a script may lead elsewhere each time.
        is_no_shim = real_name == "opencode" and facts.st_size > _SMALLEST_PROGRAM
        name = f"version-{facts.st_ino}-{facts.st_size}-{facts.st_ctime_ns}"
        kept = self.memory / name if self.memory and is_no_shim else None
        with suppress(OSError, ValueError):
            if kept and (found := _VERSION.fullmatch(kept.read_text())):
                return found[0]
        answer = (await self.ask(env, "--version")).decode(errors="replace")
        if not (found := _VERSION.search(answer)):
            raise UserError("`opencode --version` printed no version, so it cannot be locked")
        with suppress(OSError):
            if kept:
                write_whole(kept, found[0].encode())
        return found[0]
