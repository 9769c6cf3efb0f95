"""Whether the URLs, scripts, commands and uploads of a call lead somewhere that they may."""

import re
from collections.abc import Iterator

from proxy.config import Tools
from proxy.conversation import Role, Use
from proxy.policy.origins.network_commands import judge_script
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.secret_files import is_secret_file
from proxy.reasons import Reason, Refusal

MAX_JUDGED_CHARACTERS = 2**20

_SCRIPT_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|u\{([0-9a-f]{1,4})\}|(/))", re.I)
_LOCAL_URL_IN_SCRIPT = re.compile(
    r"(?<![\w.-])(file:[/\\]+[\w~.$%]|file:///|view-source:\w|(chrome|devtools)://)", re.IGNORECASE
)


class Destinations:
    def __init__(self, tools: Tools, origins: OriginPolicy) -> None:
        self._allow_host_code = tools.allow_host_code
        self._origins = origins

    def judge(self, use: Use) -> Refusal | None:
        if use.role is Role.HOST_CODE and not self._allow_host_code:
            return Refusal(Reason.HOST_CODE)
        texts = (*use.urls, *use.likely_urls, *use.links, *use.scripts, *use.uploads)
        if any(len(text) > MAX_JUDGED_CHARACTERS for text in texts):
            return Refusal(Reason.UNDECIDED, problem="A URL or script is over 1 MiB")
        return next(filter(None, self._refusals(use)), None)

    def _refusals(self, use: Use) -> Iterator[Refusal | None]:
        origins = self._origins
        yield from map(origins.judge_url, use.urls)
        for refusal in map(origins.judge_url, use.likely_urls):
            # What does not parse is no URL at all: a template, a name or a search.
            yield None if refusal and refusal.reason is Reason.UNDECIDED else refusal
        yield from (origins.judge_url(link, browser=False) for link in use.links)
        yield from map(self._judge_page_script, use.scripts)
        yield from (judge_script(command, origins) for command in use.commands)
        if any(map(is_secret_file, use.uploads)):
            yield Refusal(Reason.SECRET_FILE)

    def _judge_page_script(self, script: str) -> Refusal | None:
        script = _SCRIPT_ESCAPE.sub(lambda m: m[4] or chr(int(m[1] or m[2] or m[3], 16)), script)
        if _LOCAL_URL_IN_SCRIPT.search(script):
            return Refusal(Reason.BLOCKED_SCHEME)
        return self._origins.judge_mentions(script)
