"""The secrets that the agent is likeliest to come across: its variables, and untracked settings.

To know a value is better than to guess at it: it is then masked wherever it turns up.
"""

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from proxy.commands.file_types import Syntax, syntax_of
from proxy.commands.output import Output
from proxy.commands.paths import is_env_file, is_secret_file
from proxy.config import Secrets
from proxy.launch import config_values
from proxy.lenient_json import well_formed
from proxy.policy.secrets.credential_files import layout_of
from proxy.policy.secrets.names import NameKind, classify
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.spellings import meanings
from proxy.policy.secrets.values import Place, is_distinctive, is_example, is_jumbled, is_secret
from proxy.programs import git_ls_files

_ENV_FILES = (".env*", "*/.env*", "apps/*/.env*", "packages/*/.env*")  # tracked or not
_NOT_SETTINGS = re.compile(
    r"\.(sample|template|dist|example)(\.|$)|lock\.(json|yaml)$|^(package|tsconfig).*\.json$"
)
_SETTINGS_AS_CODE = re.compile(r"(config|settings|secrets?|credentials|local)[\w.-]*\.\w+$")
_BUILT_OR_FETCHED = frozenset(
    """
    .git node_modules vendor venv .venv site-packages __pycache__ .tox .cache .gradle .terraform
    .next .nuxt .mypy_cache .pytest_cache .ruff_cache .yarn .pnpm-store target build dist bin obj
    out coverage Pods deps _build
    """.split()
)
_AN_ID = re.compile(r"[0-9a-f-]+|[0-9A-F-]+|.*/.*/.*/.*")  # a commit, a terminal's or a path
_MAX_FOLDERS, _MAX_FILES, _MAX_FILE_BYTES, _MAX_BYTES = 500, 200, 2**18, 2**20
_GIT_SECONDS = 3


def find(config: Secrets, env: Mapping[str, str], project: Path) -> tuple[str, ...]:
    scanner, values = Scanner(config, b""), []
    for name, value in env.items():
        values += in_variable(scanner, name, value)
    for file, text in _settings_files(project):
        values += _by_rule(scanner, text, file.as_posix())
        for keys, value in config_values.read(file, text):
            values += _by_keys(keys, value, is_env=is_env_file(file.name))
    return tuple(dict.fromkeys(filter(is_distinctive, values)))


def in_variable(scanner: Scanner, name: str, value: str) -> list[str]:
    """As with a password manager's session key, a random value needs no telling name."""
    value, name = well_formed(value), re.sub(r"_AUTH$", "_PASSWORD", name)
    found = _by_rule(scanner, well_formed(f"{name}={value}"), ".env")
    tokens = re.findall(r"(?:^|(?<=[=, ]))[\w+-][\w+/-]{19,}=*(?=,|$)", value)
    random = [each for each in tokens if is_jumbled(each) and not _AN_ID.fullmatch(each)]
    return found + _by_keys((name,), value, is_env=False) + random


def _by_rule(scanner: Scanner, text: str, file: str) -> list[str]:
    spans = [span for span in scanner.find(Output(text, file)) if span.is_certain]
    return [meant for span in spans for meant in sorted(meanings(text[span.start : span.end]))]


def _by_keys(keys: tuple[str, ...], value: str, *, is_env: bool) -> list[str]:
    value = value.strip()
    name = classify("_".join(keys[-1:]))
    if name in (None, NameKind.VAGUE):
        name = classify("_".join(keys[-2:])) if name else None
    is_named = name and "\n" not in value and is_secret(name, value, Place.SETTING)
    # In a `.env` file, a long random string needs no telling name.
    is_random = is_env and re.fullmatch(r"[\w+/=-]{20,}", value) and is_jumbled(value)
    return [value] if is_named or (is_random and not is_example(value)) else []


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
    return bool(is_usual or is_secret_file(path) or layout_of(path)) and not _NOT_SETTINGS.search(
        name
    )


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
