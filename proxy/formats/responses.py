"""OpenAI responses."""

import re
from collections.abc import Collection
from itertools import islice
from typing import Any

from proxy import Json, word_set
from proxy.conversation import Content, Prompt, Usage
from proxy.formats.base import SAMPLING_FIELDS, Dialect, content, objects
from proxy.formats.held import HeldCall, TextRewriting, fresh_id, in_order
from proxy.formats.reply import ErrorBody, OrderedReply, Reply, error_in, openai_usage
from proxy.lenient_json import dumps, text_of, tokens
from proxy.reasons import Reason, Refusal
from proxy.tool_calls import Judge, Namespaced, ToolCall

_INERT_ITEMS = ("message", "reasoning", "compaction", "context_compaction", "agent_message")
_INERT_INPUT = (*_INERT_ITEMS, "configuration_update", "compaction_trigger")
# The calls that a client runs, other than functions: the fields that hold their arguments.
_BUILT_IN_CALLS = {
    "custom_tool_call": ("input",),
    "local_shell_call": ("action",),
    "shell_call": ("action",),
    "apply_patch_call": ("operation",),
    "computer_call": ("action", "actions"),
}
_CALLS = ("function_call", *_BUILT_IN_CALLS)
_RESULTS = tuple(f"{call}_output" for call in _CALLS)
_BUILT_IN_TOOLS = {name: name for name in ("local_shell", "shell", "apply_patch", "computer")}
_BUILT_IN_TOOLS["computer_use_preview"] = "computer"
_INERT_EVENTS = re.compile(r"response\.(output_text\.|reasoning|content_part\.|refusal\.)")
_AT_THE_LIMIT = "max_output_tokens"
_ENDINGS = ("response.completed", "response.incomplete", "response.done")


def _name_and_arguments(item: Json) -> tuple[Any, Any]:
    kind, name = item["type"], item.get("name")
    if name and item.get("namespace"):
        name = Namespaced(item["namespace"], name)
    if kind == "function_call":
        return name, item.get("arguments")
    arguments = {key: item[key] for key in _BUILT_IN_CALLS[kind] if key in item}
    return name if kind == "custom_tool_call" else kind.removesuffix("_call"), arguments


def _read_message(item: Json, prompt: Prompt) -> None:
    said = content(item, "content", prompt)
    if item["role"] == "user":
        prompt.add_user(said)
    elif item["role"] == "assistant":
        prompt.add_assistant("".join(said.texts))
    elif not prompt.system:
        prompt.system = "".join(said.texts[:1])


class Responses(Dialect):
    path = "/responses"
    history = "input"
    can_store = True
    fields = SAMPLING_FIELDS | word_set("""
        input instructions max_output_tokens text include truncation context_management
        stream_options stop
    """)

    def tool_name(self, tool: Json) -> str | None:
        kind = tool["type"]
        if kind in ("function", "custom"):
            return tool["name"] or ""
        if kind == "shell" and (tool.get("environment") or {}).get("type") != "local":
            return None  # it may be given a hosted container
        return _BUILT_IN_TOOLS.get(kind)

    def is_run_by_the_client(self, tool: Json) -> bool:
        return tool.get("execution") == "client"

    def is_untyped_function(self, tool: Json) -> bool:
        return not tool.get("type") and "name" in tool

    def read_tools(self, tools: list[Json], prompt: Prompt) -> None:
        for tool in tools:
            first = len(prompt.tools)
            if tool.get("type") == "namespace":
                super().read_tools(objects(tool, "tools"), prompt)
                prompt.tools[first:] = [Namespaced(tool["name"], n) for n in prompt.tools[first:]]
            else:
                super().read_tools([tool], prompt)

    def withdraw(self, body: Json, names: Collection[str]) -> None:
        super().withdraw(body, names)
        if isinstance(body["input"], list):
            for item in body["input"]:
                if item.get("type") == "additional_tools":
                    item["tools"] = self.without(item["tools"], names)
            body["input"] = [item for item in body["input"] if item.get("tools") != []]

    def without(self, tools: list[Json], names: Collection[str]) -> list[Json]:
        kept = []
        for tool in tools:
            if tool.get("type") != "namespace":
                kept += super().without([tool], names)
            elif inner := [t for t in objects(tool, "tools") if self._within(tool, t) not in names]:
                kept.append(tool | {"tools": inner})
        return kept

    def _within(self, namespace: Json, tool: Json) -> str:
        return Namespaced(namespace["name"], self.tool_name(tool) or "")

    def is_client_choice(self, kind: str) -> bool:
        return kind in ("function", "custom") or kind in _BUILT_IN_TOOLS

    def read_history(self, body: Json, prompt: Prompt) -> None:
        prompt.system = text_of(body.get("instructions"))
        if isinstance(body.get("input"), str):
            return prompt.add_user(Content(body, "input"))
        for item in objects(body, "input", required=True):
            kind = item.get("type") or ("message" if "role" in item else "item_reference")
            if kind in _CALLS:
                prompt.add_assistant()
                prompt.add_call(item.get("call_id", ""), *_name_and_arguments(item))
            elif kind in _RESULTS:
                if not isinstance(item.get("output"), dict):  # a screenshot is one bare part
                    content(item, "output", prompt)
                prompt.add_result(item.get("call_id", ""), Content(item, "output"))
            elif kind == "message":
                _read_message(item, prompt)
            else:
                self._read_other(kind, item, prompt)
        return None

    def _read_other(self, kind: str, item: Json, prompt: Prompt) -> None:
        if kind == "additional_tools":
            self.read_tools(objects(item, "tools", required=True), prompt)
        elif kind == "item_reference":
            raise Refusal(Reason.STORAGE, feature="the item_reference")
        elif kind not in _INERT_INPUT:
            prompt.server_tools.append(str(kind))

    def instruct(self, body: Json, sentence: str) -> None:
        body["instructions"] = f"{text_of(body.get('instructions'))}\n\n{sentence}".lstrip()

    def required(self, body: Json, *, reports_usage: bool) -> Json:
        return {"store": False}  # the default is true

    def reply(self, judge: Judge) -> Reply:
        return ResponsesReply(judge, self.error)


