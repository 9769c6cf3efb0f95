"""The one scripted model provider: OpenRouter, or a local server, in all three wire formats."""

import asyncio
import itertools
import json
from dataclasses import dataclass, field

from aiohttp import web

MODEL = "z-ai/glm-5.3-flash"
USAGE = {"input": 100, "output": 20, "cache_read": 60, "cache_write": 10, "reasoning": 5}
COST = 0.01
_ids = itertools.count()


def row(model, tag="fireworks", name="Fireworks", marked=False):
    pricing = {"prompt": "0.000001", "completion": "0.000002"}
    fields = {"tag": tag, "provider_name": name, "safety_retention": marked, "pricing": pricing}
    return {"model_id": model, "context_length": 200_000} | fields


CATALOG = [
    row(MODEL),
    row(MODEL, "deepinfra/fp8", "DeepInfra"),
    row("z-ai/glm-5.3-flashx"),
    row("anthropic/claude-sonnet-4.5", "amazon-bedrock", "Amazon Bedrock"),
    row("anthropic/claude-sonnet-4.5", "google-vertex/global", "Google", marked=True),
    row("anthropic/claude-sonnet-4.5"),
    row("anthropic/claude-haiku-4.5"),
    row("google/gemini-2.5-pro", "google-vertex", "Google", marked=True),
    row("google/gemini-2.5-flash"),
    row("openai/gpt-5"),
    row("openai/gpt-5-nano"),
    row("qwen/qwen3-32b"),
    row("qwen/qwen3-32b:free"),
    row("mistralai/mistral-small-2503"),
    row("one/twin"),
    row("two/twin"),
]


def sse(event):
    return b"data: " + (event if isinstance(event, bytes) else json.dumps(event).encode()) + b"\n\n"


@dataclass
class Raw:
    """Exact bytes. Among the chunks, a number is a pause and an Event is waited for."""

    chunks: list
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)
    reset: bool = False


def as_json(value, status=200, **headers):
    return Raw([json.dumps(value).encode()], status, "application/json", headers)


