"""A tool call reduced to what the loop rules compare: hashes and a few traits, no content."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from proxy.conversation import Step
from proxy.reasons import Reason


class Activity(Enum):
    EDIT = auto()  # changes part of a file
    WRITE = auto()  # replaces a file
    MAY_EDIT = auto()  # a command, subagent or other tool that looks as if it changes files
    WAIT = auto()
    PAGE = auto()  # scrolls or presses a key
    CLICK = auto()
    SHELL = auto()
    OTHER = auto()


_BY_NAME = {
    Activity.EDIT: r"(multi)?edit|patch|"
    r"(.*_)?(apply_patch|(edit|replace_in)_file|str_replace.*)",
    Activity.WRITE: r"write|(.*_)?(write_file|write_to_file|create_file)",
    Activity.MAY_EDIT: r"task|agent|notebookedit|(.*_)?(replace|insert|rename|move)(_.*)?",
    Activity.WAIT: r"(.*[_-])?(a?wait|sleep)([_-].*)?",
    Activity.PAGE: r".*(scroll|wheel|press_key|keypress|key_press|press_sequentially|page_down).*",
    Activity.CLICK: r".*(click|navigate_back|next_page).*",
    Activity.SHELL: r"(.*_)?(bash|shell|shell_command|exec_command|powershell)",
}
_WAITS = re.compile(r"\bsleep[ (]+[-\d$.'\"]|(?:^|[;&\n]) *(?:wait|timeout /t)\b", re.IGNORECASE)
_CHANGES_FILES = re.compile(
    r"\b(?:sed|perl)\b[^\n|&]{0,300} -\w*i|--(?:in-place|fix|write)\b|\.write(?:_text|FileSync)?\("
    r"|\bgit (?:apply|am|mv|rm|cherry-pick|merge|rebase|revert|checkout|restore|stash|pull)\b"
    r"|(?:^|[;&|\n]) *(?:mv|cp|rm|touch|tee|patch) "
    r"|\b(?:cat|echo|printf)\b[^\n|;&>]{0,300}(?<![0-9&])>>? *(?!/dev/null)[\w./~'\"$]"
)
# Results carry no error flag, so a failed edit is known by how it starts.
_FAILURE = re.compile(
    r"\W{0,3}(?:could not|cannot|unable to|failed|error|\w+(?:error|exception)\b|found multiple"
    r"|no changes to apply|no replacement"
    r"|file (?:.* )?(?:not found|has been modified|changed after)"
    r"|path is a directory|(?:oldstring|filepath|patchtext) |refusing|you must read|patch rejected"
    r"|apply_patch verification failed|the \S+ tool was called with invalid|tool_use_error"
    r"|the user (?:has specified a rule|rejected)|tool execution (?:aborted|was interrupted)"
    r"|(?:permissiondenied|notfound|badresource|alreadyexists|unknown|e[a-z]{4,7}): )",
    re.IGNORECASE,
)
_CLEARED = "[Old tool result content cleared]"
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Update|Add|Delete) File: (.+)$", re.MULTILINE)
_EDITOR_COMMANDS = ("create", "str_replace", "insert", "undo_edit")
_PATH_KEYS = ("filePath", "file_path", "path")
_EDITS = (Activity.EDIT, Activity.WRITE)


class Mark(NamedTuple):
    tool: str
    call: int
    activity: Activity
    files: frozenset[int]
    id: int = 0
    reply: int = 0
    result: int = 0
    failed: bool = False  # of an edit
    blocked: Reason | None = None

    @property
    def changed_files(self) -> bool:
        return self.activity in (*_EDITS, Activity.MAY_EDIT) and not self.failed

    @property
    def patient(self) -> bool:
        return self.activity in (Activity.WAIT, Activity.PAGE)


_MAX_REMEMBERED = 4096
_remembered: dict[int, Mark] = {}


@lru_cache(256)
def _by_name(tool: str) -> Activity:
    return next((a for a, names in _BY_NAME.items() if re.fullmatch(names, tool)), Activity.OTHER)


def _identify(name: str, arguments: Any) -> tuple[str, int, Activity, frozenset[int]]:
    tool = name[:100].lower()
    try:
        if isinstance(arguments, str):
            arguments = orjson.loads(arguments or "{}")
        canonical = orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return tool, hash((tool, id(arguments))), Activity.OTHER, frozenset()
    activity, files = _by_name(tool), frozenset[int]()
    fields = arguments if isinstance(arguments, dict) else {}
    if activity is Activity.SHELL:
        command = fields.get("command") or fields.get("cmd") or str(fields.get("action", ""))
        if _WAITS.search(command := str(command)[:4096]):
            activity = Activity.WAIT
        elif _CHANGES_FILES.search(command):
            activity = Activity.MAY_EDIT
    elif activity in _EDITS:
        # An all-in-one editor tool edits only when its command says so.
        if re.search("editor|based_edit", tool) and fields.get("command") not in _EDITOR_COMMANDS:
            activity = Activity.OTHER
        else:
            files = frozenset(
                hash(path.replace("\\", "/").removeprefix("./")) for path in _paths(fields)
            )
    elif ("evaluate" in tool or tool == "computer") and re.search(
        rb'scroll|"key(press)?"', canonical
    ):
        activity = Activity.PAGE
    return tool, hash((tool, canonical)), activity, files


def _paths(fields: dict[str, Any]) -> list[str]:
    if isinstance(fields.get("operation"), dict):
        fields = fields["operation"]
    if named := [fields[key] for key in _PATH_KEYS if isinstance(fields.get(key), str)]:
        return named
    return _PATCHED_FILE.findall(str(fields.get("patchText") or fields.get("input") or ""))[:64]


def mark_call(name: str, arguments: Any) -> Mark:
    return Mark(*_identify(name, arguments))


def mark_step(step: Step) -> Mark:
    """Each request repeats the history of the last, so marks are remembered, by hash."""
    result = step.result.holder.get(step.result.key) if step.result else None
    if not (isinstance(result, str) and isinstance(step.arguments, str)):
        return _mark_step(step)
    key = hash((step.id, step.name, step.arguments, result, step.reply, step.failed, step.blocked))
    if (mark := _remembered.get(key)) is None:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        mark = _remembered[key] = _mark_step(step)
    return mark


def _mark_step(step: Step) -> Mark:
    tool, call, activity, files = _identify(step.name, step.arguments)
    result = step.result.value if step.result else None
    if isinstance(result, str):
        text, seen = result, hash(result)
    else:
        # A cache marker moves from one result to the next, and is no part of either.
        parts = result if isinstance(result, list) else [result or {}]
        text = "".join(step.result.texts) if step.result else ""
        others = [str(part) for part in parts if part and "text" not in part]
        seen = hash((text, *others)) if others else hash(text)
    if result is None or text == _CLEARED:  # unknown, so equal to no other
        seen = hash((step.id, step.reply))
    failed = activity in _EDITS and (step.failed or bool(_FAILURE.match(text[:400])))
    return Mark(tool, call, activity, files, hash(step.id), step.reply, seen, failed, step.blocked)
