"""What a run says of itself when it ends."""

from collections import Counter
from dataclasses import dataclass, field

from proxy.conversation import Action, Kind
from proxy.reasons import counted
from proxy.records.record import EGRESS, Outcome, Record
from proxy.server.addon import Addon


@dataclass
class Summary(Addon):
    runs_own_session: str  # for requests that name none; OpenCode cannot resume it
    session: str = ""  # the last one
    requests: int = 0
    cost: float = 0
    estimated: bool = False
    providers: Counter[str] = field(default_factory=Counter)
    interventions: Counter[str] = field(default_factory=Counter)
    secrets: Counter[str] = field(default_factory=Counter)
    passages: int = 0  # of private files

    def on_record(self, record: Record) -> None:
        if record.kind != EGRESS:
            self.requests += 1
        if record.kind == Kind.MAIN and record.session not in ("", self.runs_own_session):
            self.session = record.session
        self.cost += record.cost
        self.estimated |= record.estimated
        for reason, action, subject in record.acted_on:
            if action is Action.MASK:
                self.secrets[subject] += 1
            elif action is Action.WITHHOLD:
                self.passages += 1
            else:
                self.interventions[reason.value] += 1
        if record.outcome is not Outcome.REFUSED:
            name = record.provider or record.route
            self.providers[f"{record.route}, {record.caveat}" if record.caveat else name] += 1

    def __str__(self) -> str:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{name} ({n})" for name, n in counts.most_common(8)) or "none"

        facts = [
            counted(self.requests, "request"),
            f"providers: {listed(self.providers)}",
            f"cost: {'about ' if self.estimated else ''}${self.cost:.4f}",
            f"interventions: {listed(self.interventions)}",
        ]
        if self.secrets:
            facts.append(f"secrets masked: {listed(self.secrets)}")
        if self.passages:
            facts.append(f"private text withheld: {counted(self.passages, 'passage')}")
        return "; ".join(facts)
