"""Delegated approval: a small model answers OpenCode's routine permission prompts.

`floor` says what is risky whatever a model thinks, `reviewer` asks the model about the rest, and
`approver` acts on the verdict. Only the command line imports this package.
"""
