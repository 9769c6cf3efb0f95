"""The servers of OpenCode 1 and 2, as far as permission prompts need them."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import orjson

from proxy import Env, Json
from proxy.formats import sse
from proxy.opencode.program import OpenCodeServer

SHELL, OUTSIDE = "bash", "external_directory"  # the permissions that are reviewed
_MAX_DEPTH = 16
_CONNECT_SECONDS = 3
_ANSWER = aiohttp.ClientTimeout(total=30)
_HEARTBEAT = aiohttp.ClientTimeout(sock_read=45)


class ReviewFailed(Exception):
    """No verdict could be had. The text names the cause and quotes nothing."""


@dataclass
class Ask:
    """A pending permission prompt."""

    id: str
    session: str
    directory: str
    permission: str
    patterns: list[str]
    call: tuple[str, str] | None  # the IDs of the message and the call that it is about
    file: str = ""
    command: str = ""
    workdir: str = "."

    @property
    def subject(self) -> str:
        return self.command if self.permission == SHELL else ", ".join(self.patterns)


class Replied(NamedTuple):
    ask_id: str
    answer: str


class Connected:
    """The stream of events has begun, and some may have been missed."""


class OpenCodeApi:
    _events_path = "global/event"
    _call_fields = "parts", "callID"  # a message's list of calls, and the ID of each

    def __init__(self, http: aiohttp.ClientSession, url: str, user: str, password: str) -> None:
        self._url, headers = url, OpenCodeServer(url, password, user).headers
        self._request = partial(http.request, headers=headers, raise_for_status=True)

    @staticmethod
    def sign_in(env: Env) -> tuple[str, str | None]:
        """The user and the password that a server started in this environment takes."""
        user = env.get("OPENCODE_SERVER_USERNAME") or "opencode"
        return user, env.get("OPENCODE_SERVER_PASSWORD")

    async def _call(self, query: Mapping[str, str], *path: str, body: Json | None = None) -> Any:
        try:
            method, url = "POST" if body else "GET", [self._url, *(quote(p, safe="") for p in path)]
            asking = self._request(method, "/".join(url), params=query, json=body, timeout=_ANSWER)
            async with asking as response:
                return await response.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise ReviewFailed(f"OpenCode's server did not answer /{path[0]}") from None

    async def events(self) -> AsyncIterator[Ask | Replied | Connected]:
        """Until the stream breaks."""
        parser = sse.Parser()
        # While it starts, the server accepts connections that it will never answer.
        async with asyncio.timeout(_CONNECT_SECONDS):
            url = f"{self._url}/{self._events_path}"
            response = await self._request("GET", url, timeout=_HEARTBEAT)
        async with response:
            async for chunk in response.content.iter_any():
                for data in parser.feed(chunk):
                    if b'"permission.' not in data and b'"server.connected"' not in data:
                        continue
                    kind, fields, directory = self._unwrap(orjson.loads(data))
                    if kind == "server.connected":
                        yield Connected()
                    elif kind == "permission.asked":
                        yield self._ask(fields, directory)
                    elif kind == "permission.replied":
                        yield Replied(fields["requestID"], fields["reply"])

    def _unwrap(self, event: Json) -> tuple[str, Json, str]:
        """An event's type, its fields, and its project's folder."""
        payload = event["payload"]
        return payload["type"], payload.get("properties", {}), event.get("directory", "")

    def _ask(self, fields: Json, directory: str) -> Ask:
        tool, metadata = fields.get("tool"), fields.get("metadata") or {}
        call = (tool["messageID"], tool["callID"]) if tool else None
        patterns = list(map(str, fields.get("patterns") or ()))
        file, command = (str(metadata.get(key) or "") for key in ("filepath", "command"))
        where = fields["id"], fields["sessionID"], directory
        return Ask(*where, fields["permission"], patterns, call, file, command)

    async def pending(self, directory: str) -> list[Ask]:
        listed = await self._call({"directory": directory}, "permission")
        return [self._ask(fields, directory) for fields in listed]

    async def reply(self, ask: Ask, answer: str) -> None:
        """A prompt outlives the abort of its turn, and an approval would still run the command."""
        if answer != "once" or (await self._state(ask)).get("status") not in ("error", "completed"):
            await self._answer(ask, answer)

    async def _answer(self, ask: Ask, answer: str) -> None:
        query = {"directory": ask.directory}
        await self._call(query, "permission", ask.id, "reply", body={"reply": answer})

    async def root_session(self, ask: Ask) -> str:
        session = ask.session
        for _ in range(_MAX_DEPTH):
            info = await self._get(ask, "session", session)
            if info.get("id") != session:
                break
            if not info.get("parentID"):
                return session
            session = info["parentID"]
        raise ReviewFailed("the session tree could not be verified")

    async def complete(self, ask: Ask) -> None:
        """Add what the prompt itself does not say: where its command would run."""
        if ask.permission != SHELL and not ask.command:
            return
        arguments = await self._arguments(ask)
        if "command" not in arguments:
            raise ReviewFailed("the call's arguments could not be read")
        ask.workdir = str(arguments.get("workdir") or ".")

    async def _get(self, ask: Ask, *path: str) -> Any:
        return await self._call({"directory": ask.directory}, *path)

    async def _arguments(self, ask: Ask) -> Json:
        return dict((await self._state(ask)).get("input", {}))

    async def _state(self, ask: Ask) -> Json:
        if not ask.call:
            return {}
        message = await self._get(ask, "session", ask.session, "message", ask.call[0])
        parts, key = self._call_fields
        [state] = [part["state"] for part in message[parts] if part.get(key) == ask.call[1]]
        return dict(state)

    async def history(self, ask: Ask, root: str) -> tuple[list[str], str | None]:
        """What the human typed in the root session, and the model that they last chose."""
        typed, model = [], None
        for message in await self._get(ask, "session", root, "message"):
            if message["info"]["role"] != "user":
                continue
            parts = [part for part in message["parts"] if part["type"] == "text"]
            if texts := [p["text"] for p in parts if not (p.get("synthetic") or p.get("ignored"))]:
                typed.append("\n".join(texts))
            if chosen := message["info"].get("model"):
                model = f"{chosen['providerID']}/{chosen['modelID']}"
        return typed, model


class OpenCode2Api(OpenCodeApi):
    _events_path, _call_fields = "api/event", ("content", "id")

    @staticmethod
    def sign_in(env: Env) -> tuple[str, str | None]:
        return "opencode", env.get("OPENCODE_PASSWORD") or env.get("OPENCODE_SERVER_PASSWORD")

    async def _get(self, ask: Ask, *path: str, **query: str) -> Any:
        return (await self._call(query, "api", *path))["data"]

    def _unwrap(self, event: Json) -> tuple[str, Json, str]:
        return event["type"], event["data"], event.get("location", {}).get("directory", "")

    def _ask(self, fields: Json, directory: str) -> Ask:
        source = fields.get("source")
        call = (source["messageID"], source["id"]) if source else None
        permission = SHELL if fields["action"] == "shell" else fields["action"]
        patterns = list(map(str, fields["resources"]))
        return Ask(fields["id"], fields["sessionID"], directory, permission, patterns, call)

    async def pending(self, directory: str) -> list[Ask]:
        query = {"location[directory]": directory}
        listed = await self._call(query, "api", "permission", "request")
        return [self._ask(fields, directory) for fields in listed["data"]]

    async def _answer(self, ask: Ask, answer: str) -> None:
        path = ("api", "session", ask.session, "permission", ask.id, "reply")
        await self._call({}, *path, body={"decision": answer})

    async def complete(self, ask: Ask) -> None:
        """A prompt lists a command's parts, which hides what is piped into what."""
        arguments = await self._arguments(ask)
        ask.command = str(arguments.get("command") or "")
        ask.workdir = str(arguments.get("workdir") or ".")
        ask.file = str(arguments.get("path") or "")
        if ask.permission == SHELL and not ask.command:
            raise ReviewFailed("the call's arguments could not be read")

    async def history(self, ask: Ask, root: str) -> tuple[list[str], str | None]:
        newest = partial(self._get, ask, "session", root, "message", order="desc")
        typed = await newest(type="user", limit="50")
        answers = await newest(type="assistant", limit="1")
        model = next((f"{a['model']['providerID']}/{a['model']['id']}" for a in answers), None)
        return [message["text"] for message in reversed(typed)], model
