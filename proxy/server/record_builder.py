"""Builds a request's record, on the event loop. It is told each fact as that becomes known."""

import time
from collections.abc import Callable
from contextlib import suppress

from proxy import Headers
from proxy.commands import paths
from proxy.conversation import Kind
from proxy.git import project_key
from proxy.guards.gate import Gate
from proxy.ledger import UNKNOWN, InForce, Outcome, Record, RouteAssurance
from proxy.ledger.recorder import Recorder
from proxy.reasons import Action, Intervention, Reason, Refusal, printable
from proxy.routing import budget
from proxy.routing.admission import Admission
from proxy.routing.budget import Fate
from proxy.routing.catalogue import audit
from proxy.routing.request import Request
from proxy.routing.route import Retention
from proxy.routing.router import Target
from proxy.routing.seal import PRIVACY_FIELDS, Sealed
from proxy.server.access import Access
from proxy.server.relay import Relay

_PRIVACY = ",".join(f"{key}={str(value).lower()}" for key, value in PRIVACY_FIELDS.items())
_NOTED = {Retention.UNVERIFIED: Reason.UNVERIFIED_ROUTE, Retention.CONTRACT: Reason.CONTRACT_ROUTE}
# These come before any connection is made, so nothing has been sent.
NEVER_CONNECTED = (Reason.UPSTREAM_UNREACHABLE, Reason.ROUTE_NOT_PRIVATE)


class RecordBuilder:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.record = Record()
        self._started = recorder.last_activity = time.monotonic()
        self._offered: list[str] = []
        self._admission: Admission | None = None
        self._sent_bytes, self._plugins = 0, frozenset[str]()
        self.listed_providers = frozenset[str]()
        self.relay: Relay | None = None
        self._refusal: Reason | None = None

    def read(self, request: Request) -> None:
        record, caller = self.record, request.caller
        record.session, record.parent = caller.session, caller.parent
        record.client = caller.conventions.name
        record.kind, record.asked = caller.kind.value, printable(request.prompt.model, 128)
        self._offered = request.prompt.tools
        if caller.kind not in (Kind.TITLE, Kind.REVIEW):
            self._recorder.running_calls -= {caller.session, caller.parent}

    def named_by(self, access: Access, headers: Headers) -> None:
        """Of a request whose body is not read."""
        with suppress(Refusal):
            identity, record = access.identify(headers), self.record
            record.user = identity.user
            record.session, record.parent = identity.session_and_parent(headers)

    def routed(self, admission: Admission) -> None:
        self._admission, record, target = admission, self.record, admission.target
        record.route, record.model = target.route.name, printable(target.id, 128)
        record.listed, self.listed_providers = bool(target.endpoints), target.providers

    def sealed(self, sealed: Sealed) -> None:
        self._sent_bytes, self._plugins = len(sealed.body), sealed.plugins
        self.record.dropped = list(sealed.dropped)
        if self._admission:  # the reservation is booked to the project
            self._place(self._admission, was_sent=False)

    def _place(self, admission: Admission, *, was_sent: bool) -> None:
        session = admission.session
        project = session.project = session.project or session.folder
        self.record.project = printable(paths.name_of(project).removesuffix(".git"), 64)
        self.record.in_force = _in_force(admission, was_sent=was_sent)

    def progressed(self, now: float) -> None:
        self._recorder.last_activity = now
        if self.record.first_token_seconds is None:
            self.record.first_token_seconds = now - self._started

    def refused(self, refusal: Refusal) -> None:
        self._refusal = refusal.reason
        if refusal.reason in NEVER_CONNECTED:
            self.relay = None

    def finish(self, if_sent: Callable[[Admission, Record], None] = lambda *_: None) -> None:
        """Hand the record to the recorder. Here alone it is decided whether it was sent."""
        if self.relay and self.relay.declined:
            self._refusal, self.relay = self.relay.declined, None
        record, admission, relay = self.record, self._admission, self.relay
        self._recorder.last_activity = now = time.monotonic()
        record.seconds = now - self._started
        if admission:
            self._note_gate(admission.gate)
            self._place(admission, was_sent=bool(relay))
        self._note_ending()
        if admission and relay:
            self._note_reply(admission.target, relay)
            if_sent(admission, record)
        self.relay = None  # which refers back to us, and would wait for the garbage collector
        self._recorder.add(record)

    def _note_gate(self, gate: Gate) -> None:
        # Secrets and passages count once they have left, so they come from the record of that.
        counted_later = Reason.SECRET_FOUND, Reason.PRIVATE_TEXT
        for note in (each for each in gate.notes if each.reason not in counted_later):
            subject = note.subject and self._tool(note.subject)
            self.record.interventions.append(note._replace(subject=subject))
        self.record.tool_calls = [(self._tool(name), ran) for name, ran in gate.verdicts]

    def _tool(self, name: str) -> str:
        """A name that was not on offer is the model's own text."""
        return printable(name, 128) if name in self._offered else UNKNOWN

    def _note_ending(self) -> None:
        record, relay, refusal = self.record, self.relay, self._refusal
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

    def _note_reply(self, target: Target, relay: Relay) -> None:
        record, route, served = self.record, target.route, relay.reply.served
        record.privacy = _PRIVACY if route.retention is Retention.ZDR else ""
        if standing := _NOTED.get(route.retention):
            record.interventions.insert(0, Intervention(standing, Action.NOTE, route.name))
        record.overhead_seconds += relay.judging_seconds
        record.usage = served.usage or record.usage
        if route.retention is not Retention.CONTRACT:  # whose vendor is the provider
            record.provider = printable(served.provider, 64)
        charge = budget.charge(self._fate(relay), served, target.tariff, self._sent_bytes)
        record.cost, record.estimated = charge
        record.upstream_status = relay.upstream_status
        for finding, name in audit(served, self.listed_providers, self._plugins):
            record.interventions.append(Intervention(finding, Action.WARN, printable(name, 64)))

    def _fate(self, relay: Relay) -> Fate:
        if relay.upstream_status == 200:
            return Fate.FAILED if relay.reply.failed else Fate.ACCEPTED
        gave_up = self._refusal in (None, Reason.UPSTREAM_STALLED)
        return Fate.ABANDONED if gave_up and not relay.upstream_status else Fate.DECLINED


def _in_force(admission: Admission, *, was_sent: bool) -> InForce:
    gate, target, folder = admission.gate, admission.target, admission.session.project
    standing = RouteAssurance(target.route.retention.value)
    if standing is RouteAssurance.ZDR and target.blind:
        standing = RouteAssurance.NO_CATALOG
    elif any(each.safety_retention for each in target.endpoints):
        standing = RouteAssurance.SAFETY_RETENTION
    listed = "on" if target.route.withholds else "sent"
    return InForce(
        project_key=folder and project_key(folder),
        standing=standing if was_sent else "",
        masking={Action.MASK: "on", Action.COUNT: "counted", None: "off"}[gate.masking.action],
        private_files=listed if admission.has_private_files else "off",
        profile=", ".join(dict.fromkeys(filter(None, gate.profiles))),
        entries=" ".join(map(project_key, admission.rules.config.entries)),
    )
