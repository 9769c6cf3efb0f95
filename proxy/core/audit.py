"""Whether a reply's account of itself fits the catalogue. It can only show a breach."""

from proxy.conversation import Served
from proxy.core.router import Target
from proxy.reasons import Reason


def audit(
    served: Served, target: Target, plugins_asked_for: frozenset[str]
) -> list[tuple[Reason, str]]:
    """Each finding, with the first name that it is about."""
    findings = []
    for name in (served.provider, *sorted(served.attempted)) if target.providers else ():
        if name and name.casefold() not in target.providers:
            findings.append((Reason.UNLISTED_PROVIDER, name))
            break
    if unexpected := served.plugins - plugins_asked_for:
        findings.append((Reason.UNEXPECTED_PLUGIN, min(unexpected)))
    return findings
