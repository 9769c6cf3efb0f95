"""The loop rules. Each looks at the trail of earlier calls and at the call that would come next.

All ask one thing: are the steps still bringing anything new? `_novelty` asks it in general, and
needs a long run to be sure. The others know a plainer case, and answer sooner.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from proxy.commands import paths
from proxy.conversation import Conventions, Result, Step
from proxy.lenient_json import digest
from proxy.reasons import Reason, Refusal
from proxy.sessions import Memo
from proxy.text_search import MultiPatternSearch
from proxy.tool_calls import EDITS, READING, CallContext, ToolAction, ToolRole

# Two steps are the same if they differ only in noise: a label on the call, or a time or an ID in
# the result. Any other number counts, since `12 failed` and then `11 failed` is progress.
_OPENING_COMMENTS = re.compile(r"(?>\s*+#[^\n]*+\n)*+\s*+")
# A script counts as the first of these that it does.
_TELLING = (ToolRole.WAIT, ToolRole.PAGE, ToolRole.CLICK, ToolRole.CHANGE)
# Arguments that are for the user's eyes, where the tool is one that we know.
_LABELS = ("description", "explanation", "justification", "element")
_LABELLED = (ToolRole.SHELL, ToolRole.SCRIPT, ToolRole.DELEGATE, ToolRole.BROWSE, ToolRole.CLICK)
_PLAIN_WORD = re.compile(r"[\w./:-]{1,80}")
_NUMBER = re.compile(rb"\b\d+\b")
_NOISE = re.compile(
    r"""\b(?=\w)(?:
        \d{4}-\d\d-\d\d(?:T[\d:.]{5,18})?  |  \d\d?:\d\d:\d\d(?:[.,]\d{1,9})?     # when
      | \d{1,9}(?:\.\d{1,9})?\ ?(?:[nuµm]?s|secs?|seconds?|m(?=\ ?\d)|min(?:ute)?s?)\b  # how long
      | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}  |  0x[0-9a-f]{6,16}       # which
      | (?:ses|msg|req|call|toolu)_\w{8,40}  |  tmp/[\w.-]{6,40}  |  pytest-\d{1,9}
      | (?:pid|PID|(?:[Rr]equest|[Tt]race|[Cc]hunk)[-_\ ]?(?:id|ID|Id))["':=\ ]{1,4}[\w-]{1,40}
    )""",
    re.VERBOSE | re.ASCII,
)
# What a line must have in it to be worth that pattern's time
_MAY_BE_NOISE = MultiPatternSearch(
    [
        rb"\d-\d\d-\d|\d:\d\d:\d|\d ?(?:[nu?]?s|m)|-[0-9a-f]{4}-|0x[0-9a-f]",
        rb"(?:ses|msg|req|call|toolu)_|tmp/|pytest-\d|pid|(?:request|trace|chunk).?id",
    ]
)
_UNDER_WAY = re.compile(
    r"\b(?:running|pending|queued|in[ _-]progress|waiting|building|deploying|starting|processing"
    r"|not (?:yet )?(?:ready|done|finished))\b",
    re.IGNORECASE,
)
_MAY_ASK_AFTER_A_JOB = (ToolRole.SHELL, ToolRole.SCRIPT, ToolRole.FETCH, ToolRole.OTHER)
_SILENT = ("", "(no output)")
_LOOKED_AT = 4096  # characters of a command, and at each end of a result


class StepDigest(NamedTuple):
    """A tool call reduced to what the rules compare: hashes, a few traits and a label."""

    tool: str
    call: int
    shape: int  # of the call, without its numbers
    role: ToolRole
    files: tuple[int, ...]
    id: int = 0
    reply: int = 0
    result: int = 0
    failed: bool = False  # of an edit
    silent: bool = False  # it printed nothing, as a command does that has worked
    patient: bool = False  # it waits or pages, or it found a job under way
    blocked: Reason | None = None
    label: str = ""  # by which the user can tell it: the tool, or a command's first words

    @property
    def changed_files(self) -> bool:
        return self.role in (*EDITS, ToolRole.CHANGE, ToolRole.DELEGATE) and not self.failed


Trail = Sequence[StepDigest]
_MARKS = Memo[StepDigest](4096)


def mark_call(use: ToolAction, arguments: Any) -> StepDigest:
    """Until its result is seen, the call itself stands for it."""
    essence, role = _essence(use, arguments), _role(use)
    call = hash((use.names, essence))
    shape = hash((use.names, _NUMBER.sub(b"", essence[:_LOOKED_AT]), essence[_LOOKED_AT:]))
    edited = filter(None, use.paths) if use.role in EDITS else ()
    files = tuple({hash(paths.normalised(path)) for path in edited})
    patient = role in (ToolRole.WAIT, ToolRole.PAGE)
    tool, label = use.tool[:100], _label_of(use)
    return StepDigest(tool, call, shape, role, files, result=call, patient=patient, label=label)


def _label_of(use: ToolAction) -> str:
    """Only whole, plain words, since a part of a secret would not be masked."""
    commands = [each for each in use.effects.script.commands if each.name not in ("", "cd")]
    words = [commands[0].name, *commands[0].args] if commands else [use.tool, *map(str, use.paths)]
    return " ".join(takewhile(_PLAIN_WORD.fullmatch, words[:4])) or use.tool[:100]


def _essence(use: ToolAction, arguments: Any) -> bytes:
    if use.role in _LABELLED and isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if key not in _LABELS}
        if isinstance(arguments.get("command"), str):
            arguments["command"] = _OPENING_COMMENTS.sub("", arguments["command"], count=1)
    try:
        return orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # such as an integer beyond 64 bits
        return ascii(arguments).encode()


def _role(use: ToolAction) -> ToolRole:
    """A shell command or a script has the role of what it does."""
    if use.role is ToolRole.SHELL:
        if use.effects.waits:
            return ToolRole.WAIT
        if use.effects.edits_files:
            return ToolRole.CHANGE
        return ToolRole.SEARCH if use.effects.is_a_search else ToolRole.SHELL
    if not use.inner:
        return use.role
    inner = {ToolRole.CHANGE if each.role in EDITS else _role(each) for each in use.inner}
    return next((role for role in _TELLING if role in inner), use.role)


def mark_step(step: Step, conventions: Conventions, context: CallContext) -> StepDigest:
    result = step.result and step.result.value
    if isinstance(result, list | dict):
        # Only its text: a cache marker moves from one result to the next, and is no part of either.
        parts = result if isinstance(result, list) else [result]
        result = "".join(str(part.get("text", part)) for part in parts)
    facts = step.id, step.name, digest(step.arguments), step.reply, step.failed, result
    key = hash((facts, conventions, context.shell, context.folder))
    return _MARKS.get(key, _mark_step, step, result, conventions, context)


def _mark_step(
    step: Step, result: str | None, conventions: Conventions, context: CallContext
) -> StepDigest:
    arguments, action = step.parsed(), step.action(conventions, context)
    mark = mark_call(action, step.arguments if arguments is None else arguments)
    text = result or ""
    reading = conventions.result(text)
    is_unknown = result is None or reading is Result.CLEARED  # and so equal to no other
    asks_after_a_job = mark.role in _MAY_ASK_AFTER_A_JOB and len(text) < 400
    seen = hash(text) if mark.role in (*EDITS, *READING) else _without_noise(text)
    return mark._replace(
        id=hash(step.id),
        reply=step.reply,
        result=hash((step.id, step.reply)) if is_unknown else seen,
        failed=mark.role in EDITS and (step.failed or reading is Result.FAILED),
        silent=len(text) < 20 and text.strip() in _SILENT,
        patient=mark.patient or (asks_after_a_job and bool(_UNDER_WAY.search(text))),
        blocked=step.blocked,
    )


def _without_noise(text: str) -> int:
    if len(text) <= 2 * _LOOKED_AT:
        return hash(_quieted(text))
    # Cut at line ends, which noise of another length does not move.
    start, end = text.rfind("\n", 0, _LOOKED_AT) + 1, text.find("\n", -_LOOKED_AT)
    return hash((_quieted(text[:start]), text[start:end], _quieted(text[end:])))


def _quieted(text: str) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in _MAY_BE_NOISE.lines(text):
        pieces += (text[position:start], _NOISE.sub("", text[start:end]))
        position = end
    return "".join([*pieces, text[position:]])


PATIENCE = 20  # identical results allowed to waiting, scrolling and key presses
LONGEST_CYCLE = 40
TRAIL = 128  # no rule looks further back
_OF_EDITS = (Reason.REPEATED_EDIT, Reason.FAILING_EDITS)
RULES = (
    *_OF_EDITS,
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


def find_loop(trail: Trail, siblings: Trail, call: StepDigest, repeats: int) -> Refusal | None:
    """`siblings` are the calls that come before this one in the same reply."""
    ran = [mark for mark in trail if not mark.blocked]
    is_repeat = call.call in map(attrgetter("call"), ran)  # most are not, and are soon judged
    if is_repeat and _same_edit_failed_twice(ran, call):
        return Refusal(Reason.REPEATED_EDIT)
    if _file_resists_edits(trail, call):
        return Refusal(Reason.FAILING_EDITS)
    if is_repeat and (cycle := _continued_cycle(ran, [*siblings, call], repeats)):
        return Refusal(Reason.CYCLE, tools=list(dict.fromkeys(f"`{mark.label}`" for mark in cycle)))
    if is_repeat and _same_result_again(ran, call, max(_SAME_RESULTS, repeats)):
        return Refusal(Reason.REPEATED_RESULT)
    if is_repeat and _same_call_running(ran, call):
        return Refusal(Reason.REPEATED_CALL)
    if _duplicated(siblings, call):
        return Refusal(Reason.DUPLICATE_CALLS)
    if _more_of_the_same(trail, ran, call):
        return Refusal(Reason.REPEATED_RESULT)
    return None


def is_stuck(trail: Trail, *, looping: bool) -> bool:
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


def _novelty(earlier: Trail, mark: StepDigest) -> Novelty:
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


def _stale_run(ran: Trail) -> Trail:
    """The last steps, if they have brought nothing new for too long."""
    total = 0
    for position in reversed(range(len(ran))) if len(ran) >= _TOO_STALE // 2 else ():
        if (novelty := _novelty(ran[:position], ran[position])) is Novelty.NEW:
            break
        if (total := total + novelty) >= _TOO_STALE:
            return ran[position:]
    return ()


def _more_of_the_same(trail: Trail, ran: Trail, call: StepDigest) -> bool:
    stale = _stale_run(ran)
    if not stale or any(mark.shape == call.shape for mark in stale):
        return bool(stale)
    # Another command may be the way out, so each nudge is followed by one try.
    return call.role in _TRIES_FOR_AN_ANSWER and not trail[-1].blocked


def _same_edit_failed_twice(ran: Trail, call: StepDigest) -> bool:
    failed_in = set()
    for position in reversed(range(len(ran))) if call.role in EDITS else ():
        mark = ran[position]
        changed_it = mark.changed_files and set(mark.files) & set(call.files)
        if changed_it or _may_have_mended(ran, position):
            break  # the file is another now
        if mark.failed and mark.call == call.call:
            failed_in.add(mark.reply)
    return len(failed_in) >= 2


def _may_have_mended(marks: Trail, position: int) -> bool:
    """A command changed some file, and not by doing what it had done before."""
    mark = marks[position]
    is_change = mark.role is ToolRole.CHANGE and not mark.blocked
    return is_change and mark.call not in map(attrgetter("call"), marks[:position])


def _file_resists_edits(trail: Trail, call: StepDigest) -> bool:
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


def _has_learned(trail: Trail, since: int) -> bool:
    """Whether anything but another failure has told the agent something new."""
    known = {mark.result for mark in trail[: since + 1]}
    later = trail[since + 1 :]
    return any(mark.result not in known for mark in later if not (mark.failed or mark.blocked))


def _failures_of(file: int, trail: Trail) -> list[int]:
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


def _continued_cycle(ran: Trail, reply: Trail, repeats: int) -> Trail:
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


def _same_result_again(ran: Trail, call: StepDigest, limit: int) -> bool:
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


def _moving_on(ran: Trail, call: StepDigest) -> bool:
    """Whether a wait, key press or click is followed by something new each time: paging."""
    if not (call.patient or call.role is ToolRole.CLICK):
        return False
    last = max(i for i, mark in enumerate(ran) if mark.call == call.call)
    before = {(mark.call, mark.result) for mark in ran[:last]}
    return any((mark.call, mark.result) not in before for mark in ran[last + 1 :])


def _same_call_running(ran: Trail, call: StepDigest) -> bool:
    if call.role in (ToolRole.PAGE, ToolRole.CLICK) or len(ran) < _SAME_CALLS:
        return False
    # A poll may go on for as long as its answer changes, and other rules see to that.
    return not ran[-1].patient and all(mark.call == call.call for mark in ran[-_SAME_CALLS:])


def _duplicated(siblings: Trail, call: StepDigest) -> bool:
    return sum(mark.call == call.call for mark in siblings) >= (PATIENCE if call.patient else 2)
