"""What is asked of each server, and what a lenient client makes of the answer."""

import json
import re
from itertools import product
from typing import NamedTuple

from tests.support.formats import CHAT, FORMATS, MESSAGES, RESPONSES, events_in

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
LONG = "echo " + " ".join(f"word{n}" for n in range(12))


def _examples(*commands):
    """It calls a tool only after it has seen that done."""
    steps = [(f"Run: {each}", ("bash", {"command": each}, "ok")) for each in commands[:-1]]
    return [*(entry for step in steps for entry in step), f"Run: {commands[-1]}"]


SCENES = {
    "text": (["Say hello."], 8),
    "reasoning": (["What is 2 + 2?"], 14),
    "call": (_examples("ls", "pwd", "whoami", "date"), 60),
    "cut-off call": (_examples(f"{LONG} a", f"{LONG} b", f"{LONG} c"), 32),
    "overflow": (["one two three " * 700], 4),
}
_THINKING = {
    CHAT: {"reasoning_effort": "low"},
    RESPONSES: {"reasoning": {"effort": "low"}},
    MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 6}},
}


class Case(NamedTuple):
    server: str
    form: object
    stream: bool
    scene: str

    def __str__(self):
        return f"{self.server}/{self.form!r}/{'stream' if self.stream else 'whole'}/{self.scene}"

    def body(self, model):
        history, limit = SCENES[self.scene]
        fields = {"max_output_tokens" if self.form is RESPONSES else "max_tokens": limit}
        if self.scene == "reasoning":
            fields |= _THINKING[self.form] | {"chat_template_kwargs": {"think": True}}
        elif self.server == "ollama":  # which would otherwise reason
            fields |= {"thinking": {"type": "disabled"}} if self.form is MESSAGES else {}
            fields |= {
                CHAT: {"reasoning_effort": "none"},
                RESPONSES: {"reasoning": {"effort": "none"}},
            }.get(self.form, {})
        tools = ["bash"] * ("call" in self.scene)
        body = self.form.body(
            history, tools, model=model, stream=self.stream, temperature=0, **fields
        )
        for tool in body.get("tools", ()):
            tool.get("function", tool)[
                "input_schema" if self.form is MESSAGES else "parameters"
            ] = SCHEMA
        return body


CASES = [Case(*each) for each in product(("llama", "ollama"), FORMATS, (True, False), SCENES)]


def _leaves(value, key=""):
    if isinstance(value, dict):
        return [leaf for inner, each in value.items() for leaf in _leaves(each, inner)]
    return (
        [leaf for each in value for leaf in _leaves(each, key)]
        if isinstance(value, list)
        else [(key, value)]
    )


def said_in(case, raw):
    """The text and reasoning, as a client with no parser of ours would gather them."""
    if case.stream:
        pieces = [
            leaf
            for event in events_in(raw)
            if "delta" in json.dumps(event)
            for leaf in _leaves(event)
        ]
        if case.form is RESPONSES:
            pieces = [
                ("text", e["delta"]) for e in events_in(raw) if e["type"].endswith("text.delta")
            ]
    else:
        body = json.loads(raw)
        pieces = _leaves(body.get("choices") or body.get("output") or body["content"])
    keys = ("content", "reasoning", "reasoning_content", "text", "thinking")
    return "".join(value or "" for key, value in pieces if key in keys)


def check(case, direct, answer):
    """`direct` is the server's own status and bytes, and `answer` is ours to the same request."""
    status, raw = direct
    assert answer.status == status
    if status != 200:
        assert case.scene == "overflow" and answer.error == json.loads(raw)["error"]
        return
    assert not answer.error
    if case.scene == "call":
        assert (answer.calls, answer.finish) == ([("bash", {"command": "date"})], "calls")
        assert b"date" in raw
    elif case.scene == "cut-off call":
        assert not answer.calls and (case.server == "ollama" or "call_cut_off" in answer.text)
        # Ollama leaves the call out itself, and in this format tells nobody why.
        assert answer.finish == "length" or (case.server, case.form) == ("ollama", RESPONSES)
    else:
        assert said_in(case, answer.raw) == said_in(case, raw)
        assert said_in(case, raw) or case.scene == "overflow"
        assert case.scene != "reasoning" or re.search(
            rb'"(thinking|reasoning(_content)?)"', answer.raw
        )
