"""The steps that the gate takes for private files, which depend on the request's route."""

from proxy.conversation import Caller, Intervention, Prompt, ToolAction
from proxy.policy.pending import CallUnderReview
from proxy.policy.private import calls
from proxy.policy.private.commands import Touch
from proxy.policy.private.known import PrivateFileView
from proxy.policy.private.withholding import Withholding
from proxy.policy.sessions import Session
from proxy.reasons import Reason, Refusal


class PrivateGuard:
    def __init__(
        self,
        private: PrivateFileView | None,
        session: Session,
        caller: Caller,
        notes: list[Intervention],
        *,
        route_withholds: bool,
    ) -> None:
        self._private, self._session, self._caller, self._notes = private, session, caller, notes
        self._route_withholds = route_withholds

    def withhold(self, prompt: Prompt) -> None:
        if self._private and not self._route_withholds:
            self._session.root.saw_private_files = True
        elif self._private:
            try:
                Withholding(self._private, self._session, self._caller, self._notes).withhold(
                    prompt
                )
            except (Refusal, RecursionError, MemoryError):
                raise
            except Exception as error:
                problem = f"The search for their text raised {type(error).__name__}"
                raise Refusal(Reason.PRIVATE_UNKNOWN, problem=problem) from None

    def judge(self, use: ToolAction) -> Refusal | None:
        """The user's own model may read and change such a file, and still not send it elsewhere."""
        blocked = list(Touch) if self._route_withholds else [Touch.UPLOADS]
        private, folder = self._private, self._session.folder
        return calls.judge(private, folder, blocked, use) if private else None

    def check_for_markers(self, pending: CallUnderReview) -> None:
        if self._private or self._session.root.withheld_files:
            calls.check_for_markers(pending)
