"""Where the agent may reach: judged in its tool calls, and again in the egress proxy."""
