"""Works out, once, what a tool call does and what its result shows. Guards parse nothing.

    a call's script -> bash, powershell -> commands -> programs, network, reading -> Effects
    its result      -> Output: the plain text, and the file that each stretch is shown under

Nothing here is run, and no file is opened. A path is therefore only text, and may be a pattern.
"""
