"""python -m tests.bench.secrets: what masking adds to a request and its call."""

import json
import time
from statistics import median

from proxy import dialects
from proxy.conversation import ToolCall
from proxy.policy.sessions import Sessions
from tests.bench.workloads import real_code
from tests.core.test_router import rules
from tests.core.test_seal import admit
from tests.support.formats import CHAT


def request(results):
    return json.dumps(CHAT.body(real_code(results)))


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
