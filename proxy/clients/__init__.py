"""All that is known of whoever is calling: headers, prompts, tool names and result texts.

Policies see none of it. They get a `Caller`, and for each call a `Use` with a role.
"""

import re
from collections.abc import Mapping

from proxy.clients import reviewer
from proxy.clients.generic import Client
from proxy.clients.opencode1 import OpenCode1
from proxy.clients.opencode2 import OpenCode2

GENERIC, OPENCODE_1, OPENCODE_2 = Client(), OpenCode1(), OpenCode2()
REVIEWER = reviewer.Reviewer()
# 1 says `opencode/1.19.5 ...`, and 2 says `opencode/latest/2.2.5/cli`.
_WITH_A_CHANNEL = re.compile(r"opencode/[^/\s]+/(?!1\.)")


def guess(headers: Mapping[str, str]) -> Client:
    """For `serve`, which is not told who calls."""
    agent = headers.get("user-agent", "")
    if agent.partition(" ")[0] == reviewer.USER_AGENT:
        return REVIEWER
    if not agent.startswith("opencode/"):
        return GENERIC
    return OPENCODE_2 if _WITH_A_CHANNEL.match(agent) else OPENCODE_1
