"""OpenCode as a child that keeps the terminal, gets the signals and leaves nothing behind."""

import asyncio
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from proxy.opencode import reaper

TIMED_OUT = 124  # as timeout(1)
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.05
_SIGNALS = [each for each in signal.Signals if each.name[3:] in ("INT", "TERM", "HUP", "QUIT")]


def _descendants(process: "subprocess.Popen[bytes]") -> list[psutil.Process]:
    """Each of the agent's commands has a group of its own, and orphans cannot be traced."""
    if process.poll() is None:
        with suppress(psutil.Error):
            return psutil.Process(process.pid).children(recursive=True)
    return []


def _kill_all(doomed: list[psutil.Process]) -> None:
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()


async def end(process: "subprocess.Popen[bytes]", ask_to: Callable[[], None]) -> None:
    """Ask a process to end, then see that it and all that it started have."""
    doomed, deadline = _descendants(process), time.monotonic() + _GRACE_SECONDS
    try:
        ask_to()
        while process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS / 5)
    finally:
        _kill_all(doomed + _descendants(process))
        process.kill()
        process.wait()


class Child:
    def __init__(self, process: "subprocess.Popen[bytes]", *, in_foreground: bool) -> None:
        self._process = process
        self._own_group = not in_foreground and sys.platform != "win32"
        self._doomed: list[psutil.Process] = []
        self._kill_at: float | None = None

    async def wait(self, is_overdue: Callable[[], bool]) -> int:
        """The exit code, as a shell would give it."""
        previous = {number: signal.signal(number, self._pass_on) for number in _SIGNALS}
        if self._own_group:  # which the terminal does not tell
            previous[signal.SIGWINCH] = signal.signal(signal.SIGWINCH, lambda n, _: self._signal(n))
        timed_out = False
        try:
            while (code := self._process.poll()) is None:
                if self._kill_at is None and is_overdue():
                    timed_out = True
                    self._end(signal.SIGTERM)
                elif self._kill_at is not None and time.monotonic() > self._kill_at:
                    self._kill()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            if self._kill_at is not None or self._process.poll() is None:
                self._kill()
            for number, handler in previous.items():
                signal.signal(number, handler)
        return TIMED_OUT if timed_out else code if code >= 0 else 128 - code

    def _pass_on(self, number: int, frame: object) -> None:
        # A child that shares our terminal has had its Ctrl-C already, and decides what it means.
        if number != signal.SIGINT or self._own_group:
            self._end(number)

    def _end(self, number: int) -> None:
        self._doomed += _descendants(self._process)
        self._kill_at = self._kill_at or time.monotonic() + _GRACE_SECONDS
        self._signal(number)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._own_group:
                os.killpg(self._process.pid, number)
            else:
                self._process.send_signal(number)

    def _kill(self) -> None:
        self._doomed += _descendants(self._process)
        self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        _kill_all(self._doomed)


@contextmanager
def ending_with_us(env: dict[str, str]) -> Iterator[None]:
    """Whatever is started in this environment ends if we are killed."""
    mark, nothing = secrets.token_hex(8), subprocess.DEVNULL
    command = [sys.executable, "-P", reaper.__file__, mark]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=nothing, stderr=nothing, start_new_session=True
    ) as watcher:
        env[reaper.VARIABLE] = mark
        try:
            yield
        finally:
            watcher.kill()
