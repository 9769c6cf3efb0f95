"""Where a path leads, by its text alone. The client may be on another system than we are."""

import ntpath
import posixpath
import re

_WINDOWS = re.compile(r"[a-z]:|\\\\", re.IGNORECASE)
_ROOTED = re.compile(r"[/\\~]|[a-z]:", re.IGNORECASE)
# Other ways to name a drive: a device path, this machine's own share, and Git Bash's and WSL's.
_DRIVE = re.compile(
    r"^(?://[?.]/|//(?:localhost|127\.0\.0\.1)/|/mnt/|/cygdrive/|/)([a-z])[:$]?(?=/)"
)
_IGNORED_BY_WINDOWS = re.compile(r"(?<=[^/.])[. ]+(?=/|$)|(?<=[^/]{2}):[^/]*")  # or a stream's name
FROM_HOME = {
    "HOME": "~",
    "USERPROFILE": "~",
    "LOCALAPPDATA": "~/AppData/Local",
    "APPDATA": "~/AppData/Roaming",
}
_NAMES = "|".join(FROM_HOME)
_VARIABLE = re.compile(rf"%({_NAMES})%|\$(?:env:)?({_NAMES})\b|\$\{{(?:env:)?({_NAMES})\}}", re.I)


def is_windows(path: str) -> bool:
    return bool(_WINDOWS.match(path))


def from_home(text: str) -> str:
    """With each variable that names a folder of the user's, in any shell's spelling, filled in."""
    return _VARIABLE.sub(lambda found: FROM_HOME["".join(found.groups("")).upper()], text)


def joined(folder: str, path: str) -> str:
    return path if _ROOTED.match(path) else posixpath.join(folder, path)


def loosely(path: str, folder: str = "") -> str:
    """One spelling for all that may be the same file on some system. It is for denying."""
    whole = joined(folder, from_home(path)).lower().replace("\\", "/")
    if whole.startswith("/") and not _DRIVE.match(whole) and folder[1:2] == ":":
        whole = folder[:2].lower() + whole
    return posixpath.normpath(_IGNORED_BY_WINDOWS.sub("", _DRIVE.sub(r"\1:", whole)))


def is_inside(path: str, folder: str) -> bool:
    """Either kind of slash separates, whatever this machine is."""
    if path.startswith("~") or re.match(r"file:", path, re.IGNORECASE):
        return False
    if _WINDOWS.match(folder):
        if re.match(r"[a-z]:(?![/\\])", path, re.IGNORECASE):  # relative to a drive's own folder
            return False
        root = ntpath.normcase(ntpath.normpath(folder))
        full = ntpath.normcase(ntpath.normpath(ntpath.join(folder, path)))
        return (full + "\\").startswith(root.rstrip("\\") + "\\")
    root = posixpath.normpath(folder).rstrip("/") + "/"
    return not _WINDOWS.match(path) and all(
        (posixpath.normpath(posixpath.join(folder, spelling)) + "/").startswith(root)
        for spelling in (path, path.replace("\\", "/"))
    )
