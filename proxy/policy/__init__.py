"""Decisions that know no wire format and no client, and do no I/O. Each guard has a folder.

`rules` holds what the settings decide, `sessions` what must be remembered, and
`gate` the order in which the guards act.
"""
