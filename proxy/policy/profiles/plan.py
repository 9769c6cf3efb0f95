"""The built-in `plan` profile: read, ask, delegate and write the plan, but change nothing else."""

import posixpath
import re

from proxy.config import PLAN
from proxy.conversation import READING, Role, Use
from proxy.policy.profiles.reading import only_reads
from proxy.reasons import Reason, Refusal

_FREE = (*READING, Role.NOTE, Role.DELEGATE, Role.FETCH, Role.SCRIPT)  # a script's calls are judged
ROLES = (*_FREE, Role.SHELL, Role.EDIT, Role.WRITE)
_PLAN_FILE = re.compile(r"(^|/)(\.opencode/plans?|opencode/plans)/[^/]+\.md$")


def judge(use: Use) -> Refusal | None:
    limit = ""
    if use.role is Role.SHELL and not (use.commands and all(map(only_reads, use.commands))):
        limit = "Its shell runs only plain commands that read, such as ls, grep and git log"
    if use.role in (Role.EDIT, Role.WRITE) and not (use.paths and all(map(_is_plan, use.paths))):
        limit = "Only the plan file may be written"
    return Refusal(Reason.PROFILE_DENIED, profile=PLAN, limit=limit) if limit else None


def _is_plan(path: str | None) -> bool:
    return bool(path and _PLAN_FILE.search(posixpath.normpath(path.replace("\\", "/"))))
