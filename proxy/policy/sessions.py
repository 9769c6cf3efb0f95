"""The little that must outlive a compaction, in memory only, bounded in size and age."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import RLock

from proxy.policy.loops.activity import Mark
from proxy.policy.secrets.vault import MAX_PARTS, Memo, Restored, Sent, Vault
from proxy.policy.shared_cache import SharedCache
from proxy.reasons import Refusal

MAX_SESSIONS = 1024
MAX_AGE_SECONDS = 24 * 3600
MAX_DEPTH = 10  # of subagents within subagents
MAX_SUBAGENTS = 500  # in all, since a human last typed
_MAX_GUARDED_SEARCHES = 4096
MAX_RESTATED_CHARACTERS = 32_768


@dataclass(slots=True)
class Turn:
    """The run since a human last typed."""

    human: int | None = None  # a hash of what they typed
    restated: str = ""  # the text itself, only with compaction.restate
    steps: int = 0
    latest: list[Mark] = field(default_factory=list)  # the end of the trail as last seen
    carried: list[Mark] = field(default_factory=list)  # and as it was at the last compaction
    idle_compactions: int = 0  # with no tool call since
    just_compacted: bool = False
    subagents: int = 0
    stopped: Refusal | None = None


@dataclass(slots=True)
class Session:
    turn: Turn = field(default_factory=Turn)
    project: str = ""  # the name of its folder
    profile: str = ""  # bound to its agent, and inherited by its subagents
    # The searches made under read-only, by hash, and whether a removal from each was recorded.
    guarded_searches: SharedCache[int, bool] = field(
        default_factory=lambda: SharedCache(_MAX_GUARDED_SEARCHES)
    )
    sent: Sent = field(default_factory=Sent)
    vault: Vault = field(default_factory=Vault)  # which its subagents share
    last_used: float = 0
    # Of a subagent
    root: "Session | None" = None
    depth: int = 0
    is_surplus: bool = False  # it was started past the limits

    @property
    def may_delegate(self) -> bool:
        return self.depth < MAX_DEPTH and (self.root or self).turn.subagents < MAX_SUBAGENTS

    def adopt(self, child: "Session") -> None:
        child.is_surplus = not self.may_delegate
        child.root, child.depth = self.root or self, self.depth + 1
        child.vault = self.vault
        child.root.turn.subagents += 1


class Sessions:
    def __init__(
        self, clock: Callable[[], float] = time.monotonic, restored: Restored | None = None
    ) -> None:
        self.restored = restored or Restored()
        self._lock = RLock()
        self.memo: Memo = SharedCache(MAX_PARTS)
        self._clock = clock
        self._by_id: SharedCache[str, Session] = SharedCache(MAX_SESSIONS)

    def find(self, session_id: str) -> Session | None:
        if not session_id:
            return None
        with self._lock:
            too_old = self._clock() - MAX_AGE_SECONDS
            while self._by_id and next(iter(self._by_id.values())).last_used <= too_old:
                self._by_id.popitem(last=False)
            return self._by_id.get(session_id)

    def get(self, session_id: str, parent_id: str = "") -> Session:
        """With no ID there is nothing to remember by, and the history must do."""
        if not session_id:
            return Session()
        with self._lock:
            parent = self.get(parent_id) if parent_id and parent_id != session_id else None
            if not (session := self.find(session_id)):
                session = Session()
                if parent:
                    parent.adopt(session)
            session.last_used = self._clock()
            self._by_id[session_id] = session  # so that the oldest stays first
            return session
