"""`run --summary FILE`: how a run ended and what left in it, for a program to read."""

import os
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile

import orjson

from proxy.conversation import Json
from proxy.reasons import UserError, say


class SummaryFile:
    def __init__(self, path: Path) -> None:
        """Raises UserError now, and not after the money has been spent."""
        self._is_a_device = path.exists() and not (path.is_file() or path.is_dir())
        self._path = path if self._is_a_device else path.parent.resolve() / path.name
        try:
            if path.is_dir():
                raise OSError(0, "it is a folder")
            if not self._is_a_device:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                TemporaryFile(dir=self._path.parent).close()
                self._path.unlink(missing_ok=True)  # an earlier run's must not pass for this one's
        except OSError as error:
            raise UserError(f"cannot write the summary to {path}: {error.strerror}") from None

    def write(self, facts: Json) -> None:
        """It may lie in the project, so a link that the agent has put there is not followed."""
        content, folder = orjson.dumps(facts, option=orjson.OPT_INDENT_2) + b"\n", self._path.parent
        try:
            if self._is_a_device:
                self._path.write_bytes(content)
                return
            if folder.resolve() != folder:
                raise OSError(0, "its folder has been replaced by a link")
            with NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, self._path)  # noqa: PTH105
        except OSError as error:
            say(f"cannot write the summary to {self._path}: {error.strerror}")
