"""Mounts links on files, which bubblewrap cannot: `python -c THIS MOUNTS LINK FILE LINK FILE...`.

It runs outside, since nothing inside may mount. MOUNTS is a descriptor of a sandbox's mount
namespace, which we own. The exit code is the number of the last error.
"""

import ctypes
import os
import sys

_OPEN_TREE, _MOVE_MOUNT = 428, 429  # the same on every architecture
_GET_ITS_USERS, _CLONE_THE_LINK, _FROM_A_DESCRIPTOR = 0xB701, 0x101, 4

if __name__ == "__main__":
    libc, mounts = ctypes.CDLL(None, use_errno=True), int(sys.argv[1])
    paths, error = list(map(os.fsencode, sys.argv[2:])), 0
    libc.setns(libc.ioctl(mounts, _GET_ITS_USERS), 0)  # which root has no need of
    if libc.setns(mounts, 0):
        os._exit(ctypes.get_errno())
    for link, file in zip(paths[::2], paths[1::2], strict=True):
        clone = libc.syscall(_OPEN_TREE, -1, link, _CLONE_THE_LINK)
        if clone < 0 or libc.syscall(_MOVE_MOUNT, clone, b"", -1, file, _FROM_A_DESCRIPTOR):
            error = ctypes.get_errno()
    os._exit(error)  # before Python could read any file of the sandbox's
