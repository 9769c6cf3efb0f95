"""All that is known of whoever is calling: headers, prompts, tool names and result texts.

Policies see none of it. They get a `Caller`, and for each call a `Use` with a role.
"""

from collections.abc import Mapping

from proxy.clients.generic import Client
from proxy.clients.opencode1 import OpenCode1

GENERIC, OPENCODE_1 = Client(), OpenCode1()


def identify(headers: Mapping[str, str]) -> Client:
    return OPENCODE_1 if headers.get("user-agent", "").startswith("opencode/") else GENERIC
