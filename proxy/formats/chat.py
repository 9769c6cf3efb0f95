"""OpenAI chat completions, and embeddings, which have no history, no tools and no stream."""

from proxy import Json, word_set
from proxy.conversation import Prompt, Usage
from proxy.formats.base import SAMPLING_FIELDS, Dialect, content, objects
from proxy.formats.held import HeldCall, TextRewriting, harmless_fields
from proxy.formats.reply import ErrorBody, Reply, check_not_given_up, error_in, openai_usage
from proxy.lenient_json import dumps, text_of
from proxy.reasons import Reason, Refusal, invalid
from proxy.tool_calls import Judge, ToolCall

_USUAL_FIELDS = {"index", "id", "type", "function", "name", "arguments"}
_ENVELOPE = ("id", "object", "created", "model", "provider")
# Any other finish reason makes OpenCode ask again without limit, so it becomes "stop".
CUT_SHORT_FINISHES = {
    "length": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
}


class Chat(Dialect):
    path = "/chat/completions"
    history = "messages"
    can_store = True
    beta_header = "x-anthropic-beta"
    fields = SAMPLING_FIELDS | word_set("""
        messages stream_options max_tokens max_completion_tokens stop logit_bias logprobs
        response_format reasoning_effort prediction include_reasoning verbosity structured_outputs
        modalities image_config
    """)

    def tool_name(self, tool: Json) -> str | None:
        return (tool["function"]["name"] or "") if tool.get("type") == "function" else None

    def is_untyped_function(self, tool: Json) -> bool:
        return not tool.get("type") and "function" in tool

    def read_history(self, body: Json, prompt: Prompt) -> None:
        for message in objects(body, "messages", required=True):
            role, said = message["role"], content(message, "content", prompt)
            if role == "tool":
                prompt.add_result(message.get("tool_call_id", ""), said)
            elif role == "assistant":
                text = message.get("content") or ""
                prompt.add_assistant(text if isinstance(text, str) else "".join(said.texts))
                for call in message.get("tool_calls") or ():
                    function = call["function"]
                    prompt.add_call(call.get("id", ""), function["name"], function.get("arguments"))
            elif role == "user":
                prompt.add_user(said)
            elif not prompt.system:
                prompt.system = "".join(said.texts[:1])
            if message.get("tools"):
                prompt.server_tools.append("tools inside a message")

    def required(self, body: Json, *, reports_usage: bool) -> Json:
        if reports_usage or not body.get("stream"):
            return {}
        given = body.get("stream_options")
        options = given if isinstance(given, dict) else {}
        return {"stream_options": options | {"include_usage": True}}

    def reply(self, judge: Judge) -> Reply:
        return ChatReply(judge, self.error)


