"""The order in which the guards act on one request and on the calls in its reply.

This is the one place where a tool call is released or blocked. A step refuses by raising a
Refusal. A call step that raises anything else has not said yes, so its call is blocked too.
"""

from collections.abc import Callable, Mapping
from functools import partial

from proxy.config import ToolArguments
from proxy.conversation import (
    Action,
    Caller,
    Conventions,
    Intervention,
    Prompt,
    Role,
    ToolCall,
    Use,
)
from proxy.policy.loops.guard import LoopGuard
from proxy.policy.pending import Pending
from proxy.policy.profiles.env_matches import EnvMatches
from proxy.policy.profiles.tools import Profiles, names_in_force
from proxy.policy.routing.routes import OPENROUTER
from proxy.policy.rules import Rules
from proxy.policy.secrets.guard import SecretsGuard
from proxy.policy.sessions import Sessions
from proxy.reasons import Reason, Refusal

RequestStep = Callable[[Prompt], None]
CallStep = Callable[[Pending], None]


class Gate:
    def __init__(
        self, rules: Rules, sessions: Sessions, caller: Caller, route: str = OPENROUTER
    ) -> None:
        config, session = rules.config, sessions.get(caller.session, caller.parent)
        self.notes: list[Intervention] = []  # what the guards have done
        self.verdicts: list[tuple[str, bool]] = []  # each call's name, and whether it was released
        self._rules, self._caller, self._session = rules, caller, session
        self._conventions = caller.conventions

        names = names_in_force(config.tools, caller, session, sessions.find(caller.parent))
        self.profiles = Profiles(config.tools, names, caller.conventions)
        self.loops = LoopGuard(config, caller, session, self.notes)
        self._env_matches = EnvMatches(
            caller, session, self.notes, read_only=self.profiles.read_only
        )
        self._secrets = SecretsGuard(rules, sessions, session, caller, route, self.notes)

    def _request_steps(self) -> list[RequestStep]:
        return [
            self.loops.admit,
            self.loops.keep_steps,
            self._env_matches.remove,
            self._conventions.explain_blocks,
            self.profiles.withdraw,
            self._secrets.mask,  # last, so that it sees what the others have added
        ]

    def _call_steps(self) -> list[CallStep]:
        rules = self._rules
        return [
            partial(_read, self._conventions, rules.config.tools.arguments),
            self._secrets.restore,
            partial(_of_each_use, self.profiles.judge),
            partial(_of_each_use, rules.destinations.judge),
            partial(_of_each_use, rules.own_files.judge),
            partial(_of_each_use, _readable),
            self.loops.judge,  # sees blocked calls too, and may replace the refusal
            self._env_matches.remember,
        ]

    @property
    def project(self) -> str:
        return self._session.project

    def admit(self, prompt: Prompt) -> None:
        """Rewrite the request as it must leave. Raises Refusal."""
        self._session.project = self._session.project or self._conventions.project(prompt)
        for step in self._request_steps():
            step(prompt)

    def let_go(self) -> None:
        """Take from the request what its reply needs, and keep no more: that may take minutes."""
        self.loops.read_trail()
        self._caller.steps, self._caller.continuation, self._caller.human = [], None, None

    def judge(self, call: ToolCall) -> Refusal | None:
        self.let_go()
        pending = Pending(call, Use(call.name, Role.OTHER, ()))
        for step in self._call_steps():
            try:
                step(pending)
            except Refusal as refusal:
                self._block(pending, refusal)
            except Exception as error:
                problem = f"A rule raised {type(error).__name__}"
                self._block(pending, Refusal(Reason.UNDECIDED, problem=problem))
        self.verdicts.append((call.name, pending.refusal is None))
        return pending.refusal

    def release(self, calls: list[ToolCall]) -> list[ToolCall | str]:
        """What the client gets for each call of a reply."""
        released: list[ToolCall | str] = []
        for call in calls:
            if refusal := self.judge(call):
                released.append(self._conventions.in_place_of(call, refusal.explanation))
            else:
                released.append(call)
        return released

    def _block(self, pending: Pending, refusal: Refusal) -> None:
        if pending.refusal is None:
            pending.refusal = refusal.with_traceback(None)  # which would keep the request alive
            self.notes.append(Intervention(refusal.reason, Action.BLOCK, pending.call.name))


def _read(
    conventions: Conventions, declared: Mapping[str, ToolArguments], pending: Pending
) -> None:
    call = pending.call
    pending.use = conventions.use(call.name, call.arguments or {}, declared)
    if call.arguments is None or not call.name:
        raise Refusal(Reason.MALFORMED_CALL)


def _of_each_use(rule: Callable[[Use], Refusal | None], pending: Pending) -> None:
    """The calls inside a script are judged as if they had been made directly."""
    if pending.refusal is None:
        for use in (pending.use, *pending.use.inner):
            if refusal := rule(use):
                raise refusal


def _readable(use: Use) -> Refusal | None:
    return Refusal(Reason.UNDECIDED, problem=use.unreadable) if use.unreadable else None
