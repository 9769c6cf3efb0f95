import sys

import psutil
import pytest

from tests.support.provider import Raw, call, sse

MIB = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap a running process")
async def test_each_buffer_refuses_before_memory_runs_out(start_process, provider):
    proxy = await start_process(loops={"mode": "off"})  # or a runaway call is cut off first
    await proxy.ask()
    process = psutil.Process(proxy.process.pid)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 256 * MIB,) * 2)
    block = b"x" * MIB

    async def endless_body():
        for _ in range(70):
            yield block

    async with proxy.http.post(f"{proxy.url}/v1/chat/completions", data=endless_body()) as response:
        assert response.headers["x-zdrgate-reason"] == "body_too_large"

    part = {"index": 0, "function": {"name": "write", "arguments": block.decode()}}
    provider.script = [
        Raw([b"data: ", *[block] * 1000]),
        Raw([sse({"choices": [{"delta": {"tool_calls": [part]}}]})] * 1000),
        Raw([block] * 1000, content_type="application/json"),
        call("bash", command="a" * MIB),
    ]
    reasons = [(await proxy.ask(stream=stream)).reason for stream in (True, True, False)]
    assert reasons == ["reply_too_large"] * 3
    assert "over 256 KiB" in (await proxy.ask()).text
    assert (await proxy.ask()).text == "done"
