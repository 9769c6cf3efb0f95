"""The secrets that the agent is likeliest to come across: its variables, and untracked settings.

To know a value is better than to guess at it: it is then masked wherever it turns up.
"""

import json
import os
import re
import tomllib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path

from dotenv.parser import parse_stream

from proxy import Env, word_set
from proxy.commands.output import Output
from proxy.commands.paths import Syntax, is_env_file, is_secret_file, syntax_of
from proxy.config import Secrets
from proxy.git import git_ls_files
from proxy.lenient_json import well_formed
from proxy.secrets import values as looks
from proxy.secrets.by_context import layout_of
from proxy.secrets.known import meanings
from proxy.secrets.scanner import Scanner
from proxy.secrets.values import NameKind, Place

_ENV_FILES = (".env*", "*/.env*", "apps/*/.env*", "packages/*/.env*")  # tracked or not
_NOT_SETTINGS = re.compile(
    r"\.(sample|template|dist|example)(\.|$)|lock\.(json|yaml)$|^(package|tsconfig).*\.json$"
)
_SETTINGS_AS_CODE = re.compile(r"(config|settings|secrets?|credentials|local)[\w.-]*\.\w+$")
_BUILT_OR_FETCHED = word_set("""
    .git node_modules vendor venv .venv site-packages __pycache__ .tox .cache .gradle .terraform
    .next .nuxt .mypy_cache .pytest_cache .ruff_cache .yarn .pnpm-store target build dist bin obj
    out coverage Pods deps _build
""")
_AN_ID = re.compile(r"[0-9a-f-]+|[0-9A-F-]+|.*/.*/.*/.*")  # a commit, a terminal's or a path
_MAX_FOLDERS, _MAX_FILES, _MAX_FILE_BYTES, _MAX_BYTES = 500, 200, 2**18, 2**20
_GIT_SECONDS = 3
_PARSERS: dict[str, Callable[[str], object]] = {".json": json.loads, ".toml": tomllib.loads}


def find(config: Secrets, env: Env, project: Path) -> tuple[str, ...]:
    scanner, values = Scanner(config, b""), []
    for name, value in env.items():
        values += in_variable(scanner, name, value)
    for file, text in _settings_files(project):
        values += _by_rule(scanner, text, file.as_posix())
        for name, value in _named_values(file, text):
            values += _by_name(name, value, is_env=is_env_file(file.name))
    return tuple(dict.fromkeys(filter(looks.is_distinctive, values)))


def in_variable(scanner: Scanner, name: str, value: str) -> list[str]:
    """As with a password manager's session key, a random value needs no telling name."""
    value, name = well_formed(value), re.sub(r"_AUTH$", "_PASSWORD", name)
    found = _by_rule(scanner, well_formed(f"{name}={value}"), ".env")
    tokens = re.findall(r"(?:^|(?<=[=, ]))[\w+-][\w+/-]{19,}=*(?=,|$)", value)
    random = [each for each in tokens if looks.is_jumbled(each) and not _AN_ID.fullmatch(each)]
    return found + _by_name(name, value, is_env=False) + random


def _by_rule(scanner: Scanner, text: str, file: str) -> list[str]:
    spans = [span for span in scanner.find(Output(text, file)) if span.is_certain]
    return [meant for span in spans for meant in sorted(meanings(text[span.start : span.end]))]


def _named_values(file: Path, text: str) -> Iterator[tuple[str, str]]:
    """As the program that reads the file gets them. A template, or a broken file, has none."""
    with suppress(ValueError, RecursionError):
        if is_env_file(file.name):
            yield from ((each.key or "", each.value or "") for each in parse_stream(StringIO(text)))
        elif file.suffix in _PARSERS:
            yield from _strings_in(_PARSERS[file.suffix](text), "")


def _strings_in(node: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, str):
        yield name, node
    for inner in node if isinstance(node, list) else ():
        yield from _strings_in(inner, name)
    for key, inner in node.items() if isinstance(node, dict) else ():
        is_vague = looks.classify(key) is NameKind.VAGUE
        yield from _strings_in(inner, f"{name}_{key}" if is_vague else key)


def _by_name(name: str, value: str, *, is_env: bool) -> list[str]:
    kind, value = looks.classify(name), value.strip()
    is_named = kind and "\n" not in value and looks.is_secret(kind, value, Place.SETTING)
    # In a `.env` file, a long random string needs no telling name.
    is_random = is_env and re.fullmatch(r"[\w+/=-]{20,}", value) and looks.is_jumbled(value)
    return [value] if is_named or (is_random and not looks.is_example(value)) else []


def _settings_files(project: Path) -> Iterator[tuple[Path, str]]:
    """The likeliest first, in case there are more than can be read at a start."""
    env_files = (file for place in _ENV_FILES for file in project.glob(place))
    found = {file.relative_to(project) for file in (*env_files, *_untracked(project))}
    files = sorted(
        filter(_holds_settings, found),
        key=lambda file: (not is_secret_file(file.as_posix()), len(file.parts), file),
    )
    room = _MAX_BYTES
    for file in files[:_MAX_FILES]:
        with suppress(OSError):
            whole = project / file
            if whole.is_file() and (size := whole.stat().st_size) <= min(room, _MAX_FILE_BYTES):
                room -= size
                yield file, whole.read_text(encoding="utf-8-sig", errors="replace")


def _holds_settings(file: Path) -> bool:
    path, name = file.as_posix(), file.name.lower()
    is_usual = syntax_of(path) in (Syntax.SETTINGS, Syntax.DATA) or _SETTINGS_AS_CODE.search(name)
    is_likely = is_usual or is_secret_file(path) or layout_of(path)
    return bool(is_likely) and not _NOT_SETTINGS.search(name)


def _untracked(project: Path) -> Iterator[Path]:
    """With the ignored ones. Outside a repository, that is every file."""
    listed = git_ls_files(project, "--others", "--directory", seconds=_GIT_SECONDS)
    names = ["./"] if listed is None else listed
    yield from (project / name for name in names if not name.endswith("/"))
    folders = deque(project / name for name in names if name.endswith("/"))
    for _ in range(_MAX_FOLDERS):
        while folders and folders[0] != project and folders[0].name in _BUILT_OR_FETCHED:
            folders.popleft()
        with suppress(OSError, IndexError), os.scandir(folders.popleft()) as entries:
            for entry in islice(entries, _MAX_FILES):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))
                else:
                    yield Path(entry)
