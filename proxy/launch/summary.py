"""What a run says of itself when it ends."""

from collections import Counter
from dataclasses import dataclass, field

from proxy.conversation import Action, Kind
from proxy.reasons import counted
from proxy.records.record import EGRESS, Outcome, Record


@dataclass
class Summary:
    session: str = ""  # the last one
    requests: int = 0
    cost: float = 0
    estimated: bool = False
    providers: Counter[str] = field(default_factory=Counter)
    interventions: Counter[str] = field(default_factory=Counter)
    secrets: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record) -> None:
        if record.kind != EGRESS:
            self.requests += 1
        if record.kind == Kind.MAIN:
            self.session = record.session or self.session
        self.cost += record.cost
        self.estimated |= record.estimated
        for reason, action, subject in record.interventions:
            if action is Action.MASK:
                self.secrets[subject] += 1
            else:
                self.interventions[reason.value] += 1
        if record.outcome is not Outcome.REFUSED:
            self.providers[record.provider or record.route] += 1

    def __str__(self) -> str:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{name} ({n})" for name, n in counts.most_common(8)) or "none"

        return (
            f"{counted(self.requests, 'request')};"
            f" providers: {listed(self.providers)};"
            f" cost: {'about ' if self.estimated else ''}${self.cost:.4f};"
            f" interventions: {listed(self.interventions)}"
        ) + (f"; secrets masked: {listed(self.secrets)}" if self.secrets else "")
