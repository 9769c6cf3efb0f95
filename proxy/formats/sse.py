"""Server-sent events. However the bytes are split, the events are the same and work is linear.

Only `data` is kept, and llama.cpp's `error`. Whatever goes to the client is framed afresh, so it
cannot find an event in the stream that we did not.
"""

import re
from codecs import BOM_UTF8

from proxy.lenient_json import dumps
from proxy.reasons import Reason, Refusal

MAX_EVENT_BYTES = 32 * 2**20
DONE = b"[DONE]"
KEEP_ALIVE = b": keep-alive\n\n"
_LONE_EVENT = re.compile(rb"(?:event: .*+\n)?data: (.++)\n\n")


class Parser:
    def __init__(self) -> None:
        self.pending = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if self._after_cr or b"\r" in chunk:
            chunk = self._unify_line_ends(chunk)
        pending = self.pending
        if not pending and (lone := _LONE_EVENT.fullmatch(chunk)):  # the usual case, live
            return [lone[1]]
        if pending:
            boundary = b"\n\n" in pending[-1:] + chunk
            pending += chunk
            if len(pending) > MAX_EVENT_BYTES:
                raise Refusal(Reason.REPLY_TOO_LARGE, limit="32 MiB in one event")
            if not boundary:
                return []
            chunk = bytes(pending)
            pending.clear()
        whole, _, rest = chunk.rpartition(b"\n\n")
        pending += rest
        if whole[:6] == b"data: ":  # nearly always, one data line an event and nothing else
            events = whole[6:].split(b"\n\ndata: ")
            if b"\n" not in b"".join(events) and all(events):
                return events
        return [data for block in whole.split(b"\n\n") if (data := _data(block))]

    def _unify_line_ends(self, chunk: bytes) -> bytes:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        if chunk:
            self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data(block: bytes) -> bytes:
    # Lines are joined by a space, which means the same in JSON and keeps the event on one line.
    lines = block.lstrip(b"\n").removeprefix(BOM_UTF8).split(b"\n")
    for line in lines:
        if line[:6] == b"error:":
            error = line[6:].strip()
            is_json = error.startswith(b"{")
            return b'{"error":%b}' % (error if is_json else dumps(error.decode(errors="replace")))
    return b" ".join([line[5:].removeprefix(b" ") for line in lines if line[:5] == b"data:"])
