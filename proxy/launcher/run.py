"""`zdrgate run`: a proxy for the life of one OpenCode."""

import asyncio
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import SecretStr

from proxy import Env, Json, service
from proxy.auto_approve import Review
from proxy.checkpoints.keeper import Checkpoints
from proxy.clients import Run
from proxy.config import READ_ONLY
from proxy.git import project_name, project_root
from proxy.launcher import lock
from proxy.launcher.lock import FolderCheck
from proxy.launcher.notices import Notices, Summary, closed_folders, first_run_hint, start_line
from proxy.opencode import resuming
from proxy.opencode.arguments import Arguments
from proxy.opencode.findings import TELEMETRY_VARIABLE
from proxy.opencode.major_version import Launch
from proxy.opencode.models import LastModel, candidates, last_model_file
from proxy.opencode.process import Child, ending_with_us
from proxy.opencode_places import stored_key
from proxy.reasons import UserError, listed, printable, say
from proxy.routing.route import OPENROUTER
from proxy.secrets import nearby
from proxy.server.capture import Capture
from proxy.server.control import Control
from proxy.settings import Settings, environment

_TURNED_OFF = {
    "pure": "--pure turns off OpenCode's plugins",
    "auto": "--auto turns off OpenCode's permission prompts",
}
_NO_KEY = "there is no OpenRouter key; set OPENROUTER_API_KEY, or run: opencode auth login"
_NOT_WITHOUT_US = "a plain `opencode` would send this whole session again, with no ZDR. To go on:"


@dataclass(frozen=True)
class RunFlags:
    config: Path | None = None
    profile: str | None = None
    sandbox: bool | None = None
    local_only: bool = False
    gateway: str | None = None
    review: bool = False
    no_egress: bool = False
    budget: float | None = None
    # These are for this run alone, and not for one that resumes it.
    idle_timeout: float | None = None
    max_time: float | None = None
    summary: Path | None = None
    capture: Path | None = None

    def to_resume(self) -> list[str]:
        kept = replace(self, config=self.config and self.config.absolute())
        given = asdict(replace(kept, idle_timeout=None, max_time=None, summary=None, capture=None))
        given["no_sandbox"] = self.sandbox is False
        flags = {f"--{name.replace('_', '-')}": value for name, value in given.items() if value}
        return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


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


