"""Reads the private files into an index, and the project's other files into what is shared."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64

from proxy.policy.private.fields import is_a_table
from proxy.policy.private.index import MAX_FILES, Index, SharedText, private_keys
from proxy.policy.private.letters import Hash, Keys
from proxy.programs import git_ls_files

MAX_TEXT_BYTES = 32 * 2**20
_MAX_KEYS = 8_000_000  # with those of what the files said before
_MAX_SHARED_BYTES = 48 * 2**20
_LARGEST_ATTACHMENT, _MAX_ATTACHABLE_BYTES = 48 * 2**20, 512 * 2**20
_READ_AT_ONCE = 2**15
_GIT_SECONDS = 10
GONE = 0  # the number of a file that an earlier run knew


def _text_of(path: str) -> Iterator[str]:
    """In pieces that end with a line. Nothing of a binary file."""
    with open(path, encoding="utf-8", errors="replace") as file:
        piece = file.read(_READ_AT_ONCE)
        is_binary = "\0" in piece or piece.startswith("%PDF-")
        while piece and not is_binary:
            yield piece + file.readline(_READ_AT_ONCE)
            piece = file.read(_READ_AT_ONCE)


def _bytes_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(2**20), b"")


def _facts_of(paths: Iterable[str]) -> list[tuple[str, os.stat_result]]:
    """The smallest first, so that one dump does not use up a limit."""
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, os.stat(path)))
    return sorted(found, key=lambda each: (each[1].st_size, each[0]))


class FileIndexer:
    def __init__(self, seed: int) -> None:
        self._seed, hash = seed, Hash(seed)
        self.index = Index(hash, SharedText((), 0, hash))
        self.paths = [""]  # by number
        self.unread: dict[str, str] = {}  # each with the reason
        self.shared_files: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._text_bytes: dict[str, int] = {}

    def key_of(self, content: Iterable[bytes]) -> Keys:
        """Of a whole file, by which it is known as an attachment."""
        digest = xxh3_64(seed=self._seed)
        for piece in content:
            digest.update(piece)
        return np.array([digest.intdigest()], np.uint64)

    def number_of(self, path: str) -> int:
        if path not in self._numbers and len(self.paths) < MAX_FILES:
            self._numbers[path] = len(self.paths)
            self.paths.append(path)
        return self._numbers.get(path, GONE)

    def add(self, paths: Iterable[str]) -> None:
        index = self.index.with_keys(self._keys_of_all(paths))
        self.index = replace(index, has_fields=index.has_fields or any(map(is_a_table, self.paths)))

    def _keys_of_all(self, paths: Iterable[str]) -> Iterator[tuple[int, Keys]]:
        text, attachable = sum(self._text_bytes.values()), 0
        for path, facts in _facts_of(paths):
            size = facts.st_size
            text -= self._text_bytes.pop(path, 0)
            attachable += size
            has_room = text + size <= MAX_TEXT_BYTES and len(self.index) < _MAX_KEYS
            try:
                if 0 < size <= _LARGEST_ATTACHMENT and attachable <= _MAX_ATTACHABLE_BYTES:
                    yield self.number_of(path), self.key_of(_bytes_of(path))
                yield from self._keys_of_text(path, size, has_room)
            except OSError as error:
                self.unread[path] = str(error.strerror).lower()
            text += self._text_bytes.get(path, 0)

    def _keys_of_text(self, path: str, size: int, has_room: bool) -> Iterator[tuple[int, Keys]]:
        reason = "binary" if size else None
        for piece in _text_of(path):
            if reason := None if has_room else f"past {MAX_TEXT_BYTES >> 20} MiB of text":
                break
            self._text_bytes[path] = size
            for keys in private_keys(piece, self.index.hash, is_a_table=is_a_table(path)):
                yield self.number_of(path), keys
        self.unread.pop(path, None)
        self.unread |= {path: reason} if reason else {}

    def forget(self, paths: Collection[str]) -> None:
        """These are no longer private."""
        if paths:
            self.index = self.index.without_files([self._numbers[path] for path in paths])
        for path in paths:
            self._text_bytes.pop(path, None)
            self.unread.pop(path, None)

    def share(self, paths: Iterable[str], private: Iterable[str], unchanged_since: float) -> None:
        """What has changed during the run may have been given a private file's text."""
        other_names = {(facts.st_dev, facts.st_ino) for _, facts in _facts_of(private)}
        chosen, size = [], 0
        for path, facts in _facts_of(paths):
            is_old = max(facts.st_mtime, facts.st_ctime) <= unchanged_since
            is_other = (facts.st_dev, facts.st_ino) not in other_names
            with suppress(OSError):
                has_room = size + facts.st_size <= _MAX_SHARED_BYTES
                if is_old and is_other and has_room and any(_text_of(path)):
                    chosen.append(path)
                    size += facts.st_size
        self.shared_files = set(chosen)
        shared = SharedText(_joined(chosen), size, self.index.hash)
        self.index = replace(self.index, shared=shared)


def _joined(paths: list[str]) -> Iterator[str]:
    """Most files are so small that to take them one by one would cost more than their text."""
    yield "\n".join(paths)  # which a private file may spell in an import
    text = ""
    for path in paths:
        with suppress(OSError):
            for piece in _text_of(path):
                if len(text) + len(piece) > 2 * _READ_AT_ONCE:
                    yield text
                    text = ""
                text += f"{piece}\n"
    yield text


def not_ignored(repository: str, paths: set[str]) -> set[str]:
    """A build or a log that git ignores may well have been made from a private file."""
    names = git_ls_files(repository, "-co", "--exclude-standard", seconds=_GIT_SECONDS)
    if names is None:
        return {path for path in paths if path.startswith(f"{repository}/")}
    return paths & {f"{repository}/{name}" for name in names}
