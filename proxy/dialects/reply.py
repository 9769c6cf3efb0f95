"""One reply on its way to the client.

Text and reasoning pass at once. Nothing of a tool call passes: calls are held until the reply has
ended well, and then judged together. No byte is forwarded as it came: the client gets what we read,
written afresh, so no parser can find more in it than ours did. Every stream ends in exactly one of
`close`, `cut` and `fail`.
"""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import orjson

from proxy.conversation import Json, Judge, Served, ToolCall, Usage
from proxy.dialects import sse
from proxy.dialects.template import Template
from proxy.reasons import Reason, Refusal

MAX_HELD_BYTES = 16 * 2**20
MAX_PARTS = 1024
_RUN = 256  # events that are tried against a template at once
# What reading JSON of an unexpected shape raises.
SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)

ErrorBody = Callable[[Reason, str], Json]


@dataclass(slots=True)
class HeldCall:
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    source: Json = field(default_factory=dict)  # whatever the dialect needs to write it out again

    def parse(self, *, empty_is_whole: bool) -> Json | None:
        text = "".join(self.fragments)
        if not text.strip():
            return {} if empty_is_whole else None
        try:
            arguments = orjson.loads(text)
            orjson.dumps([[[[[[arguments]]]]]])  # it must still fit inside an event
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            return None
        return arguments if isinstance(arguments, dict) else None


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def tokens(holder: Any, key: str) -> int:
    value = holder.get(key) if isinstance(holder, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**40 else 0


def cost_of(usage: Json) -> float | None:
    charges = [usage.get("cost")]
    if usage.get("is_byok"):  # then `cost` is only OpenRouter's fee
        charges.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = [each for each in charges if isinstance(each, int | float) and 0 <= each < 1e9]
    return math.fsum(known) if known else None


def openai_usage(usage: Json, input_key: str, output_key: str) -> Usage:
    read, written = usage.get(f"{input_key}_details"), usage.get(f"{output_key}_details")
    return Usage(
        input=tokens(usage, input_key),
        output=tokens(usage, output_key),
        cache_read=tokens(read, "cached_tokens"),
        cache_write=tokens(read, "cache_write_tokens"),
        reasoning=tokens(written, "reasoning_tokens"),
        cost=cost_of(usage),
    )


def fresh_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class Reply(ABC):
    def __init__(self, judge: Judge, error_body: ErrorBody) -> None:
        self.served = Served()
        self.text: list[str] = []  # passed on, and not yet drained
        self.reasoning: list[str] = []
        self.ended = False  # the upstream has said its last word
        self.failed = False  # and that was an error
        self._judge = judge
        self.error_body = error_body
        self._parser = sse.Parser()
        self._out: list[bytes] = []
        self._held: list[HeldCall] = []
        self._held_bytes = 0
        self._pings = 0  # events that, like comments, show no progress
        self._template: Template | None = None  # of an event that holds only text

    def feed(self, chunk: bytes) -> bool:
        """Take bytes from the upstream, and say whether they held news. Raises Refusal."""
        template = self._template
        at_rest = self._parser.between_events and not self.ended
        if template and at_rest and (text := template.text_of_frame(chunk)):
            self.text.append(text)
            self._out += (template.before, orjson.dumps(text), template.after)
            return True
        events = self._parser.feed(chunk)
        position = 0
        try:
            while position < len(events) and not self.ended:
                if passed := self._pass_alike(events, position):
                    position += passed
                    continue
                if (data := events[position]) == sse.DONE:
                    self.ended = True
                else:
                    self._event(orjson.loads(data), data)
                position += 1
        except SHAPE_ERRORS:
            raise Refusal(Reason.UPSTREAM_MALFORMED) from None
        pings, self._pings = self._pings, 0
        return len(events) > pings

    def _pass_alike(self, events: list[bytes], start: int) -> int:
        if not self._template:
            return 0
        texts = self._template.texts_of(events[start : start + _RUN])
        if texts:
            self._out += self._template.write(texts)
            self.text += texts
        elif texts is None:
            self._template = None
        return len(texts or ())

    def take(self) -> bytes:
        """What is ready for the client."""
        ready = b"".join(self._out)
        self._out.clear()
        return ready

    def drain(self) -> tuple[str, str]:
        """The text and the reasoning that have passed since this was last asked."""
        text, reasoning = "".join(self.text), "".join(self.reasoning)
        self.text.clear()
        self.reasoning.clear()
        self.served.characters += len(text) + len(reasoning)
        return text, reasoning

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
            body = orjson.loads(raw)
            self._note_served(body)
            if body.get("error"):
                self.failed = True
                return orjson.dumps({"error": body["error"]})
            self._whole(body)
            self.drain()
            return orjson.dumps(body)
        except SHAPE_ERRORS:
            raise Refusal(Reason.UPSTREAM_MALFORMED) from None

    def note_unstreamed(self, raw: bytes) -> None:
        """JSON came in place of a stream. Pass on its error, or else raise Refusal."""
        try:
            body = orjson.loads(raw)
            self._note_served(body)  # it may have been billed
            if not body.get("error"):
                raise ValueError
            self._upstream_error({"type": "error", "error": body["error"]})
        except SHAPE_ERRORS:
            raise Refusal(Reason.UPSTREAM_MALFORMED) from None

    def _send(self, event: Json) -> None:
        self._out += (b"data: ", orjson.dumps(event), b"\n\n")

    def _send_done(self) -> None:
        self._out.append(b"data: [DONE]\n\n")

    def _hold(self, call: HeldCall) -> HeldCall:
        self._held.append(call)
        self._check_parts(len(self._held))
        return call

    def _check_parts(self, count: int) -> None:
        if count > MAX_PARTS:
            raise Refusal(Reason.REPLY_TOO_LARGE, limit="1,024 tool calls or other parts")

    def _count_held(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > MAX_HELD_BYTES:
            raise Refusal(Reason.REPLY_TOO_LARGE, limit="16 MiB of tool calls")

    def _add_arguments(self, call: HeldCall, arguments: Any) -> None:
        if arguments in (None, "", {}):
            return
        text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
        call.fragments.append(text)
        self.served.characters += len(text)
        self._count_held(len(text) + 8)

    def _verdicts(self, *, finished: bool) -> Iterable[tuple[HeldCall, ToolCall | str]]:
        """Judge the held calls. In a reply that was cut short, no arguments is not `{}`."""
        if not self._held:
            return []
        ids: set[str] = set()
        for call in self._held:
            if not call.id or call.id in ids:
                call.id = fresh_id("call")
            ids.add(call.id)
        calls = [ToolCall(c.id, c.name, c.parse(empty_is_whole=finished)) for c in self._held]
        return list(zip(self._held, self._judge(calls), strict=True))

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
            served.plugins |= {
                text_of(stage.get("name"))
                for stage in _entries(metadata, "pipeline")
                if stage.get("type") in ("plugin", "server_tools")
            }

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


def _entries(holder: Any, key: str) -> list[Json]:
    """Router metadata is experimental: a surprise in it must not cost the reply."""
    entries = holder.get(key) if isinstance(holder, dict) else None
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []
