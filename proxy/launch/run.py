"""`zdrgate run`: a proxy for the life of one OpenCode."""

import asyncio
import secrets
import shlex
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import SecretStr

from proxy.clients.identity import Run
from proxy.config import READ_ONLY
from proxy.conversation import Json
from proxy.core.route import OPENROUTER
from proxy.launch import nearby_secrets, start_line
from proxy.launch.notices import Notices
from proxy.launch.opencode.arguments import Arguments
from proxy.launch.opencode.default_model import LastModel, candidates
from proxy.launch.opencode.findings import TELEMETRY_VARIABLE
from proxy.launch.opencode.folders import FolderCheck
from proxy.launch.opencode.lock import identify, lock_spec, locked_environment, program, untested
from proxy.launch.opencode.lock_spec import LockSpec
from proxy.launch.opencode.major_version import Launch, MajorVersion
from proxy.launch.opencode.places import stored_key
from proxy.launch.opencode.program import Program
from proxy.launch.process import IDLE_EXIT_CODE, Child, ending_with_us
from proxy.launch.sandbox.sessions import check_resuming
from proxy.launch.summary import Summary
from proxy.project import checkouts_around, project_name
from proxy.reasons import UserError, printable, say
from proxy.records.recorder import Recorder
from proxy.server import service
from proxy.server.addon import Addon
from proxy.server.capture import Capture
from proxy.server.control import Control
from proxy.server.service import Proxy
from proxy.settings import Settings, environment

_TURNED_OFF = {
    "pure": "--pure turns off OpenCode's plugins",
    "auto": "--auto turns off OpenCode's permission prompts",
}


class Companion(Addon, ABC):
    """Something that works beside OpenCode for as long as it runs."""

    @abstractmethod
    def prepare(
        self, major: MajorVersion, arguments: Arguments, env: dict[str, str]
    ) -> Arguments: ...

    @abstractmethod
    async def accompany(
        self, proxy: Proxy, launch: Launch, folder: Path, toast: Callable[[str], None]
    ) -> None: ...


@dataclass(frozen=True)
class Options:
    read_settings: Callable[[], Settings]  # at the start, and again at each reload
    use_egress: bool
    idle_seconds: float | None
    companion: Companion | None
    own_words: list[str]  # zdrgate's options, as they were typed
    budget_usd: float | None = None
    capture: Capture | None = None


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
    config = config.model_copy(update={"server": server})
    return replace(settings, config=config, key=key, uses_openrouter=bool(key or not config.routes))


def _check(settings: Settings, arguments: Arguments, options: Options) -> None:
    config = settings.config
    read_only = config.tools.profile == READ_ONLY
    arguments.check(Path.cwd() if read_only else None)
    if read_only and (options.companion or not options.use_egress):
        raise UserError("the read-only profile allows neither --review nor --no-egress")
    if config.sandbox.enabled and not options.use_egress:
        raise UserError("the sandbox has no network but the egress proxy, so drop --no-egress")
    if config.privacy.local_only and not settings.routes:
        causes = [*settings.route_warnings(), "local-only mode needs a server of your own"]
        raise UserError(f"{'; '.join(causes)}; add one under [routes]")


async def run(settings: Settings, arguments: Arguments, options: Options) -> Json:
    """What `--summary` writes, with the exit code."""
    _check(settings, arguments, options)
    env, token = environment(), secrets.token_urlsafe(24)
    async with AsyncExitStack() as cleanup:
        # OpenCode's processes end before the proxy that they use.
        outlasting = await cleanup.enter_async_context(AsyncExitStack())
        opencode = await program(settings, arguments.folder(Path.cwd()), env, outlasting)
        store = opencode.sandbox.layout.store if opencode.sandbox else None
        check_resuming(arguments, opencode.folder, env, settings.state_dir, store)
        if not opencode.sandbox:  # which sees to that itself
            outlasting.enter_context(ending_with_us(env))
        major = await identify(opencode, env, cleanup)
        major.check(arguments)
        if options.companion:
            arguments = options.companion.prepare(major, arguments, env)
        for_this_run = partial(for_one_run, logins=major.logins(env), token=token)
        folder = opencode.folder
        root = next((each.root for each in checkouts_around(folder)), folder)
        declared = Run(major.client, project_name(folder), folder, options.budget_usd, root)
        with_secrets = partial(_with_nearby_secrets, env=dict(env), folder=opencode.folder)
        settings = with_secrets(for_this_run(settings))

        proxy = await outlasting.enter_async_context(service.prepare(settings, declared))
        control = Control(
            proxy, lambda: with_secrets(for_this_run(options.read_settings())), opencode.folder
        )
        summary, notices = Summary(declared.session), Notices(proxy)
        folders = FolderCheck(major, lock := asyncio.get_running_loop().create_future(), proxy)
        addons = [control, summary, notices, folders, LastModel(settings.state_dir)]
        await _listen(
            proxy,
            [*addons, *filter(None, [options.companion, options.capture])],
            opencode,
            outlasting,
        )
        outlasting.enter_context(control.announced())

        with _progress("checking OpenCode's config"):
            spec = await _lock_spec(proxy, declared, arguments, options)
            env = await locked_environment(major, settings, spec, env)
            lock.set_result((spec, env))
            launch = await _verified(major, spec, env, arguments)
        launch.notes += [*settings.route_warnings(), *proxy.servers.warnings(major.picker.main)]
        launch.notes += [options.capture.announcement] if options.capture else []
        launch.notes += start_line.first_run_hint(settings)
        has_lists = await proxy.private.has_lists()
        protection = start_line.protection(settings, has_lists, options.budget_usd)
        warnings = (*_warnings(proxy, arguments), *_of_the_sandbox(opencode))
        for note in (protection, *launch.notes, *warnings):
            say(note)
        notes = (f"Note: {note}." for note in launch.notes)
        notices.say(" ".join([f"{protection[0].upper()}{protection[1:]}.", *notes]), "success")
        code = await _attend(opencode, proxy, launch, arguments, options, notices, cleanup)
    if timed_out := bool(code == IDLE_EXIT_CODE and options.idle_seconds):
        say(f"ended the run after {options.idle_seconds:g} s with no model traffic")
    say(str(summary))
    if arguments.is_full_screen and summary.session:
        _say_how_to_resume(summary.session, arguments, options)
    return summary.as_json(code, timed_out=timed_out) | proxy.departures.in_all().as_json()


