"""What OpenCode 2 sends, as recorded from the real one, in every wire format."""

import json

import pytest

from tests.support.formats import CHAT, FORMATS
from tests.support.gate import FOUND, URL, first_block, judge
from tests.support.product import Identity, clients, dialects
from tests.support.provider import call
from tests.support.proxy import OPENCODE_2

PLAN = "<system-reminder>\nYou are in Plan mode. Discuss the plan"
BUILD = "<system-reminder>\nYou are NO LONGER in Plan mode. The previous"
SUMMARISE = "You MUST summarize the conversation above into a structured summary"
CHILD = {"x-opencode-session-id": "child", "x-parent-session-id": "ses_1"}
READ = ("read", {"path": "a"}, "1: a")
NOT_FOUND = '{"error":{"type":"tool.execution","message":"Found 2 matches for oldString"}}'


def checkpoint(recent):
    inner = f"<summary>\nx\n</summary>\n\n<recent-context>\n{recent}\n</recent-context>"
    return f"<conversation-checkpoint>\nThe following\n\n{inner}\n</conversation-checkpoint>"


def describe(headers=None, **fields):
    prompt = dialects.CHAT.read(CHAT.body(**fields))
    return Identity(clients.OPENCODE_2).caller(OPENCODE_2 | (headers or {}), prompt)


@pytest.mark.parametrize(
    ("agent", "client"),
    [
        ("opencode/1.19.5 ai-sdk/provider-utils/4.0.23 runtime/bun/1.3", clients.OPENCODE_1),
        ("opencode/latest/1.18.31/cli", clients.OPENCODE_1),
        ("opencode/latest/2.2.5/cli", clients.OPENCODE_2),
        ("opencode/beta/2.3.0/desktop", clients.OPENCODE_2),
        ("curl/8", clients.GENERIC),
    ],
)
def test_telling_the_versions_apart(agent, client):
    assert clients.guess({"user-agent": agent}) is client


@pytest.mark.parametrize(
    ("fields", "kind", "agent"),
    [
        ({}, "main", None),
        ({"system": "You name conversations so", "tools": ()}, "title", None),
        ({"history": ["go", READ, SUMMARISE]}, "compaction", None),
        ({"history": [SUMMARISE, READ]}, "main", None),
        ({"history": [PLAN, "go", READ, "more"]}, "main", "plan"),
        ({"history": [PLAN, "go", BUILD, "more"]}, "main", None),
        ({"headers": CHILD, "system": "You are a file search specialist."}, "subagent", "explore"),
    ],
)
def test_kinds_and_agents(fields, kind, agent):
    caller = describe(**fields)
    assert (caller.kind, caller.agent) == (kind, agent)
    assert caller.session == ("child" if kind == "subagent" else "ses_1")


@pytest.mark.parametrize(
    ("message", "typed"),
    [
        ("next", "next"),
        ("<system-update>\nThe Code Mode tool catalog has changed.", "first"),
        ('<shell id="sh_1" state="completed">', "first"),
        ('<subagent sessionID="ses_2" state="completed">', "first"),
        ("The previous response was interrupted. Continue", "first"),
        ("Continue working toward the active goal.\n\nThe objective", "first"),
        ([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}], "first"),
        (checkpoint("[User]: go\n\n[Assistant tool call]: a({})\n[Tool result]: b"), "first"),
        (checkpoint("[Assistant]: done\n\n[User]: two\nlines"), "two\nlines"),
    ],
)
def test_what_a_human_typed(message, typed):
    prompt = dialects.CHAT.read(CHAT.body(["first", READ, message]))
    assert clients.OPENCODE_2.since_typed(prompt, is_subagent=False).typed == typed


@pytest.mark.parametrize(
    ("name", "arguments", "denied", "expected"),
    [
        ("bash", {"command": "ls"}, "shell", "profile_denied"),
        ("shell", {"command": "ls"}, "bash", "profile_denied"),
        ("subagent", {}, "task", "profile_denied"),
        ("pw_browser_file_upload", {"paths": '["a.png", ".env"]'}, "", "secret_file"),
        ("crawl", {"options": json.dumps({"seeds": json.dumps([URL])})}, "", "metadata_origin"),
        ("box_bash", {"command": json.dumps(["curl", URL])}, "", "metadata_origin"),
        ("write", {"path": "a.json", "content": json.dumps({"url": URL})}, "", None),
    ],
)
def test_a_call_is_judged_as_it_will_run(name, arguments, denied, expected):
    tools = {"profile": "p", "profiles": {"p": {"deny": [denied]}}}
    assert judge(name, arguments, OPENCODE_2, **tools) == expected


def script(code):
    return "execute", {"code": code}, "same"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("edit", {"path": "a"}, NOT_FOUND)] * 9, (3, "repeated_edit")),
        ([(name, {"command": "ls"}, "a") for name in ("bash", "shell")] * 9, (4, "cycle")),
        ([script("tools.pw.browser_snapshot()")] * 9, (4, "cycle")),
        ([script("tools.pw.browser_wait_for({time: 1})")] * 30, (21, "cycle")),
    ],
)
def test_loops(steps, expected):
    assert first_block(steps, OPENCODE_2) == expected


@pytest.mark.parametrize("form", FORMATS, ids=repr)
async def test_the_model_is_told_why_a_call_was_blocked(proxy, provider, form):
    provider.script = [call("webfetch", url="file:///x")]
    [(name, arguments)] = (await proxy.ask(form=form, headers=OPENCODE_2)).calls
    history = ["go", (name, arguments, '{"error":{"message":"No tool named zdrgate_blocked"}}')]
    await proxy.ask(form=form, headers=OPENCODE_2, history=history)
    sent = provider.received[1].text
    assert (name, sent.count("blocked_scheme"), "No tool" in sent) == ("zdrgate_blocked", 2, False)


async def test_zen_is_known_by_its_names_and_not_by_a_header(proxy, provider):
    assert (await proxy.ask(headers=OPENCODE_2)).status == 200
    refused = await proxy.ask(headers=OPENCODE_2, model="opencode/big-pickle")
    assert (refused.reason, refused.headers["x-should-retry"]) == ("zen_refused", "false")
    assert len(provider.received) == 1


async def test_a_refusal_keeps_its_digits_and_sets_off_no_compaction(proxy):
    digits, words = [
        await proxy.ask(headers=OPENCODE_2, model=name) for name in ("a-2503", "too many tokens")
    ]
    assert "a-2503" in digits.error["message"] and "too many" not in words.error["message"]


async def test_env_matches_stay_out_of_a_checkpoint(start, provider):
    proxy = await start(tools={"profile": "read-only"})
    await proxy.ask(headers=OPENCODE_2, history=[checkpoint(f"[Tool result]: {FOUND}")])
    assert "[Tool result]: No matches found" in provider.received[0].text
    assert "hunter2" not in provider.received[0].text
