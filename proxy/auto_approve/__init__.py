"""Delegated approval: a small model answers OpenCode's routine permission prompts.

`always_ask` says what is risky whatever a model thinks, `reviewer` asks the model about the rest,
and `approver` acts on the verdict. OpenCode's server is opened to it, and to nobody else.
"""

import secrets
from pathlib import Path

import aiohttp

from proxy import Tell
from proxy.auto_approve.approver import Approver, Desktop, has_notifications
from proxy.auto_approve.opencode_api import OpenCode2Api, OpenCodeApi
from proxy.auto_approve.reviewer import RepositoryFacts, Reviewer
from proxy.ledger import Record
from proxy.opencode.arguments import TUI, Arguments
from proxy.opencode.major_version import Launch, MajorVersion
from proxy.opencode.program import OpenCodeServer, free_port
from proxy.reasons import UserError, say
from proxy.server import Addon
from proxy.server.exchange import Proxy
from proxy.service import local_url

_APIS = {1: OpenCodeApi, 2: OpenCode2Api}


class Review(Addon):
    _server: OpenCodeServer
    _reviewer: Reviewer | None = None

    def on_record(self, record: Record) -> None:
        if self._reviewer:
            self._reviewer.note_model(record)

    def prepare(self, major: MajorVersion, arguments: Arguments, env: dict[str, str]) -> Arguments:
        if arguments.command not in (TUI, "serve", "web"):
            raise UserError(f"--review needs the TUI, serve or web, not `{arguments.command}`")
        if "auto" in arguments.flags:
            raise UserError("--auto approves every prompt, so --review would never see one")
        if not has_notifications():
            say("no desktop notifications: install zdrgate's `review` extra for them")
        self._api = _APIS[major.number]
        if major.number > 1 and arguments.command == TUI:
            return arguments  # it attaches to a server that the launch has started
        arguments = self._open_server(arguments, env)
        major.opencode.ports.add(self._server.port)  # the agent's browser must not answer prompts
        return arguments

    def _open_server(self, arguments: Arguments, env: dict[str, str]) -> Arguments:
        if "hostname" not in arguments.flags:
            arguments = arguments.with_flags("--hostname", "127.0.0.1")
        if "port" not in arguments.flags:
            arguments = arguments.with_flags("--port", str(free_port()))
        port = arguments.value("port") or ""
        if not (port.isdecimal() and int(port)):
            raise UserError("--review needs a real --port, or none")
        url = local_url(arguments.value("hostname") or "", int(port))
        user, given = self._api.sign_in(env)
        password = env["OPENCODE_SERVER_PASSWORD"] = given or secrets.token_urlsafe(24)
        if not given and arguments.command != TUI:
            say(f"sign in to {url} as {user}, with the password {password}")
        self._server = OpenCodeServer(url, password, user)
        return arguments

    async def accompany(self, proxy: Proxy, launch: Launch, folder: Path, toast: Tell) -> None:
        config, server = proxy.settings.config, launch.server or self._server
        assert proxy.access.run
        async with aiohttp.ClientSession() as http:
            api = self._api(http, server.url, server.user, server.password)
            token = proxy.access.run.reviewers_token
            reviewer = Reviewer(http, proxy.url, token, config.review.timeout_seconds)
            self._reviewer = reviewer
            pinned = await RepositoryFacts.at(folder)
            approver = Approver(config, api, reviewer, Desktop(toast), pinned, server.port)
            await approver.follow(folder)
