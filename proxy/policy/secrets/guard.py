"""Whether a request is masked, and the two steps that the gate takes for it."""

from collections.abc import Callable

from proxy.conversation import Action, Caller, Intervention, TextRewriter
from proxy.policy.parts import Parts
from proxy.policy.pending import CallUnderReview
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
        self._session, self._edits_by_text = session, caller.conventions.may_edit_by_text
        mode = rules.config.secrets.mode
        self._masks = mode in ("auto", "mask")
        action: Action | None = Action.MASK if self._masks else Action.COUNT
        if not route_masks:
            action = None  # but a session that began elsewhere may still use its placeholders
        self.searches = mode != "off"
        self.action = action if self.searches else None
        self._masking = Masking(rules.scanner, session, caller, notes, action)
        self._restoring = Restoring(rules.scanner, session, caller)
        self.hidden = self._masking.hidden

    def mask(self, parts: Parts) -> None:
        if self.searches:
            self._masking.mask(parts)

    def restore(self, pending: CallUnderReview) -> None:
        if self._masks:
            self._restoring.restore(pending)

    def text_restorer(self) -> Callable[[], TextRewriter] | None:
        """What puts values back into the reply's text, if the client needs that."""
        is_needed = self._masks and self._edits_by_text and self._session.vault.values
        return self._restoring.in_text if is_needed else None