@dataclass
class Say:
    """A reply in whichever format was asked for. A call is (name, arguments)."""

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    provider: str = "Fireworks"
    input: int = USAGE["input"]
    cost: float = COST
    extra: dict = field(default_factory=dict)  # added where OpenRouter puts its metadata
    piece: int = 7  # characters in a delta
    reports_usage: bool = True
    edit: object = None  # turns the stream's chunks into a Raw

    def _pieces(self, text):
        return [text[i : i + self.piece] for i in range(0, len(text), self.piece)]

    def _calls(self):
        return [
            (f"call_{next(_ids)}", name, args if isinstance(args, str) else json.dumps(args))
            for name, args in self.calls
        ]

    def _openai_usage(self, read, written):
        return {
            read: self.input,
            written: 20,
            "total_tokens": self.input + 20,
            "cost": self.cost,
            f"{read}_details": {"cached_tokens": 60, "cache_write_tokens": 10},
            f"{written}_details": {"reasoning_tokens": 5},
        }

    def render(self, path, stream):
        whole, events = getattr(self, path.rpartition("/")[2])()
        for holder in () if self.reports_usage else (whole, *events):
            if isinstance(holder, dict):
                holder.get("message", holder).pop("usage", None)
        if not stream:
            return as_json(whole)
        chunks = [sse(event) for event in events]
        return self.edit(chunks) if self.edit else Raw(chunks)

    def embeddings(self):
        usage = {"prompt_tokens": 3, "total_tokens": 3, "cost": self.cost}
        data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
        return {"object": "list", "model": "m", "data": data, "usage": usage}, []

    def completions(self):
        head = {"id": "gen-1", "created": 1, "model": MODEL, "provider": self.provider}
        tail = {"usage": self._openai_usage("prompt_tokens", "completion_tokens")} | self.extra
        finish = "tool_calls" if self.calls else "stop"
        message = {"role": "assistant", "content": self.text}
        deltas = [{"role": "assistant", "content": ""}]
        if self.reasoning:
            signed = [{"type": "reasoning.text", "signature": "SIGNATURE", "index": 0}]
            message |= {"reasoning": self.reasoning, "reasoning_details": signed}
            deltas += [{"reasoning": piece} for piece in self._pieces(self.reasoning)]
            deltas.append({"reasoning_details": signed})
        deltas += [{"content": piece} for piece in self._pieces(self.text)]
        for index, (call_id, name, args) in enumerate(self._calls()):
            call = {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": args},
            }
            message.setdefault("tool_calls", []).append(call)
            parts = [call | {"function": {"name": name, "arguments": ""}}]
            parts += [{"function": {"arguments": piece}} for piece in self._pieces(args)]
            deltas += [{"tool_calls": [{"index": index} | part]} for part in parts]
        chunk = head | {"object": "chat.completion.chunk"}
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": finish})
        events = [chunk | {"choices": [choice]} for choice in choices]
        choice = {"index": 0, "message": message, "finish_reason": finish}
        whole = head | {"object": "chat.completion", "choices": [choice]} | tail
        return whole, [*events, chunk | {"choices": []} | tail, b"[DONE]"]

    def responses(self):
        events, items = [], []

        def add(item, opening, inner):
            place = {"output_index": len(items)}
            events.append(("output_item.added", place | {"item": item | opening}))
            events.extend((kind, place | {"item_id": item["id"]} | more) for kind, more in inner)
            events.append(("output_item.done", place | {"item": item}))
            items.append(item)

        if self.reasoning:
            part, at = {"type": "summary_text", "text": self.reasoning}, {"summary_index": 0}
            item = {"id": "rs_1", "type": "reasoning", "encrypted_content": "SIGNATURE"}
            inner = [("reasoning_summary_part.added", at | {"part": part | {"text": ""}})]
            inner += [
                ("reasoning_summary_text.delta", at | {"delta": p})
                for p in self._pieces(self.reasoning)
            ]
            add(item | {"summary": [part]}, {"summary": []}, inner)
        if self.text:
            part = {"type": "output_text", "text": self.text, "annotations": []}
            item = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant"}
            at = {"content_index": 0}
            inner = [("content_part.added", at | {"part": part | {"text": ""}})]
            inner += [
                ("output_text.delta", at | {"delta": p, "logprobs": []})
                for p in self._pieces(self.text)
            ]
            add(item | {"status": "completed", "content": [part]}, {"content": []}, inner)
        for call_id, name, args in self._calls():
            item = {
                "id": f"fc_{call_id}",
                "type": "function_call",
                "call_id": call_id,
                "name": name,
            }
            inner = [("function_call_arguments.delta", {"delta": p}) for p in self._pieces(args)]
            inner.append(("function_call_arguments.done", {"name": name, "arguments": args}))
            add(item | {"status": "completed", "arguments": args}, {"arguments": ""}, inner)
        head = {"id": "gen-1", "object": "response", "created_at": 1, "model": MODEL}
        usage = self._openai_usage("input_tokens", "output_tokens")
        served = {"endpoints": {"available": [{"provider": self.provider, "selected": True}]}}
        whole = head | {"status": "completed", "output": items, "usage": usage}
        whole |= {"openrouter_metadata": served} | self.extra
        first = ("created", {"response": head | {"status": "in_progress", "output": []}})
        numbered = enumerate([first, *events, ("completed", {"response": whole})])
        stream = [{"type": f"response.{k}", "sequence_number": n} | e for n, (k, e) in numbered]
        return whole, [*stream, b"[DONE]"]

    def messages(self):
        events, blocks = [], []

        def add(block, opening, deltas):
            at = {"index": len(blocks)}
            events.append({"type": "content_block_start", "content_block": block | opening} | at)
            events.extend({"type": "content_block_delta", "delta": delta} | at for delta in deltas)
            events.append({"type": "content_block_stop"} | at)
            blocks.append(block)

        if self.reasoning:
            deltas = [
                {"type": "thinking_delta", "thinking": p} for p in self._pieces(self.reasoning)
            ]
            deltas.append({"type": "signature_delta", "signature": "SIGNATURE"})
            block = {"type": "thinking", "thinking": self.reasoning, "signature": "SIGNATURE"}
            add(block, {"thinking": "", "signature": ""}, deltas)
        if self.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in self._pieces(self.text)]
            add({"type": "text", "text": self.text}, {"text": ""}, deltas)
        for call_id, name, args in self._calls():
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in self._pieces(args)]
            value = json.loads(args) if args.endswith("}") else args
            add(
                {"type": "tool_use", "id": call_id, "name": name, "input": value},
                {"input": {}},
                deltas,
            )
        read = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
        read["input_tokens"] = self.input - 70
        written = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
        written["cost"] = self.cost
        head = {"id": "gen-1", "type": "message", "role": "assistant", "model": MODEL}
        head["provider"] = self.provider
        stop = {"stop_reason": "tool_use" if self.calls else "end_turn", "stop_sequence": None}
        opening = head | {"content": [], "stop_reason": None, "usage": read | {"output_tokens": 1}}
        return head | stop | {"content": blocks, "usage": read | written} | self.extra, [
            {"type": "message_start", "message": opening},
            *events,
            {"type": "message_delta", "delta": stop, "usage": written},
            {"type": "message_stop"} | self.extra,
        ]


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


