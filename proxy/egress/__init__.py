"""An HTTP forward proxy for browsers and tools, which sees what a tool call's arguments cannot."""
