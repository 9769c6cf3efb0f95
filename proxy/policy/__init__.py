"""Pure decisions, one to a file. `gate` lists the ones that judge tool calls."""
