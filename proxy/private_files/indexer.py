"""Reads the private files into an index, and again as far as they have changed."""

import hashlib
import hmac
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import accumulate, chain, product
from pathlib import Path

import imagesize
import numpy as np

from proxy.commands.paths import Syntax, syntax_of
from proxy.git import git_ls_files, tracked_in
from proxy.private_files import sharing
from proxy.private_files.index import MAX_FILES, Index, SharedText
from proxy.private_files.letters import Hash, Keys, letters_of, pieces, private_keys, public_keys
from proxy.private_files.memory import KeyFile, path_key
from proxy.project.scan import ProjectScan
from proxy.project.text import UnknownText, text_of

MAX_TEXT = 32 * 2**20  # characters
_MAX_GROWTH = 6_000_000  # keys, since the files were all read
_MAX_SHARED_BYTES = 48 * 2**20
LARGEST_ATTACHMENT = 48 * 2**20
GONE = PUBLIC = 0  # the number of a file that an earlier run knew, and the key of no path


class Indexer:
    def __init__(self, secret: bytes, memory: Path) -> None:
        """`memory` is where its files start."""
        self._secret, self._seed = secret, hmac.digest(secret, b"private", "sha256")[:8]
        self._hash = Hash(int.from_bytes(self._seed))
        self._withheld, self._judged = KeyFile(memory), KeyFile(memory.with_suffix(".judged"))

    def read_all(self, scan: ProjectScan) -> None:
        self.paths, self._numbers = [""], dict[str, int]()  # by number, and the other way
        self.unread: dict[str, str] = {}  # each with the reason
        self._sizes, self._pieces = dict[str, int](), set[int]()
        self.vouchers = _vouchers(scan)
        shared = SharedText(sum(self.vouchers.values()))
        recalled, public = self._recall(self._judged, scan)
        lasting = Index(self._hash, shared).with_keys(recalled)
        self.index, new = lasting, list[tuple[str, Keys]]()
        # Other projects' files get the room that is left.
        others = set(filter(scan.scope.is_anothers, scan.private))
        keys = chain(self._keys_of_all(scan.private - others, new), self._keys_of_all(others, new))
        self.index = lasting.with_keys(keys)
        self.index = self.index.with_keys(self._recall(self._withheld, scan)[0])
        if self.index.tables:
            repositories = scan.scope.repositories(scan.places)
            tracked = {path for each in repositories for path in tracked_in(each)}
            originals = sharing.originals_of(scan.private, tracked)
            sharing.vouch(self.index, self.vouchers, tracked, originals, lasting, public)
            shared.add(np.concatenate(self._all_keys("\n".join(self.vouchers))))  # as in an import
        self._size = len(self.index)
        self._remember(scan, new, public)

    def read_again(self, scan: ProjectScan, changed: set[str]) -> None:
        """A file that is moved into a private folder must no longer vouch for its own text."""
        is_one_new = not changed <= self._numbers.keys()
        is_full = len(self.index) > self._size + _MAX_GROWTH or len(self.paths) >= MAX_FILES
        if is_full or not self._size or (is_one_new and not self.vouchers.keys() <= scan.public):
            return self.read_all(scan)
        self._sizes = {path: self._sizes[path] for path in self._sizes.keys() & scan.private}
        new: list[tuple[str, Keys]] = []
        self.index = self.index.with_keys(self._keys_of_all(changed, new))
        return self._remember(scan, new, np.zeros(1, np.uint64))

    def _recall(self, store: KeyFile, scan: ProjectScan) -> tuple[list[tuple[int, Keys]], Keys]:
        """What was private, unless its file is no longer listed, and what was public, in order."""
        stored = store.by_path()
        paths = {path_key(self._secret, p): p for p in scan.private | scan.public} if stored else {}
        public = [np.zeros(1, np.uint64), *(keys for path, keys in stored if path == PUBLIC)]
        kept = ((paths.get(path, ""), keys) for path, keys in stored if path != PUBLIC)
        private = [(self._number_of(path), keys) for path, keys in kept if path not in scan.public]
        return private, np.unique(np.concatenate(public))

    def _remember(self, scan: ProjectScan, new: list[tuple[str, Keys]], public: Keys) -> None:
        """Not another project's text, which is private only for as long as its own rules say."""
        for path, keys in (each for each in new if not scan.scope.is_anothers(each[0])):
            is_shared = self.index.shared.has(keys)
            self._judged.add(path_key(self._secret, path), keys[~is_shared])
            self._judged.add(PUBLIC, np.setdiff1d(keys[is_shared], public))

    def note_withheld(self, path: str, keys: Keys) -> None:
        """A resumed session may hold text that its file no longer has."""
        self._withheld.add(path_key(self._secret, path), keys)

    def note_public(self, text: str) -> None:
        """The model has written it, so it never becomes private."""
        for keys in self._all_keys(text):
            self.index.shared.add(keys[self.index.files_of(keys) < 0])

    def _all_keys(self, text: str) -> list[Keys]:
        parts = (letters_of(text[start:end], self._hash) for start, end in pieces(f"{text}\n"))
        return [keys for letters in parts for _, keys in public_keys(letters)]

    def key_of(self, content: bytes) -> Keys:
        """Of a whole file, by which it is known as an attachment."""
        digest = hashlib.blake2b(content, digest_size=8, key=self._seed).digest()
        return np.frombuffer(digest, "<u8")

    def _number_of(self, path: str) -> int:
        if path and path not in self._numbers and len(self.paths) < MAX_FILES:
            self._numbers[path] = len(self.paths)
            self.paths.append(path)
        return self._numbers.get(path, GONE)

    def _keys_of_all(
        self, paths: Iterable[str], new: list[tuple[str, Keys]]
    ) -> Iterator[tuple[int, Keys]]:
        """The smallest first, so that one dump does not use up the limit. It adds to `new`."""
        # A database keeps its newest rows in a journal.
        for path, size in _sizes_of({path.removesuffix("-wal") for path in paths}):
            self.unread.pop(path, None)
            text = self._text_of(path)
            is_code, number = syntax_of(path) is Syntax.CODE, self._number_of(path)
            for piece in (text[start:end] for start, end in pieces(text)):
                if (digest := hash(piece)) not in self._pieces:
                    self._pieces.add(digest)
                    lasting, windows = private_keys(letters_of(piece, self._hash), is_code=is_code)
                    new.append((path, lasting[self.index.files_of(lasting) < 0]))
                    yield number, np.concatenate((lasting, windows))
            with suppress(OSError):
                content = Path(path).read_bytes() if 0 < size <= LARGEST_ATTACHMENT else b""
                for whole in (content, *_shapes_when_shrunk(content)) if content else ():
                    new.append((path, (key := self.key_of(whole))[self.index.files_of(key) < 0]))
                    yield number, key

    def _text_of(self, path: str) -> str:
        self._sizes.pop(path, None)
        try:
            text = text_of(path)
            if sum(self._sizes.values()) + len(text) > MAX_TEXT:
                raise UnknownText(f"past {MAX_TEXT >> 20} MiB of text")
        except UnknownText as why:
            self.unread[path] = str(why)
            return ""
        self._sizes[path] = len(text)
        return text


