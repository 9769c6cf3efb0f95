"""`zdrgate run`: a proxy for the life of one OpenCode."""

import asyncio
import secrets
import sys
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from pydantic import SecretStr

from proxy.config import READ_ONLY
from proxy.launch import opencode as program
from proxy.launch.arguments import TUI, Arguments
from proxy.launch.findings import Setup, examine
from proxy.launch.lock import Lock
from proxy.launch.models import Picker
from proxy.launch.opencode import OpenCode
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

    asked_permissions: tuple[str, ...]

    def prepare(self, arguments: Arguments, env: dict[str, str]) -> Arguments: ...

    async def accompany(self, service: Service, folder: Path) -> None: ...


def say(text: str) -> None:
    print(f"zdrgate: {printable(text, 2000)}", file=sys.stderr, flush=True)


def for_one_run(settings: Settings, env: dict[str, str]) -> Settings:
    """Loopback, a one-time token, and the key from OpenCode's login if there is no other."""
    once = {"host": "127.0.0.1", "token": SecretStr(secrets.token_urlsafe(24))}
    server = settings.config.server.model_copy(update=once)
    stored = str(program.logins(env).get("openrouter", {}).get("key") or "").strip()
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
    opencode = OpenCode(program.find(env), arguments.folder(here))
    settings = for_one_run(settings, env)
    if not (settings.key or settings.config.routes):
        raise UserError(
            "there is no OpenRouter key; set OPENROUTER_API_KEY, or run: opencode auth login"
        )
    if companion:
        arguments = companion.prepare(arguments, env)

    summary = Summary()
    async with serve(settings, or_any_port=True, grace_seconds=1) as service:
        gateway = service.gateway
        gateway.recorders.append(summary.add)
        lock = Lock(
            gateway,
            service.url,
            service.egress_url if use_egress else None,
            arguments.value("model"),
            companion.asked_permissions if companion else (),
        )
        env = await lock.environment(opencode, env) | {"PWD": str(here)}
        await _verify(service, opencode, env)
        _warn(service, arguments)

        def is_idle() -> bool:
            return bool(idle_seconds and time.monotonic() - gateway.last_activity > idle_seconds)

        gateway.last_activity = time.monotonic()
        full_screen = arguments.command == TUI or bool(
            {"interactive", "i"} & arguments.flags.keys()
        )
        child = Child(
            [opencode.program, *arguments.words],
            env,
            interactive=full_screen and sys.stdin.isatty(),
        )
        beside = (
            asyncio.create_task(companion.accompany(service, opencode.folder))
            if companion
            else None
        )
        code = await child.wait(is_idle)
        if beside:
            beside.cancel()
            await asyncio.wait([beside])
    if code == IDLE_EXIT_CODE and idle_seconds:
        say(f"ended the run after {idle_seconds:g} s with no model traffic")
    say(str(summary))
    return code


async def _verify(service: Service, opencode: OpenCode, env: dict[str, str]) -> None:
    """An organisation's or an administrator's config outranks ours, so look at what came out."""
    gateway, resolved = service.gateway, await opencode.config(env)
    picker = Picker(gateway.config, gateway.catalog.router, resolved)
    enabled = set(resolved.get("enabled_providers") or ["opencode"])
    setup = Setup(picker, service.url, service.egress_url, enabled, env, program.logins(env))
    if leaks := [finding.message for finding in examine(setup) if finding.level == "leak"]:
        raise UserError(f"OpenCode was not started. {' '.join(leaks)} See: zdrgate doctor --run")


def _warn(service: Service, arguments: Arguments) -> None:
    if off := [text for flag, text in _TURNED_OFF.items() if flag in arguments.flags]:
        say(f"{', and '.join(off)}; zdrgate's guards stay on")
    gateway = service.gateway
    if gateway.settings.key and gateway.catalog.catalog is None:
        say("there is no ZDR catalogue, so Safety Retention endpoints cannot be excluded")
    if gateway.ledger.problem:
        say(f"the ledger {gateway.ledger.file} cannot be written: {gateway.ledger.problem}")
