"""OpenCode 1. No header names its agent or the purpose of a request, so the prompt has to."""

import re
from collections.abc import Mapping

from proxy.clients.generic import Client
from proxy.config import Agent
from proxy.conversation import Content, Kind, Prompt, ToolAction, ToolCall

_INVALID = "invalid"  # a hidden tool that only reports its `error` to the model and the user
_MEDIA = "Attached media from tool result:"
_SUMMARY = "What did we do so far?"
_AFTER_COMPACTION = (
    "Continue if you have next steps, ",
    "The previous request exceeded the provider's size limit",
)
_SYNTHETIC = (*_AFTER_COMPACTION, "Summarize the task tool output above", '<task id="')
_PLAN_REMINDER = "<system-reminder>\n# Plan Mode"  # on the latest message
_ENTERS_PLAN = "<system-reminder>\nPlan mode is active"  # said once, in the experimental Plan mode
_LEAVES_PLAN = "<system-reminder>\nYour operational mode has changed from plan to build"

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
        return (
            text in (_MEDIA, _SUMMARY) or text.startswith(_SYNTHETIC) or super().is_synthetic(text)
        )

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
        reminders = [_PLAN_REMINDER, _ENTERS_PLAN, _LEAVES_PLAN]
        for message in reversed(prompt.user_messages):
            for text in reversed(message.content.texts):
                if (start := text[:100].replace("\r\n", "\n", 1)).startswith(tuple(reminders)):
                    return None if start.startswith(_LEAVES_PLAN) else Agent.PLAN
            if message.content.texts != [_MEDIA]:
                reminders = [_ENTERS_PLAN, _LEAVES_PLAN]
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
