"""What must hold for any bytes. Each target has seeds to start from."""

import contextlib
import json
from unittest import mock

from tests.support import samples
from tests.support.formats import CHAT, FORMATS, RESPONSES, events_in
from tests.support.gate import judge_script
from tests.support.product import (
    GENERIC,
    OPENCODE_1,
    PRIVACY_FIELDS,
    AlwaysAskRules,
    CallContext,
    HeldCall,
    Identity,
    OriginPolicy,
    Origins,
    Output,
    Refusal,
    Scanner,
    Secrets,
    code_mode,
    lenient_json,
    parse_body,
    sse,
)
from tests.support.provider import Say
from tests.support.replies import DIALECTS, relay
from tests.support.routing import admit, rules
from tests.support.secrets import made_up

ORIGINS = OriginPolicy(Origins())
RULES = rules(None, tools={"profile": "read-only"})
SECRET = made_up()
SCANNER = Scanner(Secrets(), b"", (SECRET,))


def events(data):
    """The events do not depend on how the bytes are split."""
    parser, size = sse.Parser(), len(data) % 7 + 1
    split = [each for i in range(0, len(data), size) for each in parser.feed(data[i : i + size])]
    assert split == sse.Parser().feed(data)


def request(data):
    """A request is refused, or leaves with both privacy fields."""
    for dialect in DIALECTS.values():
        with contextlib.suppress(Refusal, RecursionError):  # the server refuses for either
            sealed, _ = admit(RULES, dialect, parse_body(data), Identity(OPENCODE_1))
            assert json.loads(sealed.body)["provider"].items() >= PRIVACY_FIELDS.items()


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


def chunking(data):
    """The client gets the same, whether the events come one by one or at once."""
    chunks = [each + b"\n\n" for each in data.split(b"\n\n")]
    with mock.patch("secrets.token_hex", return_value="id"):
        assert relay(CHAT, chunks)[0] == relay(CHAT, [b"".join(chunks)])[0]


def any_json(data):
    """What is read is written as the same value, at once or in pieces."""
    with contextlib.suppress(ValueError, RecursionError):
        value = lenient_json.loads(data)
        written = lenient_json.dumps(value)
        assert lenient_json.well_formed(text := json.dumps(value, ensure_ascii=False)) == text
        with lenient_json.expecting_large_values():
            assert json.loads(lenient_json.dumps(value)) == json.loads(written)


def held_call(data):
    """Arguments do not depend on how they were cut."""
    text, size = data.decode(errors="replace"), len(data) % 5 + 1
    cut = HeldCall()
    for start in range(0, len(text), size):
        cut.fragments.append(text[start : start + size])
        cut.is_closed  # noqa: B018, since asking moves it on
    whole = HeldCall(fragments=[text])
    assert cut.parse(empty_is_whole=True) == whole.parse(empty_is_whole=True)
    assert cut.is_closed == whole.is_closed or text != text.rstrip()


def secrets(data):
    """The spans are in order, apart, and inside the text."""
    text = data.decode(errors="replace")
    edges = [edge for span in SCANNER.find(Output(text)) for edge in span[:2]]
    assert edges == sorted(set(edges)) and all(0 <= edge <= len(text) for edge in edges)


def script(data):
    """Any Code Mode script is read, or called unreadable."""
    with contextlib.suppress(code_mode.Unreadable):
        code_mode.read(data.decode(errors="replace"))


def url(data):
    """Any text gets a verdict."""
    text = data.decode(errors="replace")
    ORIGINS.judge_url(text), ORIGINS.judge_url(text, browser=False), ORIGINS.judge_mentions(text)


def shell(data):
    """Any text gets a verdict, or a refusal that names a limit."""
    text = data.decode(errors="replace")
    with contextlib.suppress(Refusal):
        judge_script(text)
    for shell in "bash", "pwsh":
        does = GENERIC.action("shell", {"command": text}, CallContext(shell)).effects
        assert does.folders and not (does.problem and does.only_reads)
    AlwaysAskRules("/work", 4096).judge_command(text)


_SAY = Say("Hi", [("bash", {"command": "ls"})], "Hm", piece=20)
_REPLIES = [
    b"".join(_SAY.render(form.path, stream).chunks) for form in FORMATS for stream in (0, 1)
]
_HISTORY = ["hi", ("edit", {"filePath": "a"}, "ok"), [{"type": "text", "text": "a"}]]
_FIELDS = {"provider": {"only": ["a"]}, "tool_choice": {"type": "function", "name": "bash"}}
_THINKING = Say("One two three", reasoning="Four five six", piece=3)
_SECRETS = ["DB_PASSWORD={1}\nx {0}", 'token: "{1}" https://u:{1}@h', "Authorization: Bearer {1}"]
_SCRIPTS = samples.BLOCKED + samples.ALLOWED
TARGETS = {
    "sse": (events, [b"data: 1\r\n\r\n: c\n\nevent: a\ndata:2\ndata: 3\r\r"]),
    "request": (
        request,
        [json.dumps(f.body(_HISTORY, ["read", "bash"], **_FIELDS)).encode() for f in FORMATS],
    ),
    "reply": (reply, _REPLIES),
    "chunking": (chunking, [_REPLIES[1], b"".join(_THINKING.render(CHAT.path, True).chunks)]),
    "json": (
        any_json,
        [b'{"a": [1e400, 18446744073709551616, "\\ud83d"], "b": {}}', *_REPLIES[:1]],
    ),
    "call": (held_call, [b'{"a": "}\\"", "b": {"c": 1}}{}', b'{}{"a": 1}']),
    "secrets": (secrets, [each.format(SECRET, made_up()).encode() for each in _SECRETS]),
    "script": (script, [b"for (const u of ['a', `b${1}`]) await tools.pw.go({url: u + 'c'})"]),
    "url": (url, [each.encode() for each in samples.METADATA + samples.LOCAL]),
    "shell": (shell, [each.encode() for each in _SCRIPTS if len(each) < 200]),
}
