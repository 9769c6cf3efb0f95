"""Reads the private files into an index, and keeps the keys of what was withheld for later runs."""

import hashlib
import hmac
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from itertools import product
from pathlib import Path

import imagesize
import numpy as np

from proxy.files import private_file, write_whole
from proxy.git import git_ls_files
from proxy.private_files import index as text_index
from proxy.private_files.index import Hash, Index, Keys, SharedText, is_a_table

_ENTRY_BYTES, _MAX_BYTES = 16, 4 * 2**20


class WithheldHashes:
    """For a resumed session, which may hold text that its file no longer has."""

    def __init__(self, state_dir: Path, secret: bytes, project: str) -> None:
        self._secret = secret
        self._file = state_dir / "withheld" / f"{self.key_of(project):016x}"

    def key_of(self, path: str) -> int:
        return int.from_bytes(hmac.digest(self._secret, b"path:" + os.fsencode(path), "sha256")[:8])

    def add(self, path: str, keys: Keys) -> None:
        entries = np.column_stack((np.full(len(keys), self.key_of(path), np.uint64), keys))
        with suppress(OSError):  # as in a read-only container
            with private_file(self._file).open("ab") as file:
                file.write(entries.astype("<u8").tobytes())
            if self._file.stat().st_size > 2 * _MAX_BYTES:
                write_whole(self._file, self._file.read_bytes()[-_MAX_BYTES:])

    def by_file(self) -> Iterator[tuple[int, Keys]]:
        """With the key of each file's path."""
        with suppress(OSError):
            stored = self._file.read_bytes()
            whole = stored[: len(stored) - len(stored) % _ENTRY_BYTES]
            files, keys = np.frombuffer(whole, "<u8").reshape(-1, 2).T
            for file in np.unique(files):
                yield int(file), np.unique(keys[files == file])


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


def shape_of(picture: bytes) -> bytes:
    with suppress(Exception):
        return repr(sorted(imagesize.get(BytesIO(picture)))).encode()
    return b""


def _shapes_when_shrunk(path: str, size: int) -> Iterator[bytes]:
    """OpenCode fits a large picture into 2000 pixels and 5 MB, and may send it with no name."""
    with suppress(Exception), open(path, "rb") as file:
        short, long = sorted(imagesize.get(BytesIO(file.read(2**18))))
        for step in range(4) if long > 2000 or (long > 0 and size > 3.5e6) else ():
            scale = min(2000 / long, 1) * 0.75**step
            for down, across in product((-1, 0, 1), repeat=2):
                yield repr([round(short * scale) + down, round(long * scale) + across]).encode()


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
        digest = hashlib.blake2b(digest_size=8, key=self._seed.to_bytes(8))
        for piece in content:
            digest.update(piece)
        return np.frombuffer(digest.digest(), "<u8")

    def number_of(self, path: str) -> int:
        if path not in self._numbers and len(self.paths) < text_index.MAX_FILES:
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
                    for shape in _shapes_when_shrunk(path, size):
                        yield self.number_of(path), self.key_of([shape])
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
            for keys in text_index.private_keys(
                piece, self.index.hash, is_a_table=is_a_table(path)
            ):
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
