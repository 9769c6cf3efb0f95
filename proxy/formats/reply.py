"""One reply on its way to the client.

Text and reasoning pass at once. Nothing of a tool call passes: calls are held until the reply has
ended well, and then judged together. In a format where order counts, what follows a call waits with
it. No byte is forwarded as it came: the client gets what we read, written afresh, so no parser can
find more in it than ours did. Every stream ends in exactly one of `close`, `cut` and `fail`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from proxy import Json
from proxy.conversation import Channel, Served, Usage
from proxy.formats import sse
from proxy.formats.held import HeldCall, TextRewriting, fresh_id, without_echoes
from proxy.lenient_json import dumps, loads, reader_of, text_of, tokens
from proxy.reasons import Reason, Refusal
from proxy.tool_calls import Judge, ToolCall

MAX_HELD_BYTES = 16 * 2**20
MAX_PARTS = 1024
_PARTS_OF_A_COST = [
    f"upstream_inference_{part}_cost" for part in ("prompt", "completions", "input", "output")
]
GAVE_UP = ("server_timeout", "schema_enforcement_failed")
# What reading JSON of an unexpected shape raises.
SHAPE_ERRORS = (AttributeError, LookupError, RecursionError, TypeError, ValueError)

ErrorBody = Callable[[Reason, str], Json]


def cost_of(usage: Json) -> float | None:
    """None if it does not say, so that the cost is estimated."""
    if not usage.get("is_byok"):
        return _sum_of(usage, "cost")
    # Then `cost` is only OpenRouter's fee, and the provider's charge may come whole or in parts.
    details = usage.get("cost_details") or {}
    providers = _sum_of(details, "upstream_inference_cost") or _sum_of(details, *_PARTS_OF_A_COST)
    return None if providers is None else providers + (_sum_of(usage, "cost") or 0)


def _sum_of(holder: Json, *keys: str) -> float | None:
    amounts = map(holder.get, keys)
    known = [each for each in amounts if isinstance(each, (int, float)) and 0 <= each < 1e9]
    return math.fsum(known) if known else None


def openai_usage(usage: Json, input_key: str, output_key: str) -> Usage:
    read, written = usage.get(f"{input_key}_details"), usage.get(f"{output_key}_details")
    cache = tokens(read, "cached_tokens"), tokens(read, "cache_write_tokens")
    counts = tokens(usage, input_key), tokens(usage, output_key)
    return Usage(*counts, *cache, tokens(written, "reasoning_tokens"), cost_of(usage))


def error_in(holder: Json) -> Json | None:
    """The upstream's own error, wherever it has put it, in the place where clients look."""
    choices = holder.get("choices") or ()
    for place in (holder, holder.get("response") or {}, *choices[:1]):
        if error := place.get("error"):
            kind = place.get("error_type") or holder.get("error_type")
            found = {"error": error if isinstance(error, dict) else {"message": str(error)}}
            return found | ({"error_type": kind} if kind else {})
    return None


def check_not_given_up(stop_reason: object) -> None:
    if stop_reason in GAVE_UP:
        raise Refusal(Reason.UPSTREAM_GAVE_UP, cause=str(stop_reason))


