"""A server of OpenCode 2 that is ours alone.

By default its clients share a background service, which keeps its first caller's environment for
good. This one reads our environment, and ends when its standard input does, even if we are killed.
"""

import asyncio
import secrets
import subprocess
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import orjson

from proxy.launch import process as processes
from proxy.launch.opencode.program import ANSWER_SECONDS, OpenCodeServer, Program, free_port
from proxy.reasons import UserError

PASSWORD = "OPENCODE_PASSWORD"
_RETRY_SECONDS = 0.05


@asynccontextmanager
async def private_server(
    opencode: Program, env: Mapping[str, str]
) -> AsyncIterator[OpenCodeServer]:
    password = secrets.token_urlsafe(24)  # started this way, it keeps that from its shell
    process = opencode.start(
        ["serve", "--stdio", "--port", str(free_port() if opencode.sandbox else 0)],
        {**env, PASSWORD: password},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if env.get("OPENCODE_PRINT_LOGS") else subprocess.DEVNULL,
    )
    assert process.stdin and process.stdout
    try:
        try:
            line = await asyncio.wait_for(
                asyncio.to_thread(process.stdout.readline), ANSWER_SECONDS
            )
            url = orjson.loads(line)["url"]
        except (TimeoutError, ValueError, LookupError):
            raise UserError("`opencode serve` did not start; run it yourself to see why") from None
        opencode.reach((server := OpenCodeServer(url, password)).port)
        opencode.ports.add(server.port)
        try:
            yield server
        finally:
            opencode.ports.discard(server.port)
    finally:
        await processes.end(process, process.stdin.close)


async def ask(server: OpenCodeServer) -> list[Any]:
    """Its configs, models and agents. They may hold keys: never print them."""
    async with aiohttp.ClientSession(headers=server.headers) as http:
        return [await _ask(http, server, path) for path in ("config", "model", "agent")]


async def _ask(http: aiohttp.ClientSession, server: OpenCodeServer, path: str) -> Any:
    deadline = time.monotonic() + ANSWER_SECONDS
    with suppress(aiohttp.ClientError, TimeoutError, ValueError, LookupError):
        while time.monotonic() < deadline:
            async with http.get(f"{server.url}/api/{path}") as response:
                if response.status != 503:  # which it says while it installs and loads plugins
                    response.raise_for_status()
                    answer = orjson.loads(await response.read())
                    return answer if isinstance(answer, list) else answer["data"]
            await asyncio.sleep(_RETRY_SECONDS)
    raise UserError(f"OpenCode's server did not answer /api/{path}, so nothing can be checked")
