"""Anthropic messages."""

import re

from proxy import Headers, Json, word_set
from proxy.conversation import Content, Prompt, Usage
from proxy.formats.base import SAMPLING_FIELDS, Dialect, content, is_document, objects
from proxy.formats.held import HeldCall, TextRewriting, in_order
from proxy.formats.reply import ErrorBody, OrderedReply, check_not_given_up, cost_of, error_in
from proxy.lenient_json import dumps, text_of, tokens
from proxy.reasons import Reason, Refusal
from proxy.tool_calls import Judge, ToolCall

_CLIENT_TOOL = re.compile(r"custom|(bash|text_editor|computer|memory|wait)_\d{8}")
_TOOLSET = re.compile(r"(browser|computer)_toolset_\d{8}")
_INERT_BLOCKS = ("text", "thinking", "redacted_thinking", "compaction")
_AT_A_LIMIT = ("max_tokens", "model_context_window_exceeded")
CUT_SHORT_STOPS = (*_AT_A_LIMIT, "refusal")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
}


class Messages(Dialect):
    path = "/messages"
    history = "messages"
    beta_header = "anthropic-beta"
    fields = SAMPLING_FIELDS | word_set("""
        messages system max_tokens stop_sequences thinking output_config context_management
    """)

    def tool_name(self, tool: Json) -> str | None:
        is_clients = _CLIENT_TOOL.fullmatch(tool.get("type") or "custom")
        return (tool["name"] or "") if is_clients else None

    def is_run_by_the_client(self, tool: Json) -> bool:
        return bool(_TOOLSET.fullmatch(str(tool.get("type"))))

    def read_history(self, body: Json, prompt: Prompt) -> None:
        prompt.system = "".join(content(body, "system", prompt).texts[:1])
        for message in objects(body, "messages", required=True):
            role, blocks = message["role"], message.get("content")
            if not isinstance(blocks, list):
                said = content(message, "content", prompt)
                blocks = [{"type": "text", "text": text} for text in said.texts]
            if role == "assistant":
                prompt.add_assistant()
            kinds = [self._read_block(role, block, prompt) for block in blocks]
            if role == "user" and ("text" in kinds or "tool_result" not in kinds):
                prompt.add_user(Content(message, "content"))

    def _read_block(self, role: str, block: Json, prompt: Prompt) -> object:
        """Returns its kind."""
        kind = block.get("type")
        if kind == "tool_use" and role == "assistant":
            prompt.add_call(block["id"], block["name"], block.get("input"))
        elif kind == "tool_result" and role == "user":
            result = content(block, "content", prompt)
            prompt.add_result(block["tool_use_id"], result, bool(block.get("is_error")))
        elif kind == "text" and role == "assistant":
            prompt.add_assistant(text_of(block.get("text")))
        elif kind == "tool_addition":
            self._read_addition(block["tool"], prompt)
        else:
            prompt.has_document |= is_document(block)
        return kind

    def _read_addition(self, tool: Json, prompt: Prompt) -> None:
        """A tool may also be put on offer in the middle of a conversation."""
        if tool["type"] == "tool_definition":
            self.read_tools([tool["definition"]], prompt)
        elif tool["type"] != "tool_reference":
            prompt.server_tools.append(str(tool["type"]))

    def instruct(self, body: Json, sentence: str) -> None:
        if (system := Content(body, "system")).texts:
            system.append(f"\n\n{sentence}")
        else:
            system.replace(sentence)

    def headers(self, incoming: Headers, body: Json) -> dict[str, str]:
        version = incoming.get("anthropic-version", "")
        dated = re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", version)
        version = version if dated else "2023-06-01"
        return super().headers(incoming, body) | {"anthropic-version": version}

    def error(self, reason: Reason, message: str) -> Json:
        kind = _ERROR_TYPES.get(reason.status, "api_error")
        error = {"type": kind, "message": message, "code": reason.value}
        return {"type": "error", "error": error}

    def reply(self, judge: Judge) -> "MessagesReply":
        return MessagesReply(judge, self.error)


