"""Where a path leads, by its text alone."""

import ntpath
import posixpath
import re

_WINDOWS = re.compile(r"[a-z]:|\\\\", re.IGNORECASE)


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
