"""A client of which nothing particular is known. The others say how they differ from it."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from proxy import Headers, Json, __version__
from proxy.clients import arguments, vocabulary
from proxy.config import Agent
from proxy.conversation import Content, Kind, Prompt, Result, SinceTyped, Step
from proxy.reasons import MARK, Refusal, marked_reason, printable
from proxy.tool_calls import READING, CallContext, Namespaced, ToolAction, ToolCall, ToolRole

PARENT_HEADER = "x-parent-session-id"
_LONGEST_TOOL_NAME = 200
# Most wire formats have no error flag, so a failed edit is known by how its result starts.
_FAILURE = re.compile(
    r"\W{0,3}(?:could not|cannot|unable to|failed|error|\w+(?:error|exception)\b|found multiple"
    r"|no changes to apply|no replacement"
    r"|file (?:.* )?(?:not found|has been modified|changed after)"
    r"|path is a directory|(?:oldstring|filepath|patchtext) |refusing|you must read|patch rejected"
    r"|apply_patch verification failed|the \S+ tool was called with invalid|tool_use_error"
    r"|the user (?:has specified a rule|rejected)|tool execution (?:aborted|was interrupted)"
    r"|(?:permissiondenied|notfound|badresource|alreadyexists|unknown|e[a-z]{4,7}): )",
    re.IGNORECASE,
)
_WORKING_FOLDER = re.compile(r"orking directory: ([^\n]{1,1024})")
_BLOCKED = f" was blocked. {MARK}"
_CLEARED = "[Old tool result content cleared]"
_FOUND = re.compile(
    r"Found \d{1,9} matches([^\n]{0,200}+)\n((?>[^\n]+:\n(?>  Line \d++: [^\n]*+\n*+)++)*+)"
)
NO_CONTEXT = CallContext()
_SAVED_RESULTS = re.compile(r"opencode[/\\]tool-output", re.IGNORECASE)


class Client:
    name = "other"
    user_agent = ""  # the start of one that it is known by
    may_edit_by_text = True
    session_headers: ClassVar[Sequence[str]] = (  # the last two are Codex CLI's
        "x-session-id x-session-affinity x-claude-code-session-id session-id session_id".split()
    )
    # Words in an error that would make it retry or compact, whatever the status.
    set_off_by: ClassVar[re.Pattern[str] | None] = None
    # Other names that a user's settings may know a tool by.
    synonyms: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    decodes_strings = False  # whether it turns a string of JSON into the list that a tool wants
    blocked_tool = ""  # what stands in the history for a blocked call; with no name, it is text
    nothing_found = "No files found"

    # Requests

    def is_for_zen(self, headers: Headers) -> bool:
        return "x-opencode-session" in headers

    def session_and_parent(self, headers: Headers) -> tuple[str, str]:
        session = next(filter(None, map(headers.get, self.session_headers)), "")
        return session, headers.get(PARENT_HEADER, "")

    def headers_naming(self, session: str, parent: str) -> dict[str, str]:
        named = {self.session_headers[0]: session, PARENT_HEADER: parent}
        agent = {"User-Agent": f"{self.user_agent} zdrgate/{__version__}".strip()}
        return {header: value for header, value in named.items() if value} | agent

    def since_typed(self, prompt: Prompt, *, is_subagent: bool) -> SinceTyped:
        # A subagent's first message was written by its parent.
        for message in reversed(prompt.user_messages[1 if is_subagent else 0 :]):
            if (typed := self.typed_in(message.content.texts)) is not None:
                steps = self.mark_blocked(prompt.steps[message.steps_before :])
                return SinceTyped(typed, steps, prompt.replies - message.replies_before)
        return SinceTyped(None, self.mark_blocked(prompt.steps), prompt.replies)

    def typed_in(self, texts: list[str]) -> str | None:
        """What a human put into a user message. None if the client wrote all of it."""
        typed = [text for text in texts if not self.is_synthetic(text)]
        return "\n".join(typed) if typed or not texts else None

    def is_synthetic(self, text: str) -> bool:
        return text.startswith("<system-reminder>")

    def kind(self, prompt: Prompt) -> Kind | None:
        """The kind of a request that is no step of an agent's run."""
        return None

    def agent(self, prompt: Prompt) -> Agent | None:
        return None

    def continuation(self, prompt: Prompt) -> Content | None:
        return None

    def folder(self, prompt: Prompt) -> str:
        named = _WORKING_FOLDER.search(prompt.system)
        return named[1].rstrip("/\\ \r") if named else ""

    def message(self, refusal: Refusal) -> str:
        """For an error body. A passing fault keeps its words, which ask for a retry."""
        return refusal.without(self.set_off_by if refusal.reason.status < 500 else None)

    # Calls

    def action(self, name: str, given: Json, context: CallContext = NO_CONTEXT) -> ToolAction:
        use, tool = self._look_up(name)
        arguments.read(use, tool, given, context, decodes=self.decodes_strings)
        if use.role in (ToolRole.SCRIPT, ToolRole.SCHEDULE):
            self.read_script(use, context)
        return use

    def _look_up(self, name: str) -> tuple[ToolAction, vocabulary.Tool]:
        lowered = name.strip().lower()
        if not isinstance(name, Namespaced):
            tool = vocabulary.look_up(lowered[-_LONGEST_TOOL_NAME:])
            return ToolAction(lowered, tool.role, (lowered, *self.synonyms.get(lowered, ()))), tool
        bare = name.bare.strip().lower()
        tool = vocabulary.look_up(bare[-_LONGEST_TOOL_NAME:])
        if tool.role in READING:  # some server's `read` is not known to be harmless
            tool = vocabulary.Tool(ToolRole.OTHER, guess=True)
        return ToolAction(lowered, tool.role, (lowered, name.namespace.lower()), (bare,)), tool

    def read_script(self, use: ToolAction, context: CallContext) -> None:
        """Find the calls that a script makes. Its language is unknown, so go by what it names."""
        if named := re.search(vocabulary.HOST_CODE, "\n".join(use.scripts)):
            use.inner.append(self.action(named[0], {}, context))

    def escaped(self, use: ToolAction, given: Mapping[str, object], key: str, text: str) -> str:
        return text

    def in_place_of(self, call: ToolCall, why: str) -> ToolCall | str:
        return f"The call to {printable(call.name, 80) or 'a tool'} was blocked. {why}"

    def mark_blocked(self, steps: list[Step]) -> list[Step]:
        """Recognise what `in_place_of` left in the history."""
        for step in steps:
            if step.name == self.blocked_tool and (step.name or _BLOCKED in step.arguments):
                step.blocked = marked_reason(str(step.arguments))
        return [step for step in steps if step.name or step.blocked]

    def explain_blocks(self, prompt: Prompt) -> None:
        """The result of what stands for a blocked call may say only that there is no such tool."""
        for step in prompt.steps if self.blocked_tool else ():
            if step.name == self.blocked_tool and step.result:
                given = step.parsed() or {}
                reason = str(given.get("reason") or given.get("error"))
                if marked_reason(reason) and not marked_reason("".join(step.result.texts)):
                    step.result.replace(reason)

    # Results

    def result(self, text: str) -> Result:
        if text == _CLEARED:
            return Result.CLEARED
        return Result.FAILED if _FAILURE.match(text[:400]) else Result.GIVEN

    def recounted(self, before: str, after: str) -> str:
        """A compaction quotes OpenCode's searches in the middle of other text."""
        unchanged = {each[0] for each in _FOUND.finditer(before)}

        def with_its_count(search: re.Match[str]) -> str:
            if search[0] in unchanged:
                return search[0]
            if count := search[2].count("\n  Line "):
                return f"Found {count} matches{search[1]}\n{search[2].rstrip()}\n"
            return self.nothing_found + ("\n" if search.end() < len(after) else "")

        return _FOUND.sub(with_its_count, after)

    def holds_results(self, path: str) -> bool:
        return bool(_SAVED_RESULTS.search(path))


USER_AGENT = "zdrgate-review"


class ReviewerClient(Client):
    """zdrgate's own reviewer, which `run --review` starts."""

    user_agent = USER_AGENT
    may_edit_by_text = False

    def kind(self, prompt: Prompt) -> Kind | None:
        return None if prompt.tools else Kind.REVIEW
