"""OpenCode. No header names its agent or the purpose of a request, so the prompt has to."""

from collections.abc import Mapping

from proxy.clients.generic import Client
from proxy.conversation import Content, Kind, Prompt, Step, ToolCall
from proxy.reasons import marked_reason

_INVALID = "invalid"  # a hidden tool that only reports its `error` to the model and the user
_MEDIA = "Attached media from tool result:"
_SUMMARY = "What did we do so far?"
_AFTER_COMPACTION = (
    "Continue if you have next steps, ",
    "The previous request exceeded the provider's size limit",
)
_SYNTHETIC = (*_AFTER_COMPACTION, "Summarize the task tool output above", '<task id="')
_ENTERS_PLAN = ("<system-reminder>\n# Plan Mode", "<system-reminder>\nPlan mode is active")
_LEAVES_PLAN = "<system-reminder>\nYour operational mode has changed from plan to build"


class OpenCode(Client):
    def is_synthetic(self, text: str) -> bool:
        return (
            text in (_MEDIA, _SUMMARY) or text.startswith(_SYNTHETIC) or super().is_synthetic(text)
        )

    def kind(self, headers: Mapping[str, str], prompt: Prompt) -> Kind | None:
        if prompt.tools:
            return None
        if prompt.system.startswith("You are a title generator"):
            return Kind.TITLE
        if prompt.system.startswith("You are a context summarization agent"):
            return Kind.COMPACTION
        return None

    def agent(self, prompt: Prompt) -> str:
        if prompt.system.startswith("You are a file search specialist"):
            return "explore"
        for message in reversed(prompt.user_messages):
            texts = [text.replace("\r\n", "\n", 1) for text in message.content.texts]
            if texts == [_MEDIA]:
                continue
            reminders = [text for text in texts if text.startswith((*_ENTERS_PLAN, _LEAVES_PLAN))]
            return "plan" if reminders and reminders[-1].startswith(_ENTERS_PLAN) else ""
        return ""

    def continuation(self, prompt: Prompt) -> Content | None:
        for message in reversed(prompt.user_messages):
            if any(t == _SUMMARY or t.startswith(_AFTER_COMPACTION) for t in message.content.texts):
                return message.content
        return None

    def in_place_of(self, call: ToolCall, why: str) -> ToolCall | str:
        return ToolCall(call.id, _INVALID, {"tool": call.name or "unknown", "error": why})

    def mark_blocked(self, steps: list[Step]) -> list[Step]:
        for step in steps:
            # Under a deny-all permission set the reason survives only in the arguments.
            if step.name == _INVALID:
                step.blocked = marked_reason(str(step.arguments))
        return [step for step in steps if step.name]
