"""Starting OpenCode locked to the proxy, and checking how it is set up."""
