"""What is done about a loop in one request: nudge, stop, or only observe.

A run is also stopped at `loops.max_steps`, and at a third compaction with no tool call since the
first. A reply is cut off once it is one passage, of up to 4 KB, 20 times over: after 8 KB of text,
or 32 KB of a call's arguments. Rows, numbers and your own words may repeat for 256 KB. `loops.mode
= "observe"` only counts and logs. A repeated request body is counted and never refused, since
retries look the same.

Step counts and hashes of the calls outlive a compaction, in memory. With `compaction.restate`, so
does the last human message, which is put back into later requests.
"""

from proxy.config import Config
from proxy.conversation import (
    Action,
    CallContext,
    Caller,
    Channel,
    Intervention,
    Kind,
    Prompt,
    SinceTyped,
    Step,
    ToolAction,
    ToolRole,
)
from proxy.policy.loops import patterns
from proxy.policy.loops.activity import StepDigest, mark_call, mark_step
from proxy.policy.loops.runaway import WINDOW, RunawayText
from proxy.policy.pending import CallUnderReview
from proxy.policy.profiles.tools import is_named
from proxy.policy.sessions import MAX_RESTATED_CHARACTERS, Session, Turn
from proxy.reasons import Reason, Refusal

_RESTATEMENT = "\n\nThe user's last message before the summary, word for word:\n\n"


class LoopGuard:
    def __init__(
        self, config: Config, caller: Caller, session: Session, notes: list[Intervention]
    ) -> None:
        self._config = config.loops
        self._restate = config.compaction.restate
        self._caller = caller
        self._session = session
        self._notes = notes
        self._trail: list[StepDigest] = []
        self._siblings: list[StepDigest] = []
        self._typed = ""
        self._runaway: dict[Channel, RunawayText | None] = {}  # None once it has been reported

    def admit(self, prompt: Prompt) -> None:
        """Count the request. Raises Refusal if the run has been stopped."""
        if not (prompt.user_messages or prompt.steps):  # embeddings are no step of a run
            return
        caller, turn = self._caller, self._session.turn
        since = caller.conventions.since_typed(prompt, is_subagent=bool(caller.parent))
        self._typed = (since.typed or "")[-WINDOW:]
        self._session.count_as_subagent()
        if caller.kind is Kind.COMPACTION and turn.idle_compactions >= 2:
            turn.idle_compactions, turn.just_compacted = 0, False  # so that a human can try again
            self._stop_request(Reason.COMPACTION_LOOP)
        if caller.kind in (Kind.MAIN, Kind.SUBAGENT):
            self._count_step(since)
            self._restate_in(prompt, since)
            if self._config.mode != "off":
                self._read_trail(since.steps[-patterns.TRAIL :], prompt.context)

    def _count_step(self, since: SinceTyped) -> None:
        if self._session.is_surplus:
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
        restated = self._session.turn.restated if since.typed is None else ""
        if restated and (continuation := self._caller.conventions.continuation(prompt)):
            continuation.append(_RESTATEMENT + restated)

    def _current_turn(self, since: SinceTyped) -> Turn:
        typed, turn = since.typed, self._session.turn
        # Words with no reply after them were just typed, unless a compaction replayed them.
        again = since.replies == 0 and not turn.just_compacted
        turn.just_compacted = False
        if typed is not None and (again or hash(typed) != turn.human):
            restated = typed[-MAX_RESTATED_CHARACTERS:] if self._restate else ""
            turn = self._session.turn = Turn(hash(typed), restated)
        return turn

    def _stop_request(self, reason: Reason) -> None:
        if self._acts_on(reason, Action.STOP):
            raise Refusal(reason)

    def _acts_on(self, reason: Reason, action: Action, tool: str = "") -> bool:
        mode = self._config.mode
        if mode != "off":
            self._notes.append(
                Intervention(reason, action if mode == "enforce" else Action.OBSERVE, tool)
            )
        return mode == "enforce"

    def replied(self) -> None:
        """The reply arrived whole. Only then does a compaction count: a retry is not another."""
        if self._caller.kind is Kind.COMPACTION:
            turn = self._session.turn
            turn.idle_compactions += 1
            turn.just_compacted = True
            # Numbered below any reply in the new history, where counting starts again.
            newest = max((mark.reply for mark in turn.latest), default=0)
            turn.carried = [mark._replace(reply=mark.reply - newest) for mark in turn.latest]
            turn.latest = list(turn.carried)

    def _read_trail(self, steps: list[Step], context: CallContext) -> None:
        turn = self._session.turn
        marks = [mark_step(step, self._caller.conventions, context) for step in steps]
        if turn.carried:
            kept = {mark.id for mark in marks}  # a compaction may keep the last few
            marks = [mark for mark in turn.carried if mark.id not in kept] + marks
        self._trail, turn.latest = marks[-patterns.TRAIL :], marks[-patterns.TRAIL :]

    def judge(self, pending: CallUnderReview) -> None:
        self._session.turn.idle_compactions = 0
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
            mark = mark._replace(files=frozenset(), blocked=refusal.reason)
        elif before := [
            each for each in self._trail if each.call == mark.call and not each.blocked
        ]:
            mark = mark._replace(result=before[-1].result, failed=before[-1].failed)
        latest = self._session.turn.latest
        latest.append(mark)
        del latest[: -patterns.TRAIL]
        return refusal

    def _verdict(self, pending: CallUnderReview, mark: StepDigest) -> Refusal | None:
        trail, refusal = self._trail, pending.refusal
        loop = None if refusal or self._is_exempt(pending.use) else self._find_loop(mark)
        if not (loop or refusal):
            return None
        rule = loop.reason if loop else Reason.BLOCKED_RETRIES
        if patterns.is_stuck(trail, looping=bool(loop)):
            if self._acts_on(rule, Action.STOP, pending.call.name):
                refusal = Refusal(Reason.LOOP_STOPPED, why=rule.sentences[0], tool=mark.tool)
                self._session.turn.stopped = refusal
        elif loop and self._acts_on(rule, Action.NUDGE, pending.call.name):
            refusal = loop
        return refusal

    def _find_loop(self, mark: StepDigest) -> Refusal | None:
        if mark.role is ToolRole.DELEGATE and not self._session.may_delegate:
            return Refusal(Reason.TOO_MANY_SUBAGENTS)
        return patterns.find_loop(self._trail, self._siblings, mark, self._config.repeats)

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
