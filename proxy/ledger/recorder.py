"""Hands each finished record to the metrics, the ledger and the log, and keeps fingerprints."""

import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson
from cachetools import TTLCache

from proxy.files import private_file
from proxy.ledger import Record
from proxy.ledger.log import RequestLog, log
from proxy.ledger.metrics import Metrics
from proxy.ledger.writer import Ledger
from proxy.secrets.vault import Fingerprint, RestoredValues

_RECENT_BODIES, _RECENT_SECONDS = 1024, 600


class Recorder:
    def __init__(self, ledger: Ledger, project: str = "", **of_the_run: str) -> None:
        """`project` is given if every request is from one, with what holds for all of them."""
        self._project, self._of_the_run = project, of_the_run
        self.ledger = ledger
        self.metrics = Metrics()
        self.listeners = [self.metrics.add, ledger.add, RequestLog().add]
        self.last_activity = time.monotonic()  # of any request or reply
        self.running_calls: set[str] = set()  # the sessions that have yet to answer one
        self._recent: TTLCache[tuple[int, int], None] = TTLCache(_RECENT_BODIES, _RECENT_SECONDS)
        meaning = "Whether the ledger can be written"
        self.metrics.gauge("ledger_healthy", meaning, lambda: not ledger.problem)

    def add(self, record: Record) -> None:
        record.project = self._project or record.project
        record.in_force = record.in_force._replace(**self._of_the_run)
        if record.tool_calls and self._of_the_run:  # only a run ends when it is idle
            self.running_calls.add(record.session)
        for listener in self.listeners:
            listener(record)

    @property
    def idle_seconds(self) -> float:
        return 0 if self.running_calls else time.monotonic() - self.last_activity

    def is_repeat(self, body: bytes | bytearray) -> bool:
        """Whether a request is the same as a recent one."""
        digest = len(body), zlib.crc32(body)  # which is only for a count
        was_seen = digest in self._recent
        self._recent[digest] = None
        return was_seen


FILE_NAME = "restored-fingerprints.jsonl"
_MAX_ENTRIES = 10_000


def restored_values(state_dir: Path) -> RestoredValues:
    file = state_dir / FILE_NAME
    return RestoredValues(_entries(file), partial(_append, file))


def _entries(file: Path) -> Iterator[tuple[str, Fingerprint]]:
    lines = []
    with suppress(OSError):
        lines = file.read_bytes().splitlines(keepends=True)
        if len(lines) > 2 * _MAX_ENTRIES:
            file.write_bytes(b"".join(lines[-_MAX_ENTRIES:]))
    for line in lines:
        with suppress(ValueError, TypeError):  # a line that a crash cut short
            session, placeholder, length, checksum = orjson.loads(line)
            yield str(session), Fingerprint(str(placeholder), int(length), int(checksum))


def _append(file: Path, session: str, fingerprint: Fingerprint) -> None:
    try:
        with private_file(file).open("ab") as entries:
            entries.write(b"\n" + orjson.dumps([session, *fingerprint]))
    except OSError as error:
        log.warning("cannot write %s (%s); a restart may forget a secret", file, error.strerror)
