"""A tool call on its way through the gate."""

from dataclasses import dataclass

from proxy.conversation import CallContext, ToolAction, ToolCall
from proxy.reasons import Refusal


@dataclass(slots=True)
class CallUnderReview:
    call: ToolCall
    context: CallContext
    use: ToolAction
    refusal: Refusal | None = None  # the verdict so far
