"""zdrgate: a local proxy between a coding agent and its model providers.

    request  identify -> admit: read, route, rewrite, judge, seal -> reserve -> send
    reply    upstream -> SSE events -> format -- text, reasoning --------------> client, at once
                                              \\- calls, held -> restore -> gate -> client
    finally  one record -> settle, metrics, log line, ledger
    browser  egress proxy -> resolve -> origins -> connect to the address that was checked

`server.exchange` is that flow in code, and decides nothing itself. What must hold on every path:

1. Nothing goes upstream except on an allowed route.
2. The client runs only the tool calls that the gate judged, exactly as it judged them.
3. What cannot be parsed or decided is not forwarded, in either direction.
4. Every intervention has one `Reason`.
5. No prompt, reply, tool argument or key reaches a log, a metric or, but for --capture, the disk.
"""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

__version__ = "0.4.0"

Json = dict[str, Any]
Env = Mapping[str, str]  # a program's variables
Headers = Mapping[str, str]
Tell = Callable[[str], None]  # shows the user a note


def word_set(text: str) -> frozenset[str]:
    """A long list of names reads better as one string."""
    return frozenset(text.split())


def is_named(names: Iterable[str], globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob.lower()) for name in names for glob in globs)
