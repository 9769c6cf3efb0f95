"""From a client's request to the bytes that may leave: route, rewrite, judge, seal.

The server sends the result and `zdrgate explain` prints it, so the two cannot disagree.
"""

from proxy.guards.gate import Gate, Reach
from proxy.private_files import PrivateFileView
from proxy.routing import budget
from proxy.routing.request import Request, Rules
from proxy.routing.router import Target
from proxy.routing.seal import Sealed, seal
from proxy.secrets import ProjectView
from proxy.sessions import GuardContext, Session


class Admission:
    """One request's route and gate. Kept until the reply ends, so it must not hold the prompt."""

    def __init__(
        self,
        rules: Rules,
        request: Request,
        session: Session,
        private: PrivateFileView | None,
        project: ProjectView | None = None,
        reach: Reach | None = None,
    ) -> None:
        """Finds the route. Raises Refusal."""
        model, needs_listing = request.prompt.model, request.dialect.needs_listing
        self.target: Target = rules.router.resolve(model, needs_listing=needs_listing)
        route = self.target.route
        masks, withholds = route.masks_secrets, route.withholds
        context = GuardContext(rules.config, session, request.caller, masks, withholds)
        self.gate = Gate(rules, context, private, project, route.via_gateway, reach)
        self.worst_case_usd, self.has_a_project = 0.0, project is not None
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
        self.worst_case_usd = budget.worst_case(tariff, len(sealed.body), prompt.output_limit)
        return sealed
