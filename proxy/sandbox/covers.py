"""Mounts what bubblewrap cannot: a link on a file, or anything once the sandbox has started.

Run as `python -c THIS MOUNTS SOURCE PLACE SOURCE PLACE...`, outside, since nothing inside may
mount. MOUNTS is a descriptor of the sandbox's mount namespace, which we own. A file that is
mounted on itself becomes read-only. The exit code is the number of the last error.
"""

import ctypes
import os
import sys

_OPEN_TREE, _MOVE_MOUNT, _SET_ATTRIBUTES = 428, 429, 442  # the same on every architecture
_GET_ITS_USERS, _FROM_A_DESCRIPTOR, _OF_A_DESCRIPTOR = 0xB701, 4, 0x1000
_CLONE = 0x8101  # a link itself, and a folder with the mounts that hide its files
_READ_ONLY = (ctypes.c_uint64 * 4)(1)

if __name__ == "__main__":
    libc, mounts = ctypes.CDLL(None, use_errno=True), int(sys.argv[1])
    paths, error = list(map(os.fsencode, sys.argv[2:])), 0
    libc.setns(libc.ioctl(mounts, _GET_ITS_USERS), 0)  # which root has no need of
    if libc.setns(mounts, 0):
        os._exit(ctypes.get_errno())
    for source, place in zip(paths[::2], paths[1::2], strict=True):
        failed = (clone := libc.syscall(_OPEN_TREE, -1, source, _CLONE)) < 0
        if source == place and not (failed or os.path.isdir(place)):
            size = ctypes.c_size_t(ctypes.sizeof(_READ_ONLY))
            failed = libc.syscall(_SET_ATTRIBUTES, clone, b"", _OF_A_DESCRIPTOR, _READ_ONLY, size)
        if failed or libc.syscall(_MOVE_MOUNT, clone, b"", -1, place, _FROM_A_DESCRIPTOR):
            error = ctypes.get_errno()
    os._exit(error)  # before Python could read any file of the sandbox's
