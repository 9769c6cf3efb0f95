"""What `run` tells the user: a line at its start, and toasts, which a plugin of ours fetches."""

import asyncio
import sys
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

from aiohttp import web
from cachetools import TTLCache

from proxy import Json
from proxy.conversation import Kind
from proxy.files import or_user_error, write_whole
from proxy.ledger import EGRESS, Outcome, Record
from proxy.lenient_json import pretty
from proxy.private_files.guard import WithholdingState
from proxy.project.scope import Scope
from proxy.projects import entries_line
from proxy.reasons import Action, Reason, Refusal, counted, printable, say
from proxy.routing.budget import Limit, Limits, dollars
from proxy.routing.route import Retention
from proxy.server import Addon, Handlers
from proxy.server.exchange import Proxy
from proxy.server.sent_log import SentContent
from proxy.server.wire import json_response
from proxy.settings import Settings

SET_UP, _HINTED = "setup-done", "setup-hinted"  # empty files in the state folder


def start_line(settings: Settings, lists: list[str], run_budget_usd: float | None) -> str:
    config = settings.config
    limits = {"this run": run_budget_usd} | {_per(each): each.usd for each in Limits.of(config)}
    budgets = [f"{dollars(usd)} {per}" for per, usd in limits.items() if usd is not None]
    # Nothing is kept from a server of the user's own.
    keeps_back = any(route.masks_secrets for route in settings.routes.values())
    withholds = any(route.withholds for route in settings.routes.values())
    named = ", ".join([*lists[:4], *[f"{len(lists) - 4} more"] * (len(lists) > 4)])
    guards = {
        "masking": keeps_back and config.secrets.mode in ("auto", "mask"),
        f"private lists ({named})" if lists else "private lists": withholds and bool(lists),
        f"budget ({', '.join(budgets)})" if budgets else "budget": bool(budgets),
        "sandbox": config.sandbox.enabled,
    }
    on = ", ".join(name for name, is_on in guards.items() if is_on)
    off = ", ".join(name for name, is_on in guards.items() if not is_on)
    parts = [f"prompts go only to {_places(settings)}", on and f"on: {on}", off and f"off: {off}"]
    return "; ".join(filter(None, [*parts, entries_line(config)]))


def _per(limit: Limit) -> str:
    periods = {Reason.SESSION_BUDGET: "a session", Reason.DAILY_BUDGET: "a day"}
    return periods.get(limit.reason) or f"a day for {limit.entry}"


def closed_folders(scope: Scope) -> Iterator[str]:
    """Of those below where the run began."""
    for folder, rule in scope.others.closed.items():
        if rule and scope.root and Path(folder).is_relative_to(scope.root):
            name = Path(folder).relative_to(scope.root)
            closed = f"{name}/ is closed to this run by {rule}, except to a server of your own"
            yield f"{closed}; to work on it, start zdrgate there"


def _places(settings: Settings) -> str:
    routes = settings.routes.values()
    retentions = {route.retention for route in routes}
    places = ["ZDR routes"] * (Retention.ZDR in retentions)
    places += ["your own servers"] * (Retention.OWN in retentions)
    places += [r.name for r in routes if r.retention in (Retention.UNVERIFIED, Retention.CONTRACT)]
    return " and ".join(places) + (", through your team's gateway" if settings.offer else "")


def first_run_hint(settings: Settings) -> list[str]:
    """Once, and only to a person."""
    if sys.stderr.isatty() and not (settings.state_dir / SET_UP).exists():
        with suppress(OSError):
            (settings.state_dir / _HINTED).touch(exist_ok=False)
            return ["new here? `zdrgate setup` offers a shell function, a budget and the sandbox"]
    return []


_POLL_SECONDS = 25
_QUIET_SECONDS = 3600  # before the same thing is said again
_NEARLY_SPENT = 0.8


class Notices(Addon):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._waiting: deque[Json] = deque(maxlen=4)
        self._news = asyncio.Event()
        self._said: TTLCache[object, bool] = TTLCache(256, _QUIET_SECONDS)
        self._looking: asyncio.Task[None] | None = None

    def handlers(self) -> Handlers:
        return {("GET", "/run/notices"): self._fetch}

    def say(self, message: str, variant: str = "info", once_for: object = None) -> None:
        if once_for is None or once_for not in self._said:
            self._said[once_for] = True
            self._waiting.append({"message": printable(message, 400), "variant": variant})
            self._news.set()

    async def _fetch(self, request: web.BaseRequest) -> web.Response:
        self._proxy.access.check_token(request.headers)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), _POLL_SECONDS)
        self._news.clear()
        return json_response([self._waiting.popleft() for _ in range(len(self._waiting))])

    def on_egress_refusal(self, refusal: Refusal) -> None:
        """Over HTTPS, a program shows none of our answer."""
        text = refusal.explanation
        self.say(f"A connection was refused. {text.partition(': ')[2]}", "warning", text)

    def on_record(self, record: Record) -> None:
        if masked := sum(note.action is Action.MASK for note in record.interventions):
            self.say(f"Masked {counted(masked, 'secret')} before sending.", once_for="masked")
        if any(note.action is Action.WITHHOLD for note in record.interventions):
            session = self._proxy.sessions.get(record.session, record.parent).root
            files = ", ".join(names := tuple(session.states.of(WithholdingState).passages))
            self.say(f"Withheld private text of {files} before sending.", once_for=names)
        if record.cost:
            self._looking = asyncio.create_task(self._look_at_budgets(record))

    async def _look_at_budgets(self, record: Record) -> None:
        run, limits = self._proxy.budget.of_the_run, Limits.of(self._proxy.rulebook.current.config)
        self._warn("This run", run.spent, run.limit)
        with suppress(Refusal, RuntimeError):  # the ledger has failed, or has closed
            ledger = self._proxy.recorder.ledger
            spent = (await ledger.spend(record)).amounts if limits.are_set else ()
            for (reason, limit, entry), usd in zip(limits, spent, strict=False):
                name = "This session" if reason is Reason.SESSION_BUDGET else "Today"
                name += f", {entry}" if entry else ""
                self._warn(name, usd, limit, record.parent or record.session)

    def _warn(self, name: str, spent: float, limit: float | None, session: str = "") -> None:
        if limit and spent >= _NEARLY_SPENT * limit:
            text = f"{name} has used {dollars(spent)} of its {dollars(limit)} budget."
            self.say(text, "warning", (name, limit, session))


