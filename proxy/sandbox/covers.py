"""Mounts links on files, which bubblewrap cannot. Run outside, as `python -c THIS MOUNTS COVERS`.

MOUNTS is a descriptor of a sandbox's mount namespace, which we own. Nothing inside may mount.
There, each `COVERS/N/link` goes on the file that `COVERS/N/place` names.
"""

import ctypes
import os
import sys

_OPEN_TREE, _MOVE_MOUNT = 428, 429  # the same on every architecture
_GET_ITS_USERS, _CLONE_THE_LINK, _FROM_A_DESCRIPTOR = 0xB701, 0x101, 4

if __name__ == "__main__":
    libc, mounts = ctypes.CDLL(None), int(sys.argv[1])
    libc.setns(libc.ioctl(mounts, _GET_ITS_USERS), 0)  # which root has no need of
    for cover in os.scandir(os.fsencode(sys.argv[2])) if libc.setns(mounts, 0) == 0 else ():
        link = libc.syscall(_OPEN_TREE, -1, cover.path + b"/link", _CLONE_THE_LINK)
        place = os.readlink(cover.path + b"/place")
        libc.syscall(_MOVE_MOUNT, link, b"", -1, place, _FROM_A_DESCRIPTOR)