class Reply(ABC):
    _rewritten: Callable[[TextRewriting, Json], Iterator[Json]]

    def __init__(self, judge: Judge, error_body: ErrorBody) -> None:
        self.served = Served()
        self.output_limit = math.inf  # in tokens, as the request set it
        self.text: list[str] = []  # passed on, and not yet drained
        self.reasoning: list[str] = []
        self.arguments: list[str] = []  # held, and likewise
        self.ended = False  # the upstream has said its last word
        self.failed = False  # and that was an error
        self._judge = judge
        self.error_body = error_body
        self._parser = sse.Parser()
        self.unread_bytes = 0  # of an event that has not yet come whole
        self._out = bytearray()
        self._held: list[HeldCall] = []
        self.held_bytes = 0
        self._waiting: list[HeldCall | list[bytes]] = []  # in order: calls, and other parts' events
        self._pings = 0  # events that, like comments, show no progress
        self.rewriting: TextRewriting | None = None

    def feed(self, chunk: bytes) -> bool:
        """Take bytes from the upstream, and say whether they held news. Raises Refusal."""
        events = self._parser.feed(chunk)
        self.unread_bytes = len(self._parser.pending)
        read = reader_of(events)
        try:
            for data in events:
                if not self.ended and data != sse.DONE:
                    self._event(read(data), data)
                elif self.awaits_usage:
                    with suppress(*SHAPE_ERRORS):
                        self._trailing_event(loads(data))
                else:
                    self.ended = True
        except SHAPE_ERRORS:
            raise Refusal(Reason.UPSTREAM_MALFORMED) from None
        pings, self._pings = self._pings, 0
        return len(events) > pings

    @property
    def awaits_usage(self) -> bool:
        """Some servers send it after their last word."""
        return self.ended and not self.failed and self.served.usage is None

    def _trailing_event(self, event: Json) -> None:
        self._note_served(event)

    @property
    def _ended_without_a_reason(self) -> bool:
        """It said that it was done, and not why. With nothing before that, it has failed."""
        has_spoken = self._held or self.served.characters or self.text or self.reasoning
        return self.ended and bool(has_spoken)

    def take(self) -> bytes:
        """What is ready for the client."""
        ready = bytes(self._out)
        self._out.clear()
        return ready

    def drain(self) -> dict[Channel, str]:
        """What has come since this was last asked."""
        news, waiting = {}, (self.text, self.reasoning, self.arguments)
        for channel, pieces in zip(Channel, waiting, strict=True):
            if pieces:
                news[channel] = "".join(pieces)
                pieces.clear()
                if pieces is not self.arguments:  # which were counted as they came
                    self.served.characters += len(news[channel])
        return news

    def close(self) -> None:
        """The upstream is done: release the calls. Raises Refusal if the reply is not whole."""
        if self.failed:
            return
        mark = len(self._out)
        try:
            self._close()
        except SHAPE_ERRORS:
            del self._out[mark:]
            raise Refusal(Reason.UPSTREAM_MALFORMED) from None

    def whole(self, raw: bytes) -> bytes:
        """Gate a reply that was not streamed. Raises Refusal."""
        try:
            body = loads(raw)
            self._note_served(body)
            if error := error_in(body):
                self.failed = True
                return dumps(error)
            self._whole(body)
            self.drain()
            return dumps(self.rewriting.whole(body) if self.rewriting else body)
        except SHAPE_ERRORS:
            raise Refusal(Reason.UPSTREAM_MALFORMED) from None

    def note_unstreamed(self, raw: bytes) -> None:
        """JSON came in place of a stream. Pass on its error, or else raise Refusal."""
        try:
            body = loads(raw)
            self._note_served(body)  # it may have been billed
            if not (error := error_in(body)):
                raise ValueError
            self._upstream_error({"type": "error"} | error)
        except SHAPE_ERRORS:
            raise Refusal(Reason.UPSTREAM_MALFORMED) from None

    def _send(self, event: Json) -> None:
        for each in self._rewritten(self.rewriting, event) if self.rewriting else (event,):
            self._write(each)

    def _write(self, event: Json) -> None:
        self._out += b"data: %b\n\n" % dumps(event)

    def _send_done(self) -> None:
        self._out += b"data: [DONE]\n\n"

    def _hold(self, call: HeldCall) -> HeldCall:
        self._held.append(call)
        self._waiting.append(call)
        self._check_parts(len(self._waiting))
        return call

    def _check_parts(self, count: int) -> None:
        if count > MAX_PARTS:
            raise Refusal(Reason.REPLY_TOO_LARGE, limit="1,024 tool calls or other parts")

    def _count_held(self, size: int) -> None:
        self.held_bytes += size
        if self.held_bytes > MAX_HELD_BYTES:
            limit = "16 MiB of tool calls, or of other parts to keep"
            raise Refusal(Reason.REPLY_TOO_LARGE, limit=limit)

    def _add_arguments(self, call: HeldCall, arguments: Any) -> None:
        if arguments in (None, "", {}):
            return
        text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
        call.fragments.append(text)
        self.arguments.append(text)
        self.served.characters += len(text)
        self._count_held(len(text) + 8)

    def _verdicts(self, *, finished: bool) -> dict[HeldCall, ToolCall | str]:
        """Judge the held calls. In a reply that was cut short, no arguments is not `{}`."""
        if not self._held:
            return {}
        parsed = without_echoes({c: c.parse(empty_is_whole=finished) for c in self._held})
        ids: set[str] = set()
        for call in parsed:
            if not call.id or call.id in ids:
                call.id = fresh_id("call")
            ids.add(call.id)
        calls = [ToolCall(call.id, call.name, arguments) for call, arguments in parsed.items()]
        for last in calls[-1:]:
            last.is_cut_off = last.arguments is None and not finished
        return dict(zip(parsed, self._judge(calls), strict=True))

    def _note_served(self, holder: Json) -> None:
        served = self.served
        if usage := holder.get("usage"):
            served.usage = self._usage(usage)
        served.provider = text_of(holder.get("provider")) or served.provider
        if isinstance(metadata := holder.get("openrouter_metadata"), dict):
            for endpoint in _entries(metadata.get("endpoints"), "available"):
                if endpoint.get("selected"):
                    served.provider = served.provider or text_of(endpoint.get("provider"))
            served.attempted = {text_of(a.get("provider")) for a in _entries(metadata, "attempts")}
            for stage in _entries(metadata, "pipeline"):
                if stage.get("type") in ("plugin", "server_tools"):
                    served.plugins.add(text_of(stage.get("name")))

    @property
    def complete(self) -> bool:
        """Whether the client has all that matters, so that a break now does no harm."""
        return False

    @abstractmethod
    def cut(self, notice: str) -> None:
        """End the stream early but properly, with a last line of text and no calls."""

    @abstractmethod
    def fail(self, reason: Reason, message: str) -> None:
        """End the stream with an error event."""

    @abstractmethod
    def _event(self, event: Json, data: bytes) -> None: ...

    @abstractmethod
    def _upstream_error(self, event: Json) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...

    @abstractmethod
    def _whole(self, body: Json) -> None: ...

    @abstractmethod
    def _usage(self, usage: Json) -> Usage: ...


