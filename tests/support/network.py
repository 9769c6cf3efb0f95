"""Moves this process, and so all that it starts, to a network with nothing but loopback."""

import ctypes
import os
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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


ELSEWHERE = "10.85.0.2"


def listeners_elsewhere(count):
    """Sockets on another host: a namespace that only they keep alive, at the far end of a veth."""

    def in_a_new_network():
        assert ctypes.CDLL(None).unshare(_NEW_NETWORK) == 0  # for this thread alone
        run(f"ip link add far type veth peer name near netns {os.getpid()}")
        run(f"ip address add {ELSEWHERE}/24 dev far && ip link set far up")
        return [socket.create_server((ELSEWHERE, 0)) for _ in range(count)]

    def run(command):
        subprocess.run(command, shell=True, check=True)

    run("ip link delete near 2>/dev/null; true")
    with ThreadPoolExecutor(1) as thread:
        listeners = thread.submit(in_a_new_network).result()
    run("ip address add 10.85.0.1/24 dev near && ip link set near up")
    return listeners
