"""What the programs on the PATH need in order to run, and as little else as can be."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# Beside a `bin`. Not the whole folder: `~/.cargo` also holds a registry's token.
_SIBLINGS = "lib lib64 libexec include share versions version installs plugins pyenv.d".split()
_WHOLE_IF_IT_HAS = ("pyvenv.cfg", "conda-meta", "VERSION", "release")  # Python, Go, Java
_IN_THE_HOME = """
    .rustup/toolchains .rustup/settings.toml .local/share/uv/python .local/lib .tool-versions
    .config/mise/config.toml .volta/tools .cache/ms-playwright
""".split()


def needed(folders: Iterable[Path], home: Path) -> Iterator[Path]:
    """`folders` are those of the PATH that are no part of the system."""
    for folder in folders:
        yield folder
        yield from _around(folder, home)
        with suppress(OSError), os.scandir(folder) as entries:
            for link in [entry.path for entry in entries if entry.is_symlink()]:
                yield from of_program(Path(link), home)
    yield from (home / name for name in _IN_THE_HOME)


def of_program(link: Path, home: Path) -> Iterator[Path]:
    """Each step of a chain of links must be there too."""
    for _ in range(8):
        yield link
        yield from _around(link.parent, home)
        if not link.is_symlink():
            break
        link = Path(os.path.normpath(link.parent / link.readlink()))


def _around(folder: Path, home: Path) -> Iterator[Path]:
    parent = folder.parent
    if "node_modules" in folder.parts:
        yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    elif folder.name in ("bin", "sbin", "shims") and parent not in (home, home / ".local"):
        if any((parent / sign).exists() for sign in _WHOLE_IF_IT_HAS):
            yield parent
        else:
            yield from (folder, *(parent / name for name in _SIBLINGS))
