"""All that the launcher knows of OpenCode: how to start it, lock it to the proxy and check that.

`v1` and `v2` hold what differs between its major versions, behind `MajorVersion`.
"""
