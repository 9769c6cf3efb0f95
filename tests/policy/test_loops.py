import gzip
import json

import pytest

from tests.support.gate import (
    COMPACTED,
    AgentRun,
    first_block,
    gate_for,
    guards_for,
    open_gate,
)
from tests.support.product import (
    MAX_AGE_SECONDS,
    MAX_SESSIONS,
    RULES,
    Channel,
    Content,
    Prompt,
    Refusal,
    RunawayText,
    Sessions,
    Texts,
    ToolCall,
)
from tests.support.proxy import SHARED

EDITED, NOT_FOUND = "Edit applied successfully.", "Could not find oldString in the file."


def edit(n=0, result=EDITED, file="a.py"):
    return "edit", {"filePath": file, "oldString": f"{n}", "newString": "y"}, result


def bash(command, result="same"):
    return "bash", {"command": command}, result


def read(file="a.py", result="text", **more):
    return "read", {"filePath": file} | more, result


FAILED = edit(result=NOT_FOUND)
PATCH = ("apply_patch", {"patchText": "*** Update File: a"}, "apply_patch verification failed: x")
LOOPS = {
    "same failed edit": ([FAILED, read(), FAILED, read(result="b"), FAILED], 5, "repeated_edit"),
    "same failed patch": ([PATCH] * 3, 3, "repeated_edit"),
    "missing file": ([edit(result="File /w/a.py not found")] * 3, 3, "repeated_edit"),
    "failing file": (
        [s for n in range(5) for s in (edit(n, NOT_FOUND), read(offset=n))],
        9,
        "failing_edits",
    ),
    "cycle of one": (
        [("mcp_find", {"a": 1, "b": 2}, "x"), ("mcp_find", {"b": 2, "a": 1}, "x")] * 2,
        4,
        "cycle",
    ),
    "cycle of six": ([bash(f"c{n}") for n in range(6)] * 4, 19, "cycle"),
    "edit and undo": ([edit(1), edit(2)] * 4, 7, "cycle"),
    "scattered": (
        [s for n in range(7) for s in (bash("make"), read(f"{n}"))],
        13,
        "repeated_result",
    ),
    "drifting": ([bash("date", f"{n}") for n in range(31)], 31, "repeated_call"),
    **{
        f"cycle of {n}": ([bash(f"c{i}", f"r{i}") for i in range(n)] * 4, 3 * n + 1, "cycle")
        for n in (7, 10, 20)
    },
    "cycle of 50": ([bash(f"c{i}", f"r{i}") for i in range(50)] * 4, 101, "repeated_result"),
    **{
        f"edit, undo and {noise}": (
            [s for n in range(9) for s in (edit(n % 2), bash("test", f"1 failed {noise % n}"))],
            13,
            "cycle",
        )
        for noise in ("in 0.3%ds", "at 2026-01-02T10:00:0%dZ", "(%d ms)", "<A at 0x7f00a%d>")
    },
    "a counter": (
        [bash(f"python -c 'print(content[{n}5000:{n + 1}5000])'", "nothing") for n in range(99)],
        52,
        "repeated_result",
    ),
    "reworded": ([bash(f"curl a.test/{n:x}z", "403") for n in range(200)], 102, "repeated_result"),
    "a new description": (
        [("bash", {"command": f"# try {n}\nmake", "description": f"{n}"}, "x") for n in range(9)],
        4,
        "cycle",
    ),
    "a job that never ends": ([("ci_look", {}, "running")] * 30, 21, "cycle"),
    "endless wait": ([bash("sleep 5 && gh run view")] * 21, 21, "cycle"),
    "endless poll": ([bash("sleep 5"), bash("status")] * 21, 41, "cycle"),
    "endless keys": ([("pw_browser_press_key", {"key": "End"}, "ok")] * 21, 21, "cycle"),
}
HEALTHY = {
    "edit and test": [s for n in range(40) for s in (edit(n), bash("pytest", "1 failed"))],
    "clean lint": [s for n in range(40) for s in (edit(n), bash("ruff check", "All passed"))],
    "edits by shell": [s for n in range(40) for s in (bash(f"sed -i s/{n}/x/ a"), bash("lint"))],
    "edits by other means": [
        s
        for tool, form in [("task", "{}"), ("ide_replace_symbol", "{}"), ("bash", "git mv {} b")]
        for n in range(9)
        for s in ((tool, {"command": form.format(n)}, "ok"), bash("lint"))
    ],
    "a guarded sleep": [bash("if ! test -f done; then /bin/sleep 30; fi")] * 20,
    "paging a file": [read(offset=n * 100, result=f"{n}") for n in range(60)],
    "paging a site": [("pw_browser_click", {"ref": "next"}, f"page {n}") for n in range(60)],
    "scroll and look": [
        s
        for n in range(50)
        for s in (("pw_browser_mouse_wheel", {}, "ok"), ("pw_browser_snapshot", {}, f"{n}"))
    ],
    "one change, many files": [edit(file=f"{n}.py") for n in range(60)],
    "re-reading": [s for n in range(40) for s in (edit(n), read(result=f"{n}"))],
    "waiting": [("pw_browser_wait_for", {"time": 1}, "waited")] * 20,
    "polling": [bash("sleep 5"), bash("gh run view", "running")] * 20,
    "pauses between work": [s for n in range(40) for s in (bash("sleep 1"), bash(f"job {n}"))],
    "failures between successes": [
        s for n in range(20) for s in (edit(n, NOT_FOUND), edit(-n - 1, NOT_FOUND), edit(n + 99))
    ],
    "rewriting a stubborn file": [
        *(edit(n, NOT_FOUND) for n in range(3)),
        ("write", {"filePath": "a.py"}, "Wrote"),
    ],
    "a count that moves": [
        s for n in range(40) for s in (edit(n % 2), bash("test", f"{40 - n} failed in 1.{n}s"))
    ],
    "searches that find nothing": [("grep", {"pattern": f"{n}"}, "No files") for n in range(150)],
    "the same by shell": [bash(f"grep -r {n} . || echo no", "no") for n in range(150)],
    "silent commands": [bash(f"git add {n}.py", "") for n in range(150)],
    "writes that answer alike": [("db_add", {"description": f"a{n}"}, "ok") for n in range(150)],
    "a log that grows": [bash("sleep 30; tail -1 build.log", f"step {n}") for n in range(150)],
    "a status tool": [("ci_look", {"job": 1}, '{"state": "running"}')] * 20,
    "a fresh look after failures": [
        *(edit(n, NOT_FOUND) for n in range(3)),
        read(result="news"),
        edit(9),
    ],
    "the cause is mended": [FAILED, FAILED, bash("mv b.py a.py", ""), edit()],
    "cleared results": [bash("make", "[Old tool result content cleared]")] * 10,
}


