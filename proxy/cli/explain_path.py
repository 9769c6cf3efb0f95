"""What `explain` says of a file or a folder: whether it is private, and by which line."""

import os
import re
from pathlib import Path

from proxy.private.keeper import PrivateFiles
from proxy.reasons import printable
from proxy.settings import Settings

_A_REQUEST = re.compile(rb'"(model|messages|input)"\s*:')
_LOOKED_AT = 2**26


def explain_path(settings: Settings, path: Path) -> int | None:
    """The exit code; None if this is no path, or is a request that is not private."""
    exists = os.path.lexists(path)
    if not (exists or os.path.isdir(path.parent)):  # noqa: PTH112, since a name may be too long
        return None
    files = PrivateFiles(settings.config, Path.cwd(), settings.state_dir, b"")
    private = files.refresh()
    found = private and private.at(str(path))
    if found and (exists or path.parent != Path() or path.suffix[1:].isalpha()):
        _print("private", f"{found.name}, by {found.rule}")
    elif exists and not _is_a_request(path):
        _print(
            "public",
            f"{path.resolve().name} is on no list"
            if private
            else "there is no list of private files",
        )
    else:
        return None
    whole = path.resolve()
    for each, reason in sorted(files.unread.items()):
        if whole.is_relative_to(each) or Path(each).is_relative_to(whole):
            shown = Path(os.path.relpath(each)).as_posix()
            _print("name only", f"{shown} ({reason}), so its text is not known")
    return int(bool(found))


def _is_a_request(path: Path) -> bool:
    """Or is meant as one, so that a broken one gets its error."""
    if not path.is_file():
        return not path.is_dir()
    with path.open("rb") as file:
        content = file.read(_LOOKED_AT).replace(b"\0", b"")
    return bool(_A_REQUEST.search(content)) and b"{" in content[:100]


def _print(label: str, text: str) -> None:
    print(f"{label:9} {printable(text, 2000)}")
