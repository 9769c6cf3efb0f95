"""Checks each further folder that a running OpenCode opens.

The lock is made to fit one project. But a server opens any folder that a client names, and reads
the config there. So a plugin of ours asks here before each prompt, and waits for a yes.
"""

import asyncio
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from proxy.launch.opencode.findings import unguarded_browsers
from proxy.launch.opencode.lock_spec import LockSpec
from proxy.launch.opencode.major_version import MajorVersion
from proxy.launch.sandbox.journal import check_accepted
from proxy.project import bound_to
from proxy.reasons import Reason, Refusal, UserError
from proxy.server.addon import Addon, Handlers
from proxy.server.service import Proxy
from proxy.server.wire import json_response

# The proxy itself refuses these, so no prompt gets out.
_HARMLESS = ("unusable_model", "unusable_small_model")


class FolderCheck(Addon):
    def __init__(
        self,
        major: MajorVersion,
        lock: asyncio.Future[tuple[LockSpec, dict[str, str]]],
        proxy: Proxy,
    ) -> None:
        """`lock` comes later, with its environment: OpenCode needs the proxy while it is locked."""
        self._major = major
        self._lock = lock
        self._access, self._state_dir = proxy.access, proxy.settings.state_dir
        self._sound = {major.opencode.folder}
        self._one_at_a_time = asyncio.Lock()

    def handlers(self) -> Handlers:
        return {("GET", "/run/folder"): self._check}

    async def _check(self, request: web.BaseRequest) -> web.Response:
        self._access.check_token(request.headers)
        folder = Path(request.query.get("path", "")).resolve()
        if folder not in self._sound:
            async with self._one_at_a_time:
                if folder not in self._sound and (problems := await self._problems(folder)):
                    raise Refusal(Reason.UNLOCKED_FOLDER, problem=problems[0])
                self._sound.add(folder)
        return json_response({"locked": True})

    async def _problems(self, folder: Path) -> list[str]:
        spec, env = await asyncio.shield(self._lock)
        config = spec.config
        if bound_to(config, folder) != bound_to(config, self._major.opencode.folder):
            return ["zdrgate's `projects` setting has other rules for it."]
        there = self._major.with_program(replace(self._major.opencode, folder=folder))
        try:
            if not there.opencode.sandbox:
                check_accepted(self._state_dir, folder)
            found = await there.examine(spec, env)
        except UserError as error:
            return [f"{error}."]
        leaks = [f.message for f in found if f.level == "leak" and f.code not in _HARMLESS]
        return leaks + unguarded_browsers(spec, found)
