"""Opens OpenCode's server to the approver, and to nobody else."""

import secrets
import socket
from pathlib import Path

import aiohttp

from proxy.launch.arguments import TUI, Arguments
from proxy.launch.run import say
from proxy.reasons import UserError
from proxy.review import desktop
from proxy.review.approver import PERMISSIONS, Approver
from proxy.review.opencode_api import OpenCodeApi
from proxy.review.repository import Checkout
from proxy.review.reviewer import Reviewer
from proxy.server.service import Service, local_url

_PASSWORD = "OPENCODE_SERVER_PASSWORD"


class Review:
    asked_permissions: tuple[str, ...] = PERMISSIONS

    def prepare(self, arguments: Arguments, env: dict[str, str]) -> Arguments:
        if arguments.command not in (TUI, "serve", "web"):
            raise UserError(f"--review serves the TUI, serve and web, not `{arguments.command}`")
        if "auto" in arguments.flags:
            raise UserError("--auto approves every prompt, so --review would never see one")
        if "hostname" not in arguments.flags:
            arguments = arguments.with_flags("--hostname", "127.0.0.1")
        if "port" not in arguments.flags:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                arguments = arguments.with_flags("--port", str(probe.getsockname()[1]))
        port = arguments.value("port") or ""
        if not (port.isdecimal() and int(port)):
            raise UserError("--review needs a real --port, or none")
        self._port = int(port)
        self._url = local_url(arguments.value("hostname") or "", self._port)
        self._user = env.get("OPENCODE_SERVER_USERNAME") or "opencode"
        if not env.get(_PASSWORD):
            env[_PASSWORD] = secrets.token_urlsafe(24)
            if arguments.command != TUI:
                say(f"sign in to {self._url} as {self._user}, with the password {env[_PASSWORD]}")
        self._password = env[_PASSWORD]
        if not desktop.is_available():
            say("no desktop notifications: install zdrgate's `review` extra for them")
        return arguments

    async def accompany(self, service: Service, folder: Path) -> None:
        gateway = service.gateway
        service.egress.own_ports.add(self._port)  # the agent's browser must not answer prompts
        pinned = await Checkout.at(folder)
        async with aiohttp.ClientSession() as http:
            api = OpenCodeApi(http, self._url, self._user, self._password)
            timeout = gateway.config.review.timeout_seconds
            reviewer = Reviewer(http, service.url, gateway.access.token, timeout)
            approver = Approver(
                gateway.config, api, reviewer, desktop.Desktop(), pinned, self._port
            )
            await approver.follow(folder)
