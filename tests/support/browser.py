"""A real browser, through its MCP server."""

import asyncio
import json

import pytest

from tests.support.programs import playwright
from tests.support.proxy import spawn, stop


@pytest.fixture
def mcp_server(env, tmp_path, cleanup):
    async def start(command):
        process = await spawn(command, env, tmp_path, stdin=asyncio.subprocess.PIPE, limit=2**24)
        cleanup.push_async_callback(stop, process)

        async def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            process.stdin.write(json.dumps(request).encode() + b"\n")
            while "result" not in (answer := json.loads(await process.stdout.readline())):
                assert "error" not in answer
            return answer["result"]

        client = {"name": "test", "version": "1"}
        await ask("initialize", protocolVersion="2025-03-26", capabilities={}, clientInfo=client)
        return ask

    return start


@pytest.fixture
def browser(mcp_server):
    async def start(*options):
        ask = await mcp_server(playwright(*options))

        async def use(tool, **arguments):
            result = await ask("tools/call", name=f"browser_{tool}", arguments=arguments)
            return result["content"][0]["text"]

        return use

    return start
