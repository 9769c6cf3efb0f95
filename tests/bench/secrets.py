"""python -m tests.bench.secrets: what masking adds to a request and its call."""

import json
import random
import sysconfig
import time
from pathlib import Path
from statistics import median

from proxy import dialects
from proxy.conversation import ToolCall
from proxy.policy.sessions import Sessions
from tests.core.test_router import rules
from tests.core.test_seal import admit
from tests.support import secrets
from tests.support.formats import CHAT


def request(results):
    """Real source code, 4 KB a result, with a key in every tenth."""
    files = sorted(Path(sysconfig.get_path("purelib")).glob("[a-p]*/*.py"))
    code, choose = "".join(file.read_text() for file in files), random.Random(0)
    history = [
        ("read", {"filePath": f"{n}.py"}, code[n * 3700 : n * 3700 + 3700] + f" {key}")
        for n in range(results)
        for key in [secrets.vendor_key(choose) if n % 10 == 0 else ""]
    ]
    return json.dumps(CHAT.body(["go", *history]))


def milliseconds(mode, raw, repeats):
    in_force = rules(secrets={"mode": mode}, loops={"max_steps": 0})
    sessions, times = Sessions(), []
    for _ in range(repeats):
        body = json.loads(raw)
        began = time.perf_counter()
        _, admission = admit(in_force, dialects.CHAT, body, sessions=sessions)
        admission.gate.judge(ToolCall("id", "bash", {"command": "ls"}))
        times.append((time.perf_counter() - began) * 1000)
    return times[0], median(times[1:])


for raw in request(100), request(1000):
    rounds = [[milliseconds(mode, raw, 20) for mode in ("mask", "off")] for _ in range(9)]
    new, repeated = (median(on[n] - off[n] for on, off in rounds) for n in (0, 1))
    print(f"{len(raw) / 1000:,.0f} KB: new {new:.0f} ms, repeated {repeated:.2f} ms")
