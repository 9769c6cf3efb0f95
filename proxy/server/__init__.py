"""The HTTP API. `exchange` is the path of a request, and `proxy.service` starts and stops it."""

from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from proxy.ledger import Record
from proxy.reasons import Refusal
from proxy.routing.admission import Admission
from proxy.routing.seal import Sealed

Handlers = Mapping[tuple[str, str], Callable[[web.BaseRequest], Awaitable[web.Response]]]


class Addon:
    """What a command adds to the proxy. Each is given to `service.listen`, before any request."""

    def handlers(self) -> Handlers:
        """By method and path."""
        return {}

    def on_departure(self, sealed: Sealed) -> None:
        """A request has left."""

    async def before_calls(self, admission: Admission) -> None:
        """A reply's calls are about to be released."""

    def on_record(self, record: Record) -> None:
        """A request has ended."""

    def on_egress_refusal(self, refusal: Refusal) -> None:
        """The egress proxy has turned a connection away."""
