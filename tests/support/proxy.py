"""A zdrgate to test: in this process, or as the real command."""

import asyncio
import hashlib
import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.formats import CHAT

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared/data"
KEY = "sk-or-v1-proxy-key"
ZDRGATE = [sys.executable, "-m", "proxy"]
OPENCODE = {"User-Agent": "opencode/1.19.5", "x-session-id": "ses_1"}
OPENCODE_2 = {"User-Agent": "opencode/latest/2.2.5/cli"} | dict.fromkeys(
    ["x-session-id", "x-opencode-session", "x-opencode-session-id"], "ses_1"
)


def variables(config):
    """A config as ZDRGATE_ variables."""
    return {
        f"ZDRGATE_{section}__{key}".upper(): value if isinstance(value, str) else json.dumps(value)
        for section, keys in config.items()
        for key, value in keys.items()
    }


def base_environment(home):
    home.mkdir(exist_ok=True)
    on_windows = {name: os.environ.get(name, "") for name in ("SYSTEMROOT", "PATHEXT", "TEMP")}
    on_windows |= {"USERPROFILE": str(home), "WIN_PD_OVERRIDE_LOCAL_APPDATA": str(home / "Local")}
    return (on_windows if os.name == "nt" else {}) | {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "PYTHONPATH": str(ROOT),
        "LANG": "C.UTF-8",
    }


async def until(condition, seconds=10):
    """Wait for a function, plain or async, to return something true."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


class Proxy:
    def __init__(self, http, url, egress_url, state_dir):
        self.http, self.url, self.egress_url, self.state_dir = http, url, egress_url, state_dir

    async def ask(self, body=None, form=CHAT, headers=None, **fields):
        body = form.body(**fields) if body is None else body
        async with self.http.post(
            f"{self.url}/v1{form.path}", json=body, headers=headers
        ) as response:
            raw = await response.read()
            return form.read(raw, body.get("stream"), response.status, response.headers)

    async def get(self, path, **options):
        async with self.http.get(self.url + path, **options) as response:
            return response.status, await response.text()

    async def samples(self):
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        return [sample for family in families for sample in family.samples]

    async def metric(self, name, **labels):
        named = [each for each in await self.samples() if each.name == f"zdrgate_{name}"]
        return sum(each.value for each in named if labels.items() <= each.labels.items())

    def ledger(self, query="SELECT * FROM records"):
        with closing(sqlite3.connect(self.state_dir / "ledger.sqlite3")) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(query)]


class Finished:
    def __init__(self, code, out, err):
        self.code, self.out, self.err = (
            code,
            *(each.decode().replace(os.linesep, "\n") for each in (out, err)),
        )
        self.output = self.out + self.err

    def __repr__(self):
        return f"exit {self.code}\n{self.output}"


async def spawn(command, env, cwd=None, **options):
    pipe = asyncio.subprocess.PIPE
    options = {"stdin": asyncio.subprocess.DEVNULL, "stdout": pipe, "stderr": pipe} | options
    return await asyncio.create_subprocess_exec(*map(str, command), env=env, cwd=cwd, **options)


async def finish(process, seconds=120):
    try:
        out, err = await asyncio.wait_for(process.communicate(), seconds)
    finally:
        await stop(process)
    return Finished(process.returncode, out or b"", err or b"")


async def stop(process):
    if process.returncode is None:
        process.terminate()
    try:  # even one that has ended keeps its pipes open until they are read
        await asyncio.wait_for(process.communicate(), 8)
    except TimeoutError:
        process.kill()


async def execute(command, env, cwd=None):
    return await finish(await spawn(command, env, cwd))


def user(token, **more):
    return {"token_sha256": hashlib.sha256(token.encode()).hexdigest()} | more


async def connect(url):
    return await asyncio.open_connection(*url[7:].split(":"))


HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
