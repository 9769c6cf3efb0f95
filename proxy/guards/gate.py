"""The order in which the guards act on one request and on the calls in its reply.

This is the one place where a tool call is released or blocked. A step refuses by raising a
Refusal. A call step that raises anything else has not said yes, so its call is blocked too.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, pairwise, product
from operator import attrgetter

from ada_url import URL

from proxy import hosts
from proxy.commands.effects import Touch
from proxy.commands.network import Spelling
from proxy.config import Config
from proxy.conversation import STEPS, Conventions, Prompt
from proxy.guards.loops import LoopGuard
from proxy.guards.origins import Destinations, EgressPolicy, OriginPolicy
from proxy.guards.own_files import OwnFiles
from proxy.guards.profiles import EnvMatches, Profiles, names_in_force
from proxy.guards.sent_files import list_files
from proxy.parts import PartReport, Parts, shown_name
from proxy.private_files import PrivateFileView
from proxy.private_files.guard import PrivateGuard, check_for_markers
from proxy.reasons import Action, Intervention, Reason, Refusal, marked_reason
from proxy.secrets import ProjectView
from proxy.secrets.masking import Masking
from proxy.secrets.restoring import Restoring
from proxy.secrets.scanner import Scanner
from proxy.sessions import MAX_PARTS, GuardContext
from proxy.tool_calls import CallContext, CallUnderReview, ToolAction, ToolCall, ToolRole


@dataclass(frozen=True)
class GuardRules:
    """The settings, in the form in which each guard uses them."""

    config: Config
    secret: bytes = field(default=b"", repr=False)  # keys the pseudonyms and placeholders
    known_secrets: tuple[str, ...] = field(default=(), repr=False)
    own_secrets: tuple[str, ...] = field(default=(), repr=False)  # never put into a call
    own_paths: tuple[str, ...] = ()  # zdrgate's config and state
    needs_prompts: bool = False  # each command must be asked about, and the client may skip one

    @cached_property
    def destinations(self) -> Destinations:
        return Destinations(self.config.tools, OriginPolicy(self.config.origins))

    @cached_property
    def egress(self) -> EgressPolicy:
        return EgressPolicy(self.config)

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.config.secrets, self.secret, self.known_secrets, self.own_secrets)

    @cached_property
    def own_files(self) -> OwnFiles:
        return OwnFiles(self.own_paths, self.config.tools.workspace)


# Given an action and its folder, it tells what is private now that its files are within reach.
Reach = Callable[[ToolAction, str], PrivateFileView | None]
CallStep = Callable[[CallUnderReview], None]


class _Reports(dict[int, PartReport | None]):
    """Of the parts of a session's last request, by key. Most have nothing to report."""


