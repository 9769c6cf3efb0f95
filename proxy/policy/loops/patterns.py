"""The loop rules. Each looks at the trail of earlier calls and at the call that would come next."""

from collections.abc import Sequence

from proxy.conversation import Role
from proxy.policy.loops.activity import Mark
from proxy.reasons import Reason, Refusal

PATIENCE = 20  # identical results allowed to waiting, scrolling and key presses
LONGEST_CYCLE = 6
TRAIL = PATIENCE * LONGEST_CYCLE + 8  # no rule looks further back
RULES = (
    Reason.REPEATED_EDIT,
    Reason.FAILING_EDITS,
    Reason.CYCLE,
    Reason.REPEATED_RESULT,
    Reason.REPEATED_CALL,
    Reason.DUPLICATE_CALLS,
)
_WINDOW, _SAME_RESULTS, _SAME_CALLS = 20, 6, 30
_NUDGES, _BLOCKED_REPLIES = 2, 4


def find_loop(
    trail: Sequence[Mark], siblings: Sequence[Mark], call: Mark, repeats: int
) -> Refusal | None:
    """`siblings` are the calls that come before this one in the same reply."""
    ran = [mark for mark in trail if not mark.blocked]
    if _same_edit_failed_twice(ran, call):
        return Refusal(Reason.REPEATED_EDIT)
    if _file_resists_edits(trail, call):
        return Refusal(Reason.FAILING_EDITS)
    if cycle := _continued_cycle(ran, [*siblings, call], repeats):
        return Refusal(Reason.CYCLE, tools=[mark.tool for mark in cycle])
    if _same_result_again(ran, call, max(_SAME_RESULTS, repeats)):
        return Refusal(Reason.REPEATED_RESULT)
    if _same_call_running(ran, call):
        return Refusal(Reason.REPEATED_CALL)
    if _duplicated(siblings, call):
        return Refusal(Reason.DUPLICATE_CALLS)
    return None


def is_stuck(trail: Sequence[Mark], *, looping: bool) -> bool:
    """Whether one more blocked call should end the run. Blocks count by reply, not by call."""
    nudged: set[int] = set()
    blocked: set[int] = set()
    seen = set()
    for mark in trail:
        if mark.blocked:
            blocked.add(mark.reply)
            if mark.blocked in RULES:
                nudged.add(mark.reply)
        elif not mark.failed and (mark.call, mark.result) not in seen:
            nudged.clear()
            blocked.clear()
        seen.add((mark.call, mark.result))
    return (looping and len(nudged) >= _NUDGES) or len(blocked) >= _BLOCKED_REPLIES


def _same_edit_failed_twice(ran: Sequence[Mark], call: Mark) -> bool:
    failures = 0
    for mark in reversed(ran) if call.role in (Role.EDIT, Role.WRITE) else ():
        if mark.changed_files and mark.files & call.files:
            break  # the file is another now
        if mark.failed and mark.call == call.call:
            failures += 1
    return failures >= 2


def _file_resists_edits(trail: Sequence[Mark], call: Mark) -> bool:
    for file in call.files:
        failures: list[Mark] = []
        for mark in reversed(trail):
            if mark.blocked is Reason.FAILING_EDITS and not failures:
                break  # nudged since the last failure, so this is the new attempt
            if file in mark.files:
                if not mark.failed:
                    break
                failures.append(mark)
        # Writing the file afresh is the usual way out, unless that has failed too.
        if len(failures) >= 3 and call.role in (Role.EDIT, failures[0].role):
            return True
    return False


def _continued_cycle(ran: Sequence[Mark], reply: Sequence[Mark], repeats: int) -> Sequence[Mark]:
    for length in range(1, min(LONGEST_CYCLE, len(ran)) + 1):
        cycle = ran[-length:]
        if any(mark.call != cycle[i % length].call for i, mark in enumerate(reply)):
            continue
        rounds = PATIENCE if any(mark.patient for mark in cycle) else repeats
        recent = [(mark.call, mark.result) for mark in ran[-length * rounds :]]
        if recent == recent[-length:] * rounds:
            return cycle
    return ()


def _same_result_again(ran: Sequence[Mark], call: Mark, limit: int) -> bool:
    last = next((i for i in reversed(range(len(ran))) if ran[i].call == call.call), None)
    if last is None:
        return False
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


def _moving_on(ran: Sequence[Mark], call: Mark) -> bool:
    """Whether a wait, key press or click is followed by something new each time: paging."""
    if not (call.patient or call.role is Role.CLICK):
        return False
    last = max(i for i, mark in enumerate(ran) if mark.call == call.call)
    before = {(mark.call, mark.result) for mark in ran[:last]}
    return any((mark.call, mark.result) not in before for mark in ran[last + 1 :])


def _same_call_running(ran: Sequence[Mark], call: Mark) -> bool:
    if call.role in (Role.PAGE, Role.CLICK) or len(ran) < _SAME_CALLS:
        return False
    return all(mark.call == call.call for mark in ran[-_SAME_CALLS:])


def _duplicated(siblings: Sequence[Mark], call: Mark) -> bool:
    return sum(mark.call == call.call for mark in siblings) >= (PATIENCE if call.patient else 2)
