"""Moves this process, and so all that it starts, to a network with nothing but loopback."""

import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

_NEW_NETWORK, _NEW_USER, _NEW_MOUNTS = 0x40000000, 0x10000000, 0x20000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def isolate():
    """Whether it worked. It must be called before any thread starts."""
    if sys.platform != "linux":
        return False
    import fcntl

    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(_NEW_NETWORK | _NEW_MOUNTS | (_NEW_USER if user else 0)):
        return False
    try:
        if user:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"0 {user} 1")
            Path("/proc/self/gid_map").write_text(f"0 {group} 1")
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    except OSError as error:
        raise SystemExit(f"namespaces are restricted here ({error}); set NO_NAMESPACE=1") from None
    return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
