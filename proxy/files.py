"""Writing zdrgate's own files: whole or not at all, and for the user alone."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def make_private_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def write_whole(file: Path, content: bytes) -> None:
    """A link in its place is replaced, and not followed. A file keeps its mode. Raises OSError."""
    draft = NamedTemporaryFile(dir=make_private_folder(file.parent), prefix=".", delete=False)  # noqa: SIM115
    try:
        with draft:
            draft.write(content)
        if file.is_file() and not file.is_symlink():
            shutil.copymode(file, draft.name)
        Path(draft.name).replace(file)
    finally:
        with suppress(FileNotFoundError):
            Path(draft.name).unlink()
