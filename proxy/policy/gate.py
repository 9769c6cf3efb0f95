"""The one place where a tool call is released or blocked."""

from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.config import READ_ONLY, Config
from proxy.conversation import Action, Caller, Intervention, Kind, Prompt, ToolCall
from proxy.policy.destinations import Destinations
from proxy.policy.loop_guard import LoopGuard
from proxy.policy.origins import OriginPolicy
from proxy.policy.profiles import Profiles, without_env_matches
from proxy.policy.sessions import Sessions
from proxy.reasons import Reason, Refusal

Rule = Callable[[ToolCall], Refusal | None]
_MAX_GUARDED_GREPS = 4096


@dataclass(slots=True)
class Guards:
    """What the gates of all requests share."""

    config: Config
    sessions: Sessions = field(default_factory=Sessions)
    destinations: Destinations = field(init=False)

    def __post_init__(self) -> None:
        self.destinations = Destinations(self.config.tools, OriginPolicy(self.config.origins))


def _well_formed(call: ToolCall) -> Refusal | None:
    return Refusal(Reason.MALFORMED_CALL) if call.arguments is None or not call.name else None


class Gate:
    """The guards of one request. What they do is added to `notes`."""

    def __init__(
        self, guards: Guards, caller: Caller, notes: list[Intervention], now: float
    ) -> None:
        tools = guards.config.tools
        self._caller = caller
        self._notes = notes
        self._session = guards.sessions.get(caller.session, now)
        bound = next((name for agent, name in tools.agents.items() if agent == caller.agent), "")
        inherited = guards.sessions.profile_of(caller.parent)
        if caller.kind in (Kind.MAIN, Kind.SUBAGENT):
            self._session.profile = bound or inherited
        self.profiles = Profiles(tools, [tools.profile, bound, inherited])
        self.loops = LoopGuard(guards.config, caller, self._session, notes)
        self._rules: list[Rule] = [_well_formed, self.profiles.judge, guards.destinations.judge]

    def admit(self, prompt: Prompt) -> None:
        """Ready the request to leave. Raises Refusal."""
        if prompt.user_messages or prompt.steps:  # embeddings are no step of a run
            self.loops.admit()
        # What grep found under read-only stays hidden after Plan mode ends, and in a compaction.
        read_only, guarded = READ_ONLY in self.profiles.active, self._session.guarded_greps
        if not (read_only or guarded):
            return
        for step in prompt.steps:
            hidden = step.name.lower() == "grep" and (read_only or hash(step.id) in guarded)
            if hidden and step.result:
                step.result.rewrite(without_env_matches)
        if self._caller.kind is Kind.COMPACTION:
            for message in prompt.user_messages:
                message.content.rewrite(without_env_matches)

    def judge(self, call: ToolCall) -> Refusal | None:
        refusal = self._guarded(lambda: next(filter(None, (r(call) for r in self._rules)), None))
        if refusal:
            self._notes.append(Intervention(refusal.reason, Action.BLOCK))
        last_word = self._guarded(lambda: self.loops.judge(call, refusal))
        if last_word and last_word.reason is Reason.UNDECIDED and not refusal:
            self._notes.append(Intervention(Reason.UNDECIDED, Action.BLOCK))
        if not last_word and call.name.lower() == "grep" and READ_ONLY in self.profiles.active:
            guarded = self._session.guarded_greps
            if len(guarded) >= _MAX_GUARDED_GREPS:
                guarded.pop()
            guarded.add(hash(call.id))
        return last_word

    @staticmethod
    def _guarded(decide: Callable[[], Refusal | None]) -> Refusal | None:
        try:
            return decide()
        except Refusal as refusal:
            return refusal
        except Exception as error:  # a rule that raises has not said yes
            return Refusal(Reason.UNDECIDED, problem=f"A rule raised {type(error).__name__}")
