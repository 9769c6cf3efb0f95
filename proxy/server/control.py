"""What `zdrgate reload` and `zdrgate status` talk to.

Each running proxy leaves a file that only its user can read, with its address and a key of its own.
The token that OpenCode holds does not open these routes.
"""

import os
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import orjson
from aiohttp import web

from proxy import Json
from proxy.config import Config, OpenRouter
from proxy.conversation import Kind
from proxy.files import write_whole
from proxy.ledger import Outcome, Record
from proxy.ledger.log import log
from proxy.projects import changed
from proxy.reasons import ONCE_A_SESSION, Action, Reason, Refusal, UserError
from proxy.routing.budget import Limits
from proxy.server import Addon, Handlers
from proxy.server.access import is_token
from proxy.server.exchange import Proxy
from proxy.server.wire import json_response
from proxy.settings import Settings, running_folder, validated

# What has been opened, or what OpenCode was started with.
_FIXED = """
    server.host server.port server.state_dir server.log_format server.shared_key
    openrouter.base_url openrouter.key_file gateway routes egress.port egress.clients ledger
    review sandbox checkpoints privacy.local_only
""".split()
_NO_TOKEN_LEFT = "no token is left, so every client is refused"


class Control(Addon):
    def __init__(self, proxy: Proxy, read: Callable[[], Settings], project: Path | None) -> None:
        """`read` gives the settings as they are now, and raises UserError."""
        self._proxy, self._read, self._project = proxy, read, project
        self._file = proxy.settings.file  # the one in force
        self._key = secrets.token_urlsafe(24)
        self._latest = Record()
        self._counts: Counter[Action] = Counter()
        self._interventions: deque[Json] = deque(maxlen=5)

    def handlers(self) -> Handlers:
        return {("GET", "/control/status"): self._status, ("POST", "/control/reload"): self._reload}

    @contextmanager
    def announced(self) -> Iterator[None]:
        file = running_folder() / f"{os.getpid()}-{secrets.token_hex(4)}.json"
        with suppress(OSError):  # as in a read-only container, where SIGHUP still works
            facts = {"pid": os.getpid(), "url": self._proxy.url, "key": self._key}
            write_whole(file, orjson.dumps(facts))
        try:
            yield
        finally:
            with suppress(OSError):
                file.unlink()

    def reload(self) -> Json:
        """Gives settings that a fresh start would accept, or changes nothing."""
        started, rulebook = self._proxy.settings, self._proxy.rulebook
        try:
            new = self._read()
            if self._file and not new.file:  # the defaults would drop its budgets and its users
                raise UserError(f"{self._file} is gone; put it back, or restart for the defaults")
            config, unchanged = self._with_fixed_settings(new.config)
            self._proxy.workspaces.reload(config)
        except UserError as error:
            log.error("the settings were not reloaded: %s", error)
            return {"error": str(error)}
        self._file = new.file
        if new.key != started.key:
            unchanged.append("the OpenRouter key")
        reloaded = replace(started, config=config, file=new.file, nearby_secrets=new.nearby_secrets)
        rulebook.apply(replace(reloaded, projects_keys=new.projects_keys))
        log.info("reloaded the settings")
        if unchanged:
            log.warning("these need a restart: %s", ", ".join(unchanged))
        if rulebook.current.needs_token and not config.has_tokens:
            log.warning(_NO_TOKEN_LEFT)
            return {"needs_restart": unchanged, "warning": _NO_TOKEN_LEFT}
        return {"needs_restart": unchanged}

    def _with_fixed_settings(self, new: Config) -> tuple[Config, list[str]]:
        """And the names of those that would have changed. Raises UserError."""
        started, unchanged = self._proxy.settings.config, []
        for name in (*_FIXED, *(["tools.profile"] if self._project else [])):
            if (old := attrgetter(name)(started)) != attrgetter(name)(new):
                new = changed(new, {name: old})
                unchanged.append(name)
        values = new.model_dump(exclude={"projects"})
        offered = self._proxy.settings.offer.routes if self._proxy.settings.offer else {}
        values["routes"] = {name: r for name, r in values["routes"].items() if name not in offered}
        values["openrouter"] |= {"base_url": OpenRouter().base_url} if offered else {}
        validated(values, f"the settings, with {', '.join(unchanged)} as at the start")
        return new, unchanged

    def _check(self, request: web.BaseRequest) -> None:
        if not is_token(request.headers.get("x-zdrgate-control", ""), self._key):
            raise Refusal(Reason.BAD_TOKEN)

    async def _reload(self, request: web.BaseRequest) -> web.Response:
        self._check(request)
        return json_response(self.reload() | {"project": self._project and str(self._project)})

    def on_record(self, record: Record) -> None:
        if record.kind == Kind.MAIN and record.outcome is Outcome.OK:
            self._latest = record
        self._counts.update(note.action for note in record.acted_on)
        for reason in {n.reason: None for n in record.acted_on if n.action not in ONCE_A_SESSION}:
            self._interventions.append({"time": time.time(), "reason": reason.value})

    async def _status(self, request: web.BaseRequest) -> web.Response:
        self._check(request)
        proxy, budget = self._proxy, self._proxy.rulebook.current.config.budget
        # A browser sends the link's password only once it has been asked for one.
        query = "" if proxy.rulebook.current.needs_token else "?unlock=1"
        facts: Json = {
            "project": self._project and str(self._project),
            "model": self._latest.model if self._latest.asked else None,
            "session_budget_usd": budget.session_usd,
            "daily_budget_usd": budget.daily_usd,
            "session_usd": None,
            "today_usd": None,
            "entries_usd": {},
            "interventions": list(self._interventions),
            "secrets_masked": self._counts[Action.MASK],
            "passages_withheld": self._counts[Action.WITHHOLD],
            "run_usd": proxy.budget.of_the_run.spent,
            "run_budget_usd": proxy.budget.of_the_run.limit,
            "page": proxy.url.replace("//", f"//me:{proxy.access.page_key}@") + f"/{query}",
        }
        with suppress(Refusal):
            spend = await proxy.recorder.ledger.spend(self._latest)
            facts |= {"session_usd": spend.session, "today_usd": spend.today}
            limits = Limits.of(proxy.rulebook.current.config)[3:]
            for limit, usd in zip(limits, spend.entries, strict=False):
                facts["entries_usd"][limit.entry] = usd, limit.usd
        return json_response(facts)
