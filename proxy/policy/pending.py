"""A tool call on its way through the gate."""

from dataclasses import dataclass

from proxy.conversation import ToolAction, ToolCall
from proxy.reasons import Refusal


@dataclass(slots=True)
class CallUnderReview:
    call: ToolCall
    use: ToolAction
    refusal: Refusal | None = None  # the verdict so far
