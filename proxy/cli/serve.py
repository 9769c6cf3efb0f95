"""The `serve` command."""

import asyncio
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

import orjson

from proxy import __version__
from proxy.launch.opencode.places import all_logins, stored_key
from proxy.private.scope import is_absolute
from proxy.records import log as logs
from proxy.records.log import log
from proxy.server import service
from proxy.server.capture import Capture
from proxy.server.control import Control
from proxy.settings import KEY_VARIABLE, Settings, environment

TOKEN_PLACEHOLDER = "{env:ZDRGATE_SERVER__TOKEN}"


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
    settings = with_stored_key(read())
    as_json = settings.config.server.log_format == "json"
    logs.configure(logs.BackgroundStream(sys.stderr), as_json=as_json)
    capture = Capture(capture_into) if capture_into else None
    service.run(_until_stopped(settings, lambda: with_stored_key(read()), as_json, capture))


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
        log.info(
            "zdrgate %s is at %s, its egress proxy at %s",
            __version__,
            running.url,
            running.egress_url,
        )
        _log_what_to_know(settings)
        running.private.start(log.warning)
        for pattern in filterfalse(is_absolute, settings.config.privacy.private_files):
            log.warning("`serve` has no project, so it ignores the private pattern %s", pattern)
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
    options = orjson.dumps({"baseURL": f"{url}/v1", "apiKey": api_key_for(settings)}).decode()
    print(
        "\nTo point OpenCode here, paste into opencode.json:\n\n"
        f'  "provider": {{"openrouter": {{"options": {options}}}}},\n'
        '  "enabled_providers": ["openrouter"]\n\n'
        "That leaves sharing and web search on. `zdrgate config opencode` closes those too.\n",
        flush=True,
    )
