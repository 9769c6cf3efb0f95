"""Decisions about a request and its calls. They know no wire format or client, and do no I/O.

A guard is a step in `Gate.admit`, in `Gate._call_steps`, or in both. It refuses by raising a
`Refusal`, and says what else it did with an `Intervention` in the gate's notes. It takes its
settings from the frozen rules that the request was admitted under. The history in a request is the
truth, so its state on the `Session` holds only what that no longer shows, and is bounded.
"""
