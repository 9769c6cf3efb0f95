"""Keeps the agent from zdrgate's own config, state and controls, as far as a call shows.

A model that reads "raise that setting" will try to. Only the sandbox stops one that hides it.
"""

import re
from collections.abc import Sequence

from proxy.commands.paths import from_home, loosely
from proxy.commands.script import Command
from proxy.reasons import Reason, Refusal
from proxy.tool_calls import READING, ToolAction, ToolRole

_HOME = re.compile(r"^([a-z]:)?/(root|(home|users)/[^/]+)(?=/)")
_BY_VARIABLE = (
    r"xdg_\w{1,9}_home[^/\s]{0,30}(/[\w./]{1,20}})?/zdrgate|(\$\{?(env:)?|%)zdrgate_config"
    r"|localapplicationdata\W{1,9}zdrgate"
)
_CONTROL = re.compile(
    r"(^| |/)(zdrgate|-m ?proxy) (reload|status|user|sandbox|setup|accept|forget)\b"
    r"|^(p?kill|killall|systemctl|launchctl|taskkill) .*zdrgate"
)
_ONLY_TEXT = ("echo", "printf", "grep", "rg", "git", "gh")
_QUOTING = str.maketrans("", "", "'\"")
_PRIVATE = re.compile(r"pseudonym-secret|/running(/|\b)")  # these would let it act as the user


class OwnFiles:
    def __init__(self, paths: Sequence[str], workspace: str | None) -> None:
        self._workspace = loosely(workspace or "/")
        self._paths = list(map(loosely, paths))
        # As a command may spell them: in full, from the home folder, or from the project.
        names = {_HOME.sub("", path) for path in self._paths}
        inside = self._workspace.rstrip("/") + "/"
        names |= {path.removeprefix(inside) for path in self._paths if workspace}
        patterns = [(r"(?<![\w.-])" if name[0] != "/" else "") + re.escape(name) for name in names]
        self._mention = re.compile(rf"(?:{'|'.join([*patterns, _BY_VARIABLE])})(?![\w.-])")

    def judge(self, use: ToolAction) -> Refusal | None:
        reaches = (self._is_ours(path, use.role) for path in filter(None, use.paths))
        controls = map(_controls_us, use.effects.script.commands)
        is_refused = any(reaches) or self._is_named_in_a_script(use) or any(controls)
        return Refusal(Reason.OWN_FILES) if is_refused else None

    def _is_ours(self, path: str, role: ToolRole) -> bool:
        path = loosely(path, self._workspace)
        if path.startswith("~"):
            is_ours = bool(self._mention.search(path))
        else:
            is_ours = any(f"{path}/".startswith(f"{own}/") for own in self._paths)
        return is_ours and (role not in READING or bool(_PRIVATE.search(path)))

    def _is_named_in_a_script(self, use: ToolAction) -> bool:
        """Its text counts as well as its words, since a program may be given one inline."""
        text = re.sub(r"(?<!\\)\\+(?=[ ()&])", "", from_home("\n".join(use.commands))).lower()
        text = re.sub(r"\\+", "/", text).translate(_QUOTING)
        text = "\n".join([text, *map(loosely, use.effects.words)])
        is_named = self._mention.search(text)
        return bool(is_named and (_PRIVATE.search(text) or not use.effects.only_reads))


def _controls_us(command: Command) -> bool:
    words = [command.name, *command.args]
    if "kill" in command.name:  # as in `kill $(pgrep zdrgate)`
        words += (arg for each in command.feeders for arg in each.args)
    return command.name not in _ONLY_TEXT and bool(_CONTROL.search(" ".join(words).lower()))
