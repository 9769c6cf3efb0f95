"""A tool call on its way through the gate."""

from dataclasses import dataclass

from proxy.conversation import ToolCall, Use
from proxy.reasons import Refusal


@dataclass(slots=True)
class Pending:
    call: ToolCall
    use: Use
    refusal: Refusal | None = None  # the verdict so far
