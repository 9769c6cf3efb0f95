"""Whether a request is masked, and the two steps that the gate takes for it."""

from proxy.conversation import Action, Caller, Intervention, Prompt
from proxy.policy.pending import Pending
from proxy.policy.rules import GuardRules
from proxy.policy.secrets.masking import Masking
from proxy.policy.secrets.restoring import Restoring
from proxy.policy.sessions import Session


class SecretsGuard:
    def __init__(
        self,
        rules: GuardRules,
        session: Session,
        caller: Caller,
        notes: list[Intervention],
        *,
        route_masks: bool,
    ) -> None:
        self._rules, self._session, self._caller = rules, session, caller
        mode = rules.config.secrets.mode
        self._masks = mode == "mask" or (mode == "auto" and caller.conventions.copes_with_masks)
        action: Action | None = Action.MASK if self._masks else Action.COUNT
        if not route_masks:
            action = None  # but a session that began elsewhere may still use its placeholders
        self._searches = mode != "off" and bool(self._masks or action)
        self.action = action if self._searches else None
        self._masking = Masking(rules.scanner, session, caller, notes, action)

    def mask(self, prompt: Prompt) -> None:
        if self._searches:
            self._masking.mask(prompt)

    def restore(self, pending: Pending) -> None:
        if self._masks:
            scanner, declared = self._rules.scanner, self._rules.config.tools.arguments
            Restoring(scanner, self._session, self._caller, declared).restore(pending)
