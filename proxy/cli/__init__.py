"""The command line. Each command imports what it needs when it runs, so that all start quickly."""

import gc
import logging
import sys
from contextlib import suppress
from datetime import datetime
from io import TextIOWrapper
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, Literal, cast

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


def option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


ConfigFile = Annotated[Path | None, option("The config file.", "--config", metavar="FILE")]
Profile = Annotated[str | None, option("The tool profile, such as read-only or plan.")]
LocalOnly = Annotated[bool, option("Never contact OpenRouter.", "--local-only")]
GatewayUrl = Annotated[str | None, option("Your team's `zdrgate serve`.", metavar="URL")]
CaptureFolder = Annotated[Path | None, option("Keep each request as it left.", metavar="DIR")]
Day = Annotated[datetime | None, option("Inclusive.", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD")]
AsJson = Annotated[bool, option("Print JSON.", "--json")]
Yes = Annotated[bool, option("Do not ask.", "--yes")]
_VERSION = option("Print the version.", "--version", is_eager=True)
_SANDBOX = option("Confine OpenCode to the project and the proxy (Linux).")
_NO_EGRESS = option("Do not send other traffic through the egress proxy.", "--no-egress")
_IDLE = option("End a run with no model traffic and no call running.", min=0, metavar="SECONDS")
_BUDGET = option("The most that this run may spend.", min=0, metavar="USD")
_SUMMARY = option("Write how it ended and what left, as JSON.", metavar="FILE")
_JUDGED = option("Judge `zdrgate run` (the default), or plain `opencode`.", "--run/--plain")
_PROJECT = option("Only this folder's project, and those below it; may be repeated.", metavar="DIR")
_PROXY_URL = option("Where OpenCode reaches the proxy.", "--gateway", "--url", metavar="URL")


Shell = Literal["bash", "zsh", "fish", "powershell"]
LogFormat = Literal["text", "json"]
ReportFormat = Literal["table", "json", "csv", "html"]
By = Literal["day", "model", "provider", "session", "project", "user", "intervention"]
Printed = Literal["show", "example", "opencode", Shell, "systemd", "launchd"]


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    if version:
        print(f"zdrgate {__version__}")
        raise typer.Exit


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="[-- OPENCODE_ARGUMENTS]")] = None,
    config: ConfigFile = None,
    profile: Profile = None,
    sandbox: Annotated[bool | None, _SANDBOX] = None,
    local_only: LocalOnly = False,
    gateway: GatewayUrl = None,
    review: Annotated[bool, option("Let a model approve routine prompts.", "--review")] = False,
    no_egress: Annotated[bool, _NO_EGRESS] = False,
    idle_timeout: Annotated[float | None, _IDLE] = None,
    max_time: Annotated[
        float | None, option("End it after so long.", min=0, metavar="SECONDS")
    ] = None,
    budget: Annotated[float | None, _BUDGET] = None,
    summary: Annotated[Path | None, _SUMMARY] = None,
    capture: CaptureFolder = None,
) -> None:
    """Start OpenCode, locked to a proxy that lives as long as it does."""
    flags = {name: value for name, value in locals().items() if name not in ("context", "words")}
    _speed_up_the_start()
    from proxy.cli.launch import launch
    from proxy.launcher.run import RunFlags

    ours = [name for each in context.command.params for name in each.opts]
    raise typer.Exit(launch(RunFlags(**flags), words or [], ours))


@app.command()
def setup() -> None:
    """Ask a few questions, and write your shell's start-up file and your config."""
    from proxy.cli.setup import setup

    setup()


@app.command()
def serve(
    config: ConfigFile = None,
    host: Annotated[str | None, option("The address to listen on.")] = None,
    port: Annotated[int | None, option("The API's port; 0 for any.")] = None,
    egress_port: Annotated[int | None, option("The egress proxy's port.")] = None,
    profile: Profile = None,
    local_only: LocalOnly = False,
    log_format: Annotated[LogFormat | None, option("How to write the log.")] = None,
    capture: CaptureFolder = None,
) -> None:
    """Run the proxy until it is stopped."""
    _speed_up_the_start()
    from proxy import settings
    from proxy.cli.serve import serve

    server = {"host": host, "port": port, "log_format": log_format}
    privacy, egress = {"local_only": local_only or None}, {"port": egress_port}
    flags = {"server": server, "tools": {"profile": profile}, "egress": egress, "privacy": privacy}
    serve(lambda: settings.load(config, **cast(Any, flags)), capture)


@app.command()
def status(as_json: AsJson = False) -> None:
    """List the running proxies, with their spend and a link to each one's page."""
    from proxy.cli.manage import status

    status(as_json)


@app.command()
def reload() -> None:
    """Make each running proxy read its settings again. Exits 1 if there is none."""
    from proxy.cli.manage import reload

    raise typer.Exit(reload())


