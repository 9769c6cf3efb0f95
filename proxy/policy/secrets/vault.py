"""What is remembered of a session's secrets, in memory only."""

from collections.abc import Iterable
from threading import Lock

from cachetools import FIFOCache, LRUCache

from proxy.policy.secrets.known import KnownValues
from proxy.policy.secrets.restored import RestoredValues
from proxy.policy.secrets.spans import Span
from proxy.policy.secrets.values import is_distinctive
from proxy.reasons import Reason, Refusal

MAX_VALUES = 50_000
MAX_PARTS = 16_384

Findings = tuple[tuple[int, list[Span]], ...]  # the texts of a part that hold secrets, by position


class FindingsCache:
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

    def __init__(self, memo: FindingsCache, restored: RestoredValues) -> None:
        self.memo, self.restored = memo, restored
        self.values: FIFOCache[str, str] = FIFOCache(MAX_VALUES)  # by placeholder
        self.kinds: FIFOCache[str, str] = FIFOCache(MAX_VALUES)  # likewise
        self.known = KnownValues()  # those that are sought even where no rule would find them
        self.in_calls = KnownValues()  # too plain for that, and sought only where they were put
        # Text like a placeholder that files really hold, with those files' paths
        self.literals: FIFOCache[str, set[str | None]] = FIFOCache(MAX_VALUES)

    def learn(self, values: Iterable[str]) -> None:
        """To forget one to make room would let it leave."""
        new = {value for value in values if value not in self.known and is_distinctive(value)}
        if len(self.known) + len(new) > MAX_VALUES:
            cause = f"a session with over {MAX_VALUES:,} secrets in it; start a new one"
            raise Refusal(Reason.SCAN_FAILED, cause=cause)
        self.known.add(new)

    def learn_restored(self, values: set[str]) -> None:
        self.learn(values)
        self.in_calls.add(value for value in values if value not in self.known)
