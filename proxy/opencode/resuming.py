"""Resuming a session that began on the other side of the sandbox, which has its own database."""

import tempfile
from pathlib import Path

from proxy import Env
from proxy.opencode.arguments import Arguments
from proxy.opencode.findings import TELEMETRY_VARIABLE
from proxy.opencode.major_version import MajorVersion
from proxy.opencode.program import Program
from proxy.opencode_places import SESSION_TABLES, database_of, in_database
from proxy.reasons import UserError, say
from proxy.sandbox.store import SandboxStore


async def prepare(major: MajorVersion, arguments: Arguments, env: Env, state_dir: Path) -> None:
    """Else OpenCode would begin the session afresh, under its old ID. Raises UserError."""
    folder, sandbox = major.opencode.folder, major.opencode.sandbox
    outside = database_of(env)
    if _wanted_in(sandbox.layout.store.database if sandbox else outside, arguments, folder):
        return
    if sandbox:
        if session := _wanted_in(outside, arguments, folder):
            await _copy_in(session, major, env)
            say(f"copied the session {session} into the sandbox; what is added stays there")
        return
    # Never copied out: an agent can write to its own database.
    for store in SandboxStore.all(state_dir):
        if session := _wanted_in(store.database, arguments, folder):
            raise UserError(f"the session {session} is in a sandbox; resume it with --sandbox")


def _wanted_in(database: Path, arguments: Arguments, folder: Path) -> str | None:
    """The session that these arguments would resume."""
    if value := arguments.value("session"):
        condition = "id = ?"
    elif "continue" in arguments.flags:
        condition, value = "directory = ? AND parent_id IS NULL", str(folder)
    else:
        return None
    queries = (f"SELECT time_updated, id FROM {name} WHERE {condition}" for name in SESSION_TABLES)
    rows = [row for query in queries for row in in_database(database, query, value)]
    return str(max(rows)[1]) if rows else None


async def _copy_in(session: str, major: MajorVersion, env: Env) -> None:
    inside = major.opencode
    quiet = {name: value for name, value in env.items() if name != TELEMETRY_VARIABLE}
    quiet["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    with tempfile.TemporaryDirectory() as empty:  # so that nothing of the project's runs outside
        exported = await Program(inside.file, Path(empty)).ask(quiet, *major.exports, session)
        (file := Path(empty, "session.json")).write_bytes(exported)
        with inside.showing(file):
            await inside.ask(quiet, *major.imports, str(file))
