"""OpenCode 1 and 2. No header names the agent or the purpose of a request, so the prompt has to."""

import re
from collections.abc import Mapping

from proxy import Headers, Json
from proxy.clients import vocabulary
from proxy.clients.generic import NO_CONTEXT, Client
from proxy.commands.effects import FileUse, Touch
from proxy.config import Agent
from proxy.conversation import Content, Kind, Prompt, Result
from proxy.tool_calls import CallContext, ToolAction, ToolCall, ToolRole

_INVALID = "invalid"  # a hidden tool that only reports its `error` to the model and the user
_MEDIA = "Attached media from tool result:"
_SUMMARY = "What did we do so far?"
_AFTER_COMPACTION = (
    "Continue if you have next steps, ",
    "The previous request exceeded the provider's size limit",
)
_V1_SYNTHETIC = (*_AFTER_COMPACTION, "Summarize the task tool output above", '<task id="')
_PLAN_REMINDER = "<system-reminder>\n# Plan Mode"  # on the latest message
_V1_ENTERS_PLAN = "<system-reminder>\nPlan mode is active"  # once, in the experimental Plan mode
_V1_LEAVES_PLAN = "<system-reminder>\nYour operational mode has changed from plan to build"

EXPLORER = "You are a file search specialist"
# It looks for these anywhere in an error.
OVERFLOW_WORDS = (
    r"too.many.tokens|exceed|too.(long|large) for|is too long|request.(entity.)?too.large"
    r"|(context|prompt).(length|size)|reduce the length|max tokens allowed"
)
RETRY_WORDS = (
    r"rate.(limit|increased)|too.many.requests|overloaded|unavailable|exhausted"
    r"|(internal|server|network|returned|connection).error|terminated|fetch failed"
    r"|failed to fetch|upstream connect|connection (refused|lost)|socket (connection|hang)"
    r"|reset before|getaddrinfo|enotfound|eai_again|econn|etimedout|(try|retry) your request"
    r"|(request|response|connection|network|stream|read) time|try again|at capacity"
    r"|UsageLimitError"
)


class OpenCode1(Client):
    name = "opencode-1"
    user_agent = "opencode/1"
    may_edit_by_text = False
    blocked_tool = _INVALID  # under a deny-all permission set, only its arguments keep the reason
    set_off_by = re.compile(f"429|50[0234]|524|{RETRY_WORDS}|{OVERFLOW_WORDS}", re.IGNORECASE)

    def is_synthetic(self, text: str) -> bool:
        is_ours = text in (_MEDIA, _SUMMARY) or text.startswith(_V1_SYNTHETIC)
        return is_ours or super().is_synthetic(text)

    def kind(self, prompt: Prompt) -> Kind | None:
        if prompt.tools:
            return None
        if prompt.system.startswith("You are a title generator"):
            return Kind.TITLE
        if prompt.system.startswith("You are a context summarization agent"):
            return Kind.COMPACTION
        return None

    def agent(self, prompt: Prompt) -> Agent | None:
        if prompt.system.startswith(EXPLORER):
            return Agent.EXPLORE
        reminders = [_PLAN_REMINDER, _V1_ENTERS_PLAN, _V1_LEAVES_PLAN]
        for message in reversed(prompt.user_messages):
            for text in reversed(message.content.texts):
                if (start := text[:100].replace("\r\n", "\n", 1)).startswith(tuple(reminders)):
                    return None if start.startswith(_V1_LEAVES_PLAN) else Agent.PLAN
            if message.content.texts != [_MEDIA]:
                reminders = [_V1_ENTERS_PLAN, _V1_LEAVES_PLAN]
        return None

    def continuation(self, prompt: Prompt) -> Content | None:
        for message in reversed(prompt.user_messages):
            if any(t == _SUMMARY or t.startswith(_AFTER_COMPACTION) for t in message.content.texts):
                return message.content
        return None

    def escaped(self, use: ToolAction, given: Mapping[str, object], key: str, text: str) -> str:
        # It hands this to JavaScript's replaceAll, which expands `$$` and `$&`.
        expands = use.tool == "edit" and key == "newString" and given.get("replaceAll")
        return text.replace("$", "$$") if expands else text

    def in_place_of(self, call: ToolCall, why: str) -> ToolCall | str:
        return ToolCall(call.id, _INVALID, {"tool": call.name or "unknown", "error": why})


