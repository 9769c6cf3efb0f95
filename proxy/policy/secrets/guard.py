"""Whether a request is masked, and the two steps that the gate takes for it."""

from functools import partial

from proxy.conversation import Action, Caller, Intervention, Kind, Prompt
from proxy.policy.pending import Pending
from proxy.policy.rules import Rules
from proxy.policy.secrets.masking import Masking
from proxy.policy.secrets.restoring import Restoring
from proxy.policy.sessions import Session, Sessions


class SecretsGuard:
    def __init__(
        self,
        rules: Rules,
        sessions: Sessions,
        session: Session,
        caller: Caller,
        route: str,
        notes: list[Intervention],
    ) -> None:
        self._rules, self._restored = rules, sessions.restored
        self._session, self._caller = session, caller
        config = rules.config
        mode = config.secrets.mode
        is_opencodes = caller.client.startswith("opencode") or caller.kind is Kind.REVIEW
        self._masks = mode == "mask" or (mode == "auto" and is_opencodes)
        action: Action | None = Action.MASK if self._masks else Action.COUNT
        if route in config.routes and not config.routes[route].mask_secrets:
            action = None  # but a session that began elsewhere may still use its placeholders

        self._masking = None
        if mode != "off" and (self._masks or action):
            fingerprints = self._restored.of(caller.session)
            self._masking = Masking(
                rules.scanner, sessions.memo, session, fingerprints, caller, notes, action
            )

    def mask(self, prompt: Prompt) -> None:
        if self._masking:
            self._masking.mask(prompt)

    def restore(self, pending: Pending) -> None:
        if self._masks:
            rules, caller = self._rules, self._caller
            remember = partial(self._restored.add, caller.session)
            declared = rules.config.tools.arguments
            Restoring(rules.scanner, self._session.vault, remember, caller, declared).restore(
                pending
            )
