"""One record for each request, for the metrics, the log and the ledger. It holds no content."""

import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from proxy.conversation import Usage
from proxy.reasons import Action, Intervention, Reason

EGRESS = "egress"  # the kind of a record for a refused connection
RESERVATION = "reservation"  # and for what a crashed process may have spent
UNKNOWN, NOT_RECORDED = "unknown", "not_recorded"
CAVEATS = {
    Reason.UNVERIFIED_ROUTE: "not verified",
    Reason.CONTRACT_ROUTE: "by your contract, not verified",
}


class Outcome(StrEnum):
    OK = "ok"
    REFUSED = "refused"
    STOPPED = "stopped"  # cut off in mid-stream by the loop guard
    CANCELLED = "cancelled"
    UPSTREAM_ERROR = "upstream_error"


class RouteAssurance(StrEnum):
    """What held of a request's route when it was sent."""

    ZDR = "zdr"
    NO_CATALOG = "no_catalog"  # ZDR was demanded, and Safety Retention could not be ruled out
    SAFETY_RETENTION = "safety_retention"  # likewise, and it was allowed
    OWN = "own"
    CONTRACT = "contract"
    UNVERIFIED = "unverified"


class InForce(NamedTuple):
    """As the ledger keeps it. Each is empty where it does not apply, or is not known."""

    project_key: str = ""
    standing: str = ""  # empty if the request was not sent
    masking: str = ""  # on, counted or off
    private_files: str = ""  # on, off, or sent to a server that may see them
    sandbox: str = ""  # on or off
    profile: str = ""
    entries: str = ""  # the key of each entry of `projects` that held


@dataclass(slots=True)
class Record:
    time: float = field(default_factory=time.time)
    kind: str = "main"
    session: str = ""
    parent: str = ""
    user: str = ""
    project: str = ""  # the name of its folder
    client: str = ""
    asked: str = ""
    model: str = UNKNOWN
    listed: bool = False  # whether the catalogue knows the model
    route: str = "none"
    provider: str = ""
    privacy: str = ""  # the privacy fields that were sent
    in_force: InForce = field(default_factory=InForce)
    status: int = 0
    upstream_status: int = 0
    outcome: Outcome = Outcome.CANCELLED
    usage: Usage = field(default_factory=Usage)
    cost: float = 0
    estimated: bool = False
    reservation: str = ""  # the ID of one that this record settles
    is_finished: bool = False  # it has been given to the ledger
    interventions: list[Intervention] = field(default_factory=list)
    tool_calls: list[tuple[str, bool]] = field(default_factory=list)  # name, whether released
    dropped: list[str] = field(default_factory=list)
    repeated: bool = False
    first_token_seconds: float | None = None
    overhead_seconds: float = 0
    seconds: float = 0

    @property
    def was_sent(self) -> bool:
        return bool(self.in_force.standing)

    @property
    def acted_on(self) -> list[Intervention]:
        return [note for note in self.interventions if note.action is not Action.NOTE]

    @property
    def caveat(self) -> str:
        """What must be said wherever its route is named."""
        return next(filter(None, (CAVEATS.get(note.reason) for note in self.interventions)), "")
