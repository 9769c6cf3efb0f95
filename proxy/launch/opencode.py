"""The `opencode` program: finding it, and asking it questions."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import json5
import orjson

from proxy.conversation import Json
from proxy.reasons import UserError

CONFIG_CONTENT = "OPENCODE_CONFIG_CONTENT"
_ANSWER_SECONDS = 120


def find(env: Mapping[str, str]) -> Path:
    found = shutil.which("opencode", path=env.get("PATH"))
    if not found:
        raise UserError("opencode is not on the PATH; install it with: npm install -g opencode-ai")
    return behind_shim(Path(found)) if sys.platform == "win32" else Path(found)


def behind_shim(program: Path) -> Path:
    """npm's opencode.cmd goes through cmd.exe, which cuts a prompt at `<`."""
    if program.suffix.lower() == ".exe":
        return program
    for modules in (
        program.parent / "node_modules",
        program.parent.parent,
    ):  # global, or local .bin
        for package in (
            "opencode-ai",
            "opencode-ai/node_modules/opencode-windows-*",
            "opencode-windows-*",
        ):
            if real := sorted(modules.glob(f"{package}/bin/opencode.exe")):
                return real[0]
    raise UserError(f"found only the shim {program}; put the folder of opencode.exe on the PATH")


def parse_jsonc(text: str, source: object) -> Json:
    try:
        value = json5.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise UserError(f"{source} must hold a JSON object")
    return value


def logins(env: Mapping[str, str]) -> dict[str, Json]:
    """What `opencode auth login` has stored, by provider."""
    data = Path(env.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    with suppress(OSError, ValueError, AttributeError):
        stored = env.get("OPENCODE_AUTH_CONTENT") or (data / "opencode/auth.json").read_bytes()
        return {name: each for name, each in orjson.loads(stored).items() if isinstance(each, dict)}
    return {}


def _scratch_file() -> IO[bytes]:
    """OpenCode exits before a pipe has taken all of a long answer, so it gets a nameless file."""
    if sys.platform == "linux":  # and here, one that is never on the disk
        return os.fdopen(os.memfd_create("opencode"), "w+b")
    return tempfile.TemporaryFile()


@dataclass(frozen=True)
class OpenCode:
    program: Path
    folder: Path

    async def _ask(self, env: Mapping[str, str], *args: str) -> bytes:
        with _scratch_file() as output:
            await self._run(env, args, output)
            output.seek(0)
            return output.read()

    async def _run(self, env: Mapping[str, str], args: tuple[str, ...], output: IO[bytes]) -> None:
        command = f"`opencode {' '.join(args)}`"
        try:
            process = await asyncio.create_subprocess_exec(
                self.program,
                *args,
                cwd=self.folder,
                env={**env, "PWD": str(self.folder)},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=asyncio.subprocess.DEVNULL,  # it can quote the config, keys included
            )
        except OSError as error:
            raise UserError(f"cannot start {command} in {self.folder}: {error.strerror}") from None
        try:
            if await asyncio.wait_for(process.wait(), _ANSWER_SECONDS):
                raise UserError(f"{command} failed; run it yourself to see why")
        except TimeoutError:
            raise UserError(f"{command} did not answer") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()

    async def config(self, env: Mapping[str, str]) -> Json:
        """The resolved config. It may hold keys: never print it."""
        output = await self._ask(env, "debug", "config")
        try:
            return dict(orjson.loads(output[output.find(b"{") :]))
        except ValueError:
            raise UserError(
                "`opencode debug config` printed no JSON, so nothing can be checked"
            ) from None

    async def providers(self, env: Mapping[str, str]) -> set[str]:
        """Those that are on, whether by config, by a login or by a key in the environment."""
        lines = (await self._ask(env, "models")).decode(errors="replace").split()
        return {line.partition("/")[0] for line in lines if "/" in line}

    async def version(self, env: Mapping[str, str]) -> str:
        return (await self._ask(env, "--version")).decode(errors="replace").strip()