@pytest.mark.parametrize("name", LOOPS)
def test_loop(name):
    steps, position, rule = LOOPS[name]
    assert first_block(steps) == (position, rule)


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(name):
    assert first_block(HEALTHY[name]) is None


def test_identical_calls_in_one_reply():
    gate = AgentRun().request()
    verdicts = [gate.judge(ToolCall(f"{n}", "read", {"filePath": "a"})) for n in range(9)]
    assert [v and v.reason for v in verdicts] == [None, None] + ["duplicate_calls"] * 7


@pytest.mark.parametrize("between", [read(result=NOT_FOUND), bash("mv b.py a.py")])
def test_edits_that_fail_in_one_reply_are_one_attempt(between):
    replies = [[edit(n, NOT_FOUND) for n in range(3)], [between], [edit(9)]]
    assert replay([{"calls": calls} for calls in replies]) is None


def test_a_reworded_loop_is_stopped():
    outcomes = AgentRun().play([bash(f"curl a.test/{n:x}z", "403") for n in range(110)])
    assert outcomes[101:107] == [*["repeated_result", None] * 2, "loop_stopped", "403 loop_stopped"]


def test_a_compaction_after_every_step():
    run, outcomes = AgentRun(), []
    for _ in range(7):
        outcomes.append(run.step(*read()))
        run.compact()
    assert outcomes == [None] * 3 + ["cycle"] * 2 + ["loop_stopped", "403 loop_stopped"]


