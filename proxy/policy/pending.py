"""A tool call on its way through the gate."""

from msgspec import Struct

from proxy.conversation import ToolCall, Use
from proxy.reasons import Refusal


class Pending(Struct):
    call: ToolCall
    use: Use
    refusal: Refusal | None = None  # the verdict so far