# No such tool exists, so nothing runs, and the user is shown its name and arguments.
_BLOCKED = "zdrgate_blocked"
_CHECKPOINT = "<conversation-checkpoint>"
_COMPACTS = (
    "You MUST summarize the conversation above",
    "Update the existing checkpoint in the conversation above",
    "The previous response did not fill in the required summary template.",
)
_SYNTHETIC = (
    *_COMPACTS,
    _CHECKPOINT,
    "<system-update>",
    "<shell id=",
    "<image id=",
    "<subagent sessionID=",
    "Instructions from:",
    "The previous response was interrupted.",
    "Your last response hit the output token limit",
    "The working directory has been changed to ",
    "Continue working toward the active goal.",
    "Decide whether the goal below has been met",
    "This is a keep-alive request.",
)
_ENTERS_PLAN = "<system-reminder>\nYou are in Plan mode."
_LEAVES_PLAN = "<system-reminder>\nYou are NO LONGER in Plan mode."
_QUOTED_SPEAKER = re.compile(r"\n\[(User|Assistant[\w ]*|Tool \w+|Synthetic context|Shell)\]: ")


_VERSION_1_NAMES = {"shell": ("bash",), "subagent": ("task",), "patch": ("apply_patch",)}


class OpenCode2(Client):
    name = "opencode-2"
    user_agent = "opencode/latest/2"
    may_edit_by_text = False
    blocked_tool = _BLOCKED
    session_headers = ("x-opencode-session-id",)  # in a subagent, the others hold its parent's
    set_off_by = re.compile(f"{RETRY_WORDS}|{OVERFLOW_WORDS}", re.IGNORECASE)
    synonyms = _VERSION_1_NAMES
    decodes_strings = True
    nothing_found = "No matches found"

    def is_for_zen(self, headers: Headers) -> bool:
        return False  # it sends Zen's headers to every provider

    def typed_in(self, texts: list[str]) -> str | None:
        if not texts:  # a tool's images come as a message with no text
            return None
        if texts[0].startswith(_CHECKPOINT):
            return _unanswered_in(texts[0])
        return super().typed_in(texts)

    def is_synthetic(self, text: str) -> bool:
        return text.startswith(_SYNTHETIC) or super().is_synthetic(text)

    def kind(self, prompt: Prompt) -> Kind | None:
        if not prompt.tools and prompt.system.startswith("You name conversations"):
            return Kind.TITLE
        # A compaction is an ordinary request, tools and all, but for its last message.
        for last in prompt.user_messages[-1:]:
            asks = any(text.startswith(_COMPACTS) for text in last.content.texts)
            if asks and last.replies_before == prompt.replies:
                return Kind.COMPACTION
        return None

    def agent(self, prompt: Prompt) -> Agent | None:
        if prompt.system.startswith(EXPLORER):
            return Agent.EXPLORE
        for message in reversed(prompt.user_messages):
            for text in reversed(message.content.texts):
                if text.startswith((_ENTERS_PLAN, _LEAVES_PLAN)):
                    return Agent.PLAN if text.startswith(_ENTERS_PLAN) else None
        return None

    def continuation(self, prompt: Prompt) -> Content | None:
        for message in prompt.user_messages:
            if any(text.startswith(_CHECKPOINT) for text in message.content.texts):
                return message.content
        return None

    def action(self, name: str, given: Json, context: CallContext = NO_CONTEXT) -> ToolAction:
        return super().action("shell" if name == "bash" else name, given, context)  # as it does

    def read_script(self, use: ToolAction, context: CallContext) -> None:
        from proxy.clients import code_mode  # its grammar is not needed at the start

        for position, text in enumerate(use.scripts):
            try:
                script = code_mode.read(text)
            except code_mode.Unreadable as why:
                use.unreadable = str(why)
                return super().read_script(use, context)
            use.scripts[position] = script.rest
            for call in script.calls:
                inner = self.action(call.tool, call.arguments, context)
                use.inner += [inner, *inner.inner]
                if not call.is_literal and inner.role in (ToolRole.SCHEDULE, ToolRole.PUBLISH):
                    use.unreadable = f"Write the arguments of {inner.tool} out in the call"
                # The file to upload may have come by way of other code.
                if not call.is_literal and vocabulary.look_up(inner.tool).uploads:
                    inner.effects.files.append(FileUse(Touch.UPLOADS, (*script.loose_strings, "")))
        return None

    def in_place_of(self, call: ToolCall, why: str) -> ToolCall | str:
        return ToolCall(call.id, _BLOCKED, {"tool": call.name or "unknown", "reason": why})

    def result(self, text: str) -> Result:
        return Result.FAILED if text.startswith('{"error":{"type":') else super().result(text)


def _unanswered_in(checkpoint: str) -> str | None:
    """What was typed just before a compaction, which is never seen but quoted here, last."""
    recent = checkpoint.partition("\n<recent-context>")[2].rpartition("\n</recent-context>")[0]
    _, *pieces = _QUOTED_SPEAKER.split(recent)
    for speaker, words in reversed(list(zip(pieces[::2], pieces[1::2], strict=True))):
        if speaker != "Synthetic context":
            return words.rstrip("\n") if speaker == "User" else None
    return None
