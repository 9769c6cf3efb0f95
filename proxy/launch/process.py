"""OpenCode as a child that keeps the terminal, gets the signals and leaves nothing behind."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

IDLE_EXIT_CODE = 124  # as timeout(1)
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.05
_SIGNALS = [
    getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, n)
]


class Child:
    def __init__(
        self, command: Sequence[str | Path], env: Mapping[str, str], *, interactive: bool
    ) -> None:
        # A full-screen program must stay in the terminal's foreground group to be told of resizes.
        self._own_group = not interactive and sys.platform != "win32"
        self._process = subprocess.Popen(command, env=env, start_new_session=self._own_group)
        self._doomed: list[psutil.Process] = []
        self._kill_at: float | None = None

    async def wait(self, is_idle: Callable[[], bool]) -> int:
        """The exit code, as a shell would give it."""
        previous = {number: signal.signal(number, self._pass_on) for number in _SIGNALS}
        timed_out = False
        try:
            while (code := self._process.poll()) is None:
                if self._kill_at is None and is_idle():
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
        return IDLE_EXIT_CODE if timed_out else code if code >= 0 else 128 - code

    def _pass_on(self, number: int, frame: object) -> None:
        # A child that shares our terminal has had its Ctrl-C already, and decides what it means.
        if number != signal.SIGINT or self._own_group:
            self._end(number)

    def _end(self, number: int) -> None:
        self._note_descendants()
        self._kill_at = self._kill_at or time.monotonic() + _GRACE_SECONDS
        self._signal(number)

    def _note_descendants(self) -> None:
        """Each of the agent's commands has a group of its own, and orphans cannot be traced."""
        if self._process.poll() is None:
            with suppress(psutil.Error):
                self._doomed += psutil.Process(self._process.pid).children(recursive=True)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._own_group:
                os.killpg(self._process.pid, number)
            else:
                self._process.send_signal(number)

    def _kill(self) -> None:
        self._note_descendants()
        self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        for process in self._doomed:
            with suppress(psutil.Error):
                process.kill()
