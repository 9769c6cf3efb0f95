"""python -m tests.bench.scans: is each scan linear, and how long can one request delay another?"""

import asyncio
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import aiohttp

from tests.bench.harness import Subject
from tests.support.formats import CHAT
from tests.support.gate import guards_for, open_gate
from tests.support.network import isolate
from tests.support.product import (
    OPENCODE_1,
    AlwaysAskRules,
    Output,
    Scanner,
    Secrets,
    ToolCall,
    code_mode,
    without_env_matches,
)
from tests.support.provider import Provider, Say
from tests.support.proxy import OPENCODE_2
from tests.support.replies import chat, part, relay
from tests.support.secrets import made_up

SIZE = 4000  # and ten times that
UNITS = [
    *"a 1 . / - : = @ $ < > { ( [ ' \" # % _ A a. a/ a: a= a| 1.5, a-1- $( ${ -a // 0: A1b".split(),
    *"process.env.A, /.ssh/ key= ://a: sk- eyJ ZDRSECRET_ data:, tools.a.b();".split(),
    *[" ", "\n", "\\", "\t", "a ", "a\n", "a:\n", "token: ", "<<'A'\n", "sed ", "pr ", "echo "],
    *["curl $X | ", "sh | ", "{a,b}", "x=(", "<<a ", "[[ ", "a >b && "],
    *["  Line 1: a\n", "Found 1 matches\n", "-----BEGIN PRIVATE" + " KEY-----"],
]


def judging(tool, key, headers=None, **config):
    def judge(text):
        gate, _ = open_gate(guards_for({"tools": config}), headers)
        gate.judge(ToolCall("id", tool, {key: text}))

    return judge


def one_call_in_pieces(text):
    pieces = [part(None, "a}", id=f"{n}", index=0) for n in range(len(text) // 8)]
    relay(CHAT, chat(part("a", '{"a":"', id="x", index=0), *pieces))


SCANNER = Scanner(Secrets(), b"", ("aaaaaaaa1111111111111",))
SCANS = {
    "secrets": lambda text: SCANNER.find(Output(text)),
    "search results": lambda text: without_env_matches(OPENCODE_1, f".env{text}"),
    "shell": judging("bash", "command"),
    "curl": lambda text: judging("bash", "command")(f"curl {text}"),
    "git add": lambda text: judging("bash", "command")(f"git add {text}"),
    "plan": judging("bash", "command", profile="plan"),
    "URL": judging("webfetch", "url"),
    "page script": judging("browser_evaluate", "function"),
    "upload": judging("browser_file_upload", "path"),
    "glob": judging("glob", "pattern", profile="read-only", workspace="/w"),
    "unknown tool": judging("new", "link"),
    "patch": judging("apply_patch", "patchText"),
    "Code Mode": code_mode.read,
    "review": AlwaysAskRules("/w", 1).judge_command,
    "a result": lambda text: open_gate(guards_for({}), history=["go", ("bash", {}, text)]),
    "a call in pieces": one_call_in_pieces,
}


def seconds(scan, text):
    began = time.process_time()
    with suppress(code_mode.Unreadable):
        scan(text)
    return time.process_time() - began


def growth():
    for name, scan in SCANS.items():
        worst = (0, 0, "")
        for unit in UNITS[: 1 if scan is one_call_in_pieces else None]:
            small, large = (seconds(scan, unit * (size // len(unit))) for size in (SIZE, 10 * SIZE))
            worst = max(worst, (large, large / max(small, 1e-6), unit))
            if large > 0.03 and large > 25 * small:
                print(f"  not linear: {name}, {unit!r}: {small:.3f} s, then {large:.3f} s")
        print(
            f"{name}: at worst {worst[0] * 1000:.0f} ms for 40 KB, {worst[1]:.0f}x, on {worst[2]!r}"
        )


def heavy_cases():
    def judged(tool, **arguments):
        return CHAT.body(stream=True), Say(calls=[(tool, arguments)], piece=4000)

    floats = ",".join(f"{n}.5" for n in range(120_000))
    code = "".join(f"value_{n} = compute(key, {n})\n" for n in range(30_000))
    file = {"filePath": "a", "content": code * 13}
    return {
        "1 MB of floats": judged("browser_evaluate", function=floats),
        "1 MB of dotted words": judged("browser_evaluate", function=floats.replace("5", "a")),
        "eval, 200 times": judged("bash", command=f"x='{'a|' * 2000}a'; " + "eval $x; " * 200),
        "250 KB of shell": judged("bash", command="curl " + "echo " * 50_000),
        "250 KB of broken shell": judged("bash", command="${" * 125_000),
        "250 KB of broken Code Mode": judged("execute", code="'" * 250_001),
        "a 15 MB call": (CHAT.body(stream=True), Say(calls=[("write", file)], piece=4000)),
        "the same, with a secret known": (
            CHAT.body([f"API_KEY={made_up()}"], stream=True),
            Say(calls=[("write", file)], piece=4000),
        ),
        "a 30 MB event": (CHAT.body(stream=True), Say(code * 29, piece=2**25)),
        "a 30 MB unstreamed reply": (CHAT.body(), Say(code * 29, piece=2**25)),
        "8,000 steps": (CHAT.body([("read", {"n": n}, "ok") for n in range(8000)]), Say("a")),
        "1 MB of new code": (CHAT.body([code]), Say("a")),
        "30 MB of new code": (CHAT.body([code * 30]), Say("a")),
        "1.95 million {}": (CHAT.body(stop=[{}] * 1_950_000), Say("a")),
    }


async def delays():
    """The longest wait for /healthz, from a process of its own, while each case is handled."""
    provider = await Provider().start()
    provider.remember = False
    with tempfile.TemporaryDirectory() as folder:
        async with aiohttp.ClientSession() as http:
            await (subject := Subject("zdrgate", provider, http, Path(folder))).start()
            for name, (body, provider.default) in heavy_cases().items():
                pipe = asyncio.subprocess.PIPE
                command = (sys.executable, "-c", PROBE, subject.url[7:-3])
                probe = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
                await asyncio.sleep(0.2)
                async with http.post(
                    subject.url + CHAT.path, json=body, headers=OPENCODE_2
                ) as reply:
                    await reply.read()
                waited, _ = await probe.communicate(b".")
                print(f"{name}: others waited {int(waited)} ms")
            await subject.stop()


PROBE = """
import http.client, select, sys, time
server, worst = http.client.HTTPConnection(sys.argv[1]), 0
while not select.select([sys.stdin], [], [], 0.005)[0]:
    began = time.perf_counter()
    server.request("GET", "/healthz")
    server.getresponse().read()
    worst = max(worst, time.perf_counter() - began)
print(round(worst * 1000))
"""

if not isolate():
    raise SystemExit("the benchmark needs a Linux network namespace")
if "--delays" not in sys.argv:
    growth()
asyncio.run(delays())
