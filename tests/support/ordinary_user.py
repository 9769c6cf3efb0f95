"""`python -m tests.support.ordinary_user COMMAND...` runs a command as a user who is not root.

Python, the checkout and the test programs may be in root's home. So, in a mount namespace of its
own, that folder is swapped for an open one that shows the same entries.
"""

import ctypes
import os
import sys
from pathlib import Path

UID = 65534
_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def mount(source, target, kind=None, flags=0, options=None):
    assert (
        ctypes.CDLL(None).mount(os.fsencode(source), os.fsencode(target), kind, flags, options) == 0
    )


if __name__ == "__main__":
    assert ctypes.CDLL(None).unshare(_NEW_MOUNTS) == 0
    mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    home = Path("/root")
    folders = {each: os.open(each, os.O_PATH) for each in home.iterdir() if each.is_dir()}
    mount("tmpfs", home, b"tmpfs", options=b"mode=755")
    for folder, descriptor in folders.items():
        folder.mkdir()
        mount(f"/proc/self/fd/{descriptor}", folder, flags=_BIND | _RECURSIVE)
    os.setgroups([])
    os.setgid(UID)
    os.setuid(UID)
    os.execvp(sys.argv[1], sys.argv[1:])
