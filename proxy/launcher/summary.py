"""What a run says of itself when it ends: in a line, and with `--summary` in a file."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

from proxy.conversation import Kind
from proxy.files import write_whole
from proxy.ledger import EGRESS, Outcome, Record
from proxy.lenient_json import Json, pretty
from proxy.reasons import Action, Reason, UserError, counted, say
from proxy.server import Addon

_LOOP_STOPS = {Reason.LOOP_STOPPED, Reason.MAX_STEPS, Reason.COMPACTION_LOOP}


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
    ending: str = "ok"  # by the last step of the main session

    def on_record(self, record: Record) -> None:
        if record.kind in (Kind.MAIN, Kind.COMPACTION):
            self.ending = _ending_of(record)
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

    def as_json(self, exit_code: int, *, timed_out: bool) -> Json:
        failed = "error" if exit_code and self.ending == "ok" else self.ending
        return {
            "outcome": "timeout" if timed_out else failed,
            "exit_code": exit_code,
            "session": self.session or None,
            "requests": self.requests,
            "cost_usd": round(self.cost, 9),
            "cost_is_estimated": self.estimated,
            "providers": dict(self.providers),
            "interventions": dict(self.interventions),
        }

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


def _ending_of(record: Record) -> str:
    reasons = {note.reason for note in record.acted_on if note.action is not Action.OBSERVE}
    if any(reason.status == 402 for reason in reasons):
        return "budget"
    if reasons & _LOOP_STOPS or any(note.action is Action.STOP for note in record.acted_on):
        return "loop"
    if record.outcome is Outcome.UPSTREAM_ERROR:
        failures = (note.reason for note in record.acted_on if note.action is Action.FAIL)
        is_ours = any(each.status == 403 or each is Reason.NO_ZDR_ENDPOINT for each in failures)
        return "refused" if is_ours else "error"
    return "refused" if record.outcome is Outcome.REFUSED else "ok"


class SummaryFile:
    def __init__(self, path: Path) -> None:
        """Raises UserError now, and not after the money has been spent."""
        self._is_a_device = path.exists() and not (path.is_file() or path.is_dir())
        self._path = path if self._is_a_device else path.parent.resolve() / path.name
        try:
            if path.is_dir():
                raise OSError(0, "it is a folder")
            if not self._is_a_device:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                TemporaryFile(dir=self._path.parent).close()
                self._path.unlink(missing_ok=True)  # an earlier run's must not pass for this one's
        except OSError as error:
            raise UserError(f"cannot write the summary to {path}: {error.strerror}") from None

    def write(self, facts: Json) -> None:
        """It may lie in the project, so a link that the agent has put there is not followed."""
        content, folder = pretty(facts).encode() + b"\n", self._path.parent
        try:
            if self._is_a_device:
                self._path.write_bytes(content)
            elif folder.resolve() == folder:
                write_whole(self._path, content)
            else:
                raise OSError(0, "its folder has been replaced by a link")
        except OSError as error:
            say(f"cannot write the summary to {self._path}: {error.strerror}")
