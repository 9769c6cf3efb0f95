"""Whether a reply's account of itself fits the catalogue. It can only show a breach."""

from proxy.conversation import Service
from proxy.policy.routes import Target
from proxy.reasons import Reason


def audit(service: Service, target: Target, plugins_asked_for: set[str]) -> list[Reason]:
    findings = []
    seen = {name.casefold() for name in (service.provider, *service.attempted) if name}
    if target.endpoints and seen - {each.provider.casefold() for each in target.endpoints}:
        findings.append(Reason.UNLISTED_PROVIDER)
    if service.plugins - plugins_asked_for:
        findings.append(Reason.UNEXPECTED_PLUGIN)
    return findings
