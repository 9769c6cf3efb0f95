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
from proxy.conversation import Action, Json
from proxy.launch import folders, nearby_secrets
from proxy.launch.arguments import Arguments
from proxy.launch.edition import Edition, Launch
from proxy.launch.lock import identify, locked_environment, program, terms_of, untested
from proxy.launch.process import IDLE_EXIT_CODE, Child
from proxy.launch.sandbox import Sandbox
from proxy.reasons import UserError, counted, printable
from proxy.records.record import EGRESS, Outcome, Record
from proxy.records.recorder import Recorder
from proxy.server.service import RunningProxy, serve
from proxy.settings import Settings, environment

_TURNED_OFF = {
    "pure": "--pure turns off OpenCode's plugins",
    "auto": "--auto turns off OpenCode's permission prompts",
}


class Companion(Protocol):
    """Something that works beside OpenCode for as long as it runs."""

    def prepare(self, edition: Edition, arguments: Arguments, env: dict[str, str]) -> Arguments: ...

    async def accompany(self, proxy: RunningProxy, launch: Launch, folder: Path) -> None: ...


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
    secrets: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record) -> None:
        if record.kind != EGRESS:
            self.requests += 1
        self.cost += record.cost
        self.estimated |= record.estimated
        for reason, action, subject in record.interventions:
            if action is Action.MASK:
                self.secrets[subject] += 1
            else:
                self.interventions[reason.value] += 1
        if record.outcome is not Outcome.REFUSED:
            self.providers[record.provider or record.route] += 1

    def __str__(self) -> str:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{name} ({n})" for name, n in counts.most_common(8)) or "none"

        return (
            f"{counted(self.requests, 'request')};"
            f" providers: {listed(self.providers)};"
            f" cost: {'about ' if self.estimated else ''}${self.cost:.4f};"
            f" interventions: {listed(self.interventions)}"
        ) + (f"; secrets masked: {listed(self.secrets)}" if self.secrets else "")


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
    if settings.config.sandbox.enabled and not use_egress:
        raise UserError("the sandbox has no network but the egress proxy, so drop --no-egress")
    summary = Summary()
    async with AsyncExitStack() as cleanup:
        # OpenCode's processes end before the proxy that they use.
        outlasting = await cleanup.enter_async_context(AsyncExitStack())
        opencode = program(settings, arguments.folder(here), env, outlasting)
        edition = await identify(opencode, env, cleanup)
        edition.check(arguments)
        settings = for_one_run(settings, edition.logins(env))
        nearby = nearby_secrets.find(settings.config.secrets, env, opencode.folder)
        settings = replace(settings, nearby_secrets=nearby)
        if not (settings.key or settings.config.routes):
            raise UserError(
                "there is no OpenRouter key; set OPENROUTER_API_KEY, or run: opencode auth login"
            )
        if companion:
            arguments = companion.prepare(edition, arguments, env)
        proxy = await outlasting.enter_async_context(
            serve(settings, or_any_port=True, grace_seconds=1)
        )
        proxy.recorder.listeners.append(summary.add)
        if opencode.sandbox:
            _confine(proxy, opencode.sandbox, cleanup)

        egress_url = proxy.egress_url if use_egress else None
        terms = await terms_of(proxy.servers, proxy.rulebook, proxy.url, egress_url)
        terms = replace(terms, model=arguments.value("model"), reviewed=bool(companion))
        env = await locked_environment(edition, settings, terms, env)
        launch = await edition.verify(terms, env, arguments)
        proxy.api.pages[folders.PATH] = folders.Folders(edition, terms, env, proxy.access).check
        if launch.server:  # the agent's browser must not reach it
            proxy.egress.own_ports.add(launch.server.port)
        for note in filter(None, (untested(await opencode.version(env)), *launch.notes)):
            say(note)
        _warn(proxy, arguments)

        # A full-screen program must stay in the terminal's foreground group to be told of resizes.
        in_foreground = arguments.is_full_screen and sys.stdin.isatty() and not opencode.sandbox
        process = opencode.start(launch.words, launch.env, cwd=here, in_foreground=in_foreground)
        if companion:
            beside = asyncio.create_task(companion.accompany(proxy, launch, opencode.folder))
            cleanup.push_async_callback(asyncio.wait, [beside])
            cleanup.callback(beside.cancel)
        child = Child(process, in_foreground=in_foreground)
        code = await child.wait(_idleness(proxy.recorder, idle_seconds))
    if code == IDLE_EXIT_CODE and idle_seconds:
        say(f"ended the run after {idle_seconds:g} s with no model traffic")
    say(str(summary))
    return code


def _confine(proxy: RunningProxy, sandbox: Sandbox, cleanup: AsyncExitStack) -> None:
    def warn_of_replaced_files() -> None:
        for file in sandbox.project.replaced():
            say(f"{file} was replaced from outside, and was writable inside from then on; check it")

    sandbox.bridge.lent |= proxy.egress.own_ports
    proxy.egress.this_machine = sandbox.bridge.connect
    cleanup.callback(warn_of_replaced_files)


def _idleness(recorder: Recorder, seconds: float | None) -> Callable[[], bool]:
    recorder.last_activity = time.monotonic()
    return lambda: bool(seconds and time.monotonic() - recorder.last_activity > seconds)


def _warn(proxy: RunningProxy, arguments: Arguments) -> None:
    if off := [text for flag, text in _TURNED_OFF.items() if flag in arguments.flags]:
        say(f"{', and '.join(off)}; zdrgate's guards stay on")
    if proxy.settings.key and proxy.rulebook.current.catalog is None:
        say("there is no ZDR catalogue, so only Vertex's Safety Retention can be avoided")
    if (ledger := proxy.recorder.ledger).problem:
        say(f"the ledger {ledger.file} cannot be written: {ledger.problem}")
