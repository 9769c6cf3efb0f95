"""All that is known of whoever is calling: headers, prompts, tool names and result texts.

Guards see none of it. They get a `Caller`, and for each call a `ToolAction`.
What OpenCode's behaviour dictates:

- It runs a call as soon as its arguments parse, so calls are held until the reply is whole.
- It asks again without limit after an ending that it does not know, or one with no usage, so each
  stream ends with a known reason or an error event.
- It retries or compacts on words and digits anywhere in an error, so a refusal leaves those out.
- It gives up after five silent minutes, so a comment is sent every 5 to 10 s.
- It names neither the agent nor a request's purpose, and marks no result as failed, so those are
  told from the text.
"""

import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from proxy import Headers
from proxy.clients import generic
from proxy.clients.generic import Client
from proxy.clients.opencode import OpenCode1, OpenCode2
from proxy.conversation import Caller, Kind, Prompt
from proxy.reasons import printable

GENERIC, OPENCODE_1, OPENCODE_2 = Client(), OpenCode1(), OpenCode2()
REVIEWER = generic.ReviewerClient()
# 1 says `opencode/1.19.5 ...`, and 2 says `opencode/latest/2.2.5/cli`.
_WITH_A_CHANNEL = re.compile(r"opencode/[^/\s]+/(?!1\.)")


def guess(headers: Headers) -> Client:
    """For `serve`, which is not told who calls."""
    agent = headers.get("user-agent", "")
    if agent.partition(" ")[0] == generic.USER_AGENT:
        return REVIEWER
    if not agent.startswith("opencode/"):
        return GENERIC
    return OPENCODE_2 if _WITH_A_CHANNEL.match(agent) else OPENCODE_1


_LONGEST_SESSION_ID = 128


@dataclass(frozen=True)
class Run:
    """What `zdrgate run` has started."""

    client: Client
    project: str  # its name
    folder: Path | None = None
    budget_usd: float | None = None
    root: Path | None = None  # of the checkout that the folder is in
    session: str = field(default_factory=lambda: f"run_{secrets.token_hex(12)}")
    reviewers_token: str = field(default_factory=secrets.token_urlsafe, repr=False)
    # Where our plugin names the session and its parent. A project's config can set any header
    # whose name it knows, so this name is new for each run.
    session_header: str = field(default_factory=lambda: f"x-zdrgate-{secrets.token_hex(8)}")


@dataclass(frozen=True)
class Identity:
    client: Client
    user: str = ""  # empty for whoever has `server.token`, or needs none
    run: Run | None = None

    def caller(self, headers: Headers, prompt: Prompt) -> Caller:
        session, parent = self.session_and_parent(headers)
        kind = self.client.kind(prompt) or (Kind.SUBAGENT if parent else Kind.MAIN)
        is_relayed = not self.run and "zdrgate/" in headers.get("user-agent", "")
        agent = self.client.agent(prompt)
        root = str(self.run.root or "") if self.run else ""
        return Caller(self.client, kind, session, parent, agent, self.user, is_relayed, root)

    def session_and_parent(self, headers: Headers) -> tuple[str, str]:
        session, parent = map(self._scoped, self._as_named(headers))
        return session, parent

    def _as_named(self, headers: Headers) -> tuple[str, str]:
        session, parent = self.client.session_and_parent(headers)
        if not self.run:
            return session, parent
        if declared := headers.get(self.run.session_header):
            session, _, parent = declared.partition(" ")
        return (session, parent) if session else (self.run.session, "")

    def _scoped(self, session: str) -> str:
        """So that nobody reaches another user's state by sending the same ID."""
        session = printable(session, _LONGEST_SESSION_ID)
        return f"{self.user}/{session}" if self.user and session else session
