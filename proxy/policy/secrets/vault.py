"""What is remembered of secrets: a session's values, in memory, and fingerprints of a few."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from threading import Lock
from typing import NamedTuple

from cachetools import FIFOCache, LRUCache

from proxy.policy.secrets.known import Known
from proxy.policy.secrets.values import Span

MAX_VALUES = 8192
MAX_PARTS = 16_384

Findings = tuple[tuple[int, list[Span]], ...]  # the texts of a part that hold secrets, by position


class Memo:
    """What the rules found in each part that was seen, by its hash. All sessions share it."""

    def __init__(self) -> None:
        self._findings: LRUCache[int, Findings] = LRUCache(MAX_PARTS)
        self._lock = Lock()

    def get(self, digest: int) -> Findings | None:
        with self._lock:
            return self._findings.get(digest)

    def put(self, digest: int, findings: Findings) -> None:
        with self._lock:
            self._findings[digest] = findings


class Vault:
    """Of one session and its subagents. Each request fills it again from its history."""

    def __init__(self, memo: Memo, restored: "Restored") -> None:
        self.memo, self.restored = memo, restored
        self.values: FIFOCache[str, str] = FIFOCache(MAX_VALUES)  # by placeholder
        self.known = Known()  # those that are sought even where no rule would find them
        # Text like a placeholder that files really hold, with those files' paths
        self.literals: FIFOCache[str, set[str | None]] = FIFOCache(MAX_VALUES)


class Fingerprint(NamedTuple):
    """Enough to know a value again in a text, and not enough to say what it is."""

    placeholder: str
    length: int
    checksum: int  # one byte, which spares us hashing at every position

    @staticmethod
    def of(value: str, placeholder: str) -> "Fingerprint":
        return Fingerprint(placeholder, len(value), sum(map(ord, value)) % 256)

    def candidates(self, text: str) -> Iterator[str]:
        sums = list(accumulate(map(ord, text), initial=0))
        for start, (before, after) in enumerate(zip(sums, sums[self.length :], strict=False)):
            if (after - before) % 256 == self.checksum:
                yield text[start : start + self.length]


class Restored:
    """The values that were put into calls, by session.

    A call may hold one where no rule would find it. If its source is then pruned from the history
    and zdrgate restarts, only this can tell that it is a secret. `keep` makes an entry last.
    """

    def __init__(
        self,
        entries: Iterable[tuple[str, Fingerprint]] = (),
        keep: Callable[[str, Fingerprint], None] = lambda *entry: None,
    ) -> None:
        self._keep = keep
        self._lock = Lock()  # all sessions share this
        self._by_session: LRUCache[str, set[Fingerprint]] = LRUCache(MAX_VALUES)
        for session, fingerprint in entries:
            self._by_session.setdefault(session, set()).add(fingerprint)

    def of(self, session: str) -> Iterable[Fingerprint]:
        with self._lock:
            return tuple(self._by_session.get(session, ()))

    def add(self, session: str, fingerprint: Fingerprint) -> None:
        with self._lock:
            if fingerprint not in (kept := self._by_session.setdefault(session, set())):
                self._keep(session, fingerprint)
                kept.add(fingerprint)
