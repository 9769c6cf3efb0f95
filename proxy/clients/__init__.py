"""All that is known of whoever is calling: headers, prompts, tool names and result texts.

Policies see none of it. They get a `Caller`, and for each call a `Use` with a role.

What OpenCode does, and so what zdrgate does:

- It runs a call as soon as its arguments parse, even in a stream that then breaks: zdrgate holds
  calls until the reply is complete, and writes each out afresh.
- It asks again at once and without limit, in every format, after a stream with no ending, an ending
  that it does not know, or JSON in place of a stream: zdrgate ends every stream with a known reason
  or an error event.
- It does the same after a Responses ending with no usage, and a Messages `tool_use` ending with no
  call: zdrgate fills in the usage, and fits the reason to the calls that remain.
- It retries a Responses error event whatever it says: zdrgate refuses with a status before the
  stream starts, wherever it can.
- It retries or compacts on words and digits anywhere in an error, such as `503` in a model's name:
  zdrgate leaves such details out of a refusal, and puts retry words into a passing fault.
- It times out after five minutes of silence: zdrgate sends a comment every 5 to 10 s while a stream
  is quiet.
- It marks no tool result as an error in chat or Responses: zdrgate knows a failed edit by how its
  text starts.
- It names neither the agent nor the purpose of a request: zdrgate tells them from the prompt, in
  `clients/`.
- Version 2 runs `bash` as `shell`, and reads a string of JSON as the list that it spells: zdrgate
  judges the call that will run.
- Version 2 answers a call to an unknown tool with "no such tool": zdrgate puts the reason for the
  block into that result.
- Version 1 lets the last permission rule win, and keeps a merged key in its old place: zdrgate
  respells a key (`*bash`) to put its rule last.
"""

import re
from collections.abc import Mapping

from proxy.clients import reviewer
from proxy.clients.generic import Client
from proxy.clients.opencode1 import OpenCode1
from proxy.clients.opencode2 import OpenCode2

GENERIC, OPENCODE_1, OPENCODE_2 = Client(), OpenCode1(), OpenCode2()
REVIEWER = reviewer.ReviewerClient()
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
