"""The steps that the gate takes for private files, which depend on the request's route."""

from proxy.commands.effects import Touch
from proxy.conversation import Intervention, ToolAction
from proxy.policy.parts import Parts
from proxy.policy.pending import CallUnderReview
from proxy.policy.private import calls
from proxy.policy.private.known import PrivateFileView
from proxy.policy.private.withholding import Withholding
from proxy.policy.sessions import Session
from proxy.reasons import Reason, Refusal

_SENDS = (Touch.UPLOADS, Touch.SENDS_A_VALUE)
_OPENS = (*_SENDS, Touch.PRINTS, Touch.SEARCHES, Touch.WRITES, Touch.NAMES)


class PrivateGuard:
    def __init__(
        self,
        private: PrivateFileView | None,
        session: Session,
        notes: list[Intervention],
        *,
        route_withholds: bool,
    ) -> None:
        self._private, self._session, self._notes = private, session, notes
        self._route_withholds = route_withholds

    def withhold(self, parts: Parts) -> None:
        if self._private and not self._route_withholds:
            self._session.root.saw_private_files = True
        elif self._private:
            try:
                Withholding(self._private, self._session, parts, self._notes).withhold()
            except (Refusal, RecursionError, MemoryError):
                raise
            except Exception as error:
                problem = f"The search for their text raised {type(error).__name__}"
                raise Refusal(Reason.PRIVATE_UNKNOWN, problem=problem) from None

    def judge(self, use: ToolAction) -> Refusal | None:
        """The user's own model may read and change such a file, and still not send it elsewhere."""
        blocked = _OPENS if self._route_withholds else _SENDS
        private, folder = self._private, self._session.folder
        found = private and next(calls.reached(private, folder, use, blocked), None)
        return Refusal(Reason.PRIVATE_FILE, file=found.name) if found else None

    def check_for_markers(self, pending: CallUnderReview) -> None:
        if self._private or self._session.root.withheld_files:
            calls.check_for_markers(pending)