class OrderedReply(Reply):
    """Signed reasoning must go back in its place, so no part of it may overtake a call."""

    _index_key: str

    def __init__(self, judge: Judge, error_body: ErrorBody) -> None:
        super().__init__(judge, error_body)
        self._calls: dict[int, HeldCall] = {}  # by the upstream's index
        self._late: dict[object, list[bytes]] = {}  # likewise, the events of the parts that wait

    def _hold_part(self, index: int) -> None:
        self._late[index] = []
        self._waiting.append(self._late[index])
        self._check_parts(len(self._waiting))

    def _pass_or_keep(self, event: Json, data: bytes) -> None:
        if (waiting := self._late.get(event.get(self._index_key))) is None:
            return self._pass(event)
        waiting.append(data)
        return self._count_held(len(data))

    def _send_in_order(self, released: dict[HeldCall, Json]) -> None:
        self._close_open_parts()
        for part in self._waiting:
            if isinstance(part, list):
                for event in map(reader_of(part), part):
                    self._pass(event)
                self._close_open_parts()
            elif part in released:
                self._send_part(released[part])

    @abstractmethod
    def _pass(self, event: Json) -> None: ...
    @abstractmethod
    def _send_part(self, part: Json) -> None: ...
    @abstractmethod
    def _close_open_parts(self) -> None: ...


def _entries(holder: Any, key: str) -> list[Json]:
    """Router metadata is experimental: a surprise in it must not cost the reply."""
    entries = holder.get(key) if isinstance(holder, dict) else None
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []
