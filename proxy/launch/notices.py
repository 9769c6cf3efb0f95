"""The few things that are worth a toast in OpenCode's TUI. A plugin of ours fetches them."""

import asyncio
from collections import deque
from contextlib import suppress

from aiohttp import web
from cachetools import TTLCache

from proxy.conversation import Action, Json
from proxy.policy.budget.limits import dollars
from proxy.reasons import Refusal, counted, printable
from proxy.records.record import Record
from proxy.server.addon import Addon, Handlers
from proxy.server.service import Proxy
from proxy.server.wire import json_response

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
            files = ", ".join(names := tuple(session.withheld_files))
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
