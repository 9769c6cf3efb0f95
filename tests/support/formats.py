"""A client's side of each wire format: writing a conversation, and reading a reply strictly."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.support.provider import MODEL

TOOLS = ("bash", "read", "edit", "write", "grep", "webfetch")


@dataclass
class Answer:
    status: int = 200
    headers: dict = field(default_factory=dict)
    raw: bytes = b""
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    ids: list = field(default_factory=list)
    finish: str | None = None  # "calls", "stop" or "length"
    error: dict | None = None

    @property
    def reason(self):
        return self.headers.get("x-zdrgate-reason") or (self.error or {}).get("code")

    @property
    def assembled(self):
        """All that a client could put together: the strings under each key, joined in order."""
        joined = defaultdict(str)

        def join(pairs):
            for key, value in pairs:
                joined[key] += value if isinstance(value, str) else ""

        for document in re.findall(rb"^(?:data: )?(\{.*)", self.raw, re.MULTILINE):
            json.loads(document, object_pairs_hook=join)
        return "\n".join(joined.values())

    def add_call(self, call_id, name, arguments):
        assert call_id and call_id not in self.ids
        self.ids.append(call_id)
        self.calls.append(
            (name, json.loads(arguments) if isinstance(arguments, str) else arguments)
        )


def events_in(raw):
    data = [line[6:] for line in raw.split(b"\n") if line.startswith(b"data: ")]
    assert b"[DONE]" not in data[:-1]
    return [json.loads(each) for each in data if each != b"[DONE]"]


class Format:
    """A history holds strings, which the user said, and (name, arguments, result) steps."""

    def __repr__(self):
        return type(self).__name__.lower()

    def body(self, history=("hi",), tools=TOOLS, system="Be brief.", **fields):
        entries = []
        for number, entry in enumerate(history):
            is_step = isinstance(entry, tuple)
            entries += (
                self.step(f"id{number}", *entry)
                if is_step
                else [{"role": "user", "content": entry}]
            )
        offered = {"tools": [self.tool(name) for name in tools]} if tools else {}
        return {"model": MODEL} | self.conversation(system, entries) | offered | fields

    def read(self, raw, stream=True, status=200, headers=None):
        answer = Answer(status, headers or {}, raw)
        if stream and status == 200:
            events = events_in(raw)
            answer.error = events[-1].get("error")
            self.read_events(answer, events)
            assert answer.finish or answer.error, "the stream has no proper end"
        elif not (error := (body := json.loads(raw)).get("error")):
            self.read_whole(answer, body)
        else:
            answer.error = error
        return answer


class Chat(Format):
    path = "/chat/completions"

    def tool(self, name):
        return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}

    def conversation(self, system, entries):
        return {"messages": [{"role": "system", "content": system}, *entries]}

    def step(self, call_id, name, arguments, result):
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        result = {"role": "tool", "tool_call_id": call_id, "content": result}
        return [{"role": "assistant", "content": "", "tool_calls": calls}, result]

    def document(self):
        return {"type": "file", "file": {"file_data": "data:application/pdf;base64,AA=="}}

    def read_events(self, answer, events):
        for choice in (choice for event in events for choice in event.get("choices", ())):
            indexes = [call["index"] for call in choice["delta"].get("tool_calls") or ()]
            assert indexes in ([], [len(answer.calls)])
            self.read_choice(answer, choice, choice["delta"])

    def read_whole(self, answer, body):
        self.read_choice(answer, body["choices"][0], body["choices"][0]["message"])

    def read_choice(self, answer, choice, message):
        answer.text += text if isinstance(text := message.get("content"), str) else ""
        for call in message.get("tool_calls") or ():
            assert call["type"] == "function"
            answer.add_call(call["id"], call["function"]["name"], call["function"]["arguments"])
        if finish := choice.get("finish_reason"):
            endings = {"tool_calls": "calls", "stop": "stop", "length": "length", "error": None}
            answer.finish = endings[finish]


class Responses(Format):
    path = "/responses"

    def tool(self, name):
        return {"type": "function", "name": name, "parameters": {"type": "object"}}

    def conversation(self, system, entries):
        return {"input": [{"role": "developer", "content": system}, *entries]}

    def step(self, call_id, name, arguments, result):
        call = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
        output = {"type": "function_call_output", "output": result}
        return [call | {"call_id": call_id}, output | {"call_id": call_id}]

    def document(self):
        return {"type": "input_file", "file_data": "data:application/pdf;base64,AA=="}

    def read_events(self, answer, events):
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        added = [e["output_index"] for e in events if e["type"] == "response.output_item.added"]
        assert added == list(range(len(added)))
        done = [e for e in events if e["type"] == "response.output_item.done"]
        if not answer.error:
            self.read_whole(answer, events[-1]["response"])
            in_order = sorted(done, key=lambda event: event["output_index"])
            assert [event["item"] for event in in_order] == events[-1]["response"]["output"]
        else:
            answer.calls = [
                e["item"] for e in events if "call" in e.get("item", {}).get("type", "")
            ]
        answer.text = "".join(e["delta"] for e in events if e["type"].endswith("output_text.delta"))

    def read_whole(self, answer, body):
        for item in body["output"]:
            if item["type"] == "function_call":
                answer.add_call(item["call_id"], item["name"], item["arguments"])
            elif item["type"] == "message":
                answer.text += "".join(part["text"] for part in item["content"])
        ending = {"completed": "stop", "incomplete": "length"}[body["status"]]
        answer.finish = "calls" if answer.calls else ending


class Messages(Format):
    path = "/messages"

    def tool(self, name):
        return {"name": name, "input_schema": {"type": "object"}}

    def conversation(self, system, entries):
        return {"system": system, "messages": entries, "max_tokens": 100}

    def step(self, call_id, name, arguments, result):
        call = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        output = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [output]}]

    def document(self):
        return {"type": "document", "source": {"type": "base64", "data": "AA=="}}

    def read_events(self, answer, events):
        blocks, stop = [], None
        for event in events:
            if event["type"] == "content_block_start":
                assert event["index"] == len(blocks)
                blocks.append(event["content_block"] | {"text": "", "input": ""})
            elif event["type"] == "content_block_delta":
                blocks[event["index"]]["text"] += event["delta"].get("text", "")
                blocks[event["index"]]["input"] += event["delta"].get("partial_json", "")
            elif event["type"] == "message_delta":
                stop = event["delta"]["stop_reason"]
        if not answer.error:
            assert events[-1]["type"] == "message_stop"
            assert sum(event["type"] == "content_block_stop" for event in events) == len(blocks)
        self.read_whole(answer, {"content": blocks, "stop_reason": stop})

    def read_whole(self, answer, body):
        for block in body["content"]:
            answer.text += block.get("text", "")
            if block["type"] == "tool_use":
                answer.add_call(block["id"], block["name"], block["input"])
        endings = {"tool_use": "calls", "end_turn": "stop", "max_tokens": "length", None: None}
        answer.finish = endings[body["stop_reason"]]


CHAT, RESPONSES, MESSAGES = FORMATS = Chat(), Responses(), Messages()
