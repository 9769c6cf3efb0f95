"""The order in which the guards act on one request and on the calls in its reply.

This is the one place where a tool call is released or blocked. A step refuses by raising a
Refusal. A call step that raises anything else has not said yes, so its call is blocked too.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from ada_url import URL

from proxy import hosts
from proxy.config import ToolArguments
from proxy.conversation import (
    Action,
    Caller,
    Conventions,
    Intervention,
    Prompt,
    TextRewriter,
    ToolAction,
    ToolCall,
    ToolRole,
)
from proxy.policy import shell_kinds
from proxy.policy.loops.guard import LoopGuard
from proxy.policy.pending import CallUnderReview
from proxy.policy.private.guard import PrivateGuard
from proxy.policy.private.known import PrivateFileView
from proxy.policy.profiles.env_matches import EnvMatches
from proxy.policy.profiles.tools import Profiles, names_in_force
from proxy.policy.rules import GuardRules
from proxy.policy.secrets.guard import SecretsGuard
from proxy.policy.sent_files import SentFiles
from proxy.policy.sessions import Session
from proxy.policy.stock import Hider, Stocktaking
from proxy.reasons import Reason, Refusal, marked_reason, printable

RequestStep = Callable[[Prompt], None]
CallStep = Callable[[CallUnderReview], None]


class Gate:
    """Whoever makes one, or calls it, must hold the session's lock; `loops.watch` needs none."""

    def __init__(
        self,
        rules: GuardRules,
        session: Session,
        caller: Caller,
        *,
        private: PrivateFileView | None = None,
        masks: bool = True,
        via_gateway: bool = False,
    ) -> None:
        """`masks` is whether secrets and private files are kept from this request's route."""
        self.notes: list[Intervention] = []  # what the guards have done
        self.verdicts: list[tuple[str, bool]] = []  # each call's name, and whether it was released
        self.project = ""  # the name of the folder that the client says it works in
        self._rules, self._session, self._conventions = rules, session, caller.conventions
        self._via_gateway, self._shell_and_folder = via_gateway, ("", "")
        self.hosts: list[str] = []  # those that released calls fetch or browse

        tools, notes = rules.config.tools, self.notes
        self.profiles = list(names_in_force(tools, caller, session))
        self._profiles = Profiles(tools, self.profiles, caller.conventions)
        self.loops = LoopGuard(rules.config, caller, session, notes)
        self._env_matches = EnvMatches(caller, session, notes, read_only=self._profiles.read_only)
        self._secrets = SecretsGuard(rules, session, caller, notes, route_masks=masks)
        self._private = PrivateGuard(private, session, caller, notes, route_withholds=masks)

    def _request_steps(self) -> list[RequestStep]:
        return [
            self.loops.admit,  # first, so that it sees the history as it came
            self._env_matches.remove,
            self._conventions.explain_blocks,
            self._profiles.withdraw,
            self._private.withhold,  # from here on, the parts' digests are kept
            self._secrets.mask,  # last, so that it sees what the others have added
        ]

    def _call_steps(self) -> list[CallStep]:
        rules = self._rules
        translate = partial(_of_each_use, partial(shell_kinds.translate, *self._shell_and_folder))
        return [
            partial(_read, self._conventions, rules.config.tools.arguments),
            translate,
            self._secrets.restore,
            translate,  # since a call with its secrets back is read afresh
            partial(_of_each_use, self._profiles.judge),
            partial(_of_each_use, rules.destinations.judge),
            partial(_of_each_use, rules.own_files.judge),
            partial(_of_each_use, self._private.judge),
            self._private.check_for_markers,
            partial(_of_each_use, _readable),
            self.loops.judge,  # sees blocked calls too, and may replace the refusal
            self._env_matches.remember,
        ]

    def admit(self, prompt: Prompt) -> None:
        """Rewrite the request as it must leave, and keep nothing of it. Raises Refusal."""
        session = self._session
        session.folder = self._conventions.folder(prompt) or session.folder
        self._shell_and_folder = prompt.shell, session.folder
        self.project = printable(re.split(r"[/\\]", session.folder)[-1], 64)
        for step in self._request_steps():
            step(prompt)

    @property
    def secrets_action(self) -> Action | None:
        """What is done about a secret in this request, if anything."""
        return self._secrets.action

    def text_restorer(self) -> Callable[[], TextRewriter] | None:
        return self._secrets.text_restorer()

    def stocktaking(self, prompt: Prompt, root: PurePath | None) -> Stocktaking:
        """For a request that has been admitted. One for a title names no folder."""
        session, is_masked = self._session, self.secrets_action is Action.MASK
        hider = Hider(self._rules.scanner, session.vault)
        files = SentFiles(session.folder or str(root or ""), str(root or session.folder))
        return Stocktaking(prompt, self._conventions, files, hider, is_masked)

    def judge(self, call: ToolCall) -> Refusal | None:
        pending = CallUnderReview(call, ToolAction(call.name, ToolRole.OTHER, ()))
        for step in self._call_steps():
            try:
                step(pending)
            except Refusal as refusal:
                self._block(pending, refusal)
            except Exception as error:
                problem = f"A rule raised {type(error).__name__}"
                self._block(pending, Refusal(Reason.UNDECIDED, problem=problem))
        self.verdicts.append((call.name, pending.refusal is None))
        self.hosts += () if pending.refusal else _hosts_of(pending.use)
        return pending.refusal

    def release(self, calls: list[ToolCall]) -> list[ToolCall | str]:
        """What the client gets for each call of a reply."""
        released: list[ToolCall | str] = []
        for call in calls:
            if reason := self._blocked_by_a_gateway(call):
                self.notes.append(Intervention(reason, Action.BLOCK))
                released.append(call)
            elif refusal := self.judge(call):
                released.append(self._conventions.in_place_of(call, refusal.explanation))
            else:
                released.append(call)
        return released

    def _blocked_by_a_gateway(self, call: ToolCall) -> Reason | None:
        """Then this only stands for the call, and runs nothing."""
        is_a_stand_in = (
            self._via_gateway and call.name and call.name == self._conventions.blocked_tool
        )
        return marked_reason(str(call.arguments)) if is_a_stand_in else None

    def _block(self, pending: CallUnderReview, refusal: Refusal) -> None:
        if pending.refusal is None:
            pending.refusal = refusal.with_traceback(None)  # which would keep the request alive
            self.notes.append(Intervention(refusal.reason, Action.BLOCK, pending.call.name))


def _read(
    conventions: Conventions, declared: Mapping[str, ToolArguments], pending: CallUnderReview
) -> None:
    call = pending.call
    pending.use = conventions.use(call.name, call.arguments or {}, declared)
    if call.arguments is None or not call.name:
        raise Refusal(Reason.CALL_CUT_OFF if call.is_cut_off else Reason.MALFORMED_CALL)


def _of_each_use(rule: Callable[[ToolAction], Refusal | None], pending: CallUnderReview) -> None:
    """The calls inside a script are judged as if they had been made directly."""
    if pending.refusal is None:
        for use in (pending.use, *pending.use.inner):
            if refusal := rule(use):
                raise refusal


def _hosts_of(use: ToolAction) -> Iterator[str]:
    for url in (url for each in (use, *use.inner) for url in (*each.urls, *each.likely_urls)):
        with suppress(ValueError):
            yield from filter(None, [hosts.host_of(URL(url))])


def _readable(use: ToolAction) -> Refusal | None:
    return Refusal(Reason.UNDECIDED, problem=use.unreadable) if use.unreadable else None
