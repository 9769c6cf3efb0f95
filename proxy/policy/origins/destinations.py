"""Whether the URLs, scripts, commands and uploads of a call lead somewhere that they may."""

import re
from collections.abc import Iterator

from proxy.commands import paths
from proxy.commands.effects import Touch
from proxy.commands.network import Destination, Spelling
from proxy.config import Tools
from proxy.conversation import ToolAction, ToolRole
from proxy.policy.origins.urls import OriginPolicy
from proxy.reasons import Reason, Refusal

MAX_JUDGED_CHARACTERS = 2**20

# With no workspace to go by, these are still no part of any project.
_OUTSIDE = re.compile(
    r"(/(etc|proc|sys|dev|run|boot|private/etc|var/(log|lib|run))|[a-z]:/windows)(/|$)"
    r"|(/root|(/home|([a-z]:)?/users)/[^/]+)(/?$|/(\.|library/|appdata/))",
    re.IGNORECASE,
)


class Destinations:
    def __init__(self, tools: Tools, origins: OriginPolicy) -> None:
        self._allow_host_code = tools.allow_host_code
        self._workspace = tools.workspace
        self._origins = origins

    def judge(self, use: ToolAction) -> Refusal | None:
        if use.role is ToolRole.HOST_CODE and not self._allow_host_code:
            return Refusal(Reason.HOST_CODE)
        uploads = use.effects.paths(Touch.UPLOADS)
        texts = (*use.urls, *use.likely_urls, *use.links, *use.file_urls, *use.scripts, *uploads)
        if any(len(text) > MAX_JUDGED_CHARACTERS for text in texts):
            return Refusal(Reason.UNDECIDED, problem="A URL or script is over 1 MiB")
        return next(filter(None, self._refusals(use)), None)

    def _refusals(self, use: ToolAction) -> Iterator[Refusal | None]:
        origins = self._origins
        yield from map(origins.judge_url, use.urls)
        yield from (self._judge_likely_url(use.tool, url) for url in use.likely_urls)
        yield from (origins.judge_url(link, browser=False) for link in use.links)
        yield from map(self._judge_file, use.file_urls)
        yield from map(origins.judge_page_script, use.scripts)
        if any(map(paths.is_secret_file, use.effects.paths(Touch.UPLOADS))):
            yield Refusal(Reason.SECRET_FILE)
        yield from map(self._judge_destination, use.effects.hosts)

    def _judge_destination(self, destination: Destination) -> Refusal | None:
        spelling, text = destination
        if spelling is Spelling.URL:
            return self._origins.judge_url(text, browser=False)
        if spelling is Spelling.TEXT:
            return self._origins.judge_mentions(text)
        return self._origins.judge_authority(text, blocks_only=spelling is Spelling.MAYBE_A_HOST)

    def _judge_likely_url(self, tool: str, url: str) -> Refusal | None:
        refusal = self._origins.judge_url(url)
        if refusal and refusal.reason is Reason.UNDECIDED:
            return None  # what does not parse is no URL at all: a template, a name or a search
        is_a_programs_own = not self._origins.judge_url(url, browser=False) and "://" in url
        if refusal and is_a_programs_own:
            remedy = f'If this tool opens no page, the user can add [tools.arguments."{tool}"].'
            return Refusal(refusal.reason, remedy=remedy)
        return refusal

    def _judge_file(self, url: str) -> Refusal | None:
        """An editor or a language server names the project's files by URL."""
        spelled = paths.with_slashes(paths.from_url(re.split(r"[?#]", url)[0]))
        if paths.is_secret_file(path := paths.normalised(spelled)):
            return Refusal(Reason.SECRET_FILE)
        is_ours = (
            paths.is_inside(path, self._workspace) if self._workspace else not _OUTSIDE.match(path)
        )
        is_plain = path.isprintable() and not spelled.startswith("//")  # not a network share
        return None if is_ours and is_plain else Refusal(Reason.BLOCKED_SCHEME)
