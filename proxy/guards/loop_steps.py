"""A tool call reduced to what the loop rules compare: hashes and a few traits, no content.

Two steps are the same if they differ only in noise: a label on the call, or a time or an ID in the
result. Any other number counts, since `12 failed` and then `11 failed` is progress.
"""

import re
from threading import Lock
from typing import Any, NamedTuple

import orjson
from cachetools import FIFOCache, cached

from proxy.commands import paths
from proxy.conversation import Conventions, Result, Step
from proxy.lenient_json import digest
from proxy.reasons import Reason
from proxy.text_search import MultiPatternSearch
from proxy.tool_calls import READING, CallContext, ToolAction, ToolRole

EDITS = (ToolRole.EDIT, ToolRole.WRITE)
_OPENING_COMMENTS = re.compile(r"(?:\s*+#[^\n]*+\n)*+\s*+")
# A script counts as the first of these that it does.
_TELLING = (ToolRole.WAIT, ToolRole.PAGE, ToolRole.CLICK, ToolRole.CHANGE)
# Arguments that are for the user's eyes, where the tool is one that we know.
_LABELS = ("description", "explanation", "justification", "element")
_LABELLED = (ToolRole.SHELL, ToolRole.SCRIPT, ToolRole.DELEGATE, ToolRole.BROWSE, ToolRole.CLICK)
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
_SILENT = ("", "(no output)")
_LOOKED_AT = 4096  # characters of a command, and at each end of a result


class StepDigest(NamedTuple):
    tool: str
    call: int
    shape: int  # of the call, without its numbers
    role: ToolRole
    files: frozenset[int]
    id: int = 0
    reply: int = 0
    result: int = 0
    failed: bool = False  # of an edit
    silent: bool = False  # it printed nothing, as a command does that has worked
    patient: bool = False  # it waits or pages, or it found a job under way
    blocked: Reason | None = None

    @property
    def changed_files(self) -> bool:
        return self.role in (*EDITS, ToolRole.CHANGE, ToolRole.DELEGATE) and not self.failed


def mark_call(use: ToolAction, arguments: Any) -> StepDigest:
    """Until its result is seen, the call itself stands for it."""
    essence, role = _essence(use, arguments), _role(use)
    call = hash((use.names, essence))
    shape = hash((use.names, _NUMBER.sub(b"", essence[:_LOOKED_AT]), essence[_LOOKED_AT:]))
    edited = filter(None, use.paths) if use.role in EDITS else ()
    files = frozenset(hash(paths.normalised(path)) for path in edited)
    patient = role in (ToolRole.WAIT, ToolRole.PAGE)
    return StepDigest(use.tool[:100], call, shape, role, files, result=call, patient=patient)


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
    inner = {ToolRole.CHANGE if each.role in EDITS else _role(each) for each in use.inner}
    return next((role for role in _TELLING if role in inner), use.role)


def mark_step(step: Step, conventions: Conventions, context: CallContext) -> StepDigest:
    result = step.result and step.result.value
    if isinstance(result, list | dict):
        # Only its text: a cache marker moves from one result to the next, and is no part of either.
        parts = result if isinstance(result, list) else [result]
        result = "".join(str(part.get("text", part)) for part in parts)
    return _mark_step(step, result, conventions, context)


def _key(step: Step, result: str | None, *how_it_is_read: object) -> tuple[object, ...]:
    facts = step.id, step.name, step.arguments, step.reply, step.failed
    return how_it_is_read, digest(facts), digest(result)


@cached(FIFOCache(4096), _key, Lock())  # each request repeats the history of the last
def _mark_step(
    step: Step, result: str | None, conventions: Conventions, context: CallContext
) -> StepDigest:
    arguments, action = step.parsed(), step.action(conventions, context)
    mark = mark_call(action, step.arguments if arguments is None else arguments)
    text = result or ""
    reading = conventions.result(text)
    is_unknown = result is None or reading is Result.CLEARED  # and so equal to no other
    asks_after_a_job = mark.role in (
        ToolRole.SHELL,
        ToolRole.SCRIPT,
        ToolRole.FETCH,
        ToolRole.OTHER,
    )
    seen = hash(text) if mark.role in (*EDITS, *READING) else _without_noise(text)
    return mark._replace(
        id=hash(step.id),
        reply=step.reply,
        result=hash((step.id, step.reply)) if is_unknown else seen,
        failed=mark.role in EDITS and (step.failed or reading is Result.FAILED),
        silent=len(text) < 20 and text.strip() in _SILENT,
        patient=mark.patient or (asks_after_a_job and _is_under_way(text)),
        blocked=step.blocked,
    )


def _is_under_way(result: str) -> bool:
    return len(result) < 400 and bool(_UNDER_WAY.search(result))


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
