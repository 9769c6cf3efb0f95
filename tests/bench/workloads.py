"""What the benchmark sends, and what the provider answers."""

import itertools
import json
import random
import sysconfig
from pathlib import Path

from tests.support import secrets, views
from tests.support.formats import CHAT, MESSAGES, events_in
from tests.support.provider import Raw, Say, sse

TOOLS = ["bash", "read", "edit", *(f"tool_{n}" for n in range(9))]
COMMAND = ("bash", {"command": "pytest -q tests && git status --short"})
_projects = itertools.count()


class Workload:
    """`pace` is the pause between events, in seconds. With none, they come in one write."""

    def __init__(self, body, say, pace=None, form=CHAT):
        self.body, self.say, self.form = json.dumps(body).encode(), say, form
        self.stream = body.get("stream")
        chunks = say.render(form.path, self.stream).chunks
        chunks = list(map(_named if form is MESSAGES else _as_openrouter_reasons, chunks))
        paced = pace and [each for chunk in chunks for each in (chunk, pace)][:-1]
        kind = "text/event-stream" if self.stream else "application/json"
        self.reply = Raw(paced or [b"".join(chunks)], content_type=kind)

    def check(self, raw):
        """Every reply must have arrived whole, however a gateway has cut it up."""
        if not self.stream:
            assert json.loads(raw)["choices"][0]["message"]["content"] == self.say.text
            return
        said = {"text": "", "reasoning": "", "arguments": ""}
        for event in events_in(raw):
            for channel, piece in _pieces_in(event):
                said[channel] += piece or ""
        assert (said["text"], said["reasoning"]) == (self.say.text, self.say.reasoning)
        assert json.loads(said["arguments"]) == self.say.calls[0][1]


def _named(chunk):
    return f"event: {events_in(chunk)[0]['type']}\n".encode() + chunk


def _as_openrouter_reasons(chunk):
    """It sends each piece of reasoning twice."""
    if b'"delta": {"reasoning": ' not in chunk:
        return chunk
    [event] = events_in(chunk)
    delta = event["choices"][0]["delta"]
    detail = {"type": "reasoning.text", "text": delta["reasoning"], "index": 0, "format": None}
    delta |= {"role": "assistant", "content": "", "reasoning_details": [detail]}
    return sse(event)


def _pieces_in(event):
    kind, delta = event.get("type", ""), event.get("delta")
    for choice in event.get("choices", ()):
        yield "text", choice["delta"].get("content")
        yield "reasoning", choice["delta"].get("reasoning")
        for part in choice["delta"].get("tool_calls") or ():
            yield "arguments", part["function"].get("arguments")
    if kind == "content_block_delta":
        fields = {"text": "text", "reasoning": "thinking", "arguments": "partial_json"}
        yield from ((channel, delta.get(field)) for channel, field in fields.items())
    elif kind.endswith(".delta"):
        yield next(each for each in ("reasoning", "arguments", "text") if each in kind), delta


def small():
    return Workload(CHAT.body(tools=()), Say("Hello!"))


def history(steps=100, result_bytes=3600, project=0):
    """No two projects have a step in common."""

    def step(n):
        path = f"/app{project}/src/module_{n}.py"
        calls = [
            ("read", {"filePath": path}),
            ("edit", {"filePath": path, "oldString": "a = 1\n" * 9, "newString": "b"}),
            ("bash", {"command": f"pytest -q {path} 2>&1 | tail -40"}),
        ]
        line = f"value = compute(x{n:04}, y) + {project}\n"
        return *calls[n % 3], "".join(f"{i:4}: {line}" for i in range(result_bytes // 36))

    return ["Fix the tests.", *map(step, range(steps))]


def real_code(results=100):
    """Installed Python code, 4 KB a result, with a key in every tenth. No two are alike."""
    files = sorted(Path(sysconfig.get_path("purelib")).glob("[a-p]*/*.py"))
    code, project = "".join(file.read_text() for file in files), next(_projects)
    choose = random.Random(project)

    def step(n):
        key = secrets.vendor_key(choose) if n % 10 == 0 else ""
        return views.read(f"{project}/{n}.py", f"{code[n * 3200 : n * 3200 + 3200]} {key}")

    return ["Fix the tests.", *map(step, range(results))]


def answer(channel="text", events=500):
    """So many events of text, reasoning or arguments, and a call."""
    words = "".join(f"w{n:05} " for n in range(events - 12))
    if channel == "arguments":
        return Say(calls=[("write", {"filePath": "a", "content": words})])
    return Say(calls=[COMMAND], **{channel: words})


def agent(steps=None, say=None, pace=None, form=CHAT):
    """By default 400 KB, of 200 messages and 12 tools, answered by 500 events."""
    body = form.body(steps or history(), TOOLS, stream=True)
    for tool in body["tools"]:
        tool.get("function", tool)["description"] = "What it does. " * 70
    return Workload(body, say or answer(), pace, form)


def session(form, requests):
    """The requests of a new session, each one step longer than the last, from 400 KB on."""
    steps = history(100 + requests, project=next(_projects) + 1)
    say = answer(events=16)
    return [agent(steps[: 101 + n], say, 0.002, form) for n in range(requests)]
