"""A route's key that a program gives, such as a cloud's token that lasts an hour."""

import asyncio
import json
import math
import re
import subprocess
import time
from base64 import urlsafe_b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from proxy.programs import program
from proxy.reasons import Reason, Refusal

_WAIT_SECONDS = 60
_EARLY_SECONDS = 60  # so that it does not expire on its way


class KeyCommand:
    def __init__(self, words: Sequence[str], on_new_key: Callable[[str], None]) -> None:
        self._words, self._on_new_key = words, on_new_key
        self._key, self._expires = "", 0.0
        self._fetching: asyncio.Task[str] | None = None

    async def key(self, refused: str | None = None) -> str:
        """`refused` is one that the server did not take. Raises Refusal."""
        if self._key not in ("", refused) and time.time() < self._expires:
            return self._key
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return await asyncio.shield(self._fetching)  # which other requests wait for too

    async def _fetch(self) -> str:
        key = await asyncio.to_thread(self._run)
        # One that is nearly spent is the best that there is, so it is not asked for without end.
        self._expires = max(_expiry_of(key) - _EARLY_SECONDS, time.time() + 5)
        if key != self._key:
            self._on_new_key(key)
        self._key = key
        return key

    def _run(self) -> str:
        """What it prints may have a key in it, so no refusal quotes that."""
        name, *arguments = self._words
        try:
            done = subprocess.run(
                [
                    program(name)
                    if Path(name).name == name
                    else Path.home() / Path(name).expanduser(),
                    *arguments,
                ],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd=Path.home(),  # a project's files must not steer it
                timeout=_WAIT_SECONDS,
            )
        except OSError as error:
            raise _failed(f"{name} cannot be started: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise _failed(f"{name} did not finish within a minute") from None
        if done.returncode:
            raise _failed(f"{name} exited with code {done.returncode}")
        if not re.fullmatch(r"[!-~]+", key := done.stdout.decode("utf-8-sig", "replace").strip()):
            raise _failed(f"{name} must print the key alone, as one word")
        return key


def _failed(problem: str) -> Refusal:
    return Refusal(Reason.KEY_COMMAND_FAILED, problem=problem)


def _expiry_of(key: str) -> float:
    """A JSON web token says. Any other is used until the server refuses it."""
    with suppress(ValueError, LookupError, TypeError):
        return float(json.loads(urlsafe_b64decode(key.split(".")[1] + "=="))["exp"])
    return math.inf
