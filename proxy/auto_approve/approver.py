"""Follows OpenCode's permission prompts, and answers the safe ones. It never answers `always`."""

import asyncio
import html
import math
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import aiohttp
from cachetools import LRUCache, TTLCache

from proxy import Json
from proxy.auto_approve.always_ask import AlwaysAskRules
from proxy.auto_approve.opencode_api import OUTSIDE, SHELL, Ask, OpenCodeApi, Replied, ReviewFailed
from proxy.auto_approve.reviewer import RepositoryFacts, Reviewer, Verdict
from proxy.config import Config
from proxy.ledger.log import log
from proxy.reasons import printable

_ANSWER_SECONDS = 3
Buttons = dict[str, Callable[[], object]]  # by label
Pressed = asyncio.Future[str]  # gives a button's label


def has_notifications() -> bool:
    return find_spec("desktop_notifier") is not None


class Desktop:
    """Notifications. With no desktop, or without the optional library, they do nothing."""

    def __init__(self, also: Callable[[str], None] = lambda text: None) -> None:
        """`also` is told whatever is shown."""
        self.also = also
        self._notifier = None
        if has_notifications():
            from desktop_notifier import DesktopNotifier

            with suppress(OSError):  # a system with no service for them
                self._notifier = DesktopNotifier(app_name="zdrgate", app_icon=None)

    async def tell(self, title: str, text: str, buttons: Buttons | None = None) -> str | None:
        """Show a notification, and return its ID."""
        self.also(f"{title}: {' - '.join(text.splitlines())}")
        if self._notifier is None:
            return None
        from desktop_notifier import Button, Urgency

        # Linux daemons read the body as markup.
        text = html.escape(text, quote=False) if sys.platform == "linux" else text
        urgency = Urgency.Critical if buttons else Urgency.Normal  # a critical one stays up
        shown = [Button(label, on_pressed=press) for label, press in (buttons or {}).items()]
        with suppress(Exception):
            sent = self._notifier.send(title, text, urgency, buttons=shown)
            return await asyncio.wait_for(sent, _ANSWER_SECONDS)
        return None

    @asynccontextmanager
    async def offer(self, title: str, text: str, labels: list[str]) -> AsyncIterator[Pressed]:
        """Show buttons for the length of the block."""
        pressed, soon = Pressed(), asyncio.get_running_loop().call_soon_threadsafe

        def press(label: str) -> None:
            if not pressed.done():
                pressed.set_result(label)

        shown = await self.tell(title, text, {each: partial(soon, press, each) for each in labels})
        try:
            yield pressed
        finally:
            if shown and self._notifier:
                with suppress(Exception):
                    await asyncio.wait_for(self._notifier.clear(shown), _ANSWER_SECONDS)


RECONNECT_SECONDS = 0.5
CACHE_SECONDS = 60
_COMPLAINT_SECONDS = 60
_SHOWN_CHARACTERS = 300
_MAX_MESSAGE_CHARACTERS = 100_000  # in all
_MAX_COMMAND_CHARACTERS = 20_000
_MAX_SESSIONS = 64
_MAX_PLACES = 256


@dataclass
class _Open:
    """A prompt that nobody has answered yet."""

    ask: Ask
    task: asyncio.Task[None] | None = None
    root: str = ""
    approved_by_us: bool = False


