"""What OpenCode said of its config last time, for as long as nothing that it reads has changed.

Each question costs a whole start of OpenCode. The answers are kept under a hash of the content of
every file and variable that goes into its config. Where there may be more to it, such as a config
that comes from a server, nothing is kept.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import orjson

from proxy import Env, Json, __version__
from proxy import opencode_places as places
from proxy.files import write_whole
from proxy.git import project_key
from proxy.lenient_json import pretty
from proxy.opencode.program import Program
from proxy.secrets.scanner import secrets_in

_MAX_AGE_SECONDS = 7 * 86_400
_MAX_FILES, _MAX_FILE_BYTES = 2000, 2**22
_NO_CONFIG = ("node_modules", ".git", "bin", "plan", "plans")
_INCLUDES = re.compile(rb"\{(env|file):([^}]+)\}")


class ConfigCache:
    def __init__(self, opencode: Program, env: Env, *asked: object) -> None:
        """`asked` is whatever else the answer depends on."""
        self._opencode, self._env = opencode, dict(env)
        self._asked = repr((__version__, bool(opencode.sandbox), asked))
        name = f"{project_key(opencode.folder)}-{project_key(self._asked)}"
        self._file = opencode.memory and opencode.memory / f"{name}.json"
        self._inputs = self._digest()

    def recall(self) -> Json | None:
        with suppress(OSError, ValueError, LookupError):
            if self._file and time.time() - self._file.stat().st_mtime < _MAX_AGE_SECONDS:
                kept = orjson.loads(self._file.read_bytes())
                return kept["answer"] if self._inputs and kept["inputs"] == self._inputs else None
        return None

    def keep(self, answer: Json) -> None:
        """Not if something changed meanwhile, and not with a secret in it."""
        if not (self._file and self._inputs and self._inputs == self._digest()):
            return
        with suppress(OSError):
            if not secrets_in(pretty(answer)):
                write_whole(self._file, orjson.dumps({"inputs": self._inputs, "answer": answer}))

    def _digest(self) -> str | None:
        env = self._env
        files = list(islice(_files(self._opencode.folder, env), _MAX_FILES))
        if len(files) == _MAX_FILES or _has_remote_config(env):
            return None
        names = {name for name in env if name.startswith(("OPENCODE_", "XDG_"))}
        sources = [(self._opencode.folder / "-", os.fsencode(env[name])) for name in sorted(names)]
        try:
            sources += [(file, _content(file)) for file in files]
            for file, content in list(sources):
                for kind, name in _INCLUDES.findall(content):
                    if kind == b"env":
                        names.add(os.fsdecode(name))
                    else:
                        included = file.parent / Path(os.fsdecode(name)).expanduser()
                        sources.append((included, _content(included)))
        except (OSError, ValueError, RuntimeError):
            return None
        variables = [(name, env.get(name)) for name in sorted(names)]
        return hashlib.sha256(ascii((self._asked, variables, sources)).encode()).hexdigest()


def _content(file: Path) -> bytes:
    if file.is_file() and file.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError
    return file.read_bytes() if file.is_file() else b""


def _files(project: Path, env: Env) -> Iterator[Path]:
    # With no git, OpenCode looks all the way up.
    for folder in (project, *project.parents):
        yield from sorted(folder.glob("opencode.json*"))
    yield from map(Path, filter(None, [env.get("OPENCODE_CONFIG")]))
    managed = places.administrators_folders(env)
    inside = list(places.project_folders(project))
    above = (each / ".opencode" for each in project.parents if each not in inside)
    tops: list[Path] = [*places.config_folders(project, env), *above, *managed]
    for top in tops:
        for place, inner, names in os.walk(top, followlinks=True):
            inner[:] = sorted(n for n in inner if n not in _NO_CONFIG or Path(place) != top)
            yield from (Path(place, name) for name in sorted(names) if not name.endswith(".log"))


def _has_remote_config(env: Env) -> bool:
    """An organisation's, which comes with a login."""
    if any(login.get("type") == "wellknown" for login in places.logins_in_file(env).values()):
        return True
    return bool(places.in_database(places.database_of(env), "SELECT 1 FROM account"))


def picked(value: object, *paths: str) -> Json:
    """Only these keys of a config, so that no key or header is kept. `*` is any name."""
    if not isinstance(value, dict):
        return {}
    kept: Json = {}
    for key, inner in value.items():
        parts = (path.partition(".") for path in paths)
        rests = [rest for first, _, rest in parts if first in (key, "*")]
        if rests:
            kept[key] = inner if "" in rests else picked(inner, *rests)
    return kept