@pytest.mark.parametrize(("parent_of", "allowed"), [(lambda n: n - 1, 10), (lambda n: 0, 500)])
def test_subagents_are_capped(parent_of, allowed):
    guards = guards_for({})

    def start(n):
        return open_gate(guards, {"x-session-id": f"{n}", "x-parent-session-id": f"{parent_of(n)}"})

    verdicts = [start(n + 1)[0].judge(ToolCall("i", "task", {})) for n in range(allowed)]
    assert [v and v.reason for v in verdicts[-2:]] == [None, "too_many_subagents"]
    with pytest.raises(Refusal, match="too_many_subagents"):
        start(allowed + 1)


def test_a_new_attempt_follows_each_nudge_until_the_stop():
    outcomes = AgentRun().play([edit(n, NOT_FOUND) for n in range(9)])
    assert outcomes[3:] == [
        "failing_edits",
        None,
        "failing_edits",
        None,
        "loop_stopped",
        "403 loop_stopped",
    ]


def test_progress_forgives_earlier_nudges():
    steps = [s for n in range(5) for s in [bash(f"c{n}")] * 5]
    assert AgentRun().play(steps) == [None, None, None, "cycle", "cycle"] * 5


def test_retrying_blocked_calls_is_stopped():
    outcomes = AgentRun().play([("webfetch", {"url": f"file:///{n}"}, "") for n in range(6)])
    assert outcomes == ["blocked_scheme"] * 4 + ["loop_stopped", "403 loop_stopped"]


@pytest.mark.parametrize(
    ("message", "resumes"),
    [
        ("try again", True),
        ("do it", True),
        (f"{COMPACTED[0]} Then go on.", True),
        ("Attached media from tool result:", False),
        (COMPACTED[1], False),
    ],
)
def test_only_a_human_resumes(message, resumes):
    run = AgentRun()
    run.play([FAILED] * 5)
    run.history.append(message)
    assert run.step(*FAILED) == (None if resumes else "403 loop_stopped")


def test_settings():
    assert first_block([bash("a")] * 9, loops={"repeats": 8}) == (9, "cycle")
    assert first_block([bash("a")] * 9, loops={"exempt": ["BA*"]}) is None
    by_command = {"exempt": ["bash:gh run view*"]}
    assert first_block([bash("gh run view 1")] * 9, loops=by_command) is None
    assert first_block([bash("make")] * 9, loops=by_command) == (4, "cycle")
    assert first_block(HEALTHY["paging a file"], loops={"max_steps": 7}) == (8, "403 max_steps")
    for mode, notes in (
        ("off", set()),
        ("observe", {("repeated_edit", "observe"), ("max_steps", "observe")}),
    ):
        run = AgentRun(loops={"mode": mode, "max_steps": 4})
        assert run.play([FAILED] * 6) == [None] * 6
        assert {note[:2] for note in run.notes} == notes


@pytest.mark.parametrize("before", range(2, 6))
def test_a_loop_that_spans_a_compaction(before):
    run = AgentRun()
    outcomes = run.play([FAILED] * before)
    run.compact()
    outcomes += run.play([FAILED] * 7)
    assert outcomes.count("repeated_edit") == 2
    assert outcomes.index("403 loop_stopped") <= 6


def test_steps_are_counted_across_a_compaction():
    run = AgentRun(loops={"max_steps": 3})
    run.play([read("a"), read("b")])
    run.compact()
    assert run.play([read("c"), read("d")]) == [None, "403 max_steps"]


def test_the_third_idle_compaction_is_refused_once():
    run = AgentRun()
    for _ in range(4):
        run.step(*read(f"{len(run.history)}"))
        run.compact()
    run.request()
    run.compact()
    with pytest.raises(Refusal, match="compaction_loop"):
        run.compact()
    run.compact()


@pytest.mark.parametrize("restate", [True, False])
def test_restating(restate):
    run = AgentRun(compaction={"restate": restate})
    run.history = ["answer in French"]
    run.step(*read())
    assert str(run.body).count("French") == 1
    run.compact()
    for file in "bc":
        run.step(*read(file))
        assert str(run.body).count("French") == restate
    run.history.append("something new")
    run.request()
    assert "French" not in str(run.body)


