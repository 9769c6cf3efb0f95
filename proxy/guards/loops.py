"""What is done about a loop in one request: nudge, stop, or only observe."""

import re
from dataclasses import dataclass, field

from proxy import is_named
from proxy.conversation import STEPS, Channel, Kind, Prompt, SinceTyped, Step
from proxy.guards import loop_rules
from proxy.guards.loop_rules import StepDigest, mark_call, mark_step
from proxy.reasons import Action, Intervention, Reason, Refusal
from proxy.sessions import GuardContext, Session
from proxy.tool_calls import CallContext, CallUnderReview, ToolAction, ToolRole

WINDOW = 8192
_LONGEST_PASSAGE = WINDOW // 2
_CHECK_EVERY = 512
_TIMES = 20
# How many characters of it are too many. Files repeat themselves more than talk does.
_TOO_LONG = {Channel.TEXT: WINDOW, Channel.REASONING: WINDOW, Channel.ARGUMENTS: 4 * WINDOW}
_TOO_LONG_FOR_DATA = 32 * WINDOW
_WORD = re.compile(r"[^\W\d_]{2,}")
_RESTATEMENT = "\n\nThe user's last message before the summary, word for word:\n\n"
MAX_DEPTH = 10  # of subagents within subagents
MAX_SUBAGENTS = 500  # in all, since a human last typed
MAX_RESTATED_CHARACTERS = 32_768


@dataclass(slots=True)
class Turn:
    """The run since a human last typed. It outlives a compaction."""

    human: int | None = None  # a hash of what they typed
    restated: str = ""  # the text itself, only with compaction.restate
    steps: int = 0
    latest: list[StepDigest] = field(default_factory=list)  # the end of the trail as last seen
    carried: list[StepDigest] = field(default_factory=list)  # the same, from before a compaction
    idle_compactions: int = 0
    just_compacted: bool = False
    subagents: int = 0
    stopped: Refusal | None = None


@dataclass(slots=True)
class LoopState:
    turn: Turn = field(default_factory=Turn)
    is_surplus: bool | None = None  # once a subagent is counted: whether it was past the limits


def _may_delegate(session: Session) -> bool:
    subagents = session.root.states.of(LoopState).turn.subagents
    return session.depth < MAX_DEPTH and subagents < MAX_SUBAGENTS


@dataclass
class RunawayText:
    """Notices that a reply has become one passage, over and over."""

    _channel: Channel
    _typed: str
    _tail: str = ""
    _unchecked: int = 0
    _repeating_for: int = 0  # characters

    def repeats(self, text: str) -> bool:
        """Add text, and say whether it has run away."""
        return any(self._add(text[at : at + WINDOW]) for at in range(0, len(text), WINDOW))

    def _add(self, text: str) -> bool:
        self._tail += text
        self._unchecked += len(text)
        if self._unchecked < _CHECK_EVERY or len(self._tail) < WINDOW:
            return False
        tail = self._tail = self._tail[-WINDOW:]
        added, self._unchecked = self._unchecked, 0
        period = tail.find(tail[:-_LONGEST_PASSAGE], 1)
        if period < 0 or tail[period:] != tail[:-period]:
            self._repeating_for = 0
            return False
        self._repeating_for = self._repeating_for + added if self._repeating_for else WINDOW
        if self._repeating_for < max(_TIMES * period, _TOO_LONG[self._channel]):
            return False
        passage = tail[: 2 * period + 2]
        return self._repeating_for >= _TOO_LONG_FOR_DATA or not self._is_data(passage)

    def _is_data(self, passage: str) -> bool:
        """Rows, numbers, or the user's own words: what a user may well have asked for."""
        if self._channel is Channel.REASONING:
            return False
        passage = passage.replace("\\n", "\n")  # in arguments it is still JSON
        if sum(map(str.isalpha, passage)) < len(passage) / 2:
            return True
        is_a_row = " " not in passage and bool(re.search(r"[,;|\t]", passage))
        whole_words = _WORD.findall(passage.lower())[1:-1]
        typed = self._typed.lower()
        return is_a_row or (bool(whole_words) and all(word in typed for word in whole_words))


