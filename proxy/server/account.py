"""The only writer of a request's record. It is told each fact as that becomes known."""

import time

from proxy.admission import Admitted, NotAdmitted, Request
from proxy.conversation import Action, Intervention
from proxy.policy.budget import billing
from proxy.policy.budget.billing import Fate
from proxy.policy.routing.audit import audit
from proxy.policy.routing.privacy import PRIVACY_FIELDS
from proxy.policy.routing.routes import Target
from proxy.reasons import Reason, Refusal, printable
from proxy.records.record import UNKNOWN, Outcome, Record
from proxy.records.recorder import Recorder
from proxy.server.relay import Relay

_PRIVACY = ",".join(f"{key}={str(value).lower()}" for key, value in PRIVACY_FIELDS.items())
# These come before any connection is made, so nothing has been sent.
_NEVER_CONNECTED = (Reason.UPSTREAM_UNREACHABLE, Reason.ROUTE_NOT_PRIVATE)


class Account:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.record = Record()
        self._started = recorder.last_activity = time.monotonic()
        self._offered: list[str] = []
        self._admitted: Admitted | None = None
        self._relay: Relay | None = None
        self._refusal: Reason | None = None

    def received(self, raw: bytearray) -> None:
        self.record.repeated = self._recorder.is_repeat(raw)

    def read(self, request: Request) -> None:
        record, caller = self.record, request.caller
        record.session, record.parent = caller.session, caller.parent
        record.client = caller.client
        record.kind, record.asked = caller.kind.value, printable(request.prompt.model, 128)
        self._offered = request.prompt.tools

    def admitted(self, admitted: Admitted) -> None:
        self._admitted = admitted
        self.record.project = admitted.gate.project
        self._routed(admitted.target)
        self.record.dropped = list(admitted.changes.dropped_fields)

    def checked_since(self, began: float) -> None:
        self.record.overhead_seconds += time.monotonic() - began

    def sent(self, relay: Relay) -> None:
        self._relay = relay

    def progressed(self, now: float) -> None:
        self._recorder.last_activity = now
        if self.record.first_token_seconds is None:
            self.record.first_token_seconds = now - self._started

    def refused(self, refusal: Refusal) -> None:
        self._refusal = refusal.reason
        if refusal.reason in _NEVER_CONNECTED:
            self._relay = None
        if isinstance(refusal, NotAdmitted):
            self._routed(refusal.target)
            self.record.interventions += refusal.notes
            self.record.project = refusal.project

    def close(self) -> None:
        record, admitted, relay = self.record, self._admitted, self._relay
        self._recorder.last_activity = now = time.monotonic()
        record.seconds = now - self._started
        if admitted:
            self._note_gate(admitted)
        self._note_ending()
        if admitted and relay:
            self._note_reply(admitted, relay)
        self._admitted = self._relay = None  # a reference cycle would keep the request in memory
        self._recorder.add(record)

    def _routed(self, target: Target) -> None:
        record = self.record
        record.route, record.model = target.route, printable(target.id, 128)
        record.listed = bool(target.endpoints)

    def _note_gate(self, admitted: Admitted) -> None:
        for note in admitted.gate.notes:
            is_of_a_call = note.subject and note.reason is not Reason.SECRET_FOUND
            self.record.interventions.append(
                note._replace(subject=self._tool(note.subject)) if is_of_a_call else note
            )
        self.record.tool_calls = [(self._tool(name), ran) for name, ran in admitted.gate.verdicts]

    def _tool(self, name: str) -> str:
        """A name that was not on offer is the model's own text."""
        return printable(name, 128) if name in self._offered else UNKNOWN

    def _note_ending(self) -> None:
        record, relay, refusal = self.record, self._relay, self._refusal
        if refusal and not relay and refusal.status < 500:
            record.status, record.outcome = refusal.status, Outcome.REFUSED
            record.interventions.append(Intervention(refusal, Action.REFUSE))
        elif refusal:
            record.status, record.outcome = refusal.status, Outcome.UPSTREAM_ERROR
            record.interventions.append(Intervention(refusal, Action.FAIL))
        elif relay:
            record.status, record.outcome = relay.status, relay.outcome
            if relay.failure:
                record.interventions.append(Intervention(relay.failure, Action.FAIL))

    def _note_reply(self, admitted: Admitted, relay: Relay) -> None:
        record, target, served = self.record, admitted.target, relay.reply.served
        record.privacy = "" if target.own_server else _PRIVACY
        record.usage = served.usage or record.usage
        record.provider = printable(served.provider, 64)
        charge = billing.charge(self._fate(relay), served, target, admitted.size)
        record.cost, record.estimated = charge
        record.upstream_status = relay.upstream_status
        for finding, name in audit(served, target, admitted.plugins):
            record.interventions.append(Intervention(finding, Action.WARN, printable(name, 64)))

    def _fate(self, relay: Relay) -> Fate:
        if relay.upstream_status == 200:
            return Fate.FAILED if relay.reply.failed else Fate.ACCEPTED
        gave_up = self._refusal in (None, Reason.UPSTREAM_STALLED)
        return Fate.ABANDONED if gave_up and not relay.upstream_status else Fate.DECLINED
