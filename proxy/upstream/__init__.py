"""Everything that talks to OpenRouter or to the user's own servers."""
