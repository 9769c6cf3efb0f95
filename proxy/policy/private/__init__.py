"""Private files: calls that open one are blocked, and its text is withheld from every request.

A text is known to be a private file's in two ways: a tool says so (`labels`), or it has that file's
letters (`passages`). `proxy.private` reads the disk, and hands this package a `Private`.
"""
