"""`zdrgate run`: a proxy for the life of one OpenCode."""

import asyncio
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from pydantic import SecretStr

from proxy.config import READ_ONLY
from proxy.conversation import Json
from proxy.launch.arguments import Arguments
from proxy.launch.edition import Edition, Launch
from proxy.launch.lock import Lock, identify, untested
from proxy.launch.opencode import Program, find
from proxy.launch.process import IDLE_EXIT_CODE, Child
from proxy.reasons import UserError, printable
from proxy.records.record import EGRESS, Outcome, Record
from proxy.server.service import Service, serve
from proxy.settings import Settings, environment

_TURNED_OFF = {
    "pure": "--pure turns off OpenCode's plugins",
    "auto": "--auto turns off OpenCode's permission prompts",
}


class Companion(Protocol):
    """Something that works beside OpenCode for as long as it runs."""

    def prepare(self, edition: Edition, arguments: Arguments, env: dict[str, str]) -> Arguments: ...

    async def accompany(self, service: Service, launch: Launch, folder: Path) -> None: ...


def say(text: str) -> None:
    print(f"zdrgate: {printable(text, 2000)}", file=sys.stderr, flush=True)


def for_one_run(settings: Settings, logins: dict[str, Json]) -> Settings:
    """Loopback, a one-time token, and the key from OpenCode's login if there is no other."""
    once = {"host": "127.0.0.1", "token": SecretStr(secrets.token_urlsafe(24))}
    server = settings.config.server.model_copy(update=once)
    stored = str(logins.get("openrouter", {}).get("key") or "").strip()
    key = settings.key or (SecretStr(stored) if stored else None)
    return replace(settings, config=settings.config.model_copy(update={"server": server}), key=key)


@dataclass
class Summary:
    requests: int = 0
    cost: float = 0
    estimated: bool = False
    providers: Counter[str] = field(default_factory=Counter)
    interventions: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record) -> None:
        self.requests += record.kind != EGRESS
        self.cost += record.cost
        self.estimated |= record.estimated
        self.interventions.update(note.reason.value for note in record.interventions)
        if record.outcome is not Outcome.REFUSED:
            self.providers[record.provider or record.route] += 1

    def __str__(self) -> str:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{name} ({n})" for name, n in counts.most_common(8)) or "none"

        return (
            f"{self.requests} request{'s' * (self.requests != 1)};"
            f" providers: {listed(self.providers)};"
            f" cost: {'about ' * self.estimated}${self.cost:.4f};"
            f" interventions: {listed(self.interventions)}"
        )


async def run(
    settings: Settings,
    arguments: Arguments,
    *,
    use_egress: bool,
    idle_seconds: float | None,
    companion: Companion | None,
) -> int:
    env, here = environment(), Path.cwd()
    read_only = settings.config.tools.profile == READ_ONLY
    arguments.check(here if read_only else None)
    if read_only and (companion or not use_egress):
        raise UserError("the read-only profile allows neither --review nor --no-egress")
    opencode, summary = Program(find(env), arguments.folder(here)), Summary()
    async with AsyncExitStack() as cleanup:
        # OpenCode's processes end before the proxy that they use.
        proxy = await cleanup.enter_async_context(AsyncExitStack())
        edition = await identify(opencode, env, cleanup)
        edition.check(arguments)
        settings = for_one_run(settings, edition.logins(env))
        if not (settings.key or settings.config.routes):
            raise UserError(
                "there is no OpenRouter key; set OPENROUTER_API_KEY, or run: opencode auth login"
            )
        if companion:
            arguments = companion.prepare(edition, arguments, env)
        service = await proxy.enter_async_context(
            serve(settings, or_any_port=True, grace_seconds=1)
        )
        service.gateway.recorders.append(summary.add)

        egress_url, model = service.egress_url if use_egress else None, arguments.value("model")
        lock = Lock(service.gateway, service.url, egress_url, model, bool(companion), cleanup)
        env = await lock.environment(opencode, env)
        launch = await edition.verify(await lock.terms(), env, arguments)
        if launch.server:  # the agent's browser must not reach it
            service.egress.own_ports.add(launch.server.port)
        for note in filter(None, (untested(await opencode.version(env)), *launch.notes)):
            say(note)
        _warn(service, arguments)

        # A full-screen program must stay in the terminal's foreground group to be told of resizes.
        in_foreground = arguments.is_full_screen and sys.stdin.isatty()
        process = opencode.start(launch.words, launch.env, cwd=here, in_foreground=in_foreground)
        if companion:
            beside = asyncio.create_task(companion.accompany(service, launch, opencode.folder))
            cleanup.push_async_callback(asyncio.wait, [beside])
            cleanup.callback(beside.cancel)
        child = Child(process, in_foreground=in_foreground)
        code = await child.wait(_idleness(service, idle_seconds))
    if code == IDLE_EXIT_CODE and idle_seconds:
        say(f"ended the run after {idle_seconds:g} s with no model traffic")
    say(str(summary))
    return code


def _idleness(service: Service, seconds: float | None) -> Callable[[], bool]:
    gateway = service.gateway
    gateway.last_activity = time.monotonic()
    return lambda: bool(seconds and time.monotonic() - gateway.last_activity > seconds)


def _warn(service: Service, arguments: Arguments) -> None:
    if off := [text for flag, text in _TURNED_OFF.items() if flag in arguments.flags]:
        say(f"{', and '.join(off)}; zdrgate's guards stay on")
    gateway = service.gateway
    if gateway.settings.key and gateway.catalog.catalog is None:
        say("there is no ZDR catalogue, so Safety Retention endpoints cannot be excluded")
    if gateway.ledger.problem:
        say(f"the ledger {gateway.ledger.file} cannot be written: {gateway.ledger.problem}")
