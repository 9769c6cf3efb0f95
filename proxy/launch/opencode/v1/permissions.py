"""OpenCode's permission rules, in which the last match wins."""

import re
from fnmatch import fnmatchcase
from typing import Any

from proxy.conversation import Json

READING_TOOLS = ("read", "glob", "grep", "list")


def table(permission: Any) -> Json:
    return {"*": permission} if isinstance(permission, str) else dict(permission or {})


def rules_for(permission: Any, name: str) -> dict[str, str]:
    """The patterns that bear on one permission, with their actions, in order."""
    rules: dict[str, str] = {}
    for key, value in table(permission).items():
        if fnmatchcase(name, key):
            for pattern, action in table(value).items():
                if re.fullmatch(r"\*+", pattern):
                    rules, pattern = {}, "*"
                rules.pop(pattern, None)
                rules[pattern] = action
    return rules


def is_denied(name: str, *permissions: Any) -> bool:
    """Whether the last of these tables to speak of a permission denies all of it."""
    rules: dict[str, str] = {}
    for permission in permissions:
        later = rules_for(permission, name)
        rules = later if "*" in later else rules | later
    return rules.get("*") == "deny" and set(rules.values()) == {"deny"}


def having_last_word(existing: Any, rules: Json) -> Json:
    """Rules to merge over `existing` so that they come last.

    A merge leaves a known key in its old place, so each such key is respelled: `*bash` for `bash`.
    """
    taken, last = table(existing), {}
    for key, value in rules.items():
        while key in taken:
            key = f"*{key}"
        last[key] = value
    return last


def read_only(existing: Any) -> Json:
    """Deny all but reading, and keep what the user denies of that."""
    rules: Json = {"*": "deny", "invalid": "allow"}  # `invalid` is how a block's reason is shown
    for tool in READING_TOOLS:
        own = {p: action for p, action in rules_for(existing, tool).items() if action == "deny"}
        env = (
            {"*.env": "deny", "*.env.*": "deny", "*.env.example": "allow"} if tool == "read" else {}
        )
        rules[tool] = (
            {"*": "deny"}
            if is_denied(tool, existing)
            else {"*": "allow"}
            | env
            | {pattern: action for pattern, action in own.items() if pattern != "*"}
        )
    return rules | {"external_directory": "deny"}


def asking(existing: Any, names: tuple[str, ...]) -> Json:
    """Ask by default. The user's patterns come after, and so does their blanket deny."""
    rules = {}
    for name in names:
        own = rules_for(existing, name)
        rules[name] = {"*": "deny" if own.pop("*", None) == "deny" else "ask"} | own
    return rules
