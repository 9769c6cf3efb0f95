"""Which tools an agent may use, and what their results may show."""
