"""Reads the lists of private files and the files themselves, and keeps up with their changes."""
