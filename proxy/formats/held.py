"""What is held back from a reply: a tool call, and text in which a placeholder may be split."""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from proxy import Json, lenient_json
from proxy.conversation import TextRewriter

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_BLANK = re.compile(r"\s*")
# A field of which we know nothing passes, unless some client might take it for the call itself.
_STEERING = re.compile(
    r"(tool|function|server|mcp|custom|action|provider_?executed).*|_*(proto(type)?|constructor)_*"
    r"|name(space)?|arg(ument)?s|input|param(eter)?s|command|id|index|type",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(slots=True, eq=False)
class HeldCall:
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    source: Json = field(default_factory=dict)  # whatever the dialect needs to write it out again
    follows: "HeldCall | None" = None  # the call that had its place in the stream before it
    # How far `is_closed` has read, so that asking after every fragment costs no more than once
    _read: int = 0
    _depth: int = 0
    _in_string: bool = False
    _escaping: bool = False

    @property
    def is_closed(self) -> bool:
        """Whether the brace that opened its arguments has been closed."""
        unread, self._read = "".join(self.fragments[self._read :]), len(self.fragments)
        for token in _STRUCTURE.findall("\\" * self._escaping + unread):
            self._escaping = token == "\\"
            if token == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += {"{": 1, "}": -1}.get(token, 0)
        return self._depth == 0 and "".join(self.fragments[-1:]).rstrip().endswith("}")

    def parse(self, *, empty_is_whole: bool) -> Json | None:
        text = lenient_json.well_formed("".join(self.fragments))
        if not text.strip():
            return {} if empty_is_whole else None
        try:
            arguments = _the_one_value(text)
            lenient_json.dumps([[[[[[arguments]]]]]])  # it must still fit inside an event
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


def _the_one_value(text: str) -> object:
    """Some servers send the arguments again, or `{}` before or after them. All else is junk."""
    try:
        return lenient_json.loads(text)
    except ValueError:
        decoder, position = json.JSONDecoder(), 0
    said: object = {}
    while (start := _BLANK.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        position = decoder.raw_decode(text, start)[1]
        value = lenient_json.loads(text[start:position])
        if said != {} and isinstance(value, str):  # again, as a string of JSON
            value = lenient_json.loads(value)
        if said != {} and value not in ({}, said):
            raise ValueError
        said = said if value == {} else value
    return said


def without_echoes(calls: dict[HeldCall, Json | None]) -> dict[HeldCall, Json | None]:
    """Leave out what only repeats a call, or announces one that never comes."""
    kept: dict[HeldCall, Json | None] = {}
    by_id: dict[str, HeldCall] = {}
    for call, arguments in calls.items():
        twin = by_id.setdefault(call.id, call) if call.id else call
        is_twin = twin is not call and (twin.name, calls[twin]) == (call.name, arguments)
        if not (is_twin or _is_echo(call, calls)):
            kept[call] = arguments
    return kept


def _is_echo(call: HeldCall, arguments: dict[HeldCall, Json | None]) -> bool:
    if not (call.name or call.fragments):
        return True
    before = call.follows
    if before is None or call.name not in ("", before.name):
        return False
    if call.id and call.name:  # announced in full, so it is a call unless it stays empty
        return not call.fragments and bool(arguments[before])
    return not call.fragments or arguments[call] in ({}, arguments[before])


def harmless_fields(part: Json) -> Json:
    return {k: v for k, v in part.items() if v is not None and not _STEERING.fullmatch(k)}


_TEXT_PARTS = ("text", "output_text", "response.output_text.done")
_HOLD_TEXT_PARTS = "response output item part choices message content content_block".split()


class TextRewriting:
    """Each method for a format takes one event, and gives new ones to send in its place."""

    def __init__(self, new_rewriter: Callable[[], TextRewriter]) -> None:
        self._new_rewriter = new_rewriter
        self._open: dict[object, TextRewriter] = defaultdict(new_rewriter)
        self._latest_delta: Json = {}

    def whole(self, holder: Json) -> Json:
        """With each text in it that is complete rewritten."""
        changes: Json = {}
        for key in holder.keys() & _HOLD_TEXT_PARTS:
            if isinstance(inner := holder[key], dict):
                changes[key] = self.whole(inner)
            elif isinstance(inner, list):
                changes[key] = [self.whole(e) if isinstance(e, dict) else e for e in inner]
        key = "text" if holder.get("type") in _TEXT_PARTS else "content"
        if isinstance(text := holder.get(key), str):
            rewriter = self._new_rewriter()
            changes[key] = rewriter.feed(text) + rewriter.finish()
        return holder | changes

    def of_chat(self, event: Json) -> Iterator[Json]:
        for choice in (event.get("choices") or ())[:1]:
            delta = choice.get("delta") or {}
            is_last = choice.get("finish_reason") or "tool_calls" in delta
            if isinstance(text := delta.get("content") or "", str):
                ready = self._open[0].feed(text) + (self._finish(0) if is_last else "")
                delta = delta | {"content": ready} if ready != text else delta
                event = event | {"choices": [choice | {"delta": delta}]}
        yield event

    def of_messages(self, event: Json) -> Iterator[Json]:
        index, key = event.get("index"), "delta" if "delta" in event else "content_block"
        if event.get(key, {}).get("type") in ("text", "text_delta"):
            ready = self._open[index].feed(event[key].get("text") or "")
            yield event | {key: event[key] | {"text": ready}}
            return
        if event["type"] == "content_block_stop" and (rest := self._finish(index)):
            delta = {"type": "text_delta", "text": rest}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield self.whole(event)

    def of_responses(self, event: Json) -> Iterator[Json]:
        if event["type"] == "response.output_text.delta":
            self._latest_delta[_place_of(event)] = event
            yield event | {"delta": self._open[_place_of(event)].feed(event["delta"])}
            return
        for place, delta in list(self._latest_delta.items()):
            is_of_its_item = event.get("output_index") == delta.get("output_index")
            if "response" in event or (is_of_its_item and event["type"].endswith(".done")):
                del self._latest_delta[place]
                yield from [delta | {"delta": rest}] if (rest := self._finish(place)) else ()
        yield self.whole(event)

    def _finish(self, place: object) -> str:
        return self._open.pop(place).finish() if place in self._open else ""


def _place_of(event: Json) -> str:
    return f"{event.get('output_index')} {event.get('content_index')}"


def in_order(parts: list[Json], inert: tuple[str, ...], judged: dict[HeldCall, Json]) -> list[Json]:
    """A whole reply's parts, with what stands for each call in that call's place."""
    by_source = {id(call.source): part for call, part in judged.items()}
    kept = (part if part["type"] in inert else by_source.get(id(part)) for part in parts)
    return list(filter(None, kept))


def fresh_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