class Gate:
    """Whoever makes one, or calls it, must hold the session's lock; `loops.watch` needs none."""

    def __init__(
        self,
        rules: GuardRules,
        context: GuardContext,
        private: PrivateFileView | None = None,
        project: ProjectView | None = None,
        via_gateway: bool = False,
        reach: Reach | None = None,
    ) -> None:
        self.notes, self._session, self._caller = context.notes, context.session, context.caller
        self.reports: list[PartReport] = []  # of the request's parts that take something with them
        self.verdicts: list[tuple[str, bool]] = []  # each call's name, and whether it was released
        self.hosts: list[str] = []  # those that released calls fetch or browse
        self.refused_hosts: list[str] = []
        self.uploads: list[tuple[str, str]] = []  # each file that they upload, and its host
        self.is_relayed = context.caller.is_relayed
        self._rules, self._via_gateway = rules, via_gateway
        lists = private.version if private and context.route_withholds else None
        self._settings = context.route_masks, context.config.secrets.mode, lists
        self._conventions, self._context = context.caller.conventions, CallContext()

        self.profiles = names_in_force(context)
        self._profiles = Profiles(rules.config.tools, self.profiles, self._conventions)
        self.loops = LoopGuard(context)
        self._env_matches = EnvMatches(context, read_only=self._profiles.read_only)
        self._private = private and PrivateGuard(private, context)
        self._reach, self._guard_context = reach, context
        self.masking = Masking(rules.scanner, context, project)
        self.restoring = Restoring(rules.scanner, context, project)

    def admit(self, prompt: Prompt) -> None:
        """Rewrite the request as it must leave, and keep nothing of it. Raises Refusal."""
        session, declared = self._session, self._rules.config.tools.arguments
        session.folder = self._conventions.folder(prompt) or session.folder
        self._context = prompt.context = CallContext(prompt.context.shell, session.folder, declared)

        self.loops.admit(prompt)  # first, so that it sees the history as it came
        self._env_matches.remove(prompt)
        self._conventions.explain_blocks(prompt)
        self._profiles.withdraw(prompt)
        self._rewrite(Parts(prompt, self._conventions, self._caller.root))

    def _rewrite(self, parts: Parts) -> None:
        """The guards report on a part once, and that holds for as long as the settings do."""
        known, settings = self._session.states.of(_Reports), hash(self._settings)
        # A result is about the call before it, and some providers give every call one ID.
        keys = [hash(pair) ^ settings for pair in pairwise([0, *parts.prompt.texts.digests])]
        parts.reports = {n: PartReport(key) for n, key in enumerate(keys) if key not in known}
        # A resumed session may have calls that no gate has seen.
        new_texts = chain.from_iterable(map(parts.prompt.texts.of_part, parts.reports))
        for use in filter(None, map(parts.action_behind, new_texts)):
            for each in (use, *use.inner):
                self._take_in_projects_of(each)
        if self._private:
            self._private.withhold(parts)
        list_files(parts)
        self.masking.mask(parts)  # last, so that it sees what the others have added
        new = {number: each for number, each in parts.reports.items() if not each.is_empty}
        reports = [new.get(number) or known.get(key) for number, key in enumerate(keys)]
        self.reports = list(filter(None, reports))
        if parts.reports and self._caller.kind in STEPS:
            self._session.states[_Reports] = _Reports(zip(keys[:MAX_PARTS], reports, strict=False))

    def _call_steps(self) -> list[CallStep]:
        rules = self._rules
        return [
            partial(_read, self._conventions),
            partial(_of_each_use, _within_limits),
            *([self._private.note_written] if self._private else []),
            self.restoring.restore,  # which reads it afresh
            partial(_of_each_use, _within_limits),
            partial(_of_each_use, self._profiles.judge),
            partial(_of_each_use, rules.destinations.judge),
            partial(_of_each_use, rules.own_files.judge),
            *([partial(_of_each_use, _would_be_asked)] if rules.needs_prompts else []),
            partial(_of_each_use, self._keep_private),
            partial(check_for_markers, self._session, has_lists=bool(self._private)),
            partial(_of_each_use, _readable),
            self.loops.judge,  # sees blocked calls too, and may replace the refusal
            self._env_matches.remember,
        ]

    def _take_in_projects_of(self, use: ToolAction) -> None:
        if self._reach and (more := self._reach(use, self._session.folder)):
            self._private = PrivateGuard(more, self._guard_context)

    def _keep_private(self, use: ToolAction) -> Refusal | None:
        self._take_in_projects_of(use)
        return self._private.judge(use) if self._private else None

    def judge(self, call: ToolCall) -> Refusal | None:
        pending = CallUnderReview(call, self._context, ToolAction(call.name, ToolRole.OTHER, ()))
        for step in self._call_steps():
            try:
                step(pending)
            except Refusal as refusal:
                self._block(pending, refusal)
            except Exception as error:
                problem = f"A rule raised {type(error).__name__}"
                self._block(pending, Refusal(Reason.UNDECIDED, problem=problem))
        self.verdicts.append((call.name, pending.refusal is None))
        self._note_traffic(pending)
        return pending.refusal

    def _note_traffic(self, pending: CallUnderReview) -> None:
        for use in (pending.use, *pending.use.inner):
            named = list(_hosts_of(use))
            if pending.refusal:
                self.refused_hosts += named if pending.refusal.reason.endswith("_origin") else ()
                continue
            self.hosts += named
            files = (each.paths[0] for each in use.effects.files if each.touch is Touch.UPLOADS)
            names = (shown_name(file, self._caller.root, self._session.folder) for file in files)
            self.uploads += product(names, named or ["an unknown host"])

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
        is_a_stand_in = call.name and call.name == self._conventions.blocked_tool
        return marked_reason(str(call.arguments)) if self._via_gateway and is_a_stand_in else None

    def _block(self, pending: CallUnderReview, refusal: Refusal) -> None:
        if pending.refusal is None:
            pending.refusal = refusal.with_traceback(None)  # which would keep the request alive
            self.notes.append(Intervention(refusal.reason, Action.BLOCK, pending.call.name))


def _read(conventions: Conventions, pending: CallUnderReview) -> None:
    call = pending.call
    pending.use = conventions.action(call.name, call.arguments or {}, pending.context)
    if call.arguments is None or not call.name:
        raise Refusal(Reason.CALL_CUT_OFF if call.is_cut_off else Reason.MALFORMED_CALL)


def _of_each_use(rule: Callable[[ToolAction], Refusal | None], pending: CallUnderReview) -> None:
    """The calls inside a script are judged as if they had been made directly."""
    if pending.refusal is None:
        for use in (pending.use, *pending.use.inner):
            if refusal := rule(use):
                raise refusal


def _hosts_of(use: ToolAction) -> Iterator[str]:
    sure = (text for how, text in use.effects.hosts if how in (Spelling.URL, Spelling.HOST))
    for url in (*use.urls, *use.likely_urls, *sure):
        with suppress(ValueError):
            yield from filter(None, [hosts.host_of(URL(url if "://" in url else f"http://{url}"))])


def _would_be_asked(use: ToolAction) -> Refusal | None:
    bare = (each for each in use.effects.script.commands if not (each.name or each.wrappers))
    writes = any(set(each.outputs) - {"/dev/null"} for each in bare)
    return Refusal(Reason.UNPROMPTED_WRITE) if writes else None


def _readable(use: ToolAction) -> Refusal | None:
    return Refusal(Reason.UNDECIDED, problem=use.unreadable) if use.unreadable else None


_within_limits = attrgetter("effects.problem")
