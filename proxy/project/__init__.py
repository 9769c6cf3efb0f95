"""The project on disk: its lists, the one walk through it, and the one watcher."""
