"""The file of fingerprints of the secrets that were put into calls. It holds no secret."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from proxy.policy.secrets.restored import Fingerprint, RestoredValues
from proxy.records.log import log

FILE_NAME = "restored-fingerprints.jsonl"
_MAX_ENTRIES = 10_000


def load(state_dir: Path) -> RestoredValues:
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
        file.touch(mode=0o600)
        with file.open("ab") as entries:
            entries.write(b"\n" + orjson.dumps([session, *fingerprint]))
    except OSError as error:
        log.warning(
            "%s cannot be written (%s); a restart may forget a secret", file, error.strerror
        )
