"""What has left in each session. It is kept in memory only, and within bounds."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache

from proxy import Json
from proxy.parts import FoundSecret
from proxy.reasons import Action
from proxy.routing.admission import Admission
from proxy.routing.seal import Sealed

MAX_SESSIONS, MAX_ENTRIES = 128, 2000
MAX_REQUEST_BYTES, _MAX_BYTES = 4 * 2**20, 16 * 2**20


@dataclass
class SentContent:
    user: str = ""
    files: Counter[str] = field(default_factory=Counter)
    secrets: dict[tuple[str, bool], FoundSecret] = field(default_factory=dict)
    withheld: Counter[str] = field(default_factory=Counter)  # passages, by file
    hosts: Counter[str] = field(default_factory=Counter)
    is_cut: bool = False  # a list has reached its limit

    def count(self, counts: Counter[str], names: Iterable[str]) -> None:
        for name in names:
            if name in counts or len(counts) < MAX_ENTRIES:
                counts[name] += 1
            else:
                self.is_cut = True

    def add_secrets(self, found: dict[tuple[str, bool], FoundSecret]) -> None:
        """One that was first met bare gets its name when that turns up."""
        named = {key for key in found.keys() & self.secrets.keys() if self.secrets[key].name}
        new = {key: each for key, each in found.items() if key not in named}
        room = MAX_ENTRIES - len(self.secrets)
        self.secrets |= dict(islice(new.items(), room))
        self.is_cut |= len(new) > room

    def as_json(self) -> Json:
        withheld = [{"file": name, "passages": n} for name, n in sorted(self.withheld.items())]
        secrets = [each._asdict() for each in sorted(self.secrets.values())]
        lists = {"files": sorted(self.files), "secrets": secrets, "withheld": withheld}
        return lists | {"hosts": sorted(self.hosts), "complete": not self.is_cut}


class NewestRequest(NamedTuple):
    time: float
    route: str
    path: str
    size: int
    body: bytes  # empty if it is past the limit
    hidden: Callable[[str], str] | None  # takes the secrets out, if it left with them in it


class SentLog:
    """Only the event loop uses it."""

    def __init__(self) -> None:
        self._sessions: LRUCache[str, SentContent] = LRUCache(MAX_SESSIONS)
        self._newest = LRUCache[str, NewestRequest](_MAX_BYTES, lambda each: len(each.body) + 999)
        self._unassigned = SentContent()  # the egress proxy cannot tell whose a connection is

    def add(self, admission: Admission, user: str, sealed: Sealed) -> None:
        session, gate = admission.session.root, admission.gate
        if not session.id:
            return
        size = len(sealed.body)
        body = sealed.body if size <= MAX_REQUEST_BYTES else b""
        hidden = None if gate.masking.action is Action.MASK else gate.masking.hidden
        newest = NewestRequest(time.time(), sealed.route.name, sealed.path, size, body, hidden)
        self._newest[session.id] = newest
        sent = self._sessions.setdefault(session.id, SentContent(user))
        sent.is_cut |= not gate.masking.searches
        for report in (each for each in gate.reports if each.key not in session.parts_sent):
            session.parts_sent[report.key] = None
            sent.count(sent.files, report.files)
            sent.count(sent.withheld, report.withheld)
            sent.add_secrets({(key, each.masked): each for key, each in report.secrets.items()})

    def add_hosts(self, session: str | None, hosts: Iterable[str]) -> None:
        sent = self._sessions.get(session or "", self._unassigned)
        sent.count(sent.hosts, hosts)

    def of(self, session: str, user: str) -> tuple[SentContent, NewestRequest | None] | None:
        """Only for its own user."""
        if session not in self._sessions or self._sessions[session].user != user:
            return None
        sent = deepcopy(self._sessions[session])
        sent.count(sent.hosts, () if user else self._unassigned.hosts)
        return sent, self._newest.get(session)

    def in_all(self) -> SentContent:
        whole = SentContent()
        for sent in (*self._sessions.values(), self._unassigned):
            whole.files += sent.files
            whole.withheld += sent.withheld
            whole.hosts += sent.hosts
            whole.add_secrets(sent.secrets)
            whole.is_cut |= sent.is_cut or len(self._sessions) == MAX_SESSIONS
        return whole
