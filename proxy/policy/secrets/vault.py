"""What is remembered of secrets: a session's values, in memory, and fingerprints of a few."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, compress, count
from operator import sub
from types import MappingProxyType
from typing import NamedTuple

from proxy.policy.secrets.known import Known
from proxy.policy.secrets.values import Span
from proxy.policy.shared_cache import SharedCache

MAX_VALUES = 8192
MAX_PARTS = 16_384

Findings = tuple[tuple[int, list[Span]], ...]  # the texts of a part that hold secrets, by position


Memo = SharedCache[int, Findings]  # what the rules found in each part that was seen, by its hash


class Sent(NamedTuple):
    """What was masked in each part of a session's last request, and under which settings."""

    settings: int = 0
    parts: Mapping[int, Findings] = MappingProxyType({})


class Vault:
    """Of one session and its subagents. Each request fills it again from its history."""

    def __init__(self) -> None:
        self.values: SharedCache[str, str] = SharedCache(MAX_VALUES)  # by placeholder
        self.known = Known()  # those that are sought even where no rule would find them
        # Text like a placeholder that files really hold, with those files' paths
        self.literals: SharedCache[str, set[str | None]] = SharedCache(MAX_VALUES)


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
        checksums = map((256).__rmod__, map(sub, sums[self.length :], sums))
        for start in compress(count(), map(self.checksum.__eq__, checksums)):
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
        self._by_session: SharedCache[str, set[Fingerprint]] = SharedCache(MAX_VALUES)
        for session, fingerprint in entries:
            self._by_session.setdefault(session, set()).add(fingerprint)

    def of(self, session: str) -> Iterable[Fingerprint]:
        return tuple(self._by_session.get(session, ()))

    def add(self, session: str, fingerprint: Fingerprint) -> None:
        if fingerprint not in (kept := self._by_session.setdefault(session, set())):
            self._keep(session, fingerprint)
            kept.add(fingerprint)
