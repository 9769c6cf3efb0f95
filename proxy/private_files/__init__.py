"""Private files: calls that open one are blocked, and its text is withheld from every request.

A text is known to be a private file's in two ways: a tool shows it under that name, or it has the
file's letters (`passages`). A `snapshot` of the disk gives the `guard` a `PrivateFileView`.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

MARKED = re.compile(r"\[zdrgate withheld private text of ([^\n]{1,999}?)\](?![\w./-])")


class PrivatePath(NamedTuple):
    name: str  # as a marker or a reason gives it
    rule: str  # the line that makes it private, and where that stands
    is_file: bool
    is_folder: bool
    is_generated: bool
    is_closed: bool  # in a project that is private as a whole


class PrivateFileView(Protocol):
    @property
    def version(self) -> int:
        """Changes with the lists, and not with the files."""

    @property
    def unread(self) -> dict[str, str]:
        """The private files and folders whose text is not known, each with the reason."""

    def at(self, path: str, folder: str = "") -> PrivatePath | None:
        """`folder` is where a relative path starts, if that is not the project's own."""

    def matching(self, pattern: str, folder: str = "", *, alone: bool) -> PrivatePath | None:
        """A private file that a glob takes in. With `alone`, only if it takes in no other kind."""

    def unread_among(self, words: Collection[str], text: str, folder: str) -> str | None:
        """A private file whose text is not known, if one of a call's paths or its text names it."""

    def closed_among(self, pattern: str, folder: str) -> str | None:
        """A closed project that a glob takes in, or that lies in a folder which it does."""

    def note_public(self, text: str) -> None:
        """The model has written it, so it never becomes private."""

    def passages(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start, the end and the file of each stretch that has a private file's letters."""

    def file_with(self, content: bytes) -> str | None:
        """The private file of which this is a copy."""


def marker(name: str) -> str:
    return f"[zdrgate withheld private text of {name}]"
