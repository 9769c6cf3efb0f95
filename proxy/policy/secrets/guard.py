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
        config, restored = rules.config, sessions.restored
        is_opencodes = caller.client.startswith("opencode") or caller.kind is Kind.REVIEW
        masks = config.secrets.mode == "mask" or (config.secrets.mode == "auto" and is_opencodes)
        action: Action | None = Action.MASK if masks else Action.COUNT
        if route in config.routes and not config.routes[route].mask_secrets:
            action = None  # but a session that began elsewhere may still use its placeholders

        self._masking = self._restoring = None
        if config.secrets.mode == "off" or not (masks or action):
            return
        fingerprints = restored.of(caller.session)
        self._masking = Masking(
            rules.scanner, sessions.memo, session, fingerprints, caller, notes, action
        )
        if masks:
            remember = partial(restored.add, caller.session)
            self._restoring = Restoring(
                rules.scanner, session.vault, remember, caller, config.tools.arguments
            )

    def mask(self, prompt: Prompt) -> None:
        if self._masking:
            self._masking.mask(prompt)

    def restore(self, pending: Pending) -> None:
        if self._restoring:
            self._restoring.restore(pending)
