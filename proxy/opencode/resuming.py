"""Resuming a session that began on the other side of the sandbox, which has its own database."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from proxy import Env
from proxy.opencode.arguments import Arguments
from proxy.opencode.findings import TELEMETRY_VARIABLE
from proxy.opencode.major_version import MajorVersion
from proxy.opencode.program import Program, folder_in_memory
from proxy.opencode_places import database_of, in_sessions
from proxy.reasons import UserError, say
from proxy.sandbox.store import SandboxStore


class _Stored(NamedTuple):
    updated: int
    id: str


async def prepare(major: MajorVersion, arguments: Arguments, env: Env, state_dir: Path) -> None:
    """Else OpenCode would begin the session afresh, under its old ID. Raises UserError."""
    folder, sandbox = major.opencode.folder, major.opencode.sandbox
    if sandbox:
        own, others = sandbox.layout.store.database, [database_of(env)]
    else:
        own, others = database_of(env), [each.database for each in SandboxStore.all(state_dir)]
    here = _wanted_in(own, arguments, folder)
    there = max(filter(None, (_wanted_in(db, arguments, folder) for db in others)), default=None)
    where, flag = ("outside", "--no-sandbox") if sandbox else ("in a sandbox", "--sandbox")
    if here and there and there > here:
        say(f"the session {there.id} has later turns {where}, which only {flag} resumes")
    elif there and not here:
        if not sandbox:  # never copied out, since an agent can write to its own database
            raise UserError(f"the session {there.id} is {where}; resume it with {flag}")
        await _copy_in(there.id, major, env)
        say(f"copied the session {there.id} into the sandbox; what is added stays there")


def _wanted_in(database: Path, arguments: Arguments, folder: Path) -> _Stored | None:
    """The session that these arguments would resume."""
    if value := arguments.value("session"):
        condition = "id = ?"
    elif "continue" in arguments.flags:
        condition, value = "directory = ? AND parent_id IS NULL", str(folder)
    else:
        return None
    columns = "CAST(ifnull(time_updated, 0) AS INTEGER), CAST(id AS TEXT)"
    rows = in_sessions(database, columns, condition, value)
    return max(map(_Stored._make, rows), default=None)


async def _copy_in(session: str, major: MajorVersion, env: Env) -> None:
    inside = major.opencode
    quiet = {name: value for name, value in env.items() if name != TELEMETRY_VARIABLE}
    quiet["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    # In an empty folder, so that nothing of the project's runs outside.
    with tempfile.TemporaryDirectory(dir=folder_in_memory()) as empty:
        exported = await Program(inside.file, Path(empty)).ask(quiet, *major.exports, session)
        (file := Path(empty, "session.json")).write_bytes(exported)
        with inside.showing(file) as seen:
            await inside.ask(quiet, *major.imports, str(seen))
