"""The values that were put into calls.

A call may hold one where no rule would find it, and a result or a summary may quote that call
when the value's source has long left the history. Only this can then tell that it is a secret.

The state folder keeps each one's keyed hash, its length and a one-byte checksum. A client with no
session ID has one such memory for each user.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from proxy.policy.secrets.known import WORD_START

_MAX_SESSIONS = 8192
_MAX_SEARCHED = 65_536
_NO_SPACE_YET = re.compile(rf"(?:{WORD_START.pattern}|(?=\W))\S")


class Fingerprint(NamedTuple):
    """Enough to know a value again in a text, and not enough to say what it is."""

    placeholder: str
    length: int
    checksum: int  # one byte, which spares us hashing at every position

    @staticmethod
    def of(value: str, placeholder: str) -> "Fingerprint":
        return Fingerprint(placeholder, len(value), sum(map(ord, value)) % 256)


def candidates(text: str, fingerprints: Iterable[Fingerprint]) -> Iterator[str]:
    """The stretches of whole words that have the length and the checksum of one of them."""
    checksums = defaultdict(set)
    for each in fingerprints:
        checksums[each.length].add(each.checksum)
    sums = list(accumulate(map(ord, text), initial=0))
    starts = [start.start() for start in _NO_SPACE_YET.finditer(text)]
    for length, wanted in checksums.items():
        last = len(text) - length
        for at in (s for s in starts if s <= last and (sums[s + length] - sums[s]) % 256 in wanted):
            if not (text[at + length : at + length + 1].isalnum() and text[at + length].isascii()):
                yield text[at : at + length]


@dataclass
class _OfSession:
    values: set[str] = field(default_factory=set)
    kept: set[Fingerprint] = field(default_factory=set)
    lost: set[Fingerprint] = field(default_factory=set)  # from before a restart, and not met since


class RestoredValues:
    """Values stay in memory, by session. `keep` makes their fingerprints last."""

    def __init__(
        self,
        entries: Iterable[tuple[str, Fingerprint]] = (),
        keep: Callable[[str, Fingerprint], None] = lambda *entry: None,
    ) -> None:
        self._keep = keep
        self._lock = Lock()  # all sessions share this
        self._by_session: LRUCache[str, _OfSession] = LRUCache(_MAX_SESSIONS)
        self._searched: LRUCache[tuple[frozenset[str], int], bool] = LRUCache(_MAX_SEARCHED)
        for session, fingerprint in entries:
            self._of(session).kept.add(fingerprint)
            self._of(session).lost.add(fingerprint)

    def _of(self, session: str) -> _OfSession:
        return self._by_session.setdefault(session, _OfSession())

    def _existing(self, sessions: frozenset[str]) -> list[_OfSession]:
        return [self._by_session[each] for each in sessions if each in self._by_session]

    def values(self, sessions: frozenset[str]) -> set[str]:
        with self._lock:
            return {value for each in self._existing(sessions) for value in each.values}

    def lost(self, sessions: frozenset[str]) -> set[Fingerprint]:
        with self._lock:
            return {lost for each in self._existing(sessions) for lost in each.lost}

    def is_new_part(self, sessions: frozenset[str], digest: int) -> bool:
        """True once, so that no part is searched for lost values twice."""
        with self._lock:
            is_new, self._searched[sessions, digest] = (
                (sessions, digest) not in self._searched,
                True,
            )
            return is_new

    def add(self, sessions: frozenset[str], value: str, prints: set[Fingerprint]) -> None:
        """`prints` are those of the value's spellings."""
        with self._lock:
            for session in sessions:
                entry = self._of(session)
                entry.values.add(value)
                entry.lost -= prints
                for fingerprint in prints - entry.kept:
                    self._keep(session, fingerprint)
                    entry.kept.add(fingerprint)
