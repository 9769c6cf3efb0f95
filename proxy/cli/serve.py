"""The `serve` command."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from proxy import __version__, service
from proxy.files import private_file
from proxy.ledger import log as logs
from proxy.ledger.log import log
from proxy.opencode import fragments
from proxy.opencode_places import all_logins, stored_key
from proxy.reasons import UserError
from proxy.server.capture import Capture
from proxy.server.control import Control
from proxy.settings import KEY_VARIABLE, Settings, environment

TOKEN_PLACEHOLDER = "{env:ZDRGATE_SERVER__TOKEN}"
_NEEDS_TOKEN = "needs-token"


def api_key_for(settings: Settings) -> str:
    """What OpenCode should send. Never the secret itself."""
    if settings.config.has_tokens:
        return TOKEN_PLACEHOLDER
    return "held-by-zdrgate" if settings.key else f"{{env:{KEY_VARIABLE}}}"


def with_stored_key(settings: Settings) -> Settings:
    """People who use OpenCode's desktop app have their key nowhere else."""
    if settings.key or not (key := stored_key(all_logins(environment()))):
        return settings
    return replace(settings, key=key, key_is_borrowed=True)


def serve(read: Callable[[], Settings], capture_into: Path | None) -> None:
    def read_for_serving() -> Settings:
        settings = with_stored_key(read())
        if settings.config.gateway.url:
            raise UserError(
                "gateway.url is set, and only `zdrgate run` works through a gateway; give `serve`"
                " a config without it, or point OpenCode there with `zdrgate config opencode`"
            )
        _note_tokens(settings)
        return settings

    _check_not_opened_by_accident(settings := read_for_serving())
    as_json = settings.config.server.log_format == "json"
    logs.configure(logs.BackgroundStream(sys.stderr), as_json=as_json)
    capture = Capture(capture_into) if capture_into else None
    service.run(_until_stopped(settings, read_for_serving, as_json, capture))


def _note_tokens(settings: Settings) -> None:
    if settings.config.has_tokens:
        with suppress(OSError):  # then the ledger fails too, and says so
            private_file(settings.state_dir / _NEEDS_TOKEN)


def _check_not_opened_by_accident(settings: Settings) -> None:
    """A proxy on loopback may have a TLS front before it, which anyone can reach."""
    mark = settings.state_dir / _NEEDS_TOKEN
    if mark.exists() and not settings.config.has_tokens:
        raise UserError(
            "this proxy has needed a token, and now has neither server.token nor users. Add one;"
            f" or, to serve whoever can reach it, delete {mark}"
        )


async def _until_stopped(
    settings: Settings, read: Callable[[], Settings], as_json: bool, capture: Capture | None
) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(number: int, frame: object) -> None:
        # The first lets open streams finish; a second ends them.
        loop.call_soon_threadsafe(partial(service.hang_up, server) if stop.is_set() else stop.set)

    async with AsyncExitStack() as cleanup:
        running = await cleanup.enter_async_context(service.prepare(settings))
        control = Control(running, read, None)
        if capture:
            cleanup.callback(capture.close)
            log.warning("%s", capture.announcement)
        addons = [control, *filter(None, [capture])]
        server = await cleanup.enter_async_context(service.listen(running, addons))
        cleanup.enter_context(control.announced())
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(control.reload))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        where = f"{running.url}, its egress proxy at {running.egress_url}"
        log.info("zdrgate %s is at %s", __version__, where)
        _log_what_to_know(settings)
        running.workspaces.report_to(log.warning)
        if not as_json:
            _print_snippet(running.url, settings)
        await stop.wait()
        log.info("stopping once open requests finish; signal again to end them now")


def _log_what_to_know(settings: Settings) -> None:
    if (host := settings.config.server.host) in ("0.0.0.0", "::"):
        log.info("it listens on %s, which is every address of this machine", host)
    if settings.key_is_borrowed:
        log.info("using the OpenRouter key in OpenCode's login")
    if not (settings.key or settings.config.privacy.local_only):
        log.warning("%s is not set, so OpenRouter needs the client's key", KEY_VARIABLE)
    for warning in settings.route_warnings():
        log.warning("%s", warning)


def _print_snippet(url: str, settings: Settings) -> None:
    if settings.config.routes:  # whose models take too many lines
        print("\nFor OpenCode, paste what `zdrgate config opencode` prints.\n", flush=True)
        return
    fragment = fragments.for_either(url, api_key_for(settings), {})
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in fragment.items())
    print(f"\nTo point OpenCode here, paste into opencode.json:\n\n{lines}\n", flush=True)
