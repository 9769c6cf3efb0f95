"""Checks each further folder that a running OpenCode opens.

The lock is made to fit one project. But a server opens any folder that a client names, and reads
the config there. So a plugin of ours asks here before each prompt, and waits for a yes.
"""

import asyncio
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from proxy.launch.edition import Edition
from proxy.launch.findings import Terms, unguarded_browsers
from proxy.reasons import Reason, Refusal, UserError
from proxy.server.access import Access
from proxy.server.wire import json_response
from proxy.settings import bound_to

PATH = "/run/folder"
# The proxy itself refuses these, so no prompt gets out.
_HARMLESS = ("unusable_model", "unusable_small_model")


class Folders:
    def __init__(self, edition: Edition, terms: Terms, env: dict[str, str], access: Access) -> None:
        self._edition = edition
        self._terms = terms
        self._env = env
        self._access = access
        self._sound = {edition.opencode.folder}
        self._one_at_a_time = asyncio.Lock()

    async def check(self, request: web.BaseRequest) -> web.Response:
        self._access.check_token(request.headers)
        folder = Path(request.query.get("path", "")).resolve()
        if folder not in self._sound:
            async with self._one_at_a_time:
                if folder not in self._sound and (problems := await self._problems(folder)):
                    raise Refusal(Reason.UNLOCKED_FOLDER, problem=problems[0])
                self._sound.add(folder)
        return json_response({"locked": True})

    async def _problems(self, folder: Path) -> list[str]:
        config = self._terms.config
        if bound_to(config, folder) != bound_to(config, self._edition.opencode.folder):
            return ["zdrgate's `projects` setting has other rules for it."]
        there = self._edition.with_program(replace(self._edition.opencode, folder=folder))
        try:
            found = await there.examine(self._terms, self._env)
        except UserError as error:
            return [f"{error}."]
        leaks = [f.message for f in found if f.level == "leak" and f.code not in _HARMLESS]
        return leaks + unguarded_browsers(self._terms, found)
