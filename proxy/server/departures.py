"""What has left in each session. It is kept in memory only, and within bounds."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice
from threading import Lock
from typing import NamedTuple

from cachetools import FIFOCache, LRUCache

from proxy.conversation import Json
from proxy.core.seal import Sealed
from proxy.policy.secrets.vault import MAX_PARTS
from proxy.policy.stock import FoundSecret, Hider, Stock, Stocktaking
from proxy.records.log import log

MAX_SESSIONS, MAX_ENTRIES = 128, 2000
MAX_REQUEST_BYTES, _MAX_BYTES = 4 * 2**20, 16 * 2**20
_AFTER_SECONDS = 0.05  # so that the reply's first bytes do not wait for this work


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
        new = {key: each for key, each in found.items() if not self._has_a_name(key)}
        room = MAX_ENTRIES - len(self.secrets)
        self.secrets |= dict(islice(new.items(), room))
        self.is_cut |= len(new) > room

    def _has_a_name(self, key: tuple[str, bool]) -> bool:
        return key in self.secrets and bool(self.secrets[key].name)

    def as_json(self) -> Json:
        return {
            "files": sorted(self.files),
            "secrets": [each._asdict() for each in sorted(self.secrets.values())],
            "withheld": [
                {"file": name, "passages": n} for name, n in sorted(self.withheld.items())
            ],
            "hosts": sorted(self.hosts),
            "complete": not self.is_cut,
        }


class NewestRequest(NamedTuple):
    time: float
    route: str
    path: str
    size: int
    body: bytes  # empty if it is past the limit
    hider: Hider | None  # if it left with its secrets in it


class SentLog:
    def __init__(self) -> None:
        self._sessions: LRUCache[str, tuple[SentContent, FIFOCache[int, None]]] = LRUCache(
            MAX_SESSIONS
        )
        self._newest: LRUCache[str, NewestRequest] = LRUCache(
            _MAX_BYTES, lambda each: len(each.body) + 999
        )
        self._unassigned = SentContent()  # the egress proxy cannot tell whose a connection is
        self._thread, self._lock = ThreadPoolExecutor(1, "departures"), Lock()

    def add(self, session: str, user: str, sealed: Sealed, taking: Stocktaking) -> None:
        if not session:
            taking.skip()
            return
        size, hider = len(sealed.body), None if taking.is_masked else taking.hider
        body = sealed.body if size <= MAX_REQUEST_BYTES else b""
        with self._lock:
            self._newest[session] = NewestRequest(
                time.time(), sealed.route.name, sealed.path, size, body, hider
            )
            left, seen = self._sessions.setdefault(
                session, (SentContent(user), FIFOCache(MAX_PARTS))
            )
        due = time.monotonic() + _AFTER_SECONDS
        self._thread.submit(self._enter, session, left, seen, taking, due)

    def take_stock(self, session: str, taking: Stocktaking) -> Stock:
        """It blocks. A request with no session has no page, and so nothing is listed."""
        with self._lock:
            _, seen = self._sessions.get(session, (None, ()))
        try:
            return taking.take(seen) if session else taking.skip()
        except Exception as error:
            log.error("what a request held is not listed: %s", type(error).__name__)
            taking.stock.is_cut = True
            return taking.stock

    def _enter(
        self,
        session: str,
        left: SentContent,
        seen: FIFOCache[int, None],
        taking: Stocktaking,
        due: float,
    ) -> None:
        time.sleep(max(due - time.monotonic(), 0))
        stock = self.take_stock(session, taking)
        with self._lock:
            left.count(left.files, stock.files)
            left.count(left.withheld, stock.withheld)
            left.add_secrets(stock.secrets)
            left.is_cut |= stock.is_cut
            seen.update(dict.fromkeys(stock.parts))

    def add_hosts(self, session: str | None, hosts: Iterable[str]) -> None:
        with self._lock:
            left, _ = self._sessions.get(session or "", (self._unassigned, None))
            left.count(left.hosts, hosts)

    async def flush(self) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: None))

    def of(self, session: str, user: str) -> tuple[SentContent, NewestRequest | None] | None:
        """Only for its own user."""
        with self._lock:
            if session not in self._sessions or (left := self._sessions[session][0]).user != user:
                return None
            left = deepcopy(left)
            left.count(left.hosts, () if user else self._unassigned.hosts)
            return left, self._newest.get(session)

    def in_all(self) -> SentContent:
        whole = SentContent()
        with self._lock:
            for left in (*(each for each, _ in self._sessions.values()), self._unassigned):
                whole.files += left.files
                whole.withheld += left.withheld
                whole.hosts += left.hosts
                whole.add_secrets(left.secrets)
                whole.is_cut |= left.is_cut or len(self._sessions) == MAX_SESSIONS
        return whole

    def close(self) -> None:
        self._thread.shutdown()