class ChatReply(Reply):
    _rewritten = staticmethod(TextRewriting.of_chat)
    _envelope: Json | None = None
    _finish = ""
    _finish_sent = False
    _role_sent = False
    _usage_event: Json | None = None

    def __init__(self, judge: Judge, error_body: ErrorBody) -> None:
        super().__init__(judge, error_body)
        self._latest_at: dict[object, HeldCall] = {}
        self._numbers_in_use: set[object] = {0, None}  # of choices
        self._by_id: dict[tuple[object, str], HeldCall] = {}

    def _event(self, event: Json, data: bytes) -> None:
        if self._envelope is None or "usage" in event or "openrouter_metadata" in event:
            self._envelope = self._envelope or {k: event[k] for k in _ENVELOPE if k in event}
            self._note_served(event)
        if event.get("error"):
            return self._upstream_error(event)
        choices = event.get("choices")
        if choices and (len(choices) > 1 or choices[0].get("index")):
            choices = event["choices"] = self._without_empty_extras(choices)
        if not choices:
            return self._pass_or_defer(event)
        [choice] = choices
        if choice.get("error"):
            return self._upstream_error(event)
        self._note_text(delta := choice.get("delta") or {})
        has_a_call = "tool_calls" in delta or "function_call" in delta or "message" in choice
        if has_a_call or self._held or choice.get("finish_reason"):
            return self._call_or_finish(event, choice, delta)
        self._role_sent = True
        return self._send(event)

    def _without_empty_extras(self, choices: list[Json]) -> list[Json]:
        """Some servers add a second choice with nothing in it, and some number their only one 1."""
        kept = []
        for position, choice in enumerate(choices):
            said = choice.get("delta") or choice.get("message") or {}
            if choice.get("error") or any(value for key, value in said.items() if key != "role"):
                self._numbers_in_use.add(choice.get("index"))
                kept.append(choice)
            elif not position and choice.get("index") in self._numbers_in_use:
                kept.append(choice)
        return kept

    def _call_or_finish(self, event: Json, choice: Json, delta: Json) -> None:
        if delta.get("function_call"):
            raise ValueError
        choice.pop("message", None)
        for part in delta.pop("tool_calls", None) or ():
            self._assemble(part)
        if choice.get("finish_reason"):
            self._finish = _finish_of(choice)
            self._finish_sent |= not self._held
            choice["finish_reason"] = None if self._held else self._finish
        if not self._held:
            self._role_sent = True
            return self._send(event)
        if event.get("usage") or "openrouter_metadata" in event:
            self._usage_event = event | {"choices": []}
        # A role is worth an event only once: accumulators join the repeats.
        opens = delta.get("role") and not self._role_sent
        if opens or any(value for key, value in delta.items() if key != "role"):
            self._role_sent = True
            self._send({k: v for k, v in event.items() if k != "usage"})
        return None

    def _note_text(self, message: Json) -> None:
        if text := message.get("content"):
            self.text.append(text_of(text))
        if text := message.get("reasoning") or message.get("reasoning_content"):
            self.reasoning.append(text_of(text))

    def _pass_or_defer(self, event: Json) -> None:
        if self._held and event.get("usage"):  # usage stays last
            self._usage_event = event
        else:
            self._send(event)

    def _trailing_event(self, event: Json) -> None:
        super()._trailing_event(event)
        if event.get("usage"):
            self._usage_event = (self._envelope or {}) | {"choices": [], "usage": event["usage"]}

    def _assemble(self, part: Json) -> None:
        """Servers leave out or reuse `index`, and send the name and ID late, again or never."""
        function = part.get("function") or {}
        index, arguments = part.get("index"), function.get("arguments")
        call_id, name = text_of(part.get("id")), text_of(function.get("name"))
        name = "" if name == "null" and not arguments else name
        call = self._by_id.get((index, call_id)) if call_id else None
        if call is None:
            call = self._latest_at.get(index)
            if call is None and index is None and self._held:
                call = self._held[-1]
            if call is None or _starts_another(call, call_id, name, arguments):
                call = self._hold(HeldCall(follows=call))
        self._latest_at[index] = call
        if call_id and not call.id:
            call.id, self._by_id[index, call_id] = call_id, call
            self._count_held(len(call_id))
        if name and not call.name:
            call.name = name
            self._count_held(len(name))
        self._keep_other_fields(call, part, function)
        self._add_arguments(call, arguments)

    def _keep_other_fields(self, call: HeldCall, part: Json, function: Json) -> None:
        """Such as Gemini's signature, without which the next request is refused."""
        for place, holder in (("call", part), ("function", function)):
            if not holder.keys() <= _USUAL_FIELDS and (fields := harmless_fields(holder)):
                call.source[place] = call.source.get(place, {}) | fields
                self._count_held(len(dumps(fields)))

    def _released(self) -> tuple[list[Json], str]:
        """The calls to run, and the text that stands for the others."""
        calls, notices = [], ""
        for held, verdict in self._verdicts(finished=self._finish == "stop").items():
            if isinstance(verdict, ToolCall):
                function = {"name": verdict.name, "arguments": dumps(verdict.arguments).decode()}
                function |= held.source.get("function", {})
                call = {"id": verdict.id, "type": "function", "function": function}
                calls.append(call | held.source.get("call", {}))
            else:
                notices += f"\n\n{verdict}"
        return calls, notices

    def _finish_with(self, calls: list[Json]) -> str:
        return "tool_calls" if calls and self._finish != "length" else self._finish

    def _send_delta(self, delta: Json, finish: str | None = None) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        self._send((self._envelope or {}) | {"choices": [choice]})

    @property
    def complete(self) -> bool:
        return self._finish_sent and not self._held

    def _close(self) -> None:
        if not (self._finish or self._ended_without_a_reason):
            raise Refusal(Reason.UPSTREAM_BROKEN)
        self._finish = self._finish or "stop"
        if not self.complete:
            calls, notices = self._released()
            if notices:
                self._send_delta({"content": notices})
            for index, call in enumerate(calls):
                self._send_delta({"tool_calls": [{"index": index} | call]})
            self._send_delta({}, self._finish_with(calls))
        if self._usage_event:
            self._send(self._usage_event)
        self._send_done()

    def cut(self, notice: str) -> None:
        self._send_delta({"content": f"\n\n{notice}"})
        self._send_delta({}, "stop")
        self._send_done()

    def fail(self, reason: Reason, message: str) -> None:
        self._send(self.error_body(reason, message))
        self._send_done()

    def _upstream_error(self, event: Json) -> None:
        event |= error_in(event) or {}
        if b"_call" in dumps(event.get("choices")):
            del event["choices"]
        self._send({key: value for key, value in event.items() if key != "type"})
        self._send_done()
        self.ended = self.failed = True

    def _whole(self, body: Json) -> None:
        [choice] = body["choices"] = self._without_empty_extras(body["choices"]) or body["choices"]
        message = choice["message"]
        self._note_text(message)
        if message.get("function_call"):
            raise ValueError
        self._finish = _finish_of(choice)
        for index, call in enumerate(message.get("tool_calls") or ()):
            self._assemble(call | {"index": index})
        calls, notices = self._released()
        if calls:
            message["tool_calls"] = calls
        elif self._held:
            del message["tool_calls"]
        if notices:
            message["content"] = (text_of(message.get("content")) + notices).lstrip("\n")
        choice["finish_reason"] = self._finish_with(calls)

    def _usage(self, usage: Json) -> Usage:
        return openai_usage(usage, "prompt_tokens", "completion_tokens")


