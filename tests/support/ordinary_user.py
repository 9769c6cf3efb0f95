"""`python -m tests.support.ordinary_user COMMAND...` runs a command as a user who is not root.

Python, the checkout and the test programs may be under a folder that only root can enter, such as
its home or one from `mktemp`. So, in a mount namespace of its own, each such folder is swapped for
an open one that shows the same subfolders.
"""

import ctypes
import os
import pwd
import stat
import sys
from pathlib import Path

UID = 65534
_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def mount(source, target, kind=None, flags=0, options=None):
    assert (
        ctypes.CDLL(None).mount(os.fsencode(source), os.fsencode(target), kind, flags, options) == 0
    )


def open_up(closed):
    folders = {each: os.open(each, os.O_PATH) for each in closed.iterdir() if each.is_dir()}
    mount("tmpfs", closed, b"tmpfs", options=b"mode=755")
    for folder, descriptor in folders.items():
        folder.mkdir()
        mount(f"/proc/self/fd/{descriptor}", folder, flags=_BIND | _RECURSIVE)


if __name__ == "__main__":
    assert ctypes.CDLL(None).unshare(_NEW_MOUNTS) == 0
    mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    programs = Path(pwd.getpwuid(0).pw_dir, ".cache/zdrgate-tests")
    for needed in (sys.prefix, sys.base_prefix, Path(__file__).parents[2], programs):
        for parent in reversed(Path(needed).resolve().parents):
            if not parent.stat().st_mode & stat.S_IXOTH:
                open_up(parent)
    os.setgroups([])
    os.setgid(UID)
    os.setuid(UID)
    os.execvp(sys.argv[1], sys.argv[1:])
