"""Puts what each request took with it on record. Its newest request stays in memory only."""

import asyncio
import glob
import hmac
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import NamedTuple

from cachetools import LRUCache

from proxy import Json
from proxy.commands import paths
from proxy.guards.sent_files import UNNAMED
from proxy.ledger import Record
from proxy.ledger.sent import OF_FILES, Entry, Fact, SentRecord, among
from proxy.ledger.writing import day_of
from proxy.parts import FoundSecret, PartReport
from proxy.reasons import Action, Intervention, Reason
from proxy.routing.admission import Admission
from proxy.routing.seal import Sealed
from proxy.secrets.masking import MAX_REPORTED

MAX_REQUEST_BYTES = 4 * 2**20  # of all the newest requests together
_BATCH_SECONDS, _MAX_MATCHES = 0.25, 2000
_NOT_KEPT = "(a file whose name is not kept)"
_OF_SECRETS = (Fact.MASKED, Fact.UNMASKED)
_MAY_BE_SMUGGLED = re.compile(r"[\w-]{24,}")  # a label of a host's name
_Row = tuple[bool, Entry]  # with whether it may reach the disk


@dataclass
class SentContent:
    """Entries, as the session page and `--summary` list them."""

    entries: list[Entry] = field(default_factory=list)

    def _of(self, *facts: Fact) -> Iterator[Entry]:
        return (each for each in self.entries if each.fact in facts)

    @property
    def files(self) -> list[str]:
        return sorted({each.name for each in self._of(Fact.SENT)})

    @property
    def uploads(self) -> list[tuple[str, str]]:
        """Each file or folder, and its host."""
        return sorted({(each.name, each.provider) for each in self._of(Fact.UPLOADED)})

    @property
    def secrets(self) -> list[FoundSecret]:
        """One that was first met bare gets its name when that turns up."""
        named_last = sorted(self._of(*_OF_SECRETS), key=lambda each: (bool(each.name), -each.time))
        distinct = {(each.fact, each.mark): each for each in named_last}.values()
        found = []
        for each in distinct:
            kind, _, where = each.detail.partition(" ")
            found.append(FoundSecret(each.name, where, kind, each.fact == Fact.MASKED))
        return sorted(found)

    @property
    def withheld(self) -> Counter[str]:
        """Passages, by file."""
        passages = {(each.name, each.mark) for each in self._of(Fact.WITHHELD)}
        return Counter(name for name, _ in sorted(passages))

    @property
    def hosts(self) -> dict[str, int]:
        """With the bytes that the egress proxy carried to each, the most first."""
        sizes = Counter[str]()
        for each in self._of(Fact.CONTACTED):
            sizes[each.name] += each.bytes
        return dict(sizes.most_common())

    @property
    def gaps(self) -> list[str]:
        return sorted({each.name for each in self._of(Fact.GAP)})

    def as_json(self) -> Json:
        return {
            "files": self.files,
            "secrets": [each._asdict() for each in self.secrets],
            "withheld": [{"file": name, "passages": n} for name, n in self.withheld.items()],
            "uploads": [{"file": name, "host": host} for name, host in self.uploads],
            "hosts": sorted(self.hosts),
            "bytes_sent": self.hosts,
            "complete": not self.gaps,
        }


class NewestRequest(NamedTuple):
    record: Record
    path: str
    size: int
    body: bytes  # empty if it is past the limit
    hidden: Callable[[str], str] | None  # takes the secrets out, if it left with them in it


@dataclass
class _OnRecord:
    """Of a session and its subagents."""

    counted: set[tuple[str, str]]  # the fact and the mark of each secret and passage
    parts: dict[tuple[str, ...], set[int]] = field(default_factory=lambda: defaultdict(set))


