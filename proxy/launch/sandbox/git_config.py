"""Git's config as a list of entries. Git reads it; which entries are harmless is decided here."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from proxy.programs import find_program
from proxy.project import checkouts_around

# Not a local path or a transport of another program's: a fetch or a push would run code from there.
_NETWORK_URL = r"(?:https?|ssh|git)://[\w\[][^\s]*|(?:\w[\w.-]*@)?\w[\w.-]*:(?!:|//)[^\s-][^\s]*"
_REMOTE = rf"\.|\w[\w.-]*|{_NETWORK_URL}"
_HARMLESS = {
    r"branch\..+\.(remote|pushremote)|remote\.pushdefault": _REMOTE,
    r"(remote|submodule)\..+\.(url|pushurl)": _NETWORK_URL,
    r"branch\..+\.(merge|rebase|description)|remote\..+\.(fetch|push|tagopt|prune)": ".*",
    r"submodule\..+\.(active|branch)|lfs\.(repositoryformatversion|.+\.(access|locksverify))": ".*",
    r"user\.(name|email)|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune": ".*",
    r"core\.(autocrlf|eol|filemode|ignorecase|symlinks|logallrefupdates)|rerere\.enabled": ".*",
    r"core\.sparsecheckout(cone)?|index\.sparse": ".*",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Entry(NamedTuple):
    key: str
    value: str
    scope: str = ""  # system, global, local, worktree or command
    origin: str = ""  # the file


def system_program(name: str, env: Mapping[str, str]) -> str | None:
    """The system's copy first, since the PATH may lead into a project that an agent has written."""
    return find_program(name, {"PATH": SYSTEM_PATH}) or find_program(name, env)


def run(*words: str | Path, cwd: Path = Path("/"), env: Mapping[str, str] | None = None) -> str:
    """`git config`, which starts no other program. With no git, there is no config."""
    with suppress(OSError):
        if git := system_program("git", env or os.environ):
            done = subprocess.run([git, "config", *words], cwd=cwd, env=env, capture_output=True)
            return os.fsdecode(done.stdout)
    return ""


def _entry(item: str, *source: str) -> Entry:
    key, has_value, value = item.partition("\n")
    return Entry(key, value if has_value else "true", *source)


def in_force(folder: Path, env: Mapping[str, str]) -> list[Entry]:
    """With all that is included."""
    fields = run("--list", "-z", "--show-scope", "--show-origin", cwd=folder, env=env).split("\0")
    triples = zip(fields[::3], fields[1::3], fields[2::3], strict=False)
    top = next((checkout.root for checkout in checkouts_around(folder)), folder)  # where git stands
    return [
        _entry(item, scope, os.path.normpath(top / origin.removeprefix("file:")))
        for scope, origin, item in triples
    ]


def in_file(file: Path) -> list[Entry]:
    """Its own entries alone. A link or a pipe in its place has none."""
    if file.is_symlink() or not file.is_file():
        return []
    return [_entry(item) for item in run("--file", file, "--list", "-z").split("\0") if item]


def value_of(entries: Iterable[Entry], key: str) -> str | None:
    return {entry.key: entry.value for entry in entries}.get(key)


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "yes", "on", "1")


def is_include(entry: Entry) -> bool:
    return bool(re.fullmatch(r"include(if\..*)?\.path", entry.key))


def is_harmless(entry: Entry) -> bool:
    """Whether it can make git run nothing that it would not run anyway."""
    return any(
        re.fullmatch(keys, entry.key) and re.fullmatch(values, entry.value, re.DOTALL)
        for keys, values in _HARMLESS.items()
    )


def as_text(entries: Iterable[Entry]) -> str:
    lines = []
    for entry in entries:
        section, _, name = entry.key.rpartition(".")
        section, has_subsection, subsection = section.partition(".")
        heading = f'{section} "{subsection.translate(_ESCAPES)}"' if has_subsection else section
        lines.append(f'[{heading}]\n\t{name} = "{entry.value.translate(_ESCAPES)}"\n')
    return "".join(lines)