@dataclass
class Launcher:
    flags: RunFlags
    arguments: Arguments
    read_settings: Callable[[], Settings]  # at each reload
    capture: Capture | None

    def _check(self, settings: Settings) -> None:
        config, no_egress = settings.config, self.flags.no_egress
        read_only = config.tools.profile == READ_ONLY
        self.arguments.check(Path.cwd() if read_only else None)
        if read_only and (self.review or no_egress):
            raise UserError("the read-only profile allows neither --review nor --no-egress")
        if config.sandbox.enabled and no_egress:
            raise UserError("the sandbox has no network but the egress proxy, so drop --no-egress")
        if config.privacy.local_only and not settings.routes:
            causes = [*settings.route_warnings(), "local-only mode needs a server of your own"]
            raise UserError(f"{'; '.join(causes)}; add one under [routes]")

    async def run(self, settings: Settings) -> Json:
        """What `--summary` writes, with the exit code."""
        self.review = Review() if self.flags.review else None
        self._began, self._timed_out = time.monotonic(), ""
        self._check(settings)
        env = environment()
        async with AsyncExitStack() as cleanup:
            # OpenCode's processes end before the proxy that they use.
            outlasting = await cleanup.enter_async_context(AsyncExitStack())
            folder = self.arguments.folder(Path.cwd())
            opencode = await lock.program(settings, folder, env, outlasting)
            if not opencode.sandbox:  # which sees to that itself
                outlasting.enter_context(ending_with_us(env))
            self.major = await lock.identify(opencode, env, cleanup)
            self.major.check(self.arguments)
            await resuming.prepare(self.major, self.arguments, env, settings.state_dir)
            if self.review:
                self.arguments = self.review.prepare(self.major, self.arguments, env)
            await self._start_the_proxy(settings, dict(env), outlasting)
            with _progress("checking OpenCode's config"):
                launch = await self._lock(env)
            await self._say_what_holds(launch)
            code = await self._attend(launch, cleanup)
        losses = self.checkpoints.losses if self.checkpoints else []
        if self._timed_out:
            say(f"ended the run after {self._timed_out}")
        say((summary := self.summary).line(self.left))
        if losses:
            say(f"lost: {listed(losses, 20)}; `zdrgate restore` brings that back")
        if self.arguments.is_full_screen and summary.session:
            say(_NOT_WITHOUT_US)
            words = [*self.flags.to_resume(), "--", *self.arguments.operands, "-s", summary.session]
            print(f"  zdrgate run {printable(shlex.join(words), 2000)}", file=sys.stderr)
        ending = summary.as_json(code, timed_out=bool(self._timed_out))
        return ending | self.left.as_json() | {"lost": losses}

    async def _start_the_proxy(self, settings: Settings, env: Env, cleanup: AsyncExitStack) -> None:
        opencode, logins = self.major.opencode, self.major.logins(env)
        token = secrets.token_urlsafe(24)
        folder, bridge = opencode.folder, opencode.sandbox and opencode.sandbox.bridge

        def for_this_run(general: Settings) -> Settings:
            own = for_one_run(general, logins, token)
            if not (own.key or own.config.routes or own.offer):
                raise UserError(_NO_KEY)
            return replace(own, nearby_secrets=nearby.in_variables(own.config.secrets, env))

        root = project_root(folder)
        name, budget = project_name(folder), self.flags.budget
        self.declared = Run(self.major.client, name, folder, budget, root)
        preparing = service.prepare(for_this_run(settings), self.declared)
        proxy = self.proxy = await cleanup.enter_async_context(preparing)

        async def read_what_left() -> None:
            self.left = await proxy.sent_log.of_the_run()

        cleanup.push_async_callback(read_what_left)
        control = Control(proxy, lambda: for_this_run(self.read_settings()), folder)
        self.summary, self.notices = Summary(self.declared.session), Notices(proxy)
        self.last_model = last_model_file(settings.state_dir, settings.config)
        self.folders = FolderCheck(self.major, proxy)
        addons = [control, self.summary, self.notices, self.folders, LastModel(self.last_model)]
        is_kept = settings.config.checkpoints.enabled and settings.config.tools.profile != READ_ONLY
        self.checkpoints = Checkpoints(settings.state_dir, root.resolve()) if is_kept else None
        addons += filter(None, [self.review, self.capture, self.checkpoints])
        if self.review and self.major.number == 1:
            proxy.rulebook.current = replace(proxy.rulebook.current, needs_prompts=True)
        inside = bridge.connect if bridge else None
        await cleanup.enter_async_context(service.listen(proxy, addons, 1, opencode.ports, inside))
        if bridge:
            bridge.lent.update(each.getsockname()[1] for each in proxy.sockets)
        cleanup.enter_context(control.announced())

    async def _lock(self, env: dict[str, str]) -> Launch:
        proxy, major, arguments = self.proxy, self.major, self.arguments
        egress_url = None if self.flags.no_egress else proxy.egress_url
        spec = await lock.lock_spec(proxy.servers, proxy.url, egress_url)
        proxy.servers.check_one_answers()
        defaults = candidates(self.last_model, spec.router, spec.served)
        spec = replace(spec, model=arguments.value("model"), default_models=defaults)
        header = self.declared.session_header
        spec = replace(spec, reviewed=self.flags.review, session_header=header)
        env = await lock.locked_environment(major, proxy.settings, spec, env)
        self.folders.lock.set_result((spec, env))
        if spec.model and (model := major.picker.mapped(spec.model)) != spec.model:
            arguments = arguments.without("model").with_flags("--model", model)
        launch = await major.verify(spec, env, arguments)
        warning = lock.untested(await major.opencode.version(env))
        launch.notes[:0] = [*filter(None, [warning]), *major.picker.notes]
        return launch

    async def _say_what_holds(self, launch: Launch) -> None:
        proxy, settings = self.proxy, self.proxy.settings
        notes = [*launch.notes, *settings.route_warnings()]
        notes += proxy.servers.warnings(self.major.picker.main)
        notes += [self.capture.announcement] if self.capture else []
        notes += first_run_hint(settings)
        lists = await proxy.workspaces.usual.list_names()
        notes += closed_folders(proxy.workspaces.usual.scan.scope)
        protection = start_line(settings, lists, self.flags.budget)
        for note in (protection, *notes, *self._warnings()):
            say(note)
        toast = [f"{protection[0].upper()}{protection[1:]}.", *(f"Note: {note}." for note in notes)]
        self.notices.say(" ".join(toast), "success")

    def _warnings(self) -> Iterator[str]:
        if off := [text for flag, text in _TURNED_OFF.items() if flag in self.arguments.flags]:
            yield f"{', and '.join(off)}; zdrgate's guards stay on"
        if environment().get(TELEMETRY_VARIABLE):
            yield f"{TELEMETRY_VARIABLE} is unset, or OpenCode would export this run's commands"
        if OPENROUTER in self.proxy.settings.routes and not self.proxy.rulebook.current.catalog:
            yield "there is no ZDR catalogue, so only Vertex's Safety Retention can be avoided"
        if (ledger := self.proxy.recorder.ledger).problem:
            yield f"the ledger {ledger.store} cannot be written: {ledger.problem}"
        if sandbox := self.major.opencode.sandbox:
            store = sandbox.layout.store.folder
            yield f"sandbox: /tmp and the home folder's dot-folders are its own, kept in {store}"
            yield from (f"sandbox: {note}" for note in sandbox.layout.plan.notes)

    async def _attend(self, launch: Launch, cleanup: AsyncExitStack) -> int:
        """Start OpenCode, and wait for its exit code."""
        opencode, has_the_screen = self.major.opencode, self.arguments.is_full_screen

        def tell(note: str) -> None:
            if has_the_screen:  # then it is a toast, and is repeated on exit
                self.notices.say(f"{note[0].upper()}{note[1:]}.", "warning")
                cleanup.callback(say, note)
            else:
                say(note)

        if self.checkpoints:
            toast = partial(self.notices.say, variant="error")
            cleanup.enter_context(self.checkpoints.kept(tell, toast))
        # A full-screen program must stay in the terminal's foreground group to be told of resizes.
        in_front = has_the_screen and sys.stdin.isatty() and not opencode.sandbox
        process = opencode.start(launch.words, launch.env, cwd=Path.cwd(), in_foreground=in_front)
        self.proxy.workspaces.report_to(tell)
        if self.review:
            work = self.review.accompany(self.proxy, launch, opencode.folder, self.notices.say)
            cleanup.push_async_callback(asyncio.wait, [beside := asyncio.create_task(work)])
            cleanup.callback(beside.cancel)
        self.proxy.recorder.last_activity = time.monotonic()
        return await Child(process, in_foreground=in_front).wait(self._is_overdue)

    def _is_overdue(self) -> bool:
        idle, longest = self.flags.idle_timeout, self.flags.max_time
        if idle and self.proxy.recorder.idle_seconds > idle:
            self._timed_out = f"{idle:g} s with no model traffic and no call running"
        elif longest and time.monotonic() - self._began > longest:
            self._timed_out = f"its --max-time of {longest:g} s"
        return bool(self._timed_out)
