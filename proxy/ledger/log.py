"""One line for each request, for a terminal or as JSON."""

import logging
import os
import time
import traceback
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener
from queue import Queue
from typing import TextIO

import orjson

from proxy.conversation import TOKEN_TYPES
from proxy.ledger import EGRESS, UNKNOWN, Outcome, Record
from proxy.reasons import printable

log = logging.getLogger("zdrgate")
_MAX_NAMED_FIELDS = 200
_PAUSE_SECONDS = 0.05
_LAST_WORDS_SECONDS = 1
_MAX_WAITING_LINES = 10_000


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, project: str) -> None:
        super().__init__()
        self._project = project  # given for a log that many runs share
        self._as_json = as_json

    def format(self, entry: logging.LogRecord) -> str:
        if isinstance(entry.msg, Record):
            fields, text = (_fields(entry.msg), "") if self._as_json else ({}, _line(entry.msg))
        else:
            text = _message(entry)
            fields = {"message": text}
            text = text if entry.levelno < logging.WARNING else f"{entry.levelname.lower()}: {text}"
        if not self._as_json:
            stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.created))
            return f"{stamp} [{self._project}] {text}" if self._project else f"{stamp[11:]} {text}"
        fields |= {"project": self._project} if self._project else {}
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry.created))
        return orjson.dumps({"time": stamp, "level": entry.levelname.lower()} | fields).decode()


class BackgroundStream(QueueHandler):
    """Writes on a thread of its own. If nobody reads the stream, lines are dropped and counted."""

    def __init__(self, stream: TextIO) -> None:
        self._lines: Queue[logging.LogRecord] = Queue(_MAX_WAITING_LINES)
        super().__init__(self._lines)
        self._dropped = 0
        _LineWriter(self._lines, stream).start()

    def enqueue(self, entry: logging.LogRecord) -> None:
        if self._lines.full():
            self._dropped += 1
            return
        super().enqueue(entry)
        if self._dropped and not self._lines.full():
            dropped, self._dropped = self._dropped, 0
            log.warning("%d lines were dropped, since nothing read this log", dropped)

    def flush(self) -> None:
        """At the exit, which must not wait for good."""
        with self._lines.all_tasks_done:
            is_written = self._lines.all_tasks_done
            is_written.wait_for(lambda: not self._lines.unfinished_tasks, _LAST_WORDS_SECONDS)


class _LineWriter(QueueListener):
    """Goes past the stream's buffer, whose lock a stuck write would hold through the exit."""

    def __init__(self, lines: Queue[logging.LogRecord], stream: TextIO) -> None:
        super().__init__(lines)
        self._lines = lines
        self._descriptor, self._encoding = stream.fileno(), stream.encoding

    def dequeue(self, block: bool) -> logging.LogRecord:
        if self._lines.empty():
            time.sleep(_PAUSE_SECONDS)  # waking this thread for each line costs more than the line
        return self._lines.get(block)

    def handle(self, entry: logging.LogRecord) -> None:
        data = f"{entry.msg}\n".encode(self._encoding, "backslashreplace")
        with suppress(OSError):  # a closed pipe or a full disk must not stop the proxy
            while data:
                data = data[os.write(self._descriptor, data) :]


def _message(entry: logging.LogRecord) -> str:
    # A library's message or an exception's text may quote a request, so only the place is kept.
    text = entry.getMessage() if entry.name == log.name else f"{entry.name} reported a problem"
    if entry.exc_info and entry.exc_info[0]:
        frames = traceback.extract_tb(entry.exc_info[2])[-3:]
        places = " < ".join(f"{frame.name}:{frame.lineno}" for frame in reversed(frames))
        text += f" ({entry.exc_info[0].__name__} in {places})"
    return printable(text, 1000)


def configure(handler: logging.Handler, *, as_json: bool, project: str = "") -> None:
    handler.setFormatter(_Formatter(as_json, project))
    logging.raiseExceptions = False  # a full disk must not draw tracebacks over a terminal
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(logging.INFO)


class RequestLog:
    def __init__(self) -> None:
        self._named: set[str] = set()

    def add(self, record: Record) -> None:
        for field in record.dropped[:_MAX_NAMED_FIELDS]:
            if (field := field[:64]) not in self._named and len(self._named) < _MAX_NAMED_FIELDS:
                self._named.add(field)
                log.warning("the field %r is not passed on (see privacy.pass_fields)", field)
        routine = record.outcome in (Outcome.OK, Outcome.CANCELLED) and not record.acted_on
        level = logging.INFO if routine else logging.WARNING
        if log.isEnabledFor(level):  # made by hand, to spare the search for the caller's line
            log.handle(logging.LogRecord(log.name, level, "", 0, record, None, None))


def _line(record: Record) -> str:
    said = dict.fromkeys(f"  {note.action}:{note.reason}" for note in record.acted_on)
    notes = "".join(list(said)[:8])
    if record.kind == EGRESS:
        return f"{record.status} egress{notes}"
    model = record.asked if record.model == UNKNOWN else record.model
    line = f"{record.status or '---'} {record.kind} {model}"
    if record.outcome is Outcome.REFUSED:
        return line + notes
    usage = record.usage
    standing = " [zdr]" if record.privacy else record.caveat and f" [{record.caveat}]"
    return (
        f"{line} via {record.provider or record.route}{standing}"
        f"  {usage.input} in ({usage.cache_read} cached), {usage.output} out"
        f"  {'~' if record.estimated else ''}${record.cost:.4f}  {record.seconds:.1f}s"
        f"{'' if record.outcome is Outcome.OK else '  ' + record.outcome}{notes}"
    )


def _fields(record: Record) -> dict[str, object]:
    names = "status outcome kind session parent asked model route provider privacy cost estimated"
    names += " user project client upstream_status"
    return {name: getattr(record, name) for name in names.split()} | {
        "tokens": {kind: getattr(record.usage, kind) for kind in TOKEN_TYPES},
        "seconds": round(record.seconds, 3),
        "interventions": [note.as_json() for note in record.interventions],
    }
