"""From a client's request to the bytes that may leave: route, rewrite, judge, seal.

The server sends the result and `zdrgate explain` prints it, so the two cannot disagree.
"""

from proxy.core.request import Request
from proxy.core.router import Target
from proxy.core.rules import Rules
from proxy.core.seal import Sealed, seal
from proxy.policy.budget import billing
from proxy.policy.gate import Gate
from proxy.policy.private.known import PrivateFileView
from proxy.policy.sessions import Session


class Admission:
    """One request's. It outlives the request, and keeps nothing of its text."""

    def __init__(
        self,
        rules: Rules,
        request: Request,
        session: Session,
        private: PrivateFileView | None = None,
    ) -> None:
        """Finds the route. Raises Refusal."""
        model, needs_listing = request.prompt.model, request.dialect.needs_listing
        self.target: Target = rules.router.resolve(model, needs_listing=needs_listing)
        # The calls in the reply must pass the same gate.
        masks, via_gateway = self.target.route.masks_secrets, self.target.route.via_gateway
        self.gate = Gate(
            rules, session, request.caller, private=private, masks=masks, via_gateway=via_gateway
        )
        self.worst_case_usd = 0.0
        self.rules, self.session, self.has_private_files = rules, session, private is not None

    def admit(self, request: Request) -> Sealed:
        """Rewrites `request` in place, so the caller must not admit it again. Raises Refusal."""
        dialect, prompt = request.dialect, request.prompt
        self.gate.admit(prompt)
        if prompt.withdrawn:
            dialect.withdraw(request.body, set(prompt.withdrawn))
        if prompt.notice:
            dialect.instruct(request.body, prompt.notice)
        sealed = seal(self.rules, request, self.target)  # last, so no rewrite can undo the route
        tariff = self.target.tariff
        self.worst_case_usd = billing.worst_case(tariff, len(sealed.body), prompt.output_limit)
        return sealed
