"""The gate alone: a request goes in, and then calls are judged."""

from dataclasses import replace

from tests.support import formats
from tests.support.product import (
    CHAT,
    GENERIC,
    Config,
    Destinations,
    Gate,
    GuardContext,
    GuardRules,
    Identity,
    OriginPolicy,
    Origins,
    Refusal,
    Sessions,
    ToolCall,
    Tools,
    guess,
)

URL = "http://169.254.169.254/"
PLAN = [
    {"type": "text", "text": "look"},
    {"type": "text", "text": "<system-reminder>\n# Plan Mode - x"},
]
FOUND = "Found 1 matches\n/w/.env:\n  Line 1: K=hunter2\n"


def guards_for(config):
    return GuardRules(Config.model_validate(config)), Sessions()


def gate_for(guards, headers, prompt, root=""):
    rules, sessions = guards
    caller = replace(Identity(guess(headers)).caller(headers, prompt), root=root)
    session = sessions.get(caller.session, caller.parent)
    return Gate(rules, GuardContext(rules.config, session, caller, True, True))


def open_gate(guards, headers=None, root="", **fields):
    headers = {"user-agent": "opencode/1", "x-session-id": "s"} | {
        name.lower(): value for name, value in (headers or {}).items()
    }
    body = formats.CHAT.body(**fields)
    prompt = CHAT.read(body)
    gate = gate_for(guards, headers, prompt, root)
    gate.admit(prompt)
    return gate, body


def judge_script(script, **origins):
    """By where it leads, and by its size."""
    action = GENERIC.action("bash", {"command": script})
    destinations = Destinations(Tools(), OriginPolicy(Origins(**origins)))
    return action.effects.problem or destinations.judge(action)


def judge(name, arguments, headers=None, /, **tools):
    gate, _ = open_gate(guards_for({"tools": tools}), headers)
    refusal = gate.judge(ToolCall("id", name, arguments))
    return refusal and refusal.reason


COMPACTING = {"system": "You are a context summarization agent", "tools": (), "history": ["..."]}
COMPACTED = ["What did we do so far?", "Continue if you have next steps, or stop."]


class AgentRun:
    """Plays an agent's steps as OpenCode would, and notes what became of each."""

    def __init__(self, headers=None, **config):
        self.headers = headers
        self.guards = guards_for(config)
        self.history, self.notes = ["do it"], []

    def request(self, **fields):
        gate, self.body = open_gate(
            self.guards, self.headers, **({"history": self.history} | fields)
        )
        return gate

    def step(self, name, arguments, result):
        try:
            gate = self.request()
        except Refusal as refusal:
            return f"403 {refusal.reason}"
        refusal = gate.judge(ToolCall(f"id{len(self.history)}", name, arguments))
        self.notes += gate.notes
        blocked = ("invalid", {"tool": name, "error": refusal and refusal.explanation}, "invalid")
        self.history.append(blocked if refusal else (name, arguments, result))
        return refusal and refusal.reason

    def play(self, steps):
        return [self.step(*step) for step in steps]

    def compact(self):
        self.request(**COMPACTING).loops.replied()
        # The placeholders keep the IDs of new steps apart from those of old ones.
        self.history = [COMPACTED[0]] * len(self.history) + COMPACTED[1:]


def first_block(steps, headers=None, **config):
    run = AgentRun(headers, **config)
    return next(((n, why) for n, step in enumerate(steps, 1) if (why := run.step(*step))), None)