# What a run says of itself when it ends: in a line, and with `--summary` in a file.
_LOOP_STOPS = {Reason.LOOP_STOPPED, Reason.COMPACTION_LOOP}


@dataclass
class Summary(Addon):
    runs_own_session: str  # for requests that name none; OpenCode cannot resume it
    session: str = ""  # the last one
    requests: int = 0
    cost: float = 0
    estimated: bool = False
    providers: Counter[str] = field(default_factory=Counter)
    interventions: Counter[str] = field(default_factory=Counter)
    ending: str = "ok"  # by the last step of the main session

    def on_record(self, record: Record) -> None:
        if record.kind in (Kind.MAIN, Kind.COMPACTION):
            self.ending = _ending_of(record)
        if record.kind != EGRESS:
            self.requests += 1
        if record.kind == Kind.MAIN and record.session not in ("", self.runs_own_session):
            self.session = record.session
        self.cost += record.cost
        self.estimated |= record.estimated
        for reason, action, _ in record.acted_on:
            if action not in (Action.MASK, Action.WITHHOLD):
                self.interventions[reason.value] += 1
        if record.was_sent:
            name = record.provider or record.route
            self.providers[f"{record.route}, {record.caveat}" if record.caveat else name] += 1

    def as_json(self, exit_code: int, *, timed_out: bool) -> Json:
        failed = "error" if exit_code and self.ending == "ok" else self.ending
        return {
            "outcome": "timeout" if timed_out else failed,
            "exit_code": exit_code,
            "session": self.session or None,
            "requests": self.requests,
            "cost_usd": round(self.cost, 9),
            "cost_is_estimated": self.estimated,
            "providers": dict(self.providers),
            "interventions": dict(self.interventions),
        }

    def line(self, left: SentContent) -> str:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{name} ({n})" for name, n in counts.most_common(8)) or "none"

        facts = [
            counted(self.requests, "request"),
            f"providers: {listed(self.providers)}",
            f"cost: {'about ' if self.estimated else ''}${self.cost:.4f}",
            f"interventions: {listed(self.interventions)}",
        ]
        if masked := Counter(each.kind for each in left.secrets if each.masked):
            facts.append(f"secrets masked: {listed(masked)}")
        if left.withheld:
            facts.append(f"private text withheld: {counted(left.withheld.total(), 'passage')}")
        return "; ".join(facts)


def _ending_of(record: Record) -> str:
    reasons = {note.reason for note in record.acted_on if note.action is not Action.OBSERVE}
    if any(reason.status == 402 for reason in reasons):
        return "budget"
    if Reason.MAX_STEPS in reasons:
        return "step_limit"
    if reasons & _LOOP_STOPS or any(note.action is Action.STOP for note in record.acted_on):
        return "loop"
    if record.outcome is Outcome.UPSTREAM_ERROR:
        failures = (note.reason for note in record.acted_on if note.action is Action.FAIL)
        is_ours = any(each.status == 403 or each is Reason.NO_ZDR_ENDPOINT for each in failures)
        return "refused" if is_ours else "error"
    return "refused" if record.outcome is Outcome.REFUSED else "ok"


class SummaryFile:
    def __init__(self, path: Path) -> None:
        """Raises UserError now, and not after the money has been spent."""
        self._is_a_device = path.exists() and not (path.is_file() or path.is_dir())
        self._path = path if self._is_a_device else path.parent.resolve() / path.name
        with or_user_error(f"cannot write the summary to {path}"):
            if path.is_dir():
                raise OSError(0, "it is a folder")
            if not self._is_a_device:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                TemporaryFile(dir=self._path.parent).close()
                self._path.unlink(missing_ok=True)  # an earlier run's must not pass for this one's

    def write(self, facts: Json) -> None:
        """It may lie in the project, so a link that the agent has put there is not followed."""
        content, folder = pretty(facts).encode() + b"\n", self._path.parent
        try:
            if self._is_a_device:
                self._path.write_bytes(content)
            elif folder.resolve() == folder:
                write_whole(self._path, content)
            else:
                raise OSError(0, "its folder has been replaced by a link")
        except OSError as error:
            say(f"cannot write the summary to {self._path}: {error.strerror}")
