"""Starting OpenCode locked to the proxy, and checking how it is set up.

`run` and `doctor` are the two flows. `v1` and `v2` hold all that differs between OpenCode's major
versions, behind `edition.Edition`. Only `opencode.Program.start` starts the program.
"""
