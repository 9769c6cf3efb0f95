"""`run` and `doctor`: starting OpenCode locked to the proxy, and judging a set-up."""
