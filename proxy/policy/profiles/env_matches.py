"""Keeps `.env` lines out of search results, where the profile forbids reading those files.

What a search found under read-only stays hidden after Plan mode ends, and in a summary.
"""

from functools import partial

from proxy.commands.output import Output
from proxy.commands.paths import is_env_file
from proxy.conversation import (
    Action,
    Caller,
    Content,
    Conventions,
    Intervention,
    Kind,
    Prompt,
    ToolRole,
)
from proxy.policy.pending import CallUnderReview
from proxy.policy.sessions import Session
from proxy.reasons import Reason


class EnvMatches:
    def __init__(
        self, caller: Caller, session: Session, notes: list[Intervention], *, read_only: bool
    ) -> None:
        self._caller = caller
        self._searches = session.guarded_searches
        self._notes = notes
        self._read_only = read_only

    def remember(self, pending: CallUnderReview) -> None:
        if self._read_only and pending.use.role is ToolRole.SEARCH and not pending.refusal:
            self._searches[hash(pending.call.id)] = False

    def remove(self, prompt: Prompt) -> None:
        if not (self._read_only or self._searches):
            return
        caller = self._caller
        for step in prompt.steps:
            is_guarded = self._read_only or hash(step.id) in self._searches
            if is_guarded and step.result and self._is_search(step.name):
                self._remove_from(step.result, hash(step.id))
        continuation = caller.conventions.continuation(prompt)
        for message in prompt.user_messages:
            if caller.kind is Kind.COMPACTION or message.content is continuation:
                self._remove_from(message.content, hash(tuple(message.content.texts)))

    def _is_search(self, tool: str) -> bool:
        return self._caller.conventions.action(tool, {}).role is ToolRole.SEARCH

    def _remove_from(self, content: Content, key: int) -> None:
        before = content.texts
        content.rewrite(partial(without_env_matches, self._caller.conventions))
        # Every later request repeats the result, and once is enough to say so.
        if content.texts != before and not self._searches.get(key):
            self._searches[key] = True
            self._notes.append(Intervention(Reason.ENV_MATCHES, Action.REMOVE))


def without_env_matches(conventions: Conventions, text: str) -> str:
    """As if those files did not exist."""
    if ".env" not in text.lower():
        return text
    output = Output(text)
    matches = output.shown_under(lambda path: path if is_env_file(path) else None)
    rest = output.replaced((each.outer_start, each.outer_end, "") for each in matches)
    return conventions.recounted(text, rest)