@dataclass
class Received:
    path: str
    headers: object
    body: dict
    raw: bytes
    finished: asyncio.Event = field(default_factory=asyncio.Event)
    chunks_sent: int = 0

    @property
    def text(self):
        return json.dumps(self.body)

    @property
    def is_title(self):
        return "You are a title generator" in self.text or "You name conversations" in self.text

    @property
    def is_compaction(self):
        asks = ("You MUST summarize the conversation", "Update the existing checkpoint")
        return any(each in self.text for each in ("You are a context summarization agent", *asks))


class Provider:
    """Answers with `script` in order, then with `default`. A function is given the request."""

    def __init__(self):
        self.script = []
        self.default = Say("done")
        self.catalog = as_json({"data": CATALOG})
        self.local_models = {"qwen3": {}, "sneaky": {"remote_host": "https://ollama.com:443"}}
        self.listed = {}  # more fields for a model in /models
        self.loaded = []  # as Ollama lists them
        self.received = []
        self.remember = True

    async def start(self, host="127.0.0.1", port=0, **options):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port, backlog=2048, **options).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://{host}:{self.port}/v1"
        return self

    async def close(self):
        await self._runner.cleanup()

    @property
    def turns(self):
        """The requests that were steps of a run."""
        return [each for each in self.received if not (each.is_title or each.is_compaction)]

    async def _handle(self, request):
        body = json.loads((raw := await request.content.read()) or b"{}")
        received = Received(request.path, request.headers, body, raw)
        try:
            return await self._send(request, self.answer(received), received)
        finally:
            received.finished.set()

    def answer(self, received):
        path, body = received.path, received.body
        if path.endswith("/endpoints/zdr"):
            return self.catalog
        if path.endswith("/models"):
            return as_json(
                {"data": [{"id": n} | self.listed.get(n, {}) for n in self.local_models]}
            )
        if path == "/api/ps":
            return as_json({"models": self.loaded})
        if path == "/api/show":
            shown = self.local_models.get(body["model"])
            return (
                shown
                if isinstance(shown, Raw)
                else as_json(shown or {}, 404 if shown is None else 200)
            )
        if self.remember:
            self.received.append(received)
        if received.is_title or received.is_compaction:
            answer = Say("A summary" if received.is_title else "## Objective\n- A summary")
        else:
            answer = self.script.pop(0) if self.script else self.default
        answer = answer(received) if callable(answer) else answer
        return answer.render(path, body.get("stream")) if isinstance(answer, Say) else answer

    async def _send(self, request, raw, received):
        headers = {"Content-Type": raw.content_type} | raw.headers
        response = web.StreamResponse(status=raw.status, headers=headers)
        await response.prepare(request)
        for chunk in raw.chunks:
            if isinstance(chunk, bytes):
                await response.write(chunk)
                received.chunks_sent += 1
            else:
                await (chunk.wait() if isinstance(chunk, asyncio.Event) else asyncio.sleep(chunk))
        if raw.reset:
            await asyncio.sleep(0.01)
            request.transport.abort()
        return response


def reset_before_the_end(chunks):
    return Raw(chunks[:-3], reset=True)


def ending(form, say, old, new, stream):
    raw = say.render(form.path, stream)
    raw.chunks = [
        chunk.replace(f'reason": "{old}"'.encode(), f'reason": "{new}"'.encode())
        for chunk in raw.chunks
    ]
    return raw
