"""The `run` and `doctor` commands."""

import asyncio
import logging
import signal
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import orjson

from proxy import settings as reader
from proxy.conversation import Json
from proxy.launch.doctor import Diagnosis, diagnose
from proxy.launch.opencode.arguments import Arguments
from proxy.launch.opencode.findings import Finding
from proxy.launch.run import Companion, Options, run
from proxy.launch.summary import Summary
from proxy.launch.summary_file import SummaryFile
from proxy.project import project_name
from proxy.reasons import UserError, counted, printable, say
from proxy.records import log as logs
from proxy.server import service
from proxy.server.capture import Capture
from proxy.server.departures import SentContent
from proxy.settings import Settings
from proxy.upstream import gateway

_LOG_BYTES = 2**20
_EXPOSED = ("write", "read", "ports", "secret_variables")


def launch(summary: Path | None, *given: Any, **options: Any) -> int:
    """A run that could not start has a summary too."""
    file = summary and SummaryFile(summary)
    facts = Summary("").as_json(1, timed_out=False) | SentContent().as_json()
    try:
        facts = _launch(*given, **options)
    except UserError as error:
        facts |= {"exit_code": 2, "error": str(error)}
        raise
    except KeyboardInterrupt:
        facts |= {"exit_code": 130}
        raise
    finally:
        if file:
            file.write(facts)
    return int(facts["exit_code"])


def _launch(
    file: Path | None,
    words: list[str],
    own_words: list[str],
    *,
    review: bool,
    use_egress: bool,
    idle_seconds: float | None,
    budget_usd: float | None,
    capture_into: Path | None,
    **flags: Any,
) -> Json:
    arguments = Arguments(words)
    folder = arguments.folder(Path.cwd())
    load = partial(reader.load_for_a_run, file, folder, **flags)
    as_a_member = gateway.joining(settings := load())
    settings, read_settings = as_a_member(settings), lambda: as_a_member(load())
    _log_to_a_file(settings, project_name(folder))
    companion: Companion | None = None
    if review:
        from proxy.review.companion import Review

        companion = Review()
    # Until OpenCode has started, SIGTERM unwinds as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    capture = Capture(capture_into) if capture_into else None
    options = Options(
        read_settings, use_egress, idle_seconds, companion, own_words, budget_usd, capture
    )
    try:
        return service.run(run(settings, arguments, options))
    finally:
        if capture and (problem := capture.close()):
            say(problem)


def _log_to_a_file(settings: Settings, project: str) -> None:
    """The terminal is OpenCode's."""
    handler: logging.Handler = logging.NullHandler()
    with suppress(OSError):
        settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.state_dir / "run.log").touch(mode=0o600)
        handler = RotatingFileHandler(settings.state_dir / "run.log", "a", _LOG_BYTES, 1, "utf-8")
    as_json = settings.config.server.log_format == "json"
    logs.configure(handler, as_json=as_json, project=printable(project, 64))


def doctor(file: Path | None, as_run: bool, url: str | None, as_json: bool) -> int:
    logs.configure(logging.NullHandler(), as_json=False)
    settings = (
        gateway.joined(reader.load_for_a_run(file, Path.cwd())) if as_run else reader.load(file)
    )
    diagnosis = asyncio.run(diagnose(settings, Path.cwd(), as_run=as_run, url=url))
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


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        print(f"\n{finding.level.upper():5}  {printable(finding.message, 1000)}")
        print(f"       Fix: {printable(finding.fix, 1000)}")


def _print(diagnosis: Diagnosis, as_run: bool) -> None:
    facts = diagnosis.facts
    age = facts["catalog_age_seconds"]
    print(
        f"zdrgate {facts['zdrgate']}, OpenCode {printable(facts['opencode'], 40)}\n"
        f"config: {facts['config'] or 'defaults'}; key: {'found' if facts['key'] else 'none'};"
        f" catalogue: {'none' if age is None else f'{age / 60:.0f} min old'}"
    )
    if facts["gateway"]:
        print(f"gateway: {facts['gateway']}")
    print(f"sandbox: {printable(_sandbox(facts['sandbox']), 4000)}")
    for note in facts["sandbox"].get("notes", ()):
        print(f"         {printable(note, 1000)}")
    closed = [each for each in diagnosis.findings if each.closed_by_run and not as_run]
    left = [each for each in diagnosis.findings if each not in closed]
    if not as_run:
        print(
            "\nStill wrong under `zdrgate run`:" if left else "\nAll is well under `zdrgate run`."
        )
    _print_findings(left)
    if closed:
        print("\nOnly if you start `opencode` without it, since zdrgate run closes these:")
        _print_findings(closed)
    leaks = sum(finding.level == "leak" for finding in diagnosis.findings)
    judged = "`zdrgate run`" if as_run else "a plain `opencode`"
    print(f"\n{counted(leaks, 'leak') if leaks else 'No leaks'} in {judged}.")
    if as_run:
        print("To judge an OpenCode that you start without it: zdrgate doctor --plain")
