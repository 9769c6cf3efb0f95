"""The files that changed under a sandbox, until the user says that they have read them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from proxy.launch.sandbox.locks import locked
from proxy.launch.sandbox.watch import Fingerprints, RunnableFiles, fingerprint
from proxy.reasons import UserError


class Change(TypedDict):
    project: str
    before: str | None  # its fingerprint
    loaded_in: str | None  # the folder in and below which OpenCode would load it


def overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


@dataclass(frozen=True)
class UnacceptedChanges:
    state_dir: Path

    @property
    def _file(self) -> Path:
        return self.state_dir / "sandbox-unaccepted.json"

    def read(self) -> dict[str, Change]:
        """Those that still differ from what the user had. Raises UserError."""
        try:
            changes: dict[str, Change] = json.loads(self._file.read_text())
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise UserError(
                f"{self._file} cannot be read ({error}); remove it to accept all"
            ) from None
        return {path: change for path, change in changes.items() if _still_differs(path, change)}

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Change]]:
        with locked(self.state_dir):
            changes = self.read()
            yield changes
            draft = self._file.with_suffix(".draft")
            draft.write_text(json.dumps(changes))
            draft.replace(self._file)

    def add(self, watch: RunnableFiles, before: Fingerprints, changed: list[str]) -> bool:
        """Returns whether OpenCode would load any of them."""
        new = {
            path: Change(
                project=watch.folders[0], before=before.get(path), loaded_in=watch.loaded_in(path)
            )
            for path in changed
            if os.path.lexists(path)
        }
        if new:
            with self._editing() as changes:
                changes |= new | changes
        return any(change["loaded_in"] for change in new.values())

    def accept(self, folder: Path) -> list[str]:
        """All of the project that this folder is in."""
        if not self._file.exists():
            return []
        with self._editing() as changes:
            accepted = [
                path for path, change in changes.items() if folder.is_relative_to(change["project"])
            ]
            for path in accepted:
                del changes[path]
        return accepted

    def refuse_to_load(self, folder: Path) -> None:
        """Raises UserError if an OpenCode with no sandbox would load one of them there."""
        loaded = {
            path: change["project"]
            for path, change in self.read().items()
            if change["loaded_in"] and overlap(folder, Path(change["loaded_in"]))
        }
        if loaded:
            files, project = ", ".join(list(loaded)[:10]), next(iter(loaded.values()))
            raise UserError(
                f"OpenCode was not started, since a sandbox changed {files}."
                f" Read that, and then run `zdrgate sandbox accept` in {project}; or use --sandbox."
            )


def _still_differs(path: str, change: Change) -> bool:
    if os.path.isdir(path) and not os.path.islink(path):
        return True  # one that could not be listed, or installed packages
    return os.path.lexists(path) and fingerprint(path, change["project"]) != change["before"]
