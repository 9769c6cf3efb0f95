"""`--capture`: each request's body exactly as it left. No header is kept, and so no key."""

import os
import re
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

from proxy.files import make_private_folder, or_user_error
from proxy.git import checkouts_around
from proxy.ledger.log import log
from proxy.routing.seal import Sealed
from proxy.server import Addon

MAX_BYTES = 512 * 2**20
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_OURS = re.compile(r"\d{8}T\d{6}\.\d{6}Z-\d+-[\w.-]+\.json")


class Capture(Addon):
    def __init__(self, folder: Path) -> None:
        """Raises UserError."""
        with or_user_error(f"cannot capture into {folder}"):
            make_private_folder(folder)
            if not any(folder.iterdir()) and any(checkouts_around(folder.resolve())):
                (folder / ".gitignore").write_text("*\n")  # from commits, and the agent's searches
            TemporaryFile(dir=folder).close()
            self._folder = folder.resolve()
            earlier = sorted(f for f in self._folder.iterdir() if _OURS.fullmatch(f.name))
            self._files = deque((file, file.stat().st_size) for file in earlier)
        self._size, self._count = sum(size for _, size in self._files), 0
        self._thread = ThreadPoolExecutor(1, "capture")
        self.problem = ""

    @property
    def announcement(self) -> str:
        return (
            f"capturing every prompt in {self._folder}, as it leaves;"
            f" past {MAX_BYTES >> 20} MiB the oldest are deleted"
        )

    def on_departure(self, sealed: Sealed) -> None:
        self._count += 1
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{self._count}-{sealed.route.name}.json"
        self._thread.submit(self._write, self._folder / name, sealed.body)

    def _write(self, file: Path, body: bytes) -> None:
        try:
            if self._folder.resolve() != self._folder:  # the agent may be able to put a link there
                raise OSError(0, "the folder has been replaced by a link")
            while self._files and self._size + len(body) > MAX_BYTES:
                oldest, size = self._files.popleft()
                self._size -= size
                oldest.unlink(missing_ok=True)
            with os.fdopen(os.open(file, _NEW_FILE, 0o600), "wb") as opened:
                self._files.append((file, len(body)))
                self._size += len(body)
                opened.write(body)
        except OSError as error:
            if not self.problem:
                self.problem = f"the capture in {self._folder} is not whole: {error.strerror}"
                log.error("%s", self.problem)

    def close(self) -> str:
        """Returns what went wrong, if anything."""
        self._thread.shutdown()
        return self.problem
