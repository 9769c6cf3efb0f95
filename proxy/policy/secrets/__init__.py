"""Secrets are replaced on the way out, and put back in the calls that return.

`scanner` finds them: by their value (`known`), their form (`vendors`, `private_keys`) or their
surroundings (`by_context`). `masking` rewrites a request, `restoring` rewrites a call, and the
`vault` holds a session's values in between.
"""
