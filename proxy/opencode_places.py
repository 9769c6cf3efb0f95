"""Where OpenCode keeps its config and its logins, and where our plugins for it are."""

import sqlite3
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import orjson
from pydantic import SecretStr

from proxy import Env, Json

SESSION_TABLES = ("session", "session_v2")
_CREDENTIALS = "SELECT integration_id, value FROM credential ORDER BY active, time_updated"


def data_folder(env: Env) -> Path:
    return Path(env.get("XDG_DATA_HOME") or home_of(env) / ".local/share") / "opencode"


def users_folder(env: Env) -> Path:
    configs = Path(env.get("XDG_CONFIG_HOME") or home_of(env) / ".config")
    return Path(env.get("OPENCODE_CONFIG_DIR") or configs / "opencode")


def users_folders(env: Env) -> list[Path]:
    usual = users_folder({**env, "OPENCODE_CONFIG_DIR": ""})
    return list(dict.fromkeys((usual, users_folder(env).absolute(), home_of(env) / ".opencode")))


def administrators_folders(env: Env) -> list[Path]:
    if sys.platform == "darwin":
        return [Path("/Library/Application Support/opencode"), Path("/Library/Managed Preferences")]
    if sys.platform == "win32":
        return [Path(env.get("PROGRAMDATA") or "C:/ProgramData", "opencode")]
    return [Path("/etc/opencode")]


def is_the_users(file: str, env: Env) -> bool:
    """Whether a config is the user's or an administrator's, and did not come with the project."""
    trusted = *users_folders(env), *administrators_folders(env)
    return file == env.get("OPENCODE_CONFIG") or any(map(Path(file).is_relative_to, trusted))


def home_of(env: Env) -> Path:
    """As OpenCode finds it. On Windows, Git Bash's HOME does not count."""
    return Path(env.get("USERPROFILE" if sys.platform == "win32" else "HOME") or Path.home())


def project_folders(folder: Path) -> Iterator[Path]:
    """Where OpenCode looks for a project's config: from this folder to its repository's top."""
    for each in (folder, *folder.parents):
        yield each
        if (each / ".git").exists():
            break


def config_folders(project: Path, env: Env) -> list[Path]:
    dotted = (each / ".opencode" for each in project_folders(project))
    return list(filter(Path.is_dir, dict.fromkeys((*users_folders(env), *dotted))))


def all_logins(env: Env) -> dict[str, Json]:
    """Version 1's, until 2 has taken them over."""
    logins = logins_in_file(env)
    for provider, value in in_database(database_of(env), _CREDENTIALS):
        with suppress(ValueError):
            logins[provider] = orjson.loads(value)
    return logins


def stored_key(logins: Mapping[str, Json]) -> SecretStr | None:
    key = str(logins.get("openrouter", {}).get("key") or "").strip()
    return SecretStr(key) if key else None


def database_of(env: Env) -> Path:
    return data_folder(env) / env.get("OPENCODE_DB", "opencode.db")


def in_database(file: Path, query: str, *parameters: str) -> list[Any]:
    uri = f"{file.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        return db.execute(query, parameters).fetchall()
    return []


def in_sessions(database: Path, columns: str, condition: str, *parameters: str) -> list[Any]:
    """Those of either major version."""
    queries = (f"SELECT {columns} FROM {table} WHERE {condition}" for table in SESSION_TABLES)
    return [row for query in queries for row in in_database(database, query, *parameters)]


def folder_of_session(session: str, env: Env) -> str:
    rows = in_sessions(database_of(env), "directory", "id = ?", session)
    return next((str(folder) for (folder,) in rows), "")


def logins_in_file(env: Env) -> dict[str, Json]:
    with suppress(OSError, ValueError, AttributeError):
        stored = env.get("OPENCODE_AUTH_CONTENT") or (data_folder(env) / "auth.json").read_bytes()
        return {name: each for name, each in orjson.loads(stored).items() if isinstance(each, dict)}
    return {}


CONFIG_CONTENT = "OPENCODE_CONFIG_CONTENT"
PLUGINS = Path(__file__).parent / "opencode" / "plugins"
