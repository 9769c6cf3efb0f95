"""Whether a reply's account of itself fits the catalogue. It can only show a breach."""

from proxy.conversation import Served
from proxy.policy.routing.routes import Target
from proxy.reasons import Reason


def audit(served: Served, target: Target, plugins_asked_for: frozenset[str]) -> list[Reason]:
    findings = []
    seen = {name.casefold() for name in (served.provider, *served.attempted) if name}
    if target.endpoints and seen - {each.provider.casefold() for each in target.endpoints}:
        findings.append(Reason.UNLISTED_PROVIDER)
    if served.plugins - plugins_asked_for:
        findings.append(Reason.UNEXPECTED_PLUGIN)
    return findings
