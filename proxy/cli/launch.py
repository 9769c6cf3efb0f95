"""The `run` and `doctor` commands."""

import asyncio
import logging
import signal
from contextlib import suppress
from dataclasses import asdict
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import orjson

from proxy import settings as reader
from proxy.config import READ_ONLY
from proxy.conversation import Json
from proxy.launch.arguments import Arguments
from proxy.launch.doctor import Diagnosis, diagnose
from proxy.launch.run import Companion, run
from proxy.reasons import counted, printable
from proxy.records import log as logs
from proxy.server import service
from proxy.settings import Settings

_LOG_BYTES = 2**20
_EXPOSED = ("write", "read", "ports", "secret_variables")


def _for_a_run(file: Path | None, profile: str | None, sandbox: bool | None) -> Settings:
    flags: dict[str, Any] = {"tools": {"profile": profile}, "sandbox": {"enabled": sandbox}}
    config = reader.load(file, **flags).config
    if config.tools.profile == READ_ONLY or config.tools.workspace is None:
        flags["tools"]["workspace"] = str(Path.cwd())
    if config.sandbox.enabled:
        flags["egress"] = {"model_providers": "deny"}
    return reader.load(file, **flags)


def launch(
    file: Path | None,
    words: list[str],
    profile: str | None,
    sandbox: bool | None,
    review: bool,
    use_egress: bool,
    idle_seconds: float | None,
) -> int:
    settings = _for_a_run(file, profile, sandbox)
    # The terminal is OpenCode's, so the log goes to a file.
    handler: logging.Handler = logging.NullHandler()
    with suppress(OSError):
        settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.state_dir / "run.log").touch(mode=0o600)
        handler = RotatingFileHandler(settings.state_dir / "run.log", "a", _LOG_BYTES, 1, "utf-8")
    logs.configure(handler, as_json=settings.config.server.log_format == "json")
    companion: Companion | None = None
    if review:
        from proxy.review.companion import Review

        companion = Review()
    # Until OpenCode has started, SIGTERM unwinds as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    return service.run(
        run(
            settings,
            Arguments(words),
            use_egress=use_egress,
            idle_seconds=idle_seconds,
            companion=companion,
        )
    )


def doctor(file: Path | None, as_run: bool, url: str | None, as_json: bool) -> int:
    logs.configure(logging.NullHandler(), as_json=False)
    diagnosis = asyncio.run(diagnose(reader.load(file), Path.cwd(), as_run=as_run, url=url))
    if as_json:
        print(orjson.dumps(asdict(diagnosis), option=orjson.OPT_INDENT_2).decode())
    else:
        _print(diagnosis, as_run)
    return int(any(finding.level == "leak" for finding in diagnosis.findings))


def _sandbox(facts: Json) -> str:
    if facts["problem"]:
        return f"would not work: {facts['problem']}"
    shown = (f"{name}: {', '.join(map(str, facts[name])) or 'none'}" for name in _EXPOSED)
    return f"{'on' if facts['enabled'] else 'off, and would work'}; {'; '.join(shown)}"


def _print(diagnosis: Diagnosis, as_run: bool) -> None:
    facts = diagnosis.facts
    age = facts["catalog_age_seconds"]
    print(
        f"zdrgate {facts['zdrgate']}, OpenCode {printable(facts['opencode'], 40)}\n"
        f"config: {facts['config'] or 'defaults'}; key: {'found' if facts['key'] else 'none'};"
        f" catalogue: {'none' if age is None else f'{age / 60:.0f} min old'}"
    )
    print(f"sandbox: {printable(_sandbox(facts['sandbox']), 4000)}")
    for finding in diagnosis.findings:
        closed = "  [zdrgate run closes this]" if finding.closed_by_run and not as_run else ""
        print(f"\n{finding.level.upper():5}  {printable(finding.message, 1000)}{closed}")
        print(f"       Fix: {printable(finding.fix, 1000)}")
    leaks = sum(finding.level == "leak" for finding in diagnosis.findings)
    judged = "`zdrgate run`" if as_run else "a plain `opencode`"
    print(f"\n{counted(leaks, 'leak') if leaks else 'No leaks'} in {judged}.")
