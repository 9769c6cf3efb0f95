"""Where a prompt may go, and what of a request may leave with it. Nothing here does I/O.

To check that nothing goes upstream except on an allowed route, read `route` (which routes there
are), `router` (which one a model is on), `seal` (what leaves) and `admission` (their order).
`upstream.send` then takes only what `seal` has made.
"""
