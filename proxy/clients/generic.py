"""A client of which nothing particular is known."""

from collections.abc import Mapping

from proxy.conversation import Caller, Content, Kind, Prompt, Step, ToolCall
from proxy.reasons import MARK, marked_reason, printable

REVIEWER = "zdrgate-review"
_LONGEST_SESSION_ID = 128


class Client:
    def is_synthetic(self, text: str) -> bool:
        """Whether this user-role text was written by the client, and typed by nobody."""
        return text.startswith("<system-reminder>")

    def describe(self, headers: Mapping[str, str], prompt: Prompt) -> Caller:
        session = headers.get("x-session-id") or headers.get("x-session-affinity", "")
        parent = printable(headers.get("x-parent-session-id", ""), _LONGEST_SESSION_ID)
        human, first_step, first_reply = None, 0, 0
        # A subagent's first message was written by its parent.
        for message in reversed(prompt.user_messages[1 if parent else 0 :]):
            texts = message.content.texts
            typed = [text for text in texts if not self.is_synthetic(text)]
            if typed or not texts:
                human = "\n".join(typed)
                first_step, first_reply = message.steps_before, message.replies_before
                break
        return Caller(
            kind=self.kind(headers, prompt) or (Kind.SUBAGENT if parent else Kind.MAIN),
            session=printable(session, _LONGEST_SESSION_ID),
            parent=parent,
            agent=self.agent(prompt),
            human=human,
            steps=self.mark_blocked(prompt.steps[first_step:]),
            replies=prompt.replies - first_reply,
            continuation=self.continuation(prompt),
        )

    def kind(self, headers: Mapping[str, str], prompt: Prompt) -> Kind | None:
        """The kind of a request that is no step of an agent's run."""
        return Kind.REVIEW if headers.get("user-agent") == REVIEWER and not prompt.tools else None

    def agent(self, prompt: Prompt) -> str:
        return ""

    def continuation(self, prompt: Prompt) -> Content | None:
        return None

    def in_place_of(self, call: ToolCall, why: str) -> ToolCall | str:
        """What the client gets for a blocked call."""
        return f"The call to {printable(call.name, 80) or 'a tool'} was blocked. {why}"

    def mark_blocked(self, steps: list[Step]) -> list[Step]:
        """Recognise what `in_place_of` left in the history."""
        for step in steps:
            if not step.name and f" was blocked. {MARK}" in step.arguments:
                step.blocked = marked_reason(str(step.arguments))
        return [step for step in steps if step.name or step.blocked]