def _with_nearby_secrets(settings: Settings, env: dict[str, str], folder: Path) -> Settings:
    if not (settings.key or settings.config.routes or settings.offer):
        raise UserError(
            "there is no OpenRouter key; set OPENROUTER_API_KEY, or run: opencode auth login"
        )
    return replace(
        settings, nearby_secrets=nearby_secrets.find(settings.config.secrets, env, folder)
    )


async def _listen(
    proxy: Proxy, addons: list[Addon], opencode: Program, cleanup: AsyncExitStack
) -> None:
    bridge = opencode.sandbox and opencode.sandbox.bridge
    listening = service.listen(
        proxy,
        addons,
        grace_seconds=1,
        closed_ports=opencode.ports,
        this_machine=bridge.connect if bridge else None,
    )
    await cleanup.enter_async_context(listening)
    if opencode.sandbox:
        opencode.sandbox.bridge.lent.update(each.getsockname()[1] for each in proxy.sockets)


async def _lock_spec(
    proxy: Proxy, declared: Run, arguments: Arguments, options: Options
) -> LockSpec:
    egress_url = proxy.egress_url if options.use_egress else None
    spec = await lock_spec(proxy.servers, proxy.rulebook, proxy.url, egress_url)
    return replace(
        spec,
        model=arguments.value("model"),
        default_models=candidates(proxy.settings.state_dir, spec.router, spec.served),
        reviewed=bool(options.companion),
        session_header=declared.session_header,
    )


async def _verified(
    major: MajorVersion, spec: LockSpec, env: dict[str, str], arguments: Arguments
) -> Launch:
    if spec.model and (model := major.picker.mapped(spec.model)) != spec.model:
        arguments = arguments.without("model").with_flags("--model", model)
    launch = await major.verify(spec, env, arguments)
    warning = untested(await major.opencode.version(env))
    launch.notes[:0] = [*filter(None, [warning]), *major.picker.notes]
    return launch


def _say_how_to_resume(session: str, arguments: Arguments, options: Options) -> None:
    say("a plain `opencode` would send this whole session again, with no ZDR. To go on with it:")
    words = ["zdrgate", "run", *options.own_words, "--", *arguments.operands, "-s", session]
    print(f"  {printable(shlex.join(words), 2000)}", file=sys.stderr)


async def _attend(
    opencode: Program,
    proxy: Proxy,
    launch: Launch,
    arguments: Arguments,
    options: Options,
    notices: Notices,
    cleanup: AsyncExitStack,
) -> int:
    """Start OpenCode, and wait for its exit code."""
    # A full-screen program must stay in the terminal's foreground group to be told of resizes.
    in_foreground = arguments.is_full_screen and sys.stdin.isatty() and not opencode.sandbox
    process = opencode.start(launch.words, launch.env, cwd=Path.cwd(), in_foreground=in_foreground)
    _read_private_files(proxy, notices, cleanup, has_the_screen=arguments.is_full_screen)
    if companion := options.companion:
        beside = asyncio.create_task(
            companion.accompany(proxy, launch, opencode.folder, notices.say)
        )
        cleanup.push_async_callback(asyncio.wait, [beside])
        cleanup.callback(beside.cancel)
    child = Child(process, in_foreground=in_foreground)
    return await child.wait(_idleness(proxy.recorder, options.idle_seconds))


def _read_private_files(
    proxy: Proxy, notices: Notices, cleanup: AsyncExitStack, *, has_the_screen: bool
) -> None:
    """While OpenCode starts. If it has the screen, a note is a toast, and is repeated on exit."""

    def tell(note: str) -> None:
        if has_the_screen:
            notices.say(f"{note[0].upper()}{note[1:]}.", "warning")
            cleanup.callback(say, note)
        else:
            say(note)

    proxy.private.start(tell)


def _of_the_sandbox(opencode: Program) -> list[str]:
    if not opencode.sandbox:
        return []
    layout = opencode.sandbox.layout
    kept = f"/tmp and the home folder's dot-folders are its own, kept in {layout.store.folder}"
    return [f"sandbox: {note}" for note in (kept, *layout.plan.notes)]


def _idleness(recorder: Recorder, seconds: float | None) -> Callable[[], bool]:
    recorder.last_activity = time.monotonic()
    return lambda: bool(seconds and time.monotonic() - recorder.last_activity > seconds)


def _warnings(proxy: Proxy, arguments: Arguments) -> Iterator[str]:
    if off := [text for flag, text in _TURNED_OFF.items() if flag in arguments.flags]:
        yield f"{', and '.join(off)}; zdrgate's guards stay on"
    if environment().get(TELEMETRY_VARIABLE):
        yield f"{TELEMETRY_VARIABLE} is unset for this run, or OpenCode would export its commands"
    if OPENROUTER in proxy.settings.routes and not proxy.rulebook.current.catalog:
        yield "there is no ZDR catalogue, so only Vertex's Safety Retention can be avoided"
    if (ledger := proxy.recorder.ledger).problem:
        yield f"the ledger {ledger.store} cannot be written: {ledger.problem}"
