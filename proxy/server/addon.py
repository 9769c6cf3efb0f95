"""What a command adds to the proxy. Each addon is given to `service.listen`, before any request."""

from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from proxy.core.seal import Sealed
from proxy.reasons import Refusal
from proxy.records.record import Record

Handlers = Mapping[tuple[str, str], Callable[[web.BaseRequest], Awaitable[web.Response]]]


class Addon:
    def handlers(self) -> Handlers:
        """By method and path."""
        return {}

    def on_departure(self, sealed: Sealed) -> None:
        """A request has left."""

    def on_record(self, record: Record) -> None:
        """A request has ended."""

    def on_egress_refusal(self, refusal: Refusal) -> None:
        """The egress proxy has turned a connection away."""
