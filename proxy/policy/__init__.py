"""Decisions that know no wire format and no client, and do no I/O. Each guard has a folder.

`rules` holds what the settings decide, `sessions` what must be remembered, and
`gate` the order in which the guards act.

A guard is an entry in one or both of the ordered lists in `gate.py`.

- One that refuses, raises a `Refusal` from its step. A call step that raises anything else blocks
  its call too.
- One that rewrites a request, assigns to the `Prompt`, which is a view of the body; `Prompt.texts`
  reaches every text, with its role.
- One that reads settings, takes them from the frozen rules that the request was admitted under, and
  which judge its reply too. If the rules, its caller or the day have changed by the time it would
  leave, it is admitted again.
- One that keeps state, keeps it on the `Session`: in memory, bounded in size and age. The history
  in the request is the truth, and state holds only what that no longer shows.
- One that needs the history to judge the reply, reduces it to hashes in its request step. The
  parsed request is gone once it is sealed.
- One that has acted, adds an `Intervention` to the gate's notes.

`server/record_builder.py` makes each request's record from those notes. The egress proxy makes its
own for a refused connection, and the ledger one for a reservation that a crash left behind.

No byte of a reply is forwarded as it came. The client gets what zdrgate parsed, written afresh, so
no other parser can find more in it.
"""