class ResponsesReply(OrderedReply):
    """Events and items are renumbered as they pass, so that the client sees no gaps."""

    _index_key, _rewritten = "output_index", staticmethod(TextRewriting.of_responses)

    def __init__(self, judge: Judge, error_body: ErrorBody) -> None:
        super().__init__(judge, error_body)
        self._sequence = 0
        self._position: dict[int, int] = {}  # the upstream's output index -> the client's
        self._items: list[Json] = []  # as the client last saw them
        self._index_by_id: dict[str, int] = {}
        self._newest_index = -1
        self._unfinished: set[int] = set()
        self._response: Json = {}
        self._ending: Json | None = None

    def _write(self, event: Json) -> None:
        event["sequence_number"] = self._sequence
        self._sequence += 1
        super()._write(event)

    def _event(self, event: Json, data: bytes) -> None:
        kind = event.get("type") or ""
        if "output_index" not in event and ("item" in event or "item_id" in event):
            data = self._number(event)
        if _INERT_EVENTS.match(kind):
            self._text_event(event, data, self.reasoning if "reasoning" in kind else self.text)
        elif kind.startswith("response.function_call_arguments."):
            self._arguments_event(event)
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._item_event(event, data, done=kind.endswith("done"))
        elif kind in ("error", "response.error", "response.failed") or error_in(event):
            self._upstream_error(event)
        elif kind in _ENDINGS:
            self._ending_event(event, data)
        elif kind in ("response.created", "response.in_progress", "response.queued"):
            self._response = event["response"]
            if self._response.get("output"):
                self._response["output"] = []
            self._send(event)

    def _number(self, event: Json) -> bytes:
        """llama.cpp tells its items apart by their IDs alone, and clients need the indexes."""
        item = event.get("item") or {}
        ids = list(map(text_of, (event.get("item_id"), item.get("id"), item.get("call_id"))))
        known = [self._index_by_id[each] for each in ids if each in self._index_by_id]
        if not known and event["type"] == "response.output_item.added":
            self._newest_index += 1
        event["output_index"] = known[0] if known else max(self._newest_index, 0)
        if item:
            self._check_parts(self._newest_index)
            self._index_by_id |= {each: event["output_index"] for each in ids if each}
        else:
            part = "summary_index" if "summary" in event["type"] else "content_index"
            event |= {} if "arguments" in event["type"] else {part: event.get(part, 0)}
        return dumps(event)

    def _ending_event(self, event: Json, data: bytes) -> None:
        self._note_served(event)
        self._note_served(event["response"])
        if len(_calls_in(event["response"])) > len(self._held):  # some were never streamed
            self._count_held(len(data))
        self._ending, self.ended = event, True

    def _text_event(self, event: Json, data: bytes, channel: list[str]) -> None:
        if isinstance(text := event.get("delta"), str) and text:
            channel.append(text)
        self._pass_or_keep(event, data)

    def _arguments_event(self, event: Json) -> None:
        if call := self._calls.get(event["output_index"]):
            # The event that ends them repeats them whole, and counts if no delta came.
            whole = None if call.fragments else event.get("arguments")
            self._add_arguments(call, event.get("delta") or whole)

    def _pass(self, event: Json) -> None:
        """An event of an item that is no call."""
        index = event.get("output_index")
        if event["type"].startswith("response.output_item."):
            position = self._position.setdefault(event["output_index"], len(self._items))
            self._items[position : position + 1] = [event["item"]]
            is_done = event["type"].endswith("done")
            (self._unfinished.discard if is_done else self._unfinished.add)(position)
        if index in self._position:
            event["output_index"] = self._position[index]
        if index is None or index in self._position:
            self._send(event)

    def _item_event(self, event: Json, data: bytes, *, done: bool) -> None:
        item, index = event["item"], event["output_index"]
        if item["type"] in _CALLS:
            call = self._calls.get(index)
            if call is None or not done:
                call = self._calls[index] = self._hold(HeldCall(follows=call))
            self._count_held(len(data))
            self._update(call, item)
        elif item["type"] in _INERT_ITEMS:
            self._check_parts(len(self._position) + 1)
            self._count_held(len(data))  # the ending repeats every item
            if self._held and index not in self._position and index not in self._late:
                self._hold_part(index)
            self._pass_or_keep(event, data)
        else:
            self.served.plugins.add("server tool")

    def _update(self, call: HeldCall, item: Json) -> None:
        name, arguments = _name_and_arguments(item)
        call.source = item
        call.id, call.name = text_of(item.get("call_id")) or call.id, text_of(name) or call.name
        if arguments:  # an item holds them whole
            self.served.characters -= sum(map(len, call.fragments))
            call.fragments.clear()
            self._add_arguments(call, arguments)

    def _released(self, response: Json) -> dict[HeldCall, Json]:
        """The items that stand for the held calls, and for any that only the response shows."""
        streamed = len(self._held)
        known = {call.id for call in self._held} | {call.source.get("id") for call in self._held}
        known -= {"", None}
        listed = _calls_in(response)
        for item in listed if len(listed) > streamed else ():
            if not known & {item.get("call_id"), item.get("id")}:
                self._update(self._hold(HeldCall()), item)
        is_used_up = tokens(response.get("usage"), "output_tokens") >= self.output_limit
        if is_used_up and self._held and self._held[-1].parse(empty_is_whole=False) is None:
            # llama.cpp calls such a reply completed.
            response |= {"status": "incomplete", "incomplete_details": {"reason": _AT_THE_LIMIT}}
        verdicts = self._verdicts(finished=response.get("status") != "incomplete")
        return {held: _item_for(held, verdict) for held, verdict in verdicts.items()}

    def _send_part(self, item: Json) -> None:
        place = {"output_index": len(self._items)}
        within = place | {"item_id": item.get("id")}
        opening = item | {"status": "in_progress"}
        events: list[tuple[str, Json]] = []
        if item["type"] == "function_call":
            opening["arguments"], whole = "", {"name": item["name"], "arguments": item["arguments"]}
            events = [
                ("function_call_arguments.delta", within | {"delta": item["arguments"]}),
                ("function_call_arguments.done", within | whole),
            ]
        elif item["type"] == "message":
            opening["content"], part = [], item["content"][0]
            within["content_index"] = 0
            events = [
                ("content_part.added", within | {"part": part | {"text": ""}}),
                ("output_text.delta", within | {"delta": part["text"], "logprobs": []}),
                ("output_text.done", within | {"text": part["text"], "logprobs": []}),
                ("content_part.done", within | {"part": part}),
            ]
        added, done = place | {"item": opening}, place | {"item": item}
        for kind, fields in [("output_item.added", added), *events, ("output_item.done", done)]:
            self._send({"type": f"response.{kind}"} | fields)
        self._items.append(item)

    def _close_open_parts(self) -> None:
        for position in sorted(self._unfinished):
            done = {"output_index": position, "item": self._items[position]}
            self._send({"type": "response.output_item.done"} | done)
        self._unfinished.clear()

    def _end(self, ending: Json, output: list[Json]) -> None:
        ending["response"]["output"] = output
        self._send(ending)
        self._send_done()

    def _close(self) -> None:
        if not (self._ending or self._ended_without_a_reason):
            raise Refusal(Reason.UPSTREAM_BROKEN)
        ending = self._ending or self._plain_ending()
        response = _settle(ending["response"])
        if response.get("status") in ("failed", "cancelled"):
            raise Refusal(Reason.UPSTREAM_BROKEN)
        released = self._released(response)
        if response.get("status") == "incomplete":
            ending["type"] = "response.incomplete"
        elif ending["type"] == "response.done":
            ending["type"] = "response.completed"
        self._send_in_order(released)
        self._end(ending, self._output(response.get("output") or [], list(released.values())))

    def _output(self, listed: list[Json], released: list[Json]) -> list[Json]:
        """The items as the ending lists them, if it lists all: it may add encrypted reasoning."""
        if sum(item["type"] in _INERT_ITEMS for item in listed) < len(self._position):
            return self._items
        calls, output = iter(released), []
        for item in listed:
            if item["type"] in _INERT_ITEMS:
                output.append(item)
            elif item["type"] in _CALLS:
                output += islice(calls, 1)
        return [*output, *calls]

    def _plain_ending(self) -> Json:
        response = _settle(self._response | {"status": "completed"})
        return {"type": "response.completed", "response": response}

    def cut(self, notice: str) -> None:
        self._close_open_parts()
        self._send_part(_message(notice))
        self._end(self._plain_ending(), self._items)

    def fail(self, reason: Reason, message: str) -> None:
        self._send_error(self.error_body(reason, message)["error"])

    def _upstream_error(self, event: Json) -> None:
        response = event.get("response") or {}
        self._note_served(response)
        found = error_in(event) or {"error": event}
        error, kind = found["error"], found.get("error_type") or event.get("error_type")
        # OpenRouter's `code` is coarse, and only `error_type` tells an overflow from a fault.
        code = str(kind or error.get("code"))
        ours = {"type": "upstream_error", "code": code, "message": text_of(error.get("message"))}
        self._send_error(ours | ({"error_type": kind} if kind else {}))
        self.ended = self.failed = True

    def _send_error(self, error: Json) -> None:
        # Some clients read the flat fields that the API documents, and some the nested object.
        self._send(error | {"type": "error", "error": error, "param": None})
        self._send_done()

    def _whole(self, body: Json) -> None:
        if body.get("status") in ("failed", "cancelled"):
            raise Refusal(Reason.UPSTREAM_BROKEN)
        if any(item["type"] not in _CALLS + _INERT_ITEMS for item in body["output"]):
            self.served.plugins.add("server tool")
        inert = [item for item in body["output"] if item["type"] in _INERT_ITEMS]
        for item in inert:
            parts = [*(item.get("content") or ()), *(item.get("summary") or ())]
            self.text += [text_of(part.get("text")) for part in parts]
        body["output"] = in_order(body["output"], _INERT_ITEMS, self._released(body))

    def _usage(self, usage: Json) -> Usage:
        return openai_usage(usage, "input_tokens", "output_tokens")


