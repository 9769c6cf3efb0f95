"""`zdrgate run`: a proxy for the life of one OpenCode."""

import asyncio
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from pydantic import SecretStr

from proxy.config import READ_ONLY
from proxy.conversation import Json
from proxy.launch import folders, nearby_secrets
from proxy.launch.arguments import Arguments
from proxy.launch.default_model import LastModel, candidates
from proxy.launch.edition import Edition, Launch
from proxy.launch.lock import identify, locked_environment, program, terms_of, untested
from proxy.launch.notices import Notices
from proxy.launch.opencode import Program
from proxy.launch.places import stored_key
from proxy.launch.process import IDLE_EXIT_CODE, Child, ending_with_us
from proxy.launch.sandbox import Sandbox
from proxy.launch.summary import Summary
from proxy.reasons import UserError, printable
from proxy.records.recorder import Recorder
from proxy.server.control import Control
from proxy.server.service import RunningProxy, serve
from proxy.settings import Settings, environment

_TURNED_OFF = {
    "pure": "--pure turns off OpenCode's plugins",
    "auto": "--auto turns off OpenCode's permission prompts",
}


class Companion(Protocol):
    """Something that works beside OpenCode for as long as it runs."""

    def prepare(self, edition: Edition, arguments: Arguments, env: dict[str, str]) -> Arguments: ...

    async def accompany(
        self, proxy: RunningProxy, launch: Launch, folder: Path, toast: Callable[[str], None]
    ) -> None: ...


@dataclass(frozen=True)
class Options:
    read_settings: Callable[[], Settings]  # at the start, and again at each reload
    use_egress: bool
    idle_seconds: float | None
    companion: Companion | None
    own_words: list[str]  # zdrgate's options, as they were typed


def say(text: str) -> None:
    print(f"zdrgate: {printable(text, 2000)}", file=sys.stderr, flush=True)


