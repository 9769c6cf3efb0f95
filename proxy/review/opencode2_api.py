"""OpenCode 2's server, as far as it differs from 1's."""

from collections.abc import Mapping
from typing import Any

from proxy.conversation import Json
from proxy.review.opencode_api import SHELL, Ask, OpenCodeApi, ReviewFailed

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
