"""Desktop notifications. With no desktop, or without the optional library, they do nothing."""

import asyncio
import html
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec

_ANSWER_SECONDS = 3


def is_available() -> bool:
    return find_spec("desktop_notifier") is not None


class Desktop:
    def __init__(self, also: Callable[[str], None] = lambda text: None) -> None:
        """`also` is told whatever is shown."""
        self._also = also
        self._notifier = None
        if is_available():
            from desktop_notifier import DesktopNotifier

            with suppress(OSError):  # a system with no service for them
                self._notifier = DesktopNotifier(app_name="zdrgate", app_icon=None)

    async def tell(
        self,
        title: str,
        text: str,
        pressed: "asyncio.Future[str] | None" = None,
        buttons: Sequence[str] = (),
    ) -> str | None:
        """Show a notification, and return its ID."""
        self._also(f"{title}: {' - '.join(text.splitlines())}")
        if self._notifier is None:
            return None
        from desktop_notifier import Button, Urgency

        loop = asyncio.get_running_loop()

        def button(label: str) -> Button:
            def settle() -> None:
                if pressed and not pressed.done():
                    pressed.set_result(label)

            return Button(label, on_pressed=lambda: loop.call_soon_threadsafe(settle))

        # Linux daemons read the body as markup.
        text = html.escape(text, quote=False) if sys.platform == "linux" else text
        urgency = Urgency.Critical if buttons else Urgency.Normal  # a critical one stays up
        with suppress(Exception):
            sent = self._notifier.send(title, text, urgency, buttons=[button(b) for b in buttons])
            return await asyncio.wait_for(sent, _ANSWER_SECONDS)
        return None

    @asynccontextmanager
    async def offer(
        self, title: str, text: str, buttons: Sequence[str]
    ) -> AsyncIterator["asyncio.Future[str]"]:
        """Show buttons for the length of the block. The future gives the one that is pressed."""
        pressed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        shown = await self.tell(title, text, pressed, buttons)
        try:
            yield pressed
        finally:
            if shown and self._notifier:
                with suppress(Exception):
                    await asyncio.wait_for(self._notifier.clear(shown), _ANSWER_SECONDS)
