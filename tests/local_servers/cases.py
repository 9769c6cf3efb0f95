"""What is asked of each server, and what a lenient client makes of the answer."""

from itertools import product
from typing import NamedTuple

from tests.support.formats import CHAT, FORMATS, MESSAGES, RESPONSES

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