def test_sessions_are_bounded_in_number_and_age():
    now = 0
    known = Sessions(lambda: now)
    for n in range(MAX_SESSIONS + 9):
        known.get(f"{n}")
    assert sum(f"{n}" in known.by_id for n in range(MAX_SESSIONS + 9)) == MAX_SESSIONS
    now = MAX_AGE_SECONDS + 1
    known.get("late")
    assert list(known.by_id) == ["late"]


THOUGHT = " ".join(f"word{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(64)) + ". "
PHRASE = "All work and no play.\\n"


@pytest.mark.parametrize(
    ("channel", "text", "typed", "runaway"),
    [
        (Channel.TEXT, "intro " + "a" * 9000, "", True),
        (Channel.REASONING, THOUGHT * 22, "", True),
        (Channel.REASONING, THOUGHT * 19, "", False),
        (Channel.TEXT, "again. " * 1100, "", False),
        (Channel.TEXT, "".join(f"| row {n} | same |\n" for n in range(2000)), "", False),
        (Channel.ARGUMENTS, PHRASE * 1500, "", True),
        (Channel.ARGUMENTS, PHRASE * 6000, "Write 'all work and no play' 6,000 times", False),
        (Channel.ARGUMENTS, "ann,admin,true\\n" * 6000, "", False),
        (Channel.TEXT, "0, " * 30_000, "", False),
        (Channel.TEXT, "0, " * 90_000, "", True),
    ],
    ids=lambda value: str(value)[:12],
)
def test_runaway_text(channel, text, typed, runaway):
    watcher = RunawayText(channel, typed)
    assert any(watcher.repeats(text[i : i + 9]) for i in range(0, len(text), 9)) == runaway


def replay(steps):
    """The first step of a recorded run at which a loop rule acts, with the rule."""
    guards = guards_for({"loops": {"max_steps": 0}})
    headers = {"user-agent": "opencode/1", "x-session-id": "s"}
    prompt = Prompt("m", True, Texts({}), tools=["bash"])
    for number, step in enumerate(steps):
        if "human" in step or not number:
            prompt.add_user(Content({"": f"{number}"}, ""))
        gate = gate_for(guards, headers, prompt)
        gate.admit(prompt)
        prompt.add_assistant()
        for name, arguments, _ in step.get("calls", ()):
            refusal = gate.judge(ToolCall(f"{len(prompt.steps)}", name, arguments))
            if refusal and refusal.reason in RULES:
                return number, refusal.reason
            prompt.add_call(f"{len(prompt.steps)}", name, json.dumps(arguments))
        for back, (*_, result) in enumerate(reversed(step.get("calls", ())), 1):
            prompt.add_result(f"{len(prompt.steps) - back}", Content({"": result}, ""))
    return None


@pytest.mark.skipif(not SHARED.exists(), reason="the recorded runs are not here")
def test_recorded_runs_with_their_arguments():
    acted = {"healthy": [], "loop": []}
    with gzip.open(SHARED / "recorded-runs.jsonl.gz") as lines:
        for run in map(json.loads, lines):
            for step in run["steps"]:
                step["calls"] = [
                    (call["name"], call["arguments"], call["result"])
                    for call in step.get("calls", ())
                ]
            acted[run["label"]].append(replay(run["steps"]))
    assert (len(acted["healthy"]), len(acted["loop"])) == (323, 22)
    assert sum(map(bool, acted["healthy"])) == 0
    assert sum(step < 450 for step, _ in filter(None, acted["loop"])) >= 21


@pytest.mark.skipif(not SHARED.exists(), reason="the recorded runs are not here")
def test_recorded_runs():
    caught = {"healthy": [], "loop": []}
    for run in map(json.loads, (SHARED / "agent-runs.jsonl").read_text().splitlines()):
        steps = [
            (tool, {"n": arguments}, f"result {result}") for tool, arguments, result in run["steps"]
        ]
        caught[run["label"]].append(bool(first_block(steps, loops={"max_steps": 0})))
    print({label: f"{sum(runs)} of {len(runs)}" for label, runs in caught.items()})
    assert (sum(caught["healthy"]), len(caught["healthy"]), len(caught["loop"])) == (0, 30, 17)
    assert sum(caught["loop"]) >= 16
