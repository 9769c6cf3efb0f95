"""The servers of OpenCode 1 and 2, as far as permission prompts need them."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import orjson

from proxy.formats import sse
from proxy.lenient_json import Json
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

    def __init__(self, http: aiohttp.ClientSession, url: str, user: str, password: str) -> None:
        self._http = http
        self._url = url
        self._headers = OpenCodeServer(url, password, user).headers

    @staticmethod
    def sign_in(env: Mapping[str, str]) -> tuple[str, str | None]:
        """The user and the password that a server started in this environment takes."""
        user = env.get("OPENCODE_SERVER_USERNAME") or "opencode"
        return user, env.get("OPENCODE_SERVER_PASSWORD")

    async def _call(self, query: Mapping[str, str], *path: str, body: Json | None = None) -> Any:
        try:
            async with self._http.request(
                "POST" if body else "GET",
                "/".join([self._url, *(quote(part, safe="") for part in path)]),
                params=query,
                json=body,
                headers=self._headers,
                timeout=_ANSWER,
                raise_for_status=True,
            ) as response:
                return await response.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise ReviewFailed(f"OpenCode's server did not answer /{path[0]}") from None

    async def events(self) -> AsyncIterator[Ask | Replied | Connected]:
        """Until the stream breaks."""
        parser = sse.Parser()
        # While it starts, the server accepts connections that it will never answer.
        async with asyncio.timeout(_CONNECT_SECONDS):
            response = await self._http.get(
                f"{self._url}/{self._events_path}",
                headers=self._headers,
                timeout=_HEARTBEAT,
                raise_for_status=True,
            )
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
        return Ask(
            fields["id"],
            fields["sessionID"],
            directory,
            fields["permission"],
            patterns=list(map(str, fields.get("patterns") or ())),
            call=(tool["messageID"], tool["callID"]) if tool else None,
            file=str(metadata.get("filepath") or ""),
            command=str(metadata.get("command") or ""),
        )

    async def pending(self, directory: str) -> list[Ask]:
        listed = await self._call({"directory": directory}, "permission")
        return [self._ask(fields, directory) for fields in listed]

    async def reply(self, ask: Ask, answer: str) -> None:
        await self._call(_at(ask), "permission", ask.id, "reply", body={"reply": answer})

    async def root_session(self, ask: Ask) -> str:
        session = ask.session
        for _ in range(_MAX_DEPTH):
            info = await self._session(ask, session)
            if info.get("id") != session:
                break
            if not info.get("parentID"):
                return session
            session = info["parentID"]
        raise ReviewFailed("the session tree could not be verified")

    async def _session(self, ask: Ask, session: str) -> Json:
        return dict(await self._call(_at(ask), "session", session))

    async def complete(self, ask: Ask) -> None:
        """Add what the prompt itself does not say: where its command would run."""
        if ask.permission != SHELL and not ask.command:
            return
        arguments = await self._arguments(ask)
        if "command" not in arguments:
            raise ReviewFailed("the call's arguments could not be read")
        ask.workdir = str(arguments.get("workdir") or ".")

    async def _arguments(self, ask: Ask) -> Json:
        if not ask.call:
            return {}
        message = await self._call(_at(ask), "session", ask.session, "message", ask.call[0])
        [state] = [part["state"] for part in message["parts"] if part.get("callID") == ask.call[1]]
        return dict(state["input"])

    async def history(self, ask: Ask, root: str) -> tuple[list[str], str | None]:
        """What the human typed in the root session, and the model that they last chose."""
        typed, model = [], None
        for message in await self._call(_at(ask), "session", root, "message"):
            if message["info"]["role"] != "user":
                continue
            parts = [part for part in message["parts"] if part["type"] == "text"]
            if texts := [p["text"] for p in parts if not (p.get("synthetic") or p.get("ignored"))]:
                typed.append("\n".join(texts))
            if chosen := message["info"].get("model"):
                model = f"{chosen['providerID']}/{chosen['modelID']}"
        return typed, model


def _at(ask: Ask) -> dict[str, str]:
    return {"directory": ask.directory}


_NEWEST_FIRST = {"order": "desc", "limit": "50"}


class OpenCode2Api(OpenCodeApi):
    _events_path = "api/event"

    @staticmethod
    def sign_in(env: Mapping[str, str]) -> tuple[str, str | None]:
        return "opencode", env.get("OPENCODE_PASSWORD") or env.get("OPENCODE_SERVER_PASSWORD")

    async def _data(self, query: Mapping[str, str], *path: str) -> Any:
        return (await self._call(query, "api", *path))["data"]

    def _unwrap(self, event: Json) -> tuple[str, Json, str]:
        return event["type"], event["data"], event.get("location", {}).get("directory", "")

    def _ask(self, fields: Json, directory: str) -> Ask:
        source = fields.get("source")
        return Ask(
            fields["id"],
            fields["sessionID"],
            directory,
            SHELL if fields["action"] == "shell" else fields["action"],
            patterns=list(map(str, fields["resources"])),
            call=(source["messageID"], source["id"]) if source else None,
        )

    async def pending(self, directory: str) -> list[Ask]:
        listed = await self._data({"location[directory]": directory}, "permission", "request")
        return [self._ask(fields, directory) for fields in listed]

    async def reply(self, ask: Ask, answer: str) -> None:
        path = ("api", "session", ask.session, "permission", ask.id, "reply")
        await self._call({}, *path, body={"decision": answer})

    async def _session(self, ask: Ask, session: str) -> Json:
        return dict(await self._data({}, "session", session))

    async def complete(self, ask: Ask) -> None:
        """A prompt lists a command's parts, which hides what is piped into what."""
        arguments = await self._arguments(ask)
        ask.command = str(arguments.get("command") or "")
        ask.workdir = str(arguments.get("workdir") or ".")
        ask.file = str(arguments.get("path") or "")
        if ask.permission == SHELL and not ask.command:
            raise ReviewFailed("the call's arguments could not be read")

    async def _arguments(self, ask: Ask) -> Json:
        if not ask.call:
            return {}
        message = await self._data({}, "session", ask.session, "message", ask.call[0])
        [state] = [part["state"] for part in message["content"] if part.get("id") == ask.call[1]]
        return dict(state["input"])

    async def history(self, ask: Ask, root: str) -> tuple[list[str], str | None]:
        path = ("session", root, "message")
        typed = await self._data(_NEWEST_FIRST | {"type": "user"}, *path)
        answers = await self._data(_NEWEST_FIRST | {"type": "assistant", "limit": "1"}, *path)
        model = next((f"{a['model']['providerID']}/{a['model']['id']}" for a in answers), None)
        return [message["text"] for message in reversed(typed)], model
