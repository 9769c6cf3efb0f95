"""OpenCode keeps the sessions of each sandbox apart from the user's others, so not all resume."""

from collections.abc import Mapping
from pathlib import Path

from proxy.launch.opencode.arguments import Arguments
from proxy.launch.opencode.places import database_of, in_database
from proxy.launch.sandbox.store import SandboxStore
from proxy.reasons import UserError

_TABLES = ("session", "session_v2")


def _has(database: Path, column: str, value: str) -> bool:
    return any(
        in_database(database, f"SELECT 1 FROM {t} WHERE {column} = ?", value) for t in _TABLES
    )


def count_sessions(database: Path) -> int:
    return sum(n for t in _TABLES for (n,) in in_database(database, f"SELECT count(*) FROM {t}"))


def check_resuming(
    arguments: Arguments,
    folder: Path,
    env: Mapping[str, str],
    state_dir: Path,
    store: SandboxStore | None,
) -> None:
    """Raises UserError where OpenCode would begin the session afresh, under its old ID."""
    outside = database_of(env)
    here = store.database if store else outside
    others = [outside] if store else [each.database for each in SandboxStore.all(state_dir)]
    where, flag = ("outside", "--no-sandbox") if store else ("in a sandbox", "--sandbox")
    if session := arguments.value("session"):
        if not _has(here, "id", session) and any(_has(each, "id", session) for each in others):
            raise UserError(f"the session {session} was begun {where}; resume it with {flag}")
    elif "continue" in arguments.flags:
        has_none = not _has(here, "directory", str(folder))
        if has_none and any(_has(each, "directory", str(folder)) for each in others):
            raise UserError(f"this folder's sessions were all begun {where}; continue with {flag}")
