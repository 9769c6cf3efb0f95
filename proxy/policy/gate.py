"""The one place where a tool call is released or blocked."""

from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.config import Config
from proxy.conversation import Action, Caller, Intervention, Kind, Prompt, Role, ToolCall, Use
from proxy.policy.loops.guard import LoopGuard
from proxy.policy.origins.destinations import Destinations
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.profiles.tools import Profiles
from proxy.policy.secret_files import is_env_file
from proxy.policy.sessions import Sessions
from proxy.reasons import Reason, Refusal

Rule = Callable[[Use], Refusal | None]
_MAX_GUARDED_SEARCHES = 4096


@dataclass(slots=True)
class Guards:
    """What the gates of all requests share."""

    config: Config
    sessions: Sessions = field(default_factory=Sessions)
    destinations: Destinations = field(init=False)

    def __post_init__(self) -> None:
        self.destinations = Destinations(self.config.tools, OriginPolicy(self.config.origins))


def _readable(use: Use) -> Refusal | None:
    return Refusal(Reason.UNDECIDED, problem=use.unreadable) if use.unreadable else None


class Gate:
    """The guards of one request. What they do is added to `notes`."""

    def __init__(
        self, guards: Guards, caller: Caller, notes: list[Intervention], now: float
    ) -> None:
        tools = guards.config.tools
        self._caller = caller
        self._declared = tools.arguments
        self._notes = notes
        self._session = guards.sessions.get(caller.session, now)
        bound = next((name for agent, name in tools.agents.items() if agent == caller.agent), "")
        inherited = guards.sessions.profile_of(caller.parent)
        if caller.kind in (Kind.MAIN, Kind.SUBAGENT):
            self._session.profile = bound or inherited
        self.profiles = Profiles(tools, [tools.profile, bound, inherited], caller.conventions)
        self.offers = self.profiles.offers
        self.loops = LoopGuard(guards.config, caller, self._session, notes)
        self._rules: list[Rule] = [self.profiles.judge, guards.destinations.judge, _readable]

    def admit(self, prompt: Prompt) -> None:
        """Ready the request to leave. Raises Refusal."""
        if prompt.user_messages or prompt.steps:  # embeddings are no step of a run
            self.loops.admit()
        # What a search found under read-only stays hidden after Plan mode ends, and in a summary.
        read_only, guarded = self.profiles.read_only, self._session.guarded_searches
        if not (read_only or guarded):
            return
        caller = self._caller
        for step in prompt.steps:
            searched = caller.conventions.use(step.name, {}, {}).role is Role.SEARCH
            if searched and step.result and (read_only or hash(step.id) in guarded):
                step.result.rewrite(self._without_env_matches)
        for message in prompt.user_messages:
            if caller.kind is Kind.COMPACTION or message.content is caller.continuation:
                message.content.rewrite(self._without_env_matches)

    def _without_env_matches(self, text: str) -> str:
        if ".env" not in text.lower():
            return text
        return self._caller.conventions.without_matches(text, is_env_file)

    def judge(self, call: ToolCall) -> Refusal | None:
        use = Use(call.name, Role.OTHER, ())

        def first_refusal() -> Refusal | None:
            nonlocal use
            use = self._caller.conventions.use(call.name, call.arguments or {}, self._declared)
            if call.arguments is None or not call.name:
                return Refusal(Reason.MALFORMED_CALL)
            verdicts = (rule(each) for rule in self._rules for each in (use, *use.inner))
            return next(filter(None, verdicts), None)

        if refusal := self._guarded(first_refusal):
            self._notes.append(Intervention(refusal.reason, Action.BLOCK))
        last_word = self._guarded(lambda: self.loops.judge(call, use, refusal))
        if last_word and last_word.reason is Reason.UNDECIDED and not refusal:
            self._notes.append(Intervention(Reason.UNDECIDED, Action.BLOCK))
        if not last_word and use.role is Role.SEARCH and self.profiles.read_only:
            guarded = self._session.guarded_searches
            if len(guarded) >= _MAX_GUARDED_SEARCHES:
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
