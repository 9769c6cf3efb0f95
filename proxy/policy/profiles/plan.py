"""The built-in `plan` profile: read, ask, delegate and write the plan, but change nothing else."""

import re
from fnmatch import fnmatchcase

from proxy.commands import paths
from proxy.config import PLAN
from proxy.conversation import READING, ToolAction, ToolRole
from proxy.policy.secrets.names import words_of
from proxy.reasons import Reason, Refusal, printable

_FREE = (
    *READING,
    ToolRole.NOTE,
    ToolRole.DELEGATE,
    ToolRole.FETCH,
    ToolRole.SCRIPT,
)  # a script's calls are judged
_LIMITED = (ToolRole.SHELL, ToolRole.EDIT, ToolRole.WRITE)
_PLAN_FILE = re.compile(r"(^|/)(\.opencode/plans?|opencode/plans)/[^/]+\.md$")
_ONLY_THE_PLAN = "Only the plan file may be written"
_SETTING = "tools.plan_allows"
# Of an MCP tool, only the name says what it does.
_LOOKS = frozenset(
    "get list search read fetch find view show describe lookup docs library websearch".split()
)
_ACTS = frozenset(
    """
    create add set put post write edit update patch replace insert append save delete remove drop
    clear move rename merge push commit send submit publish upload download run exec execute start
    stop install deploy mark apply and or
    """.split()
)


class PlanProfile:
    def __init__(self, extras: list[str]) -> None:
        """`extras` are the user's globs on further tools and commands."""
        self._extras = [glob.lower() for glob in extras]

    def offers(self, use: ToolAction) -> bool:
        words = set(words_of(use.tool))
        only_looks = use.role is ToolRole.OTHER and words & _LOOKS and not words & _ACTS
        return use.role in (*_FREE, *_LIMITED) or bool(only_looks) or self._is_extra(use.tool)

    def judge(self, use: ToolAction) -> Refusal | None:
        if self._is_extra(use.tool):
            return None
        if use.role in (ToolRole.EDIT, ToolRole.WRITE) and not (
            use.paths and all(map(_is_plan, use.paths))
        ):
            return Refusal(Reason.PROFILE_DENIED, profile=PLAN, limit=_ONLY_THE_PLAN)
        if use.role is ToolRole.SHELL and not use.commands:
            return Refusal(Reason.PROFILE_DENIED, profile=PLAN)
        changes = (each for each in use.effects.changes if not self._is_extra(each))
        for change in (*changes, *use.effects.doubted_syntax):
            shown = printable(change, 120)
            limit = f"Its shell runs only what is known to change nothing, unlike `{shown}`"
            return Refusal(Reason.PROFILE_DENIED, profile=PLAN, limit=limit, setting=_SETTING)
        return None

    def _is_extra(self, name_or_command: str) -> bool:
        """As in OpenCode's permissions, `make help *` also means plain `make help`."""
        text = name_or_command.lower()
        return any(fnmatchcase(each, glob) for each in (text, f"{text} ") for glob in self._extras)


def _is_plan(path: str | None) -> bool:
    return bool(path and _PLAN_FILE.search(paths.normalised(path)))
