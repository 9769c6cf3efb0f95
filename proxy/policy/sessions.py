"""The little that must outlive a compaction, in memory only, bounded in size and age."""

from collections import OrderedDict
from dataclasses import dataclass, field

from proxy.policy.loops.activity import Mark
from proxy.reasons import Refusal

MAX_SESSIONS = 1024
MAX_AGE_SECONDS = 24 * 3600
MAX_MARKS = 40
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
    stopped: Refusal | None = None


@dataclass(slots=True)
class Session:
    turn: Turn = field(default_factory=Turn)
    profile: str = ""  # bound to its agent, and inherited by its subagents
    guarded_searches: set[int] = field(default_factory=set)  # IDs of those made under read-only
    seen: float = 0


class Sessions:
    def __init__(self) -> None:
        self._by_id: OrderedDict[str, Session] = OrderedDict()

    def __len__(self) -> int:
        return len(self._by_id)

    def profile_of(self, session_id: str) -> str:
        return self._by_id[session_id].profile if session_id in self._by_id else ""

    def get(self, session_id: str, now: float) -> Session:
        """With no ID there is nothing to remember by, and the history must do."""
        known = self._by_id
        while known and now - next(iter(known.values())).seen > MAX_AGE_SECONDS:
            known.popitem(last=False)
        session = known.pop(session_id, None) or Session()
        session.seen = now
        if session_id:
            known[session_id] = session
            if len(known) > MAX_SESSIONS:
                known.popitem(last=False)
        return session


class RecentBodies:
    """Whether a request is the same as one of the last 1,024 within ten minutes."""

    def __init__(self) -> None:
        self._seen: OrderedDict[int, float] = OrderedDict()

    def repeats(self, body: bytes, now: float) -> bool:
        before = self._seen.pop(key := hash(body), None)
        self._seen[key] = now
        if len(self._seen) > 1024:
            self._seen.popitem(last=False)
        return before is not None and now - before <= 600
