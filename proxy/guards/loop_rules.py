"""The loop rules. Each looks at the trail of earlier calls and at the call that would come next.

All ask one thing: are the steps still bringing anything new? `_novelty` asks it in general, and
needs a long run to be sure. The others know a plainer case, and answer sooner.
"""

from collections.abc import Sequence
from enum import IntEnum
from operator import attrgetter

from proxy.guards.loop_steps import StepDigest
from proxy.reasons import Reason, Refusal
from proxy.tool_calls import ToolRole

PATIENCE = 20  # identical results allowed to waiting, scrolling and key presses
LONGEST_CYCLE = 40
TRAIL = 128  # no rule looks further back
RULES = (
    Reason.REPEATED_EDIT,
    Reason.FAILING_EDITS,
    Reason.CYCLE,
    Reason.REPEATED_RESULT,
    Reason.REPEATED_CALL,
    Reason.DUPLICATE_CALLS,
)
_WINDOW, _SAME_RESULTS, _SAME_CALLS = 20, 6, 30
_TOO_STALE = 100  # see `Novelty`
_FAILED_REPLIES = 3
_TRIES_FOR_AN_ANSWER = (ToolRole.SHELL, ToolRole.SCRIPT, ToolRole.FETCH)
_WORKS_THROUGH_A_LIST = (ToolRole.SEARCH, ToolRole.LIST, ToolRole.NOTE)
_NUDGES, _BLOCKED_REPLIES = 2, 4


def find_loop(
    trail: Sequence[StepDigest], siblings: Sequence[StepDigest], call: StepDigest, repeats: int
) -> Refusal | None:
    """`siblings` are the calls that come before this one in the same reply."""
    ran = [mark for mark in trail if not mark.blocked]
    is_repeat = call.call in map(attrgetter("call"), ran)  # most are not, and are soon judged
    if is_repeat and _same_edit_failed_twice(ran, call):
        return Refusal(Reason.REPEATED_EDIT)
    if _file_resists_edits(trail, call):
        return Refusal(Reason.FAILING_EDITS)
    if is_repeat and (cycle := _continued_cycle(ran, [*siblings, call], repeats)):
        return Refusal(Reason.CYCLE, tools=list(dict.fromkeys(mark.tool for mark in cycle)))
    if is_repeat and _same_result_again(ran, call, max(_SAME_RESULTS, repeats)):
        return Refusal(Reason.REPEATED_RESULT)
    if is_repeat and _same_call_running(ran, call):
        return Refusal(Reason.REPEATED_CALL)
    if _duplicated(siblings, call):
        return Refusal(Reason.DUPLICATE_CALLS)
    if _more_of_the_same(trail, ran, call):
        return Refusal(Reason.REPEATED_RESULT)
    return None


def is_stuck(trail: Sequence[StepDigest], *, looping: bool) -> bool:
    """Whether one more blocked call should end the run. Blocks count by reply, not by call."""
    nudged: set[int] = set()
    blocked: set[int] = set()
    seen = set()
    ran = [mark for mark in trail if not mark.blocked]
    stale = _stale_run(ran)  # in which a call that is merely reworded is no progress
    for mark in trail:
        if mark.blocked:
            blocked.add(mark.reply)
            if mark.blocked in RULES:
                nudged.add(mark.reply)
        elif not mark.failed and (mark.call, mark.result) not in seen and mark not in stale:
            nudged.clear()
            blocked.clear()
        seen.add((mark.call, mark.result))
    return (looping and len(nudged) >= _NUDGES) or len(blocked) >= _BLOCKED_REPLIES


class Novelty(IntEnum):
    """What a step brought. Each value is how much it adds to a stale run."""

    NEW = -1  # which ends that run
    PLAIN_WAIT = 0  # which has a rule of its own
    OLD_ANSWER = 1
    REPEAT = 2


def _novelty(earlier: Sequence[StepDigest], mark: StepDigest) -> Novelty:
    if mark.result not in map(attrgetter("result"), earlier):
        return Novelty.NEW
    if mark.call in map(attrgetter("call"), earlier):
        return Novelty.PLAIN_WAIT if mark.patient else Novelty.REPEAT
    if mark.patient:
        return Novelty.OLD_ANSWER
    if mark.changed_files or mark.role in _WORKS_THROUGH_A_LIST or mark.silent:
        return Novelty.NEW
    if mark.shape in map(attrgetter("shape"), earlier):  # only a counter has moved
        return Novelty.REPEAT
    return Novelty.OLD_ANSWER if mark.role in _TRIES_FOR_AN_ANSWER or mark.failed else Novelty.NEW


def _stale_run(ran: Sequence[StepDigest]) -> Sequence[StepDigest]:
    """The last steps, if they have brought nothing new for too long."""
    total = 0
    for position in reversed(range(len(ran))) if len(ran) >= _TOO_STALE // 2 else ():
        if (novelty := _novelty(ran[:position], ran[position])) is Novelty.NEW:
            break
        if (total := total + novelty) >= _TOO_STALE:
            return ran[position:]
    return ()


