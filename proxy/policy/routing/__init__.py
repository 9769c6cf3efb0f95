"""Where a prompt may go, and what of a request may leave with it."""
