"""What is remembered of a session's secrets. Values stay in memory.

A call may hold a value where no rule would find it, and a summary may quote that call when the
value's source has long left the history. So the state folder keeps a fingerprint of each value that
was put into a call.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from threading import Lock
from typing import NamedTuple

from cachetools import FIFOCache, LRUCache

from proxy.secrets import MAX_VALUES, check_count
from proxy.secrets.known import WORD_START, KnownValues, meanings
from proxy.secrets.spelling import Spot
from proxy.secrets.values import is_distinctive
from proxy.sessions import Session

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


Entries = Iterable[tuple[str, Fingerprint]]
Keep = Callable[[str, Fingerprint], None]  # for a session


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

    def __init__(self, entries: Entries = (), keep: Keep = lambda *_: None) -> None:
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
            is_new = (sessions, digest) not in self._searched
            self._searched[sessions, digest] = True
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


class Vault:
    """Of one session and its subagents. Each request fills it again from its history."""

    def __init__(self, restored: RestoredValues) -> None:
        self.restored = restored
        self.values: FIFOCache[str, str] = FIFOCache(MAX_VALUES)  # by placeholder
        self.kinds: FIFOCache[str, str] = FIFOCache(MAX_VALUES)  # likewise
        self.spots: FIFOCache[str, set[Spot]] = FIFOCache(MAX_VALUES)  # where one with signs stood
        self.given: set[str] = set()  # the placeholders of what the user typed or the model made up
        self.holders: set[str] = set()  # the names of the files that a value was put into
        self.kept_from_git: dict[str, set[str]] = {}  # the spellings of each value put back
        self.known = KnownValues()  # those that are sought even where no rule would find them
        self._learned: set[str] = set()  # as they were found; each may have several meanings
        self.in_calls = KnownValues()  # too plain for that, and sought only where they were put
        # Text like a placeholder that files really hold, with those files' paths
        self.literals: FIFOCache[str, set[str | None]] = FIFOCache(MAX_VALUES)

    @staticmethod
    def of(session: Session) -> "Vault":
        return session.root.states.of(Vault, lambda: Vault(session.shared.of(RestoredValues)))

    def learn(self, values: Iterable[str]) -> None:
        """To forget one to make room would let it leave."""
        new = set(values) - self._learned
        check_count(len(self._learned) + len(new))
        self.known.add(each for value in new for each in meanings(value) if is_distinctive(each))
        self._learned |= new

    def learn_restored(self, values: set[str]) -> None:
        self.learn(values)
        self.in_calls.add(value for value in values if value not in self.known)
