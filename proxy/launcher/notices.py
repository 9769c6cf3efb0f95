"""What `run` tells the user: a line at its start, and toasts, which a plugin of ours fetches."""

import asyncio
import sys
from collections import deque
from contextlib import suppress

from aiohttp import web
from cachetools import TTLCache

from proxy.ledger import Record
from proxy.lenient_json import Json
from proxy.private_files.guard import WithholdingState
from proxy.reasons import Action, Refusal, counted, printable
from proxy.routing.budget import dollars
from proxy.routing.route import Retention
from proxy.server import Addon, Handlers
from proxy.server.exchange import Proxy
from proxy.server.wire import json_response
from proxy.settings import Settings

SET_UP, _HINTED = "setup-done", "setup-hinted"  # empty files in the state folder


def start_line(settings: Settings, has_lists: bool, run_budget_usd: float | None) -> str:
    config = settings.config
    limits = {
        "this run": run_budget_usd,
        "a session": config.budget.session_usd,
        "a day": config.budget.daily_usd,
    }
    budgets = [f"{dollars(usd)} {per}" for per, usd in limits.items() if usd is not None]
    # Nothing is kept from a server of the user's own.
    keeps_back = any(route.masks_secrets for route in settings.routes.values())
    guards = {
        "masking": keeps_back and config.secrets.mode in ("auto", "mask"),
        "private lists": keeps_back and has_lists,
        f"budget ({', '.join(budgets)})" if budgets else "budget": bool(budgets),
        "sandbox": config.sandbox.enabled,
    }
    on = ", ".join(name for name, is_on in guards.items() if is_on)
    off = ", ".join(name for name, is_on in guards.items() if not is_on)
    parts = [f"prompts go only to {_places(settings)}", on and f"on: {on}", off and f"off: {off}"]
    return "; ".join(filter(None, parts))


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
        run = self._proxy.budget.of_the_run
        if run.limit and run.spent >= _NEARLY_SPENT * run.limit:
            text = f"This run has used {dollars(run.spent)} of its {dollars(run.limit)} budget."
            self.say(text, "warning", "run")
        if record.cost:
            self._looking = asyncio.create_task(self._look_at_budgets(record))

    async def _look_at_budgets(self, record: Record) -> None:
        budget = self._proxy.rulebook.current.config.budget
        if not (budget.session_usd or budget.daily_usd):
            return
        with suppress(Refusal, RuntimeError):  # the ledger has failed, or has closed
            spend = await self._proxy.recorder.ledger.spend(record)
            for name, spent, limit in (
                ("This session", spend.session, budget.session_usd),
                ("Today", spend.today, budget.daily_usd),
            ):
                if limit and spent >= _NEARLY_SPENT * limit:
                    text = f"{name} has used {dollars(spent)} of its {dollars(limit)} budget."
                    self.say(text, "warning", (name, limit, record.parent or record.session))
