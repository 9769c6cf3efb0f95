"""Secrets are replaced on the way out, and put back in the calls that return.

`scanner` finds them, by `known`, `named`, `private_keys` and `vendors`. `masking` rewrites a
request, `restoring` rewrites a call, and the `vault` holds a session's values in between.
"""
