"""The `run` and `doctor` commands."""

import asyncio
import logging
import math
import re
import shlex
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from difflib import get_close_matches
from functools import partial
from itertools import takewhile
from logging.handlers import RotatingFileHandler
from pathlib import Path

from proxy import Json, service
from proxy import settings as reader
from proxy.files import private_file
from proxy.git import project_name
from proxy.launcher.doctor import Diagnosis, diagnose
from proxy.launcher.notices import Summary, SummaryFile
from proxy.launcher.run import Launcher, RunFlags
from proxy.ledger import log as logs
from proxy.lenient_json import pretty
from proxy.opencode.arguments import Arguments, is_opencodes
from proxy.opencode.findings import Finding
from proxy.reasons import UserError, counted, printable, say
from proxy.server.capture import Capture
from proxy.server.sent_log import SentContent
from proxy.settings import Settings
from proxy.upstream import gateway

_LOG_BYTES = 2**20
_RUN = "`zdrgate run`"
_EXPOSED = ("write", "read", "ports", "secret_variables")


def launch(flags: RunFlags, words: list[str], known_options: list[str]) -> int:
    """A run that could not start has a summary too."""
    _check_options(words, known_options)
    if flags.budget is not None and not math.isfinite(flags.budget):
        raise UserError("--budget must be an amount in dollars")
    file = flags.summary and SummaryFile(flags.summary)
    facts: Json = Summary("").as_json(1, timed_out=False) | SentContent().as_json() | {"lost": []}
    try:
        facts = _launch(flags, Arguments(words))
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


def _check_options(words: list[str], ours: list[str]) -> None:
    """Before `--`, only what is plainly OpenCode's is passed on: `--sandbx` must not be."""
    for word in takewhile("--".__ne__, sys.argv[1:]):
        if word in words and re.match(r"--?[a-z][\w-]*(=|$)", word) and not is_opencodes(word):
            guess = "".join(f"did you mean {o}? " for o in get_close_matches(word, ours, 1, 0.75))
            command = shlex.join(["zdrgate", "run", "--", *words])
            raise UserError(f"no such option: {word}; {guess}if it is OpenCode's: {command}")


def _launch(flags: RunFlags, arguments: Arguments) -> Json:
    folder = arguments.folder(Path.cwd())
    names = "profile", "sandbox", "local_only", "gateway"
    chosen = {name: getattr(flags, name) for name in names}
    load = partial(reader.load_for_a_run, flags.config, folder, **chosen)
    as_a_member = gateway.joining(settings := load())
    _log_to_a_file(settings, project_name(folder))
    # Until OpenCode has started, SIGTERM unwinds as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    capture = Capture(flags.capture) if flags.capture else None
    launching = Launcher(flags, arguments, lambda: as_a_member(load()), capture)
    try:
        return service.run(launching.run(as_a_member(settings)))
    finally:
        if capture and (problem := capture.close()):
            say(problem)


def _log_to_a_file(settings: Settings, project: str) -> None:
    """The terminal is OpenCode's."""
    handler: logging.Handler = logging.NullHandler()
    with suppress(OSError):
        file = private_file(settings.state_dir / "run.log")
        handler = RotatingFileHandler(file, "a", _LOG_BYTES, 1, "utf-8")
    as_json = settings.config.server.log_format == "json"
    logs.configure(handler, as_json=as_json, project=printable(project, 64))


def doctor(file: Path | None, as_run: bool, url: str | None, as_json: bool) -> int:
    settings = reader.load_for_a_run(file, Path.cwd()) if as_run else reader.load(file)
    settings = gateway.joined(settings) if as_run else settings
    diagnosis = asyncio.run(diagnose(settings, Path.cwd(), as_run=as_run, url=url))
    if as_json:
        print(pretty(asdict(diagnosis)))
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
    for name in filter(facts.get, ("gateway", "project")):
        print(f"{name}: {printable(facts[name], 4000)}")
    print(f"sandbox: {printable(_sandbox(facts['sandbox']), 4000)}")
    for note in facts["sandbox"].get("notes", ()):
        print(f"         {printable(note, 1000)}")
    closed = [each for each in diagnosis.findings if each.closed_by_run and not as_run]
    left = [each for each in diagnosis.findings if each not in closed]
    if not as_run:
        print(f"\nStill wrong under {_RUN}:" if left else f"\nAll is well under {_RUN}.")
    _print_findings(left)
    if closed:
        print("\nOnly if you start `opencode` without it, since zdrgate run closes these:")
        _print_findings(closed)
    leaks = sum(finding.level == "leak" for finding in diagnosis.findings)
    judged = "`zdrgate run`" if as_run else "a plain `opencode`"
    print(f"\n{counted(leaks, 'leak') if leaks else 'No leaks'} in {judged}.")
    if as_run:
        print("To judge an OpenCode that you start without it: zdrgate doctor --plain")
