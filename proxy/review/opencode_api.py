"""OpenCode's server, as far as permission prompts need it."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson

from proxy.conversation import Json
from proxy.dialects import sse

_MAX_DEPTH = 16
_CONNECT_SECONDS = 3
_ANSWER = aiohttp.ClientTimeout(total=30)
_HEARTBEAT = aiohttp.ClientTimeout(sock_read=45)


class ReviewFailed(Exception):
    """No verdict could be had. The text names the cause and quotes nothing."""


@dataclass(frozen=True)
class Ask:
    """A pending permission prompt."""

    id: str
    session: str
    directory: str
    permission: str
    patterns: list[str]
    metadata: Json
    tool: Json

    @classmethod
    def read(cls, fields: Json, directory: str) -> "Ask":
        return cls(
            fields["id"],
            fields["sessionID"],
            directory,
            fields["permission"],
            list(map(str, fields.get("patterns") or ())),
            fields.get("metadata") or {},
            fields.get("tool") or {},
        )

    @property
    def command(self) -> str:
        return str(self.metadata.get("command") or "")

    @property
    def subject(self) -> str:
        return self.command if self.permission == "bash" else ", ".join(self.patterns)


class OpenCodeApi:
    def __init__(self, http: aiohttp.ClientSession, url: str, user: str, password: str) -> None:
        self._http = http
        self._url = url
        self._headers = {
            "Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
        }

    async def _call(self, directory: str, *path: str, body: Json | None = None) -> Any:
        try:
            async with self._http.request(
                "POST" if body else "GET",
                "/".join([self._url, *(quote(part, safe="") for part in path)]),
                params={"directory": directory},
                json=body,
                headers=self._headers,
                timeout=_ANSWER,
                raise_for_status=True,
            ) as response:
                return await response.json()
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise ReviewFailed(f"OpenCode's server did not answer /{path[0]}") from None

    async def events(self) -> AsyncIterator[tuple[str, Json]]:
        """Each event with its project's folder, until the stream breaks."""
        parser = sse.Parser()
        # While it starts, the server accepts connections that it will never answer.
        async with asyncio.timeout(_CONNECT_SECONDS):
            response = await self._http.get(
                f"{self._url}/global/event",
                headers=self._headers,
                timeout=_HEARTBEAT,
                raise_for_status=True,
            )
        async with response:
            async for chunk in response.content.iter_any():
                for data in parser.feed(chunk):
                    if b'"permission.' in data or b'"server.connected"' in data:
                        event = orjson.loads(data)
                        yield event.get("directory", ""), event["payload"]

    async def pending(self, directory: str) -> list[Ask]:
        return [Ask.read(each, directory) for each in await self._call(directory, "permission")]

    async def reply(self, ask: Ask, answer: str) -> None:
        await self._call(ask.directory, "permission", ask.id, "reply", body={"reply": answer})

    async def root_session(self, ask: Ask) -> str:
        session = ask.session
        for _ in range(_MAX_DEPTH):
            info = await self._call(ask.directory, "session", session)
            if info.get("id") != session:
                break
            if not info.get("parentID"):
                return session
            session = info["parentID"]
        raise ReviewFailed("the session tree could not be verified")

    async def workdir(self, ask: Ask) -> str:
        """Where a command would run, which the prompt itself does not say."""
        message = await self._call(
            ask.directory, "session", ask.session, "message", ask.tool["messageID"]
        )
        [state] = [p["state"] for p in message["parts"] if p.get("callID") == ask.tool["callID"]]
        if "command" not in state["input"]:
            raise ReviewFailed("the call's arguments could not be read")
        return str(state["input"].get("workdir") or ".")

    async def history(self, ask: Ask, root: str) -> tuple[list[str], str | None]:
        """What the human typed in the root session, and the model that they last chose."""
        typed, model = [], None
        for message in await self._call(ask.directory, "session", root, "message"):
            if message["info"]["role"] != "user":
                continue
            parts = [part for part in message["parts"] if part["type"] == "text"]
            if texts := [p["text"] for p in parts if not (p.get("synthetic") or p.get("ignored"))]:
                typed.append("\n".join(texts))
            if chosen := message["info"].get("model"):
                model = f"{chosen['providerID']}/{chosen['modelID']}"
        return typed, model