class MessagesReply(OrderedReply):
    """Blocks are renumbered as they pass, so that the client's indexes have no gaps."""

    _index_key, _rewritten = "index", staticmethod(TextRewriting.of_messages)

    def __init__(self, judge: Judge, error_body: ErrorBody) -> None:
        super().__init__(judge, error_body)
        self._open: dict[int, int] = {}  # the upstream's index -> the client's
        self._blocks_sent = 0
        self._counts: Json = {}
        self._ending: Json = {"type": "message_delta", "delta": {}}
        self._stop: Json | None = None

    def _write(self, event: Json) -> None:
        self._out += b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dumps(event))

    def _event(self, event: Json, data: bytes) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._block_delta(event, data)
            case "content_block_start":
                self._block_start(event, data)
            case "content_block_stop":
                self._pass_or_keep(event, data)
            case "message_start":
                self._message_start(event)
            case "message_delta":
                self._message_delta(event)
            case "message_stop":
                self._note_served(event)
                self._stop, self.ended = event, True
            case kind if kind == "error" or event.get("error"):
                self._upstream_error(event)
            case "ping":
                self._pings += 1
                self._send(event)

    def _message_start(self, event: Json) -> None:
        message = event["message"]
        self._note_served(message)
        if message.get("content"):
            message["content"] = self._sift(message["content"])
            self._blocks_sent = len(message["content"])
        self._send(event)

    def _message_delta(self, event: Json) -> None:
        self._note_served(event)
        if event["delta"].get("stop_reason") or not self._ending["delta"].get("stop_reason"):
            self._ending = event

    def _block_start(self, event: Json, data: bytes) -> None:
        index, held_before = event["index"], len(self._held)
        self._calls.pop(index, None)
        self._late.pop(index, None)
        if self._sift([event["content_block"]]):
            self._check_parts(self._blocks_sent + 1)
            if self._held:
                self._hold_part(index)
            self._pass_or_keep(event, data)
        elif len(self._held) > held_before:
            self._calls[index] = self._held[-1]

    def _block_delta(self, event: Json, data: bytes) -> None:
        delta, index = event["delta"], event["index"]
        if delta["type"] != "input_json_delta":
            self._note_text(delta)
            self._pass_or_keep(event, data)
        elif call := self._calls.get(index):
            if delta["partial_json"] and call.source.pop("input", None):  # the deltas replace it
                call.fragments.clear()
            self._add_arguments(call, delta["partial_json"])

    def _pass(self, event: Json) -> None:
        """An event of a block that is no call."""
        index = event["index"]
        if event["type"] == "content_block_start":
            self._open[index] = self._next_index()
        if index in self._open:
            self._send(event | {"index": self._open[index]})
            if event["type"] == "content_block_stop":
                del self._open[index]

    def _next_index(self) -> int:
        self._blocks_sent += 1
        return self._blocks_sent - 1

    def _note_text(self, block: Json) -> None:
        if text := block.get("text"):
            self.text.append(text_of(text))
        elif text := block.get("thinking"):
            self.reasoning.append(text_of(text))

    def _sift(self, blocks: list[Json]) -> list[Json]:
        """Hold the calls, drop the traces of server tools, and return the rest."""
        for block in blocks:
            if block["type"] == "tool_use":
                call = HeldCall(text_of(block.get("id")), text_of(block.get("name")), source=block)
                self._count_held(len(call.id) + len(call.name))
                self._add_arguments(self._hold(call), block.get("input"))
            elif block["type"] in _INERT_BLOCKS:
                self._note_text(block)
            else:
                self.served.plugins.add("server tool")
        return [block for block in blocks if block["type"] in _INERT_BLOCKS]

    def _released(self, stop: object) -> tuple[dict[HeldCall, Json], str]:
        """The blocks that stand for the held calls, and the stop reason that fits them."""
        check_not_given_up(stop)
        blocks: dict[HeldCall, Json] = {}
        for held, verdict in self._verdicts(finished=stop not in CUT_SHORT_STOPS).items():
            if isinstance(verdict, ToolCall):
                call = {"id": verdict.id, "name": verdict.name, "input": verdict.arguments}
                blocks[held] = held.source | call
            else:
                blocks[held] = {"type": "text", "text": verdict}
        has_a_call = any(block["type"] == "tool_use" for block in blocks.values())
        if has_a_call and stop not in _AT_A_LIMIT:
            return blocks, "tool_use"
        known = stop in CUT_SHORT_STOPS or stop in ("stop_sequence", "compaction")
        return blocks, str(stop) if known else "end_turn"

    def _close_open_parts(self) -> None:
        for index in self._open.values():
            self._send({"type": "content_block_stop", "index": index})
        self._open.clear()

    def _send_part(self, block: Json) -> None:
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": dumps(block["input"]).decode()}
        at = {"index": self._next_index()}
        self._send({"type": "content_block_start", **at, "content_block": start})
        self._send({"type": "content_block_delta", **at, "delta": delta})
        self._send({"type": "content_block_stop", **at})

    def _close(self) -> None:
        delta = self._ending["delta"]
        if not (delta.get("stop_reason") or self._ended_without_a_reason):
            raise Refusal(Reason.UPSTREAM_BROKEN)
        blocks, delta["stop_reason"] = self._released(delta.get("stop_reason"))
        self._send_in_order(blocks)
        usage = self._ending.get("usage") or {}  # clients reject an ending with no count
        usage = usage | {"output_tokens": tokens(usage, "output_tokens")}
        self._send(self._ending | {"usage": usage})
        self._send(self._stop or {"type": "message_stop"})

    def cut(self, notice: str) -> None:
        self._close_open_parts()
        self._send_part({"type": "text", "text": notice})
        delta = {"stop_reason": "end_turn", "stop_sequence": None}
        self._send({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 0}})
        self._send({"type": "message_stop"})

    def fail(self, reason: Reason, message: str) -> None:
        self._send(self.error_body(reason, message))

    def _upstream_error(self, event: Json) -> None:
        found = error_in(event) or {"error": {"message": text_of(event.get("message"))}}
        self._send({"type": "error"} | found | {"error": {"type": "api_error"} | found["error"]})
        self.ended = self.failed = True

    def _whole(self, body: Json) -> None:
        body["content"] = body["content"] or []  # Ollama's is null if it has none
        self._sift(body["content"])
        blocks, body["stop_reason"] = self._released(body.get("stop_reason"))
        body["content"] = in_order(body["content"], _INERT_BLOCKS, blocks)

    def _usage(self, usage: Json) -> Usage:
        # Usage comes in instalments, and its input count leaves out the cached tokens.
        self._counts |= {key: value for key, value in usage.items() if value or key == "cost"}
        counts = self._counts
        read = tokens(counts, "cache_read_input_tokens")
        written = tokens(counts, "cache_creation_input_tokens")
        fresh, output = tokens(counts, "input_tokens"), tokens(counts, "output_tokens")
        reasoning = tokens(counts.get("output_tokens_details"), "thinking_tokens")
        return Usage(fresh + read + written, output, read, written, reasoning, cost_of(counts))