def _sizes_of(paths: Iterable[str]) -> list[tuple[str, int]]:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, os.stat(path).st_size))
    return sorted(found, key=lambda each: each[::-1])


def _vouchers(scan: ProjectScan) -> dict[str, int]:
    """With their sizes. What is generated or ignored by git may be made from a private file."""
    paths: set[str] = set()
    for repository in scan.scope.repositories(scan.places):
        inside = {path for path in scan.public if path.startswith(f"{repository}/")}
        names = git_ls_files(repository, "-co", "--exclude-standard")
        paths |= inside if names is None else inside & {f"{repository}/{name}" for name in names}
    sizes = _sizes_of(path for path in paths if not scan.is_generated(path, None))
    totals = accumulate(size for _, size in sizes)
    return {path: size for (path, size), total in zip(sizes, totals) if total <= _MAX_SHARED_BYTES}  # noqa: B905


def shape_of(picture: bytes) -> list[int]:
    with suppress(Exception):
        return sorted(imagesize.get(BytesIO(picture[: 2**18])))
    return [-1, -1]


def _shapes_when_shrunk(picture: bytes) -> Iterator[bytes]:
    """OpenCode fits a large picture into 2000 pixels and 5 MB, and may send it with no name."""
    short, long = shape_of(picture)
    for step in range(4) if long > 2000 or (long > 0 and len(picture) > 3.5e6) else ():
        scale = min(2000 / long, 1) * 0.75**step
        for down, across in product((-1, 0, 1), repeat=2):
            yield repr([round(short * scale) + down, round(long * scale) + across]).encode()
