"""The command line. Each command imports what it needs when it runs, so that all start quickly."""

import gc
import math
import re
import shlex
import sys
from datetime import datetime
from difflib import get_close_matches
from enum import StrEnum
from io import TextIOWrapper
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from proxy import __version__
from proxy.reasons import UserError, say

app = typer.Typer(
    help="Keep a coding agent on zero-data-retention routes, off cloud metadata, and out of loops.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can show local variables, prompts among them
    rich_markup_mode=None,
)
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config file.")
]
Profile = Annotated[str | None, typer.Option(help="The tool profile, such as read-only or plan.")]
LocalOnly = Annotated[bool, typer.Option("--local-only", help="Never contact OpenRouter.")]
GatewayUrl = Annotated[
    str | None, typer.Option("--gateway", metavar="URL", help="Your team's `zdrgate serve`.")
]
CaptureFolder = Annotated[
    Path | None, typer.Option("--capture", metavar="DIR", help="Keep each request as it left.")
]
Day = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Inclusive.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class ReportFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


class By(StrEnum):
    DAY = "day"
    MODEL = "model"
    PROVIDER = "provider"
    SESSION = "session"
    PROJECT = "project"
    USER = "user"
    INTERVENTION = "intervention"


class Printed(StrEnum):
    SHOW = "show"
    EXAMPLE = "example"
    OPENCODE = "opencode"
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"
    SYSTEMD = "systemd"
    LAUNCHD = "launchd"


class SandboxAction(StrEnum):
    LIST = "list"
    CLEAR = "clear"
    ACCEPT = "accept"


def _version(asked: bool) -> None:
    if asked:
        print(f"zdrgate {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- OPENCODE_ARGUMENTS]")
    ] = None,
    config: ConfigFile = None,
    profile: Profile = None,
    sandbox: Annotated[
        bool | None, typer.Option(help="Confine OpenCode to the project and the proxy (Linux).")
    ] = None,
    local_only: LocalOnly = False,
    gateway: GatewayUrl = None,
    review: Annotated[
        bool, typer.Option("--review", help="Let a model approve routine prompts.")
    ] = False,
    no_egress: Annotated[
        bool,
        typer.Option("--no-egress", help="Do not send other traffic through the egress proxy."),
    ] = False,
    idle_timeout: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="End a run with no model traffic."),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="The most that this run may spend.")
    ] = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write how it ended and what left, as JSON.")
    ] = None,
    capture: CaptureFolder = None,
) -> None:
    """Start OpenCode, locked to a proxy that lives as long as it does."""
    gc.disable()  # importing makes no garbage; `service.run` turns it on again
    from proxy.cli.launch import launch

    words = arguments or []
    _check_flags(words, [name for each in context.command.params for name in each.opts])
    if budget is not None and not math.isfinite(budget):
        raise UserError("--budget must be an amount in dollars")
    given = {
        "--config": config and config.absolute(),
        "--profile": profile,
        "--sandbox": sandbox,
        "--no-sandbox": sandbox is False,
        "--local-only": local_only,
        "--gateway": gateway,
        "--review": review,
        "--no-egress": no_egress,
        "--budget": budget,
    }
    own_words = [
        flag if value is True else f"{flag}={value}" for flag, value in given.items() if value
    ]
    flags = {"profile": profile, "sandbox": sandbox, "local_only": local_only, "gateway": gateway}
    raise typer.Exit(
        launch(
            summary,
            config,
            words,
            own_words,
            review=review,
            use_egress=not no_egress,
            idle_seconds=idle_timeout,
            budget_usd=budget,
            capture_into=capture,
            **flags,
        )
    )


def _check_flags(words: list[str], ours: list[str]) -> None:
    """Before `--`, only what is plainly OpenCode's is passed on: `--sandbx` must not be."""
    from proxy.launch.opencode.arguments import is_opencodes

    for word in takewhile("--".__ne__, sys.argv[1:]):
        if word in words and re.match(r"--?[a-z][\w-]*(=|$)", word) and not is_opencodes(word):
            guesses = [f"did you mean {each}? " for each in get_close_matches(word, ours, 1, 0.75)]
            command = shlex.join(["zdrgate", "run", "--", *words])
            raise UserError(
                f"no such option: {word}; {''.join(guesses)}if it is OpenCode's: {command}"
            )


@app.command()
def setup() -> None:
    """Ask a few questions, and write your shell's start-up file and your config."""
    from proxy.cli.setup import setup

    setup()