def _finish_of(choice: Json) -> str:
    check_not_given_up(choice.get("native_finish_reason"))
    check_not_given_up(finish := choice.get("finish_reason"))
    if finish == "error":
        raise Refusal(Reason.UPSTREAM_BROKEN)
    return CUT_SHORT_FINISHES.get(text_of(finish), "stop")


def _starts_another(call: HeldCall, call_id: str, name: str, arguments: object) -> bool:
    new_id = bool(call_id and call.id and call_id != call.id)
    if new_id and name:  # which some servers give to each fragment
        return name != call.name or not arguments or call.is_closed
    is_renamed = bool(name and call.name and name != call.name)
    opens = isinstance(arguments, dict) or text_of(arguments).startswith("{")
    return (is_renamed or new_id or bool(opens and name and call.name)) and call.is_closed


class Embeddings(Dialect):
    path = "/embeddings"
    history = "input"
    fields = frozenset({"model", "input", "dimensions", "encoding_format", "input_type"})
    needs_listing = False

    def tool_name(self, tool: Json) -> str | None:
        return None

    def read_history(self, body: Json, prompt: Prompt) -> None:
        if not isinstance(body.get("input"), str | list):
            raise invalid("`input` must be a string or a list")
        for entry in body["input"] if isinstance(body["input"], list) else ():
            if isinstance(entry, dict):  # multimodal input
                content(entry, "content", prompt)

    def instruct(self, body: Json, sentence: str) -> None:
        """There is no model to tell."""

    def reply(self, judge: Judge) -> Reply:
        return EmbeddingsReply(judge, self.error)


class EmbeddingsReply(ChatReply):
    def _whole(self, body: Json) -> None:
        if not isinstance(body["data"], list) or "choices" in body:
            raise TypeError
