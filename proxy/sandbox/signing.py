"""Signs the sandbox's commits and tags outside it, so that the key never comes in.

Inside, git's signing program is `signer.py`, which asks here.
"""

import asyncio
import json
import os
import re
import shlex
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import run

from proxy.files import system_program
from proxy.sandbox import git_config
from proxy.sandbox.bubblewrap import OURS, Mount, MountKind
from proxy.sandbox.git_config import Entry, value_of
from proxy.sandbox.planner import Planner, bare_python

_PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
_A_COMMIT_OR_A_TAG = re.compile(rb"(tree|object) [0-9a-f]{40,64}\n")
_LONGEST_REQUEST = 2**22
_SOCKET = "signing.sock"


@dataclass(frozen=True)
class Signing:
    form: str
    program: str
    key: str  # as git would name it to the program
    env: dict[str, str]

    @staticmethod
    def of(planner: Planner, entries: list[Entry]) -> "Signing | None":
        """None if the user does not sign, or if their program cannot be trusted."""
        setting = partial(value_of, entries)
        key, form = setting("user.signingkey"), setting("gpg.format") or "openpgp"
        signs = any(git_config.is_true(setting(f"{kind}.gpgsign")) for kind in ("commit", "tag"))
        if not (key or signs) or form not in _PROGRAMS:
            return None
        # Only the user's own config may name what runs outside.
        outer = (each for each in entries if each.scope in ("system", "global"))
        own = [each for each in outer if not planner.leads_to_writable(Path(each.origin))]
        general = value_of(own, "gpg.program") if form == "openpgp" else None
        name = value_of(own, f"gpg.{form}.program") or general or _PROGRAMS[form]
        program = system_program(os.path.expanduser(name), planner.env)
        if not program or planner.leads_to_writable(Path(program).absolute()):
            planner.note(f"commits cannot be signed, for want of {name} outside the project")
            return None
        person = f"{setting('user.name')} <{setting('user.email')}>"
        return Signing(form, program, os.path.expanduser(key or person), dict(planner.env))

    def add_to(self, planner: Planner, run_folder: Path) -> list[Entry]:
        """Returns the settings that make git use it."""
        command = [*bare_python("signer.py"), str(OURS / _SOCKET), self.program]
        script = f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
        planner.plan.mounts[OURS / "sign"] = Mount(MountKind.TEXT, text=script)
        planner.plan.mounts[OURS / _SOCKET] = Mount(MountKind.READ, run_folder / _SOCKET)
        return [Entry(f"gpg.{self.form}.program", str(OURS / "sign"))]

    @asynccontextmanager
    async def serving(self, run_folder: Path) -> AsyncIterator[None]:
        listener, folder = socket.socket(socket.AF_UNIX), os.open(run_folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{folder}/{_SOCKET}")  # its real path may be too long
        finally:
            os.close(folder)
        serving = asyncio.start_unix_server(self._answer, sock=listener, limit=_LONGEST_REQUEST)
        with closing(await serving):
            yield

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, TypeError), closing(writer):
            key, text = json.loads(await reader.readline())
            payload, answer = str(text).encode("latin-1"), None
            if self._is_users(str(key)) and _A_COMMIT_OR_A_TAG.match(payload):
                answer = await asyncio.to_thread(self._sign, payload)
            writer.write(json.dumps(answer).encode())
            await writer.drain()

    def _is_users(self, key: str) -> bool:
        return key.strip() == self.key.removeprefix("key::").strip()

    def _sign(self, payload: bytes) -> tuple[int, str, str]:
        """The exit code, the signature and the messages."""
        with tempfile.TemporaryDirectory() as folder:
            text, signature = Path(folder, "text"), Path(folder, "text.sig")
            text.write_bytes(payload)
            words = [self.program, *self._arguments(text)]
            done = run(words, input=payload, capture_output=True, cwd=folder, env=self.env)
            output = signature.read_bytes() if signature.exists() else done.stdout
        return done.returncode, output.decode("latin-1"), done.stderr.decode("latin-1")

    def _arguments(self, text: Path) -> list[str | Path]:
        """As git gives them."""
        if self.form != "ssh":
            return ["--status-fd=2", "-bsau", self.key]
        if not self.key.startswith(("key::", "ssh-")):
            return ["-Y", "sign", "-n", "git", "-f", self.key, text]
        (public := text.with_name("key")).write_text(self.key.removeprefix("key::"))
        return ["-Y", "sign", "-n", "git", "-f", public, text]
