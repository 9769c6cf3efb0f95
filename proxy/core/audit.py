"""Whether a reply's account of itself fits the catalogue. It can only show a breach."""

from proxy.conversation import Served
from proxy.reasons import Reason


def unlisted_provider(served: Served, listed: frozenset[str]) -> str | None:
    """`listed` are in lower case. With none, there is no catalogue to go by."""
    names = filter(None, (served.provider, *sorted(served.attempted)) if listed else ())
    return next((name for name in names if name.casefold() not in listed), None)


def audit(
    served: Served, listed: frozenset[str], plugins_asked_for: frozenset[str]
) -> list[tuple[Reason, str]]:
    """Each finding, with the first name that it is about."""
    findings = []
    if name := unlisted_provider(served, listed):
        findings.append((Reason.UNLISTED_PROVIDER, name))
    if unexpected := served.plugins - plugins_asked_for:
        findings.append((Reason.UNEXPECTED_PLUGIN, min(unexpected)))
    return findings
