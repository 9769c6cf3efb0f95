"""Changes the text of a reply on its way out, however a stream has split it.

Reasoning is signed, and calls are the gate's, so neither is touched. No event is changed in place.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from proxy.conversation import Json, TextRewriter

_TEXT_PARTS = ("text", "output_text", "response.output_text.done")
_HOLD_TEXT_PARTS = "response output item part choices message content content_block".split()


class TextRewriting:
    """Each method for a format takes one event, and gives those to send in its place."""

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