@contextmanager
def _progress(text: str) -> Iterator[None]:
    """In a terminal, a line that is there only while we wait."""
    shown, erased = (f"zdrgate: {text}...", "\r\x1b[K") if sys.stderr.isatty() else ("", "")
    print(shown, end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print(erased, end="", file=sys.stderr, flush=True)


def for_one_run(settings: Settings, logins: dict[str, Json], token: str) -> Settings:
    """Loopback, a one-time token, and the key from OpenCode's login if there is no other."""
    config, key = settings.config, settings.key or stored_key(logins)
    server = config.server.model_copy(update={"host": "127.0.0.1", "token": SecretStr(token)})
    local_only = config.privacy.local_only or bool(config.routes and not key)
    privacy = config.privacy.model_copy(update={"local_only": local_only})
    config = config.model_copy(update={"server": server, "privacy": privacy})
    return replace(settings, config=config, key=key)


def _check(settings: Settings, arguments: Arguments, options: Options) -> None:
    config = settings.config
    read_only = config.tools.profile == READ_ONLY
    arguments.check(Path.cwd() if read_only else None)
    if read_only and (options.companion or not options.use_egress):
        raise UserError("the read-only profile allows neither --review nor --no-egress")
    if config.sandbox.enabled and not options.use_egress:
        raise UserError("the sandbox has no network but the egress proxy, so drop --no-egress")
    if config.privacy.local_only and not config.routes:
        raise UserError("local-only mode needs a server of your own; add one under [routes]")


async def run(settings: Settings, arguments: Arguments, options: Options) -> int:
    _check(settings, arguments, options)
    env, summary, token = environment(), Summary(), secrets.token_urlsafe(24)
    async with AsyncExitStack() as cleanup:
        # OpenCode's processes end before the proxy that they use.
        outlasting = await cleanup.enter_async_context(AsyncExitStack())
        opencode = program(settings, arguments.folder(Path.cwd()), env, outlasting)
        if not opencode.sandbox:  # which sees to that itself
            outlasting.enter_context(ending_with_us(env))
        edition = await identify(opencode, env, cleanup)
        edition.check(arguments)
        if options.companion:
            arguments = options.companion.prepare(edition, arguments, env)
        logins = edition.logins(env)
        settings = for_one_run(settings, logins, token)
        proxy = await _start_proxy(settings, opencode, env, outlasting)
        proxy.recorder.listeners += [summary.add, LastModel(settings.state_dir).note]
        control = Control(
            proxy, lambda: for_one_run(options.read_settings(), logins, token), opencode.folder
        )
        outlasting.enter_context(control.announced())
        with _progress("checking OpenCode's config"):
            launch = await _locked(edition, proxy, env, arguments, options)
        for note in (*launch.notes, *_warnings(proxy, arguments)):
            say(note)
        code = await _attend(opencode, proxy, launch, arguments, options, cleanup)
    if code == IDLE_EXIT_CODE and options.idle_seconds:
        say(f"ended the run after {options.idle_seconds:g} s with no model traffic")
    say(str(summary))
    if arguments.is_full_screen and summary.session:
        say(
            "a plain `opencode` would send this whole session again, with no ZDR. To go on with it:"
        )
        words = [
            "zdrgate",
            "run",
            *options.own_words,
            "--",
            *arguments.operands,
            "-s",
            summary.session,
        ]
        print(f"  {printable(shlex.join(words), 2000)}", file=sys.stderr)
    return code


async def _start_proxy(
    settings: Settings, opencode: Program, env: dict[str, str], cleanup: AsyncExitStack
) -> RunningProxy:
    if not (settings.key or settings.config.routes):
        raise UserError(
            "there is no OpenRouter key; set OPENROUTER_API_KEY, or run: opencode auth login"
        )
    nearby = nearby_secrets.find(settings.config.secrets, env, opencode.folder)
    serving = serve(
        replace(settings, nearby_secrets=nearby),
        or_any_port=True,
        grace_seconds=1,
        project=opencode.folder.name,
    )
    proxy = await cleanup.enter_async_context(serving)
    if opencode.sandbox:
        _confine(proxy, opencode.sandbox, cleanup)
    return proxy


async def _locked(
    edition: Edition,
    proxy: RunningProxy,
    env: dict[str, str],
    arguments: Arguments,
    options: Options,
) -> Launch:
    egress_url = proxy.egress_url if options.use_egress else None
    terms = await terms_of(proxy.servers, proxy.rulebook, proxy.url, egress_url)
    terms = replace(
        terms,
        model=arguments.value("model"),
        default_models=candidates(proxy.settings.state_dir, terms.router, terms.served),
        reviewed=bool(options.companion),
    )
    env = await locked_environment(edition, proxy.settings, terms, env)
    if terms.model and (model := edition.picker.mapped(terms.model)) != terms.model:
        arguments = arguments.without("model").with_flags("--model", model)
    launch = await edition.verify(terms, env, arguments)
    proxy.api.pages[folders.PATH] = folders.Folders(edition, terms, env, proxy.access).check
    if launch.server:  # the agent's browser must not reach it
        proxy.egress.own_ports.add(launch.server.port)
    warning = untested(await edition.opencode.version(env))
    launch.notes[:0] = [*filter(None, [warning]), *edition.picker.notes]
    return launch


async def _attend(
    opencode: Program,
    proxy: RunningProxy,
    launch: Launch,
    arguments: Arguments,
    options: Options,
    cleanup: AsyncExitStack,
) -> int:
    """Start OpenCode, and wait for its exit code."""
    notices = Notices(proxy)
    routes = "your own servers" if proxy.settings.config.privacy.local_only else "ZDR routes"
    notices.say(
        " ".join([f"On: prompts go only to {routes}.", *(f"Note: {n}." for n in launch.notes)]),
        "success",
    )
    # A full-screen program must stay in the terminal's foreground group to be told of resizes.
    in_foreground = arguments.is_full_screen and sys.stdin.isatty() and not opencode.sandbox
    process = opencode.start(launch.words, launch.env, cwd=Path.cwd(), in_foreground=in_foreground)
    if companion := options.companion:
        beside = asyncio.create_task(
            companion.accompany(proxy, launch, opencode.folder, notices.say)
        )
        cleanup.push_async_callback(asyncio.wait, [beside])
        cleanup.callback(beside.cancel)
    child = Child(process, in_foreground=in_foreground)
    return await child.wait(_idleness(proxy.recorder, options.idle_seconds))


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


def _warnings(proxy: RunningProxy, arguments: Arguments) -> Iterator[str]:
    if off := [text for flag, text in _TURNED_OFF.items() if flag in arguments.flags]:
        yield f"{', and '.join(off)}; zdrgate's guards stay on"
    if not (proxy.settings.config.privacy.local_only or proxy.rulebook.current.catalog):
        yield "there is no ZDR catalogue, so only Vertex's Safety Retention can be avoided"
    if (ledger := proxy.recorder.ledger).problem:
        yield f"the ledger {ledger.store} cannot be written: {ledger.problem}"
