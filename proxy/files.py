"""Plain work with files: reading a user's, writing our own, and finding a program."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proxy import Env
from proxy.reasons import UserError


def make_private_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def or_user_error(failure: str) -> Iterator[None]:
    """For an OSError. `failure` says what could not be done."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{failure}: {error.strerror}") from None


def write_whole(file: Path, content: bytes) -> None:
    """A new file is for the user alone, and an old one keeps its mode. Raises OSError.

    A link in its place is replaced, and not followed.
    """
    draft = make_private_folder(file.parent) / f".{secrets.token_hex(8)}"
    try:
        draft.touch(mode=0o600, exist_ok=False)
        draft.write_bytes(content)
        if file.is_file() and not file.is_symlink():
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def private_file(file: Path) -> Path:
    """Makes it, empty, if it is not there. Raises OSError."""
    make_private_folder(file.parent)
    if not file.exists():  # closing any handle on a database would drop this process's locks on it
        file.touch(mode=0o600)
    return file


_USUAL_ENDINGS = ".COM;.EXE;.BAT;.CMD"


def find_program(name: str, env: Env = os.environ) -> str | None:
    """On the PATH, and never in the working folder, which may be a stranger's clone."""
    endings = [""]
    if sys.platform == "win32":
        endings = env.get("PATHEXT", _USUAL_ENDINGS).lower().split(";")
        endings = [""] if Path(name).suffix.lower() in endings else endings
    folders = (Path(each.strip('"')) for each in env.get("PATH", os.defpath).split(os.pathsep))
    files = (f"{each / name}{end}" for each in folders if each.is_absolute() for end in endings)
    return next((file for file in files if os.access(file, os.X_OK) and Path(file).is_file()), None)


def program(name: str) -> str:
    """Raises FileNotFoundError, as starting it would."""
    if not (found := find_program(name)):
        raise FileNotFoundError(2, "it is not on the PATH", name)
    return found


def read_text(file: Path) -> str:
    """A file that a user wrote."""
    try:
        with or_user_error(f"cannot read {file}"):
            return expanded(file).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8") from None


# Among fewer encodings, a short file's is guessed better.
_ENCODINGS = """
    utf_8 utf_16 utf_32 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 koi8_r cp932 euc_jp gb18030
    big5 cp949
""".split()


def readings_of(content: bytes) -> list[str]:
    """Of plain text, the likeliest first. A legacy encoding can only be guessed."""
    import charset_normalizer  # which a proxy with no project does not need

    guesses = list(charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1))
    certain = [each for each in guesses if "utf_8" in each.could_be_from_charset]
    return [text for each in certain or guesses[:3] if "\0" not in (text := str(each))]


def expanded(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise UserError(f"the path {path} starts with ~ and names no home folder") from None


def is_writable(folder: Path) -> bool:
    """Or could be made."""
    existing = (each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return os.access(next(existing, folder), os.W_OK)


SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def system_program(name: str, env: Env) -> str | None:
    """The system's copy first, since the PATH may lead into a project that an agent has written."""
    return find_program(name, {"PATH": SYSTEM_PATH}) or find_program(name, env)