def _calls_in(response: Json) -> list[Json]:
    return [item for item in response.get("output") or () if item["type"] in _CALLS]


def _settle(response: Json) -> Json:
    """OpenCode asks again without limit after an ending that lacks usage or has an odd reason."""
    usage = response.get("usage") or {}
    counts = {key: tokens(usage, key) for key in ("input_tokens", "output_tokens")}
    response["usage"] = usage | counts
    details = response.get("incomplete_details")
    if details and details.get("reason") != "content_filter":
        details["reason"] = _AT_THE_LIMIT
    return response


def _message(text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": fresh_id("msg"), "type": "message", "role": "assistant", "status": "completed"}
    return item | {"content": [part]}


def _item_for(held: HeldCall, verdict: ToolCall | str) -> Json:
    if isinstance(verdict, str):
        return _message(verdict)
    item = {"id": held.source.get("id") or fresh_id("fc"), "call_id": verdict.id}
    name = verdict.name.bare if isinstance(verdict.name, Namespaced) else verdict.name
    if verdict.name == held.name:
        item = held.source | item
        item.pop("namespace", None)  # it runs in the one that was judged, whatever came last
    if isinstance(verdict.name, Namespaced):
        item["namespace"] = verdict.name.namespace
    if item.setdefault("type", "function_call") == "function_call":
        item |= {"name": name, "arguments": dumps(verdict.arguments).decode()}
    else:
        item |= verdict.arguments or {}
    return item | {"status": "completed"}
