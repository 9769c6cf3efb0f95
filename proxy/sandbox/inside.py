"""Runs in the sandbox, as `python -c THIS CHANNEL PORTS OURS COMMAND...`, with only Python's own.

A socket belongs to the network in which it was made, whoever holds it. So this hands out listeners
for the ports that are lent, and leaves a process behind that hands out a fresh socket when asked.
"""

import _signal  # type: ignore[import-not-found]  # `signal` and `socket` would double the start
import _socket
import ctypes
import os
import struct
import sys

# Landlock's, the same on every architecture
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_MOVE_FILES, _CONNECT_TO_SOCKETS = 1 << 13, 1 << 16
_FIRST_VERSION_WITH_SOCKETS = 9


def can_close_sockets() -> bool:
    version = ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, 1)
    return bool(version >= _FIRST_VERSION_WITH_SOCKETS)


def close_hosts_sockets(but_in: str) -> None:
    """No mount can hide a socket that the host binds later. Those bound in here stay open."""
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    rules = syscall(_CREATE_RULESET, struct.pack("Q", _MOVE_FILES | _CONNECT_TO_SOCKETS), 8, 0)
    results = []
    # Any ruleset forbids moving files between folders, unless it allows that.
    for path, access in (("/", _MOVE_FILES), (but_in, _CONNECT_TO_SOCKETS)):
        if os.path.exists(path):
            folder = os.open(path, os.O_PATH)
            results.append(syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", access, folder), 0))
            os.close(folder)
    if any(results) or syscall(_RESTRICT_SELF, rules, 0):
        sys.exit(f"zdrgate: Landlock failed: {os.strerror(ctypes.get_errno())}")
    os.close(rules)


def hand_out(channel: _socket.socket, label: bytes, descriptor: int) -> None:
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor)
    channel.sendmsg([label], [rights])
    os.close(descriptor)


def main(channel: _socket.socket, ports: list[str], ours: str, command: list[str]) -> None:
    hand_out(channel, b"mounts", os.open("/proc/self/ns/mnt", os.O_RDONLY))
    if not channel.recv(1):  # until `covers.py` has done its work, from outside
        sys.exit(1)
    if can_close_sockets():
        close_hosts_sockets(but_in=ours)
    for port in filter(None, ports):
        listener = _socket.socket()
        listener.bind(("127.0.0.1", int(port)))
        listener.listen(512)
        hand_out(channel, port.encode(), listener.detach())
    for table in ("/proc/self/net/tcp", "/proc/self/net/tcp6"):
        if os.access(table, os.R_OK):
            hand_out(channel, b"table", os.open(table, os.O_RDONLY))
    channel.send(b"ready")

    if os.fork() == 0:
        os.closerange(0, 3)
        if os.fork() == 0:  # once more, so that it is no child of OpenCode's
            while family := channel.recv(1):
                hand_out(channel, b"socket", _socket.socket(family[0]).detach())
        os._exit(0)
    os.wait()
    channel.close()
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGXFSZ"):
        _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(_socket.socket(fileno=int(sys.argv[1])), sys.argv[2].split(","), sys.argv[3], sys.argv[4:])
