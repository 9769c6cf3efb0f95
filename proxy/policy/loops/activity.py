"""A tool call reduced to what the loop rules compare: hashes and a few traits, no content."""

import re
from typing import Any, NamedTuple

import orjson
from cachetools import FIFOCache

from proxy.conversation import Conventions, Result, Role, Step, Use
from proxy.reasons import Reason

_WAITS = re.compile(r"\bsleep[ (]+[-\d$.'\"]|(?:^|[;&\n]) *(?:wait|timeout /t)\b", re.IGNORECASE)
_CHANGES_FILES = re.compile(
    r"\b(?:sed|perl)\b[^\n|&]{0,300} -\w*i|--(?:in-place|fix|write)\b|\.write(?:_text|FileSync)?\("
    r"|\bgit (?:apply|am|mv|rm|cherry-pick|merge|rebase|revert|checkout|restore|stash|pull)\b"
    r"|(?:^|[;&|\n]) *(?:mv|cp|rm|touch|tee|patch) "
    r"|\b(?:cat|echo|printf)\b[^\n|;&>]{0,300}(?<![0-9&])>>? *(?!/dev/null)[\w./~'\"$]"
)
EDITS = (Role.EDIT, Role.WRITE)
# A script counts as the first of these that it does.
_TELLING = (Role.WAIT, Role.PAGE, Role.CLICK, Role.CHANGE)


class Mark(NamedTuple):
    tool: str
    call: int
    role: Role
    files: frozenset[int]
    id: int = 0
    reply: int = 0
    result: int = 0
    failed: bool = False  # of an edit
    blocked: Reason | None = None

    @property
    def changed_files(self) -> bool:
        return self.role in (*EDITS, Role.CHANGE, Role.DELEGATE) and not self.failed

    @property
    def patient(self) -> bool:
        return self.role in (Role.WAIT, Role.PAGE)


_remembered: FIFOCache[int, Mark] = FIFOCache(4096)


def mark_call(use: Use, arguments: Any) -> Mark:
    try:
        call = hash((use.names, orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)))
    except orjson.JSONEncodeError:
        call = hash((use.names, repr(arguments)))  # such as an integer beyond 64 bits
    paths = filter(None, use.paths) if use.role in EDITS else ()
    files = frozenset(hash(path.replace("\\", "/").removeprefix("./")) for path in paths)
    return Mark(use.tool[:100], call, _role(use), files)


def _role(use: Use) -> Role:
    """A shell command or a script has the role of what it does."""
    if use.role is Role.SHELL:
        command = "\n".join(use.commands)[:4096]
        if _WAITS.search(command):
            return Role.WAIT
        return Role.CHANGE if _CHANGES_FILES.search(command) else Role.SHELL
    inner = {Role.CHANGE if each.role in EDITS else _role(each) for each in use.inner}
    return next((role for role in _TELLING if role in inner), use.role)


def mark_step(step: Step, conventions: Conventions) -> Mark:
    """Each request repeats the history of the last, so marks are remembered, by hash."""
    result = step.result.holder.get(step.result.key) if step.result else None
    if not (isinstance(result, str) and isinstance(step.arguments, str)):
        return _mark_step(step, conventions)
    facts = (step.id, step.name, step.arguments, result, step.reply, step.failed, step.blocked)
    key = hash((conventions, facts))
    try:
        return _remembered[key]
    except KeyError:
        mark = _remembered[key] = _mark_step(step, conventions)
        return mark


def _mark_step(step: Step, conventions: Conventions) -> Mark:
    arguments = step.parsed()
    use = conventions.use(step.name, arguments or {}, {})
    mark = mark_call(use, step.arguments if arguments is None else arguments)
    result = step.result.value if step.result else None
    if isinstance(result, str):
        text, seen = result, hash(result)
    else:
        # A cache marker moves from one result to the next, and is no part of either.
        parts = result if isinstance(result, list) else [result or {}]
        text = "".join(step.result.texts) if step.result else ""
        others = [str(part) for part in parts if part and "text" not in part]
        seen = hash((text, *others)) if others else hash(text)
    reading = conventions.result(text)
    if result is None or reading is Result.CLEARED:  # unknown, so equal to no other
        seen = hash((step.id, step.reply))
    failed = mark.role in EDITS and (step.failed or reading is Result.FAILED)
    return mark._replace(
        id=hash(step.id), reply=step.reply, result=seen, failed=failed, blocked=step.blocked
    )
