"""What must outlive a compaction, in memory only, bounded in size and age.

A session's state is touched only by the request that holds the lock of its `root`, which its
subagents share. The server takes that lock around each use of the gate.
"""

import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, TypeVar

from cachetools import TTLCache

from proxy.config import Config
from proxy.conversation import Caller
from proxy.reasons import Intervention

MAX_SESSIONS = 1024
MAX_AGE_SECONDS = 24 * 3600
MAX_PARTS = 16_384  # of which a session remembers anything

T = TypeVar("T")


class Memo(Generic[T]):
    """What was worked out of a part, for all sessions and threads. It does not keep the input."""

    def __init__(self, size: int) -> None:
        self._place_for: Callable[[Hashable], list[T]] = lru_cache(size)(lambda _: [])

    def get(self, key: Hashable, work_out: Callable[..., T], *given: object) -> T:
        place = self._place_for(key)
        if not place:
            place.append(work_out(*given))
        return place[0]


class States(dict[type, Any]):
    """Each guard keeps its own, under a class of its own."""

    def of(self, kind: type[T], make: Callable[[], T] | None = None) -> T:
        state: T = self[kind] if kind in self else self.setdefault(kind, (make or kind)())
        return state


@dataclass(eq=False)
class Session:
    id: str
    parent: "Session | None"
    shared: States  # by all sessions, so each of these has a lock of its own
    states: States = field(default_factory=States)
    folder: str = ""  # where its client says that it works
    was_looked_up: bool = False  # in OpenCode's database, for want of a folder
    folders: list[str] = field(default_factory=list)  # each that it or a subagent has named
    project: str = ""  # the main folder of that folder's project, or else that folder

    def __post_init__(self) -> None:
        self._top: Session | None = self.parent and self.parent.root
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    @property
    def root(self) -> "Session":
        return self._top or self

    def names_for(self, caller: Caller) -> frozenset[str]:
        """Those under which its secrets are kept. With no ID, they are its user's alone."""
        names = frozenset(filter(None, (caller.session, caller.parent, self.root.id)))
        return names or frozenset([caller.user and f"{caller.user}/"])


@dataclass(frozen=True, slots=True)
class GuardContext:
    """What every guard of one request is given."""

    config: Config
    session: Session
    caller: Caller
    route_masks: bool  # whether secrets are kept from its route
    route_withholds: bool  # and private files
    notes: list[Intervention] = field(default_factory=list)  # what the guards have done


class Sessions:
    """Finds each session by its ID. Only the event loop uses this table."""

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, shared: Iterable[object] = ()
    ) -> None:
        self._shared = States((type(each), each) for each in shared)
        self.by_id: TTLCache[str, Session] = TTLCache(MAX_SESSIONS, MAX_AGE_SECONDS, clock)

    def get(self, session_id: str, parent_id: str = "") -> Session:
        """With no ID there is nothing to remember by, and the history must do."""
        parent = self.get(parent_id) if parent_id and parent_id != session_id else None
        session = self.by_id.get(session_id) or Session(session_id, parent, self._shared)
        if session_id:
            self.by_id[session_id] = session  # which starts its age afresh
        return session
