"""Drives a running OpenCode through its API."""

import asyncio
import contextlib
import json

import aiohttp

from tests.support.network import free_port
from tests.support.provider import Say, call
from tests.support.proxy import until

SAFE, RISKY = (Say(json.dumps({"verdict": v, "reason": "a <b>reason"})) for v in ("safe", "risky"))
SIGN_IN = {"Authorization": "Basic b3BlbmNvZGU6cHc="}  # opencode:pw


class Server:
    """An OpenCode server whose agent follows `steps`, and whose reviewer answers `verdict`."""

    def __init__(self, opencode, provider, http):
        self.opencode, self.http, self.port = opencode, http, free_port()
        self.steps, self.verdict, self.reviews = [], SAFE, []
        self.turns_ended = 0
        opencode.env["OPENCODE_SERVER_PASSWORD"] = "pw"
        provider.default = self._answer

    def _answer(self, sent):
        if sent.body.get("tools"):
            if self.steps:
                return self.steps.pop(0)
            self.turns_ended += 1
            return Say("done")
        self.reviews.append(json.loads(sent.body["messages"][1]["content"]))
        return self.verdict

    async def start(self, *, reviewed=True, **review):
        self.opencode.env |= {
            f"ZDRGATE_REVIEW__{key.upper()}": str(value) for key, value in review.items()
        }
        options = ["--review"] if reviewed else []
        await self.opencode.start_zdrgate("run", *options, "--", "serve", "--port", self.port)
        await until(self.is_up, 60)

    async def is_up(self):
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            return await asyncio.wait_for(self.pending(), 2) == []

    async def call(self, path, body=None):
        url = f"http://127.0.0.1:{self.port}{path}"
        async with self.http.request(
            "POST" if body else "GET", url, json=body, headers=SIGN_IN
        ) as r:
            return json.loads(await r.read() or "null")

    async def pending(self):
        return await self.call("/permission")

    async def say(self, text, *steps, verdict=SAFE, session=None):
        self.steps, self.verdict, self.reviews = list(steps), verdict, []
        self.session = session or (await self.call("/session", {"title": "t"}))["id"]
        parts = [
            {"type": "text", "text": text},
            {"type": "text", "text": "MARKER", "synthetic": True},
        ]
        return asyncio.create_task(self.call(f"/session/{self.session}/message", {"parts": parts}))

    async def settle(self, prompts, reviews):
        """Wait for these, and then long enough to see a wrong approval or one review too many."""

        async def reached():
            return len(await self.pending()) >= prompts and len(self.reviews) >= reviews

        await until(reached, 30)
        await asyncio.sleep(1.5)

    async def reject(self, turn):
        [prompt] = await self.pending()
        await self.call(f"/permission/{prompt['id']}/reply", {"reply": "reject"})
        await turn

    def made(self, name):
        return (self.opencode.project / name).exists()


def touch(name):
    return call("bash", command=f"touch {name}")


class Server2(Server):
    async def pending(self):
        return (await self.call("/api/permission/request")).get("data")

    async def say(self, text, *steps, verdict=SAFE):
        self.steps, self.verdict, self.reviews = list(steps), verdict, []
        self.session = (await self.call("/api/session", {"title": "t"}))["data"]["id"]
        path = f"/api/session/{self.session}"
        await self.call(f"{path}/synthetic", {"text": "MARKER", "resume": False})
        await self.call(f"{path}/prompt", {"text": text})