@app.command()
def accept(config: ConfigFile = None) -> None:
    """Accept that this project's lists of private files have shrunk."""
    from proxy import settings
    from proxy.cli.manage import accept

    accept(settings.load(config))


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
    run: Annotated[bool | None, _JUDGED] = None,
    url: Annotated[str | None, option("Where a plain `opencode` reaches the proxy.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check OpenCode's set-up in this folder. Exits 1 on a leak."""
    from proxy.cli.launch import doctor

    raise typer.Exit(doctor(config, not url if run is None else run, url, as_json))


@app.command()
def explain(
    subject: Annotated[str, typer.Argument(metavar="MODEL|URL|PATH|CODE")],
    config: ConfigFile = None,
    gateway: GatewayUrl = None,
) -> None:
    """Explain a reason's code, or the fate of a model, URL, path or request; a refusal exits 1."""
    from proxy import settings
    from proxy.cli.explain import explain

    raise typer.Exit(explain(settings.load_for_a_run(config, Path.cwd(), gateway=gateway), subject))


@app.command()
def report(
    config: ConfigFile = None,
    by: Annotated[By, option("What to group by.")] = "day",
    days: Annotated[int | None, option("How many, counting today; 30.", min=1, max=10_000)] = None,
    since: Day = None,
    until: Day = None,
    project: Annotated[list[Path] | None, _PROJECT] = None,
    file: Annotated[Path | None, option("When this file or folder left.", metavar="PATH")] = None,
    form: Annotated[ReportFormat, option("How to print.", "--format")] = "table",
    gateway: GatewayUrl = None,
    as_json: AsJson = False,
) -> None:
    """Where prompts went, what they cost and what was stopped."""
    gc.disable()  # it makes many rows, and no garbage
    from proxy import settings
    from proxy.cli.report import report, report_on_a_file, selection_of

    loaded, form = settings.load(config, gateway={"url": gateway}), "json" if as_json else form
    period = days or (10_000 if file else 30), since and since.date(), until and until.date()
    selection = selection_of(loaded, *period, project or [])
    report_on_a_file(loaded, selection, file, form) if file else report(loaded, selection, by, form)


@app.command()
def user(name: Annotated[str, typer.Argument(help="The user's name.")]) -> None:
    """Make a token for one member of a team, and print the lines for the config."""
    from proxy.cli.manage import new_user

    new_user(name)


@app.command()
def sandbox(
    action: Annotated[Literal["list", "clear", "accept"], typer.Argument()] = "list",
    everywhere: Annotated[bool, typer.Option("--all", help="Clear every project's.")] = False,
    yes: Yes = False,
    config: ConfigFile = None,
) -> None:
    """List or clear what sandboxes have kept, or accept what one changed in this project."""
    from proxy import settings
    from proxy.cli.manage import sandbox

    sandbox(settings.load(config).state_dir, action, everywhere, yes)


@app.command()
def restore(
    paths: Annotated[list[Path] | None, typer.Argument(help="Any files or folders.")] = None,
    yes: Yes = False,
    config: ConfigFile = None,
) -> None:
    """Bring back what the agent has destroyed in this project. It deletes nothing."""
    from proxy import settings
    from proxy.cli.manage import restore

    raise typer.Exit(restore(settings.load(config).state_dir, paths or [], is_sure=yes))


@app.command()
def forget(folder: Path, yes: Yes = False, config: ConfigFile = None) -> None:
    """Delete all that zdrgate holds for the projects in a folder."""
    from proxy import settings
    from proxy.cli.forget import forget

    forget(settings.load(config), folder, is_sure=yes)


@app.command("config")
def print_config(
    what: Annotated[Printed, typer.Argument()] = "show",
    config: ConfigFile = None,
    gateway: Annotated[str | None, _PROXY_URL] = None,
) -> None:
    """Print the settings, an example, the lines for opencode.json, a shell function or a unit."""
    from proxy.cli.config import print_config

    print_config(what, config, gateway)


def _speed_up_the_start() -> None:
    gc.disable()  # importing makes no garbage; `service.run` turns it on again
    from proxy.secrets.scanner import secrets_in

    # The first search compiles the patterns, which another core can do during the other imports.
    Thread(target=secrets_in, args=["some text"], name="patterns").start()


def _check_the_processor(facts: Path = Path("/proc/cpuinfo")) -> None:
    """Without SSE 4.2, hyperscan and NumPy die of an illegal instruction."""
    with suppress(OSError), facts.open() as lines:
        flags = next((line.split() for line in lines if line.startswith("flags")), [])
        if "sse2" in flags and "sse4_2" not in flags:
            raise UserError(
                "this processor lacks SSE 4.2, which zdrgate needs; give a virtual machine the CPU"
                " type `host` or `x86-64-v2`, and not `qemu64` or `kvm64`"
            )


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # a pipe on Windows would get the legacy code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.getLogger().addHandler(logging.NullHandler())  # until a command that logs says where
    try:
        _check_the_processor()
        # Given none, it would expand variables and globs on Windows, in a prompt too.
        app(sys.argv[1:], prog_name="zdrgate")
    except UserError as error:
        say(str(error))
        sys.exit(2)