class SentLog:
    """Only the event loop uses it, but for `record`."""

    def __init__(self, record: SentRecord, secret: bytes, run: Entry) -> None:
        """`run` says whose the egress proxy's traffic is, as far as that is known."""
        self.record, self._secret, self._run = record, secret, run
        self._newest = LRUCache[str, NewestRequest](MAX_REQUEST_BYTES, lambda e: len(e.body) or 999)
        self._sessions = {run.session}
        self._waiting: list[Iterator[_Row]] = []  # worked out on the record's thread
        self._bytes: Counter[tuple[Fact, str]] = Counter()
        self._timer: asyncio.TimerHandle | None = None
        self._thread = ThreadPoolExecutor(1, "record")

    def departed(self, admission: Admission, record: Record, sealed: Sealed) -> None:
        gate, size = admission.gate, len(sealed.body)
        body = sealed.body if size <= MAX_REQUEST_BYTES else b""
        hidden = None if gate.masking.action is Action.MASK else gate.masking.hidden
        newest = NewestRequest(record, sealed.path, size, body, hidden)
        self._newest[admission.session.root.id] = newest
        self.add(admission, record)

    def add(self, admission: Admission, record: Record) -> None:
        """For a request that has left. Its record gets a note of each new secret and passage."""
        session, gate = admission.session.root, admission.gate
        state = session.states.of(_OnRecord, lambda: self._recalled(session.id))
        written = state.parts[day := day_of(record.time), record.route, record.provider]
        new = [report for report in gate.reports if report.key not in written]
        written.update(report.key for report in new)
        entries = [each for report in new for each in self._entries_of(report)]
        entries += [] if gate.masking.searches else [Entry(Fact.GAP, "secrets were not sought")]
        for each in (each for each in entries if each.mark):
            if (each.fact, each.mark) not in state.counted:
                state.counted.add((each.fact, each.mark))
                record.interventions += _notes_of(each, gate.masking.action)
        by_calls = [Entry(Fact.CONTACTED, _plain(host)) for host in gate.hosts]
        by_calls += (Entry(Fact.REFUSED, _plain(host)) for host in gate.refused_hosts)
        for name, host in gate.uploads:
            by_calls.append(Entry(Fact.UPLOADED, name, route="web", provider=_plain(host)))
        whose: Json = {"session": session.id, "username": record.user}
        whose |= {"project_key": record.in_force.project_key, "day": day, "time": record.time}
        is_anothers = record.user or gate.is_relayed
        keeps_names = admission.rules.config.ledger.file_names and not is_anothers
        routed = whose | {"route": record.route, "provider": record.provider}
        for these, fields in (entries, routed), (by_calls, whose):
            if these:
                self._waiting.append(_rows(these, fields, admission.session.project, keeps_names))
                self._write_soon()
        self._sessions.update([session.id] * bool(self._run.session))

    def _recalled(self, session: str) -> _OnRecord:
        known = self.record.where("session = ? AND mark != ''", session) if session else ()
        return _OnRecord({(each.fact, each.mark) for each in known})

    def _entries_of(self, report: PartReport) -> Iterator[Entry]:
        yield from (Entry(Fact.SENT, name) for name in report.files)
        for digest, name in report.withheld.items():
            mark = hmac.digest(self._secret, digest, "sha256")[:6].hex()
            yield Entry(Fact.WITHHELD, name, mark=mark)
        for placeholder, found in report.secrets.items():
            fact = Fact.MASKED if found.masked else Fact.UNMASKED
            yield Entry(fact, found.name, f"{found.kind} {found.where}", placeholder[-6:])
        if len(report.secrets) >= MAX_REPORTED:
            yield Entry(Fact.GAP, f"one message had over {MAX_REPORTED - 1:,} secrets")

    def count_traffic(self, fact: Fact, host: str, size: int = 0) -> None:
        """Of the egress proxy, which cannot tell sessions apart."""
        self._bytes[fact, host] += size
        self._write_soon()

    def _write_soon(self) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)

    def flush(self) -> "asyncio.Future[None]":
        now = self._run._replace(day=day_of(time.time()), time=time.time())
        self._waiting.append(
            (True, now._replace(fact=fact, name=_plain(host), bytes=size))
            for (fact, host), size in self._bytes.items()
        )
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._bytes, self._timer = self._waiting, [], Counter(), None
        return asyncio.wrap_future(self._thread.submit(self._write, waiting))

    def _write(self, waiting: list[Iterator[_Row]]) -> None:
        for may_be_kept, pairs in groupby(sorted(chain(*waiting)), key=lambda each: each[0]):
            entries = [each for _, entry in pairs for each in _matches_of(entry)]
            self.record.add(entries, may_be_kept=may_be_kept)

    async def close(self) -> None:
        await self.flush()
        self._thread.shutdown()
        self.record.close()

    def of(self, session: str, user: str) -> tuple[SentContent, NewestRequest | None]:
        """Only for its own user. With the traffic that may be its own, by the day and project."""
        is_theirs = "session = ? AND username = ?"
        entries = self.record.where(is_theirs, session, user) if session else []
        if entries and not user:
            days, projects = {e.day for e in entries}, {"", *(e.project_key for e in entries)}
            test = f"day IN {among(days)} AND fact = ? AND route = 'egress'"
            test += f" AND project_key IN {among(projects)}"
            entries += self.record.where(test, Fact.CONTACTED)
        newest = self._newest.get(session)
        newest = newest if newest and newest.record.user == user else None
        return SentContent(_named(entries)), newest

    async def of_the_run(self) -> SentContent:
        await self.flush()
        return SentContent(_named(self.record.where(f"session IN {among(self._sessions)}")))