def _more_of_the_same(
    trail: Sequence[StepDigest], ran: Sequence[StepDigest], call: StepDigest
) -> bool:
    stale = _stale_run(ran)
    if not stale or any(mark.shape == call.shape for mark in stale):
        return bool(stale)
    # Another command may be the way out, so each nudge is followed by one try.
    return call.role in _TRIES_FOR_AN_ANSWER and not trail[-1].blocked


def _same_edit_failed_twice(ran: Sequence[StepDigest], call: StepDigest) -> bool:
    failed_in = set()
    for position in (
        reversed(range(len(ran))) if call.role in (ToolRole.EDIT, ToolRole.WRITE) else ()
    ):
        mark = ran[position]
        if (mark.changed_files and mark.files & call.files) or _may_have_mended(ran, position):
            break  # the file is another now
        if mark.failed and mark.call == call.call:
            failed_in.add(mark.reply)
    return len(failed_in) >= 2


def _may_have_mended(marks: Sequence[StepDigest], position: int) -> bool:
    """A command changed some file, and not by doing what it had done before."""
    mark = marks[position]
    is_change = mark.role is ToolRole.CHANGE and not mark.blocked
    return is_change and mark.call not in map(attrgetter("call"), marks[:position])


def _file_resists_edits(trail: Sequence[StepDigest], call: StepDigest) -> bool:
    for file in call.files:
        failures = _failures_of(file, trail)
        # Edits in one reply are one attempt: the agent has seen none of them fail.
        attempts = len({trail[position].reply for position in failures})
        # Writing the file afresh is the usual way out, unless that has failed too.
        if attempts < _FAILED_REPLIES or call.role not in (ToolRole.EDIT, trail[failures[0]].role):
            continue
        if attempts >= 2 * _FAILED_REPLIES or not _has_learned(trail, since=failures[2]):
            return True
    return False


def _has_learned(trail: Sequence[StepDigest], since: int) -> bool:
    """Whether anything but another failure has told the agent something new."""
    known = {mark.result for mark in trail[: since + 1]}
    later = trail[since + 1 :]
    return any(mark.result not in known for mark in later if not (mark.failed or mark.blocked))


def _failures_of(file: int, trail: Sequence[StepDigest]) -> list[int]:
    """Where its edits have failed since one last worked, the latest first."""
    failures: list[int] = []
    for position in reversed(range(len(trail))):
        mark = trail[position]
        if mark.blocked is Reason.FAILING_EDITS and not failures:
            break  # nudged since the last failure, so this is the new attempt
        if (file in mark.files and not mark.failed) or _may_have_mended(trail, position):
            break
        if file in mark.files:
            failures.append(position)
    return failures


def _continued_cycle(
    ran: Sequence[StepDigest], reply: Sequence[StepDigest], repeats: int
) -> Sequence[StepDigest]:
    for length in range(1, min(LONGEST_CYCLE, len(ran) // 2) + 1):
        if ran[-length].call != reply[0].call:
            continue
        cycle = ran[-length:]
        if any(mark.call != cycle[i % length].call for i, mark in enumerate(reply)):
            continue
        rounds = PATIENCE if any(mark.patient for mark in cycle) else repeats
        rounds = min(rounds, TRAIL // length)
        recent = [(mark.call, mark.result) for mark in ran[-length * rounds :]]
        if recent == recent[-length:] * rounds:
            return cycle
    return ()


def _same_result_again(ran: Sequence[StepDigest], call: StepDigest, limit: int) -> bool:
    last = next(i for i in reversed(range(len(ran))) if ran[i].call == call.call)
    # A check that follows a wait is part of the waiting.
    patient = call.patient or any(mark.patient for mark in ran[max(last - 1, 0) :])
    start = 0 if patient else max(len(ran) - _WINDOW, 0)
    same, earlier = 0, {mark.call for mark in ran[:start]}
    for mark in ran[start:]:
        if mark.changed_files and mark.call not in earlier:
            same = 0
        if mark.call == call.call:
            if mark.result == ran[last].result:
                same += 1
            elif patient:  # paging or polling that got somewhere
                same = 0
        elif patient and not mark.patient and mark.call not in earlier:
            same = 0  # a pause between other work, not a poll
        earlier.add(mark.call)
    return same >= (PATIENCE if patient else limit) and not _moving_on(ran[start:], call)


def _moving_on(ran: Sequence[StepDigest], call: StepDigest) -> bool:
    """Whether a wait, key press or click is followed by something new each time: paging."""
    if not (call.patient or call.role is ToolRole.CLICK):
        return False
    last = max(i for i, mark in enumerate(ran) if mark.call == call.call)
    before = {(mark.call, mark.result) for mark in ran[:last]}
    return any((mark.call, mark.result) not in before for mark in ran[last + 1 :])


def _same_call_running(ran: Sequence[StepDigest], call: StepDigest) -> bool:
    if call.role in (ToolRole.PAGE, ToolRole.CLICK) or len(ran) < _SAME_CALLS:
        return False
    # A poll may go on for as long as its answer changes, and other rules see to that.
    return not ran[-1].patient and all(mark.call == call.call for mark in ran[-_SAME_CALLS:])


def _duplicated(siblings: Sequence[StepDigest], call: StepDigest) -> bool:
    return sum(mark.call == call.call for mark in siblings) >= (PATIENCE if call.patient else 2)