@app.command()
def serve(
    config: ConfigFile = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on.")] = None,
    port: Annotated[int | None, typer.Option(help="The API's port; 0 for any.")] = None,
    egress_port: Annotated[int | None, typer.Option(help="The egress proxy's port.")] = None,
    profile: Profile = None,
    local_only: LocalOnly = False,
    log_format: Annotated[LogFormat | None, typer.Option(help="How to write the log.")] = None,
    capture: CaptureFolder = None,
) -> None:
    """Run the proxy until it is stopped."""
    gc.disable()  # importing makes no garbage; `service.run` turns it on again
    from proxy import settings
    from proxy.cli.serve import serve

    server = {"host": host, "port": port, "log_format": log_format and log_format.value}
    flags: dict[str, Any] = {
        "egress": {"port": egress_port},
        "privacy": {"local_only": local_only or None},
    }
    serve(
        lambda: settings.load(config, server=server, tools={"profile": profile}, **flags), capture
    )


@app.command()
def status(as_json: AsJson = False) -> None:
    """List the running proxies, with their spend and a link to each one's page."""
    from proxy.cli.control import status

    status(as_json)


@app.command()
def reload() -> None:
    """Make each running proxy read its settings again. Exits 1 if there is none."""
    from proxy.cli.control import reload

    raise typer.Exit(reload())


@app.command()
def models(
    word: Annotated[str, typer.Argument(help="Only the names that hold this.")] = "",
    config: ConfigFile = None,
    gateway: GatewayUrl = None,
    as_json: AsJson = False,
) -> None:
    """List the usable models, with price, context, tool support and providers."""
    from proxy import settings
    from proxy.cli.models import models

    models(settings.load_for_a_run(config, Path.cwd(), gateway=gateway), word, as_json)


@app.command()
def doctor(
    config: ConfigFile = None,
    run: Annotated[
        bool | None,
        typer.Option(
            "--run/--plain", help="Judge `zdrgate run` (the default), or plain `opencode`."
        ),
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="Where a plain `opencode` reaches the proxy.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check OpenCode's set-up in this folder. Exits 1 on a leak."""
    from proxy.cli.launch import doctor

    raise typer.Exit(doctor(config, not url if run is None else run, url, as_json))


@app.command()
def explain(
    subject: Annotated[str, typer.Argument(metavar="MODEL|URL|PATH")],
    config: ConfigFile = None,
    gateway: GatewayUrl = None,
) -> None:
    """Say what would happen to a model name, a URL, a path or a request. Exits 1 on a refusal."""
    from proxy import settings
    from proxy.cli.explain import explain

    raise typer.Exit(explain(settings.load_for_a_run(config, Path.cwd(), gateway=gateway), subject))


@app.command()
def report(
    config: ConfigFile = None,
    by: Annotated[By, typer.Option(help="What to group by.")] = By.DAY,
    days: Annotated[
        int, typer.Option(min=1, max=10_000, help="How many days, counting today.")
    ] = 30,
    since: Day = None,
    until: Day = None,
    project: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only the project that this folder is in.")
    ] = None,
    form: Annotated[
        ReportFormat, typer.Option("--format", help="How to print.")
    ] = ReportFormat.TABLE,
    gateway: GatewayUrl = None,
    as_json: AsJson = False,
) -> None:
    """Where prompts went, what they cost and what was stopped."""
    gc.disable()  # it makes many rows, and no garbage
    from proxy import settings
    from proxy.cli.report import report, selection_of

    selection = selection_of(days, since and since.date(), until and until.date(), project)
    loaded = settings.load(config, gateway={"url": gateway})
    report(loaded, selection, by, ReportFormat.JSON if as_json else form)


@app.command()
def user(name: Annotated[str, typer.Argument(help="The user's name.")]) -> None:
    """Make a token for one member of a team, and print the lines for the config."""
    from proxy.cli.user import new_user

    new_user(name)


@app.command()
def sandbox(
    action: Annotated[SandboxAction, typer.Argument()] = SandboxAction.LIST,
    everywhere: Annotated[bool, typer.Option("--all", help="Clear every project's.")] = False,
    config: ConfigFile = None,
) -> None:
    """List or clear what sandboxes have kept, or accept what one changed in this project."""
    from proxy import settings
    from proxy.cli.sandbox import sandbox

    sandbox(settings.load(config).state_dir, action, everywhere)


@app.command("config")
def print_config(
    what: Annotated[Printed, typer.Argument()] = Printed.SHOW,
    config: ConfigFile = None,
    gateway: Annotated[
        str | None,
        typer.Option("--gateway", "--url", metavar="URL", help="Where OpenCode reaches the proxy."),
    ] = None,
) -> None:
    """Print the settings, an example, the lines for opencode.json, a shell function or a unit."""
    from proxy.cli.config import print_config

    print_config(what, config, gateway)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # a pipe on Windows would get the legacy code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        # Given none, it would expand variables and globs on Windows, in a prompt too.
        app(sys.argv[1:], prog_name="zdrgate")
    except UserError as error:
        say(str(error))
        sys.exit(2)