def _notes_of(entry: Entry, action: Action | None) -> Iterable[Intervention]:
    if entry.fact == Fact.WITHHELD:
        return [Intervention(Reason.PRIVATE_TEXT, Action.WITHHOLD)]
    return [Intervention(Reason.SECRET_FOUND, action, entry.detail.split()[0])] if action else []


def _plain(host: str) -> str:
    return _MAY_BE_SMUGGLED.sub("…", host)


def _rows(entries: list[Entry], fields: Json, project: str, keeps_names: bool) -> Iterator[_Row]:
    """Where no file's name may be kept, the disk gets the rest."""
    for entry in (each._replace(**fields) for each in entries):
        if entry.fact in OF_FILES and not entry.name.startswith("("):
            # Another worktree's file gets the path that it would have in the main one.
            entry = entry._replace(detail=paths.normalised(paths.joined(project, entry.name)))
        yield keeps_names or entry.fact not in (*OF_FILES, *_OF_SECRETS), entry
        if entry.fact in _OF_SECRETS and not keeps_names:
            kind = entry.detail.partition(" ")[0]
            yield True, entry._replace(detail=f"{kind} this session", time=entry.time + 1)
        elif entry.fact in OF_FILES and not keeps_names:
            yield True, entry._replace(name=_NOT_KEPT, detail="")


def _matches_of(entry: Entry) -> list[Entry]:
    """A command may have named files by a glob or a link, and one of its words may be no file."""
    if entry.fact not in OF_FILES or not entry.detail:
        return [entry]
    top = entry.detail.removesuffix(entry.name) if entry.detail != entry.name else ""
    if os.path.exists(entry.detail):
        found = [entry.detail, *[os.path.realpath(entry.detail)] * os.path.islink(entry.detail)]
    elif paths.is_pattern(entry.detail):
        matches = glob.iglob(glob.escape(top) + entry.name, recursive=True)
        found = list(islice(matches, _MAX_MATCHES))
    else:
        return [] if entry.fact == Fact.UPLOADED and entry.name.isalpha() else [entry]
    found = list(map(paths.with_slashes, found))
    named = [entry._replace(name=each.removeprefix(top), detail=each) for each in found]
    return named or [entry._replace(name=UNNAMED, detail="")]


def _named(entries: list[Entry]) -> list[Entry]:
    """Without what only stands in for a name that is still in memory."""
    named = {(each.fact, each.time) for each in entries if each.detail}
    return [e for e in entries if e.name != _NOT_KEPT or (e.fact, e.time) not in named]
