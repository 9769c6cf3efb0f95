"""Runs in the sandbox, as `python -c THIS CHANNEL PORTS COMMAND...`, with no package but Python's.

A socket belongs to the network in which it was made, whoever holds it. So this hands out listeners
for the ports that are lent, and leaves a process behind that hands out a fresh socket when asked.
"""

import _signal  # type: ignore[import-not-found]  # `signal` and `socket` would double the start
import _socket
import os
import struct
import sys


def hand_out(channel: _socket.socket, label: bytes, descriptor: int) -> None:
    channel.sendmsg(
        [label], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))]
    )
    os.close(descriptor)


def main(channel: _socket.socket, ports: list[str], command: list[str]) -> None:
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
    main(_socket.socket(fileno=int(sys.argv[1])), sys.argv[2].split(","), sys.argv[3:])
