"""The little that must outlive a compaction, in memory only, bounded in size and age.

A session's state is touched only by the request that holds the lock of its `root`, which its
subagents share. The server takes that lock around each use of the gate.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cachetools import FIFOCache, TTLCache

from proxy.conversation import Caller
from proxy.policy.loops.activity import StepDigest
from proxy.policy.secrets.restored import RestoredValues
from proxy.policy.secrets.vault import MAX_PARTS, Findings, FindingsCache, Vault
from proxy.reasons import Refusal

MAX_SESSIONS = 1024
MAX_AGE_SECONDS = 24 * 3600
MAX_DEPTH = 10  # of subagents within subagents
MAX_SUBAGENTS = 500  # in all, since a human last typed
_MAX_GUARDED_SEARCHES = 4096
MAX_RESTATED_CHARACTERS = 32_768

Stretch = tuple[int, int, str]  # of a text, with the name of the private file that it is from


class Withheld(NamedTuple):
    """What is taken out of one part of a request, by position."""

    texts: tuple[tuple[int, list[Stretch]], ...]
    attachments: tuple[tuple[int, str], ...]

    @property
    def files(self) -> list[str]:
        """One for each passage."""
        in_texts = [name for _, stretches in self.texts for _, _, name in stretches]
        return in_texts + [name for _, name in self.attachments]


@dataclass(slots=True)
class Turn:
    """The run since a human last typed."""

    human: int | None = None  # a hash of what they typed
    restated: str = ""  # the text itself, only with compaction.restate
    steps: int = 0
    latest: list[StepDigest] = field(default_factory=list)  # the end of the trail as last seen
    carried: list[StepDigest] = field(default_factory=list)  # and as it was at the last compaction
    idle_compactions: int = 0  # with no tool call since
    just_compacted: bool = False
    subagents: int = 0
    stopped: Refusal | None = None


@dataclass(eq=False)
class Session:
    vault: Vault  # which its subagents share
    parent: "Session | None" = None
    id: str = ""
    turn: Turn = field(default_factory=Turn)
    folder: str = ""  # where its client says that it works
    profile: str = ""  # bound to its agent, and inherited by its subagents
    # The searches made under read-only, by hash, and whether a removal from each was recorded.
    guarded_searches: FIFOCache[int, bool] = field(
        default_factory=lambda: FIFOCache(_MAX_GUARDED_SEARCHES)
    )
    sent: dict[int, Findings] = field(default_factory=dict)  # what was masked in its last request
    withheld_files: Counter[str] = field(default_factory=Counter)  # passages, of a root
    saw_private_files: bool = False  # it has used a route that gets their real text
    is_counted: bool = False  # among its root's subagents
    is_surplus: bool = False  # it was started past the limits

    def __post_init__(self) -> None:
        self._top: Session | None = self.parent and self.parent.root
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    @property
    def root(self) -> "Session":
        return self._top or self

    @cached_property
    def withheld(self) -> FIFOCache[int, Withheld]:
        """For each part that it has sent, by hash."""
        return FIFOCache(MAX_PARTS)

    @cached_property
    def parts_sent(self) -> FIFOCache[int, None]:
        """The keys of those whose reports are in its record."""
        return FIFOCache(MAX_PARTS)

    @property
    def may_delegate(self) -> bool:
        return self.depth < MAX_DEPTH and self.root.turn.subagents < MAX_SUBAGENTS

    def names_for(self, caller: Caller) -> frozenset[str]:
        """Those under which its secrets are kept. With no ID, they are its user's alone."""
        names = frozenset(filter(None, (caller.session, caller.parent, self.root.id)))
        return names or frozenset([caller.user and f"{caller.user}/"])

    def count_as_subagent(self) -> None:
        if self.parent and not self.is_counted:
            self.is_counted, self.is_surplus = True, not self.parent.may_delegate
            self.root.turn.subagents += 1


class Sessions:
    """Finds each session by its ID. Only the event loop uses this table."""

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, restored: RestoredValues | None = None
    ) -> None:
        self._memo, self._restored = FindingsCache(), restored or RestoredValues()
        self.by_id: TTLCache[str, Session] = TTLCache(MAX_SESSIONS, MAX_AGE_SECONDS, clock)

    def get(self, session_id: str, parent_id: str = "") -> Session:
        """With no ID there is nothing to remember by, and the history must do."""
        parent = self.get(parent_id) if parent_id and parent_id != session_id else None
        if not (session := self.by_id.get(session_id)):
            vault = parent.vault if parent else Vault(self._memo, self._restored)
            session = Session(vault, parent, session_id)
        if session_id:
            self.by_id[session_id] = session  # which starts its age afresh
        return session