class LoopGuard:
    def __init__(self, context: GuardContext) -> None:
        self._config, self._restate = context.config.loops, context.config.compaction.restate
        self._caller, self._session, self._notes = context.caller, context.session, context.notes
        self._state, self._typed = context.session.states.of(LoopState), ""
        self._trail: list[StepDigest] = []
        self._siblings: list[StepDigest] = []
        self._runaway: dict[Channel, RunawayText | None] = {}  # None once it has been reported

    def admit(self, prompt: Prompt) -> None:
        """Count the request. Raises Refusal if the run has been stopped."""
        if not (prompt.user_messages or prompt.steps):  # embeddings are no step of a run
            return
        caller, turn = self._caller, self._state.turn
        since = caller.conventions.since_typed(prompt, is_subagent=bool(caller.parent))
        self._typed = (since.typed or "")[-WINDOW:]
        if self._session.parent and self._state.is_surplus is None:
            self._state.is_surplus = not _may_delegate(self._session.parent)
            self._session.root.states.of(LoopState).turn.subagents += 1
        if caller.kind is Kind.COMPACTION and turn.idle_compactions >= 2:
            turn.idle_compactions, turn.just_compacted = 0, False  # so that a human can try again
            self._stop_request(Reason.COMPACTION_LOOP)
        if caller.kind in STEPS:
            self._count_step(since)
            self._restate_in(prompt, since)
            if self._config.mode != "off":
                self._read_trail(since.steps[-loop_rules.TRAIL :], prompt.context)

    def _count_step(self, since: SinceTyped) -> None:
        if self._state.is_surplus:
            self._stop_request(Reason.TOO_MANY_SUBAGENTS)
        turn = self._current_turn(since)
        if self._config.mode == "enforce":
            if turn.stopped:
                raise Refusal(turn.stopped.reason, **turn.stopped.facts)
            if any(step.blocked is Reason.LOOP_STOPPED for step in since.steps):
                raise Refusal(Reason.LOOP_STOPPED)
        turn.steps = max(turn.steps, since.replies) + 1
        if 0 < self._config.max_steps < turn.steps:
            self._stop_request(Reason.MAX_STEPS)

    def _restate_in(self, prompt: Prompt, since: SinceTyped) -> None:
        restated = self._state.turn.restated if since.typed is None else ""
        if restated and (continuation := self._caller.conventions.continuation(prompt)):
            continuation.append(_RESTATEMENT + restated)

    def _current_turn(self, since: SinceTyped) -> Turn:
        typed, turn = since.typed, self._state.turn
        # Words with no reply after them were just typed, unless a compaction replayed them.
        again = since.replies == 0 and not turn.just_compacted
        turn.just_compacted = False
        if typed is not None and (again or hash(typed) != turn.human):
            restated = typed[-MAX_RESTATED_CHARACTERS:] if self._restate else ""
            turn = self._state.turn = Turn(hash(typed), restated)
        return turn

    def _stop_request(self, reason: Reason) -> None:
        if self._acts_on(reason, Action.STOP):
            raise Refusal(reason)

    def _acts_on(self, reason: Reason, action: Action, tool: str = "") -> bool:
        mode = self._config.mode
        if mode != "off":
            taken = action if mode == "enforce" else Action.OBSERVE
            self._notes.append(Intervention(reason, taken, tool))
        return mode == "enforce"

    def replied(self) -> None:
        """The reply arrived whole. Only then does a compaction count: a retry is not another."""
        if self._caller.kind is Kind.COMPACTION:
            turn = self._state.turn
            turn.idle_compactions += 1
            turn.just_compacted = True
            # Numbered below any reply in the new history, where counting starts again.
            newest = max((mark.reply for mark in turn.latest), default=0)
            turn.carried = [mark._replace(reply=mark.reply - newest) for mark in turn.latest]
            turn.latest = list(turn.carried)

    def _read_trail(self, steps: list[Step], context: CallContext) -> None:
        turn = self._state.turn
        marks = [mark_step(step, self._caller.conventions, context) for step in steps]
        if turn.carried:
            kept = {mark.id for mark in marks}  # a compaction may keep the last few
            marks = [mark for mark in turn.carried if mark.id not in kept] + marks
        self._trail, turn.latest = marks[-loop_rules.TRAIL :], marks[-loop_rules.TRAIL :]

    def judge(self, pending: CallUnderReview) -> None:
        self._state.turn.idle_compactions = 0
        if self._config.mode != "off":
            pending.refusal = self._last_word(pending)

    def _last_word(self, pending: CallUnderReview) -> Refusal | None:
        mark = mark_call(pending.use, pending.call.arguments)
        refusal = self._verdict(pending, mark)
        self._siblings.append(mark)
        # A compaction may come before any history shows this call.
        reply = self._trail[-1].reply + 1 if self._trail else 1
        mark = mark._replace(id=hash(pending.call.id), reply=reply)
        if refusal:
            mark = mark._replace(files=(), blocked=refusal.reason)
        elif before := [s for s in self._trail if s.call == mark.call and not s.blocked]:
            mark = mark._replace(result=before[-1].result, failed=before[-1].failed)
        latest = self._state.turn.latest
        latest.append(mark)
        del latest[: -loop_rules.TRAIL]
        return refusal

    def _verdict(self, pending: CallUnderReview, mark: StepDigest) -> Refusal | None:
        trail, refusal = self._trail, pending.refusal
        loop = None if refusal or self._is_exempt(pending.use) else self._find_loop(mark)
        if not (loop or refusal):
            return None
        rule = loop.reason if loop else Reason.BLOCKED_RETRIES
        if loop_rules.is_stuck(trail, looping=bool(loop)):
            if self._acts_on(rule, Action.STOP, pending.call.name):
                refusal = Refusal(Reason.LOOP_STOPPED, why=rule.sentences[0], tool=mark.tool)
                self._state.turn.stopped = refusal
        elif loop and self._acts_on(rule, Action.NUDGE, pending.call.name):
            refusal = loop
        return refusal

    def _find_loop(self, mark: StepDigest) -> Refusal | None:
        if mark.role is ToolRole.DELEGATE and not _may_delegate(self._session):
            return Refusal(Reason.TOO_MANY_SUBAGENTS)
        return loop_rules.find_loop(self._trail, self._siblings, mark, self._config.repeats)

    def _is_exempt(self, use: ToolAction) -> bool:
        if use.inner and all(map(self._is_exempt, use.inner)):
            return True
        if not self._config.exempt:
            return False
        names = use.names + use.loose_names
        commands = tuple(f"{n}:{each.strip().lower()}" for n in names for each in use.commands)
        by_command = [glob for glob in self._config.exempt if ":" in glob]
        return is_named(names, self._config.exempt) or is_named(commands, by_command)

    def watch(self, channel: Channel, text: str) -> Refusal | None:
        """Look at what has just come of the reply."""
        if channel not in self._runaway:
            self._runaway[channel] = RunawayText(channel, self._typed)
        watcher = self._runaway[channel]
        if not (watcher and watcher.repeats(text)):
            return None
        self._runaway[channel] = None
        stops = self._acts_on(Reason.RUNAWAY_TEXT, Action.STOP)
        return Refusal(Reason.RUNAWAY_TEXT) if stops else None