@dataclass
class Approver:
    _settings: Config
    _api: OpenCodeApi
    _reviewer: Reviewer
    _desktop: Desktop
    _pinned: RepositoryFacts
    _port: int

    def __post_init__(self) -> None:
        self._open: dict[str, _Open] = {}
        # The human's, by root session
        self._decisions: LRUCache[str, deque[Json]] = LRUCache(_MAX_SESSIONS)
        self._safe_places: TTLCache[tuple[str, ...], bool] = TTLCache(_MAX_PLACES, CACHE_SECONDS)
        self._config, self._shut_out, self._complained = self._settings.review, False, -math.inf

    async def follow(self, folder: Path) -> None:
        folders = {str(folder)}
        try:
            while True:
                try:
                    await self._listen(folders)
                except Exception as error:  # such as a server that is not up yet; prompts wait
                    await self._say_if_shut_out(error)
                await asyncio.sleep(RECONNECT_SECONDS)
        finally:
            tasks = [prompt.task for prompt in self._open.values() if prompt.task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, folders: set[str]) -> None:
        async for event in self._api.events():
            if isinstance(event, Ask):
                folders.add(event.directory)
                self.on_ask(event)
            elif isinstance(event, Replied):
                self._replied(*event)
            else:
                await self._catch_up(folders)

    async def _say_if_shut_out(self, error: Exception) -> None:
        refused = isinstance(error, aiohttp.ClientResponseError) and error.status in (401, 403)
        if refused and not self._shut_out:
            self._shut_out = True
            cause = "OpenCode's server refused the password, so no prompt is reviewed"
            log.warning(cause)
            await self._desktop.tell("Review is off", f"{cause}. Answer in OpenCode.")

    async def _catch_up(self, folders: set[str]) -> None:
        pending = {ask.id: ask for folder in folders for ask in await self._api.pending(folder)}
        for gone in self._open.keys() - pending.keys():
            self._replied(gone, None)
        for ask in pending.values():
            self.on_ask(ask)

    def on_ask(self, ask: Ask) -> None:
        if ask.permission in (SHELL, OUTSIDE) and ask.id not in self._open:
            prompt = self._open[ask.id] = _Open(ask)
            prompt.task = asyncio.create_task(self._handle(prompt))

    def _replied(self, ask_id: str, answer: str | None) -> None:
        if not (prompt := self._open.pop(ask_id, None)):
            return
        if prompt.task:
            prompt.task.cancel()
        if answer and not (prompt.approved_by_us and answer == "once"):
            root = prompt.root or prompt.ask.session
            decisions = self._decisions.setdefault(root, deque(maxlen=self._config.decisions))
            subject = prompt.ask.subject[:_SHOWN_CHARACTERS]
            decision = "rejected" if answer == "reject" else "approved"
            decisions.append({"request": subject, "decision": decision})
            self._safe_places.clear()  # the human's word is newer than any cached verdict

    async def _handle(self, prompt: _Open) -> None:
        try:
            verdict = await self._judge(prompt)
            outcome = "safe" if verdict.safe else "risky"
            log.info("review of a %s prompt: %s", prompt.ask.permission, outcome)
            act = self._count_down if verdict.safe else self._leave_to_human
            await act(prompt, verdict.reason)
        except Exception as error:
            cause = str(error) if isinstance(error, ReviewFailed) else type(error).__name__
            log.warning("a prompt could not be reviewed: %s", cause)
            if time.monotonic() - self._complained < _COMPLAINT_SECONDS:
                self._desktop.also(f"Review failed: answer in OpenCode; {cause}.")
            else:
                self._complained = time.monotonic()
                await self._desktop.tell("Review failed", f"Answer in OpenCode: {cause}.")

    async def _judge(self, prompt: _Open) -> Verdict:
        ask = prompt.ask
        root = prompt.root = await self._api.root_session(ask)
        await self._api.complete(ask)
        floor = AlwaysAskRules(ask.directory, self._port)
        request: Json = {"permission": ask.permission, "workspace": ask.directory}
        why = None
        if ask.permission == SHELL or ask.command:
            request |= {"command": ask.command, "workdir": ask.workdir}
            too_long = len(ask.command) > _MAX_COMMAND_CHARACTERS
            why = "it is too long to review" if too_long else None
            why = why or floor.judge_command(ask.command, ask.workdir)
        if ask.permission != SHELL:
            request["paths"] = [*ask.patterns, *filter(None, [ask.file])]
            why = why or floor.judge_paths(request["paths"])
        if why:
            return Verdict(False, f"Always asked: {why}.")

        place = (root, *ask.patterns)
        if ask.permission != SHELL and place in self._safe_places:
            return Verdict(True, "This folder was just found safe.")
        typed, session_model = await self._api.history(ask, root)
        if not (model := self._config.model or self._reviewer.model_of(root, session_model)):
            raise ReviewFailed("the session has no model; set review.model")
        messages = typed[-self._config.messages :]
        if sum(map(len, messages)) > _MAX_MESSAGE_CHARACTERS:  # what is cut may be a prohibition
            return Verdict(False, "Always asked: your messages are too long to review.")
        decisions = list(self._decisions.get(root, ()))
        evidence = {"request": request, "human_messages": messages, "human_decisions": decisions}
        evidence |= await self._pinned.evidence(ask.command, Path(ask.directory, ask.workdir))
        verdict = await self._reviewer.ask(model, root, evidence)
        if verdict.safe and ask.permission != SHELL:
            self._safe_places[place] = True
        return verdict

    async def _count_down(self, prompt: _Open, reason: str) -> None:
        if seconds := self._config.countdown_seconds:
            title = f"Approving in {seconds:g} s"
            text = _shown(prompt.ask, reason)
            async with self._desktop.offer(title, text, ["Cancel"]) as cancelled:
                await asyncio.wait([cancelled], timeout=seconds)
            if cancelled.done():
                self._safe_places.clear()
                return
        prompt.approved_by_us = True
        await self._api.reply(prompt.ask, "once")

    async def _leave_to_human(self, prompt: _Open, reason: str) -> None:
        # Nobody should approve what they were shown only a part of.
        whole = len(prompt.ask.subject) <= _SHOWN_CHARACTERS
        title = "Needs your approval" if whole else "Needs your approval in OpenCode"
        buttons = ["Approve", "Reject"] if whole else ["Reject"]
        async with self._desktop.offer(title, _shown(prompt.ask, reason), buttons) as pressed:
            answer = "once" if await pressed == "Approve" else "reject"
        await self._api.reply(prompt.ask, answer)


def _shown(ask: Ask, reason: str) -> str:
    subject, size = ask.subject.replace("\n", "⏎"), len(ask.subject)
    if size > _SHOWN_CHARACTERS:  # what matters in a long command is as often at its end
        subject = f"{subject[:180]} … {subject[-90:]} ({size:,} characters)"
    return f"{printable(subject, _SHOWN_CHARACTERS)}\n{printable(reason, 200)}"
