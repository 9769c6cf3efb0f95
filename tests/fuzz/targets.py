"""What must hold for any bytes. Each target has seeds to start from."""

import contextlib
import json

from proxy import admission
from proxy.config import Config, Origins
from proxy.dialects import sse
from proxy.dialects.base import parse_body
from proxy.policy.loops.activity import mark_step
from proxy.policy.origins.network_commands import judge_script
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.routing.privacy import PRIVACY_FIELDS
from proxy.policy.rules import Rules
from proxy.policy.sessions import Sessions
from proxy.reasons import Refusal
from proxy.review.floor import Floor
from tests.dialects.test_replies import DIALECTS, relay
from tests.policy import test_network_commands, test_origins
from tests.support.formats import CHAT, FORMATS, RESPONSES, events_in
from tests.support.provider import Say

ORIGINS = OriginPolicy(Origins())
RULES = Rules(Config.model_validate({"tools": {"profile": "read-only"}}))
HEADERS = {"user-agent": "opencode/1"}


def events(data):
    """The events do not depend on how the bytes are split."""
    parser, size = sse.Parser(), len(data) % 7 + 1
    split = [each for i in range(0, len(data), size) for each in parser.feed(data[i : i + size])]
    assert split == sse.Parser().feed(data)


def request(data):
    """A request is refused, or leaves with both privacy fields."""
    for dialect in DIALECTS.values():
        with contextlib.suppress(Refusal):
            asked = admission.read(dialect, HEADERS, parse_body(data))
            list(asked.prompt.texts)
            for step in asked.caller.steps:
                mark_step(step, asked.caller.conventions)
            sent = json.loads(admission.admit(RULES, Sessions(), asked).body)
            assert sent["provider"].items() >= PRIVACY_FIELDS.items()


def _below(value, *path):
    values = value if isinstance(value, list) else [value]
    if not path:
        return values
    holders = [each for each in values if isinstance(each, dict)]
    return [found for each in holders for found in _below(each.get(path[0]), *path[1:])]


def _has_a_call(form, events):
    """Wherever a client of this format would look for one."""
    if form is CHAT:
        return any(_below(events, "choices", "delta", "tool_calls"))
    if form is RESPONSES:
        items = [e for e in events if e["type"].startswith("response.output_item")]
        whole = [e for e in events if e["type"].count(".") == 1]
        return "function_call" in _below(items, "item", "type") + _below(
            whole, "response", "output", "type"
        )
    return "tool_use" in _below(events, "content_block", "type") + _below(
        events, "message", "content", "type"
    )


def reply(data):
    """A stream always ends, and with a gate that blocks everything no call gets through."""

    def block(calls):
        return ["blocked"] * len(calls)

    for form, dialect in DIALECTS.items():
        out, _ = relay(form, [data], block)
        assert out.endswith(b"data: [DONE]\n\n") or events_in(out)[-1]["type"] in (
            "message_stop",
            "error",
        )
        assert not _has_a_call(form, events_in(out))
        with contextlib.suppress(Refusal):
            dialect.reply(block).whole(data)


def url(data):
    """Any text gets a verdict."""
    text = data.decode(errors="replace")
    ORIGINS.judge_url(text), ORIGINS.judge_url(text, browser=False), ORIGINS.judge_mentions(text)


def shell(data):
    """Any text gets a verdict, or a refusal that names a limit."""
    text = data.decode(errors="replace")
    with contextlib.suppress(Refusal):
        judge_script(text, ORIGINS)
    Floor("/work", 4096).judge_command(text)


_SAY = Say("Hi", [("bash", {"command": "ls"})], "Hm", piece=20)
_REPLIES = [
    b"".join(_SAY.render(form.path, stream).chunks) for form in FORMATS for stream in (0, 1)
]
_HISTORY = ["hi", ("edit", {"filePath": "a"}, "ok"), [{"type": "text", "text": "a"}]]
_FIELDS = {"provider": {"only": ["a"]}, "tool_choice": {"type": "function", "name": "bash"}}
_SCRIPTS = test_network_commands.BLOCKED + test_network_commands.ALLOWED
TARGETS = {
    "sse": (events, [b"data: 1\r\n\r\n: c\n\nevent: a\ndata:2\ndata: 3\r\r"]),
    "request": (
        request,
        [json.dumps(f.body(_HISTORY, ["read", "bash"], **_FIELDS)).encode() for f in FORMATS],
    ),
    "reply": (reply, _REPLIES),
    "url": (url, [each.encode() for each in test_origins.METADATA + test_origins.LOCAL]),
    "shell": (shell, [each.encode() for each in _SCRIPTS if len(each) < 200]),
}
