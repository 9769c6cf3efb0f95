"""The project on disk: its lists, the one walk through it, the one watcher, and a file's text."""
