"""Keeps the agent from zdrgate's own config, state and controls, as far as a call shows.

A model that reads "raise that setting" will try to. Only the sandbox stops one that hides it.
"""

import re
from collections.abc import Iterator, Sequence

from proxy.conversation import READING, ToolAction, ToolRole
from proxy.policy import shell
from proxy.policy.paths import from_home, joined, loosely
from proxy.policy.profiles.reading import only_reads
from proxy.reasons import Reason, Refusal

_HOME = re.compile(r"^([a-z]:)?/(root|(home|users)/[^/]+)(?=/)")
_BY_VARIABLE = (
    r"xdg_\w{1,9}_home[^/\s]{0,30}(/[\w./]{1,20}})?/zdrgate|(\$\{?(env:)?|%)zdrgate_config"
    r"|localapplicationdata\W{1,9}zdrgate"
)
_CONTROL = re.compile(
    r"(^| |/)(zdrgate|-m ?proxy) (reload|status|user|sandbox|setup)\b"
    r"|^(p?kill|killall|systemctl|launchctl|taskkill) .*zdrgate"
)
_ONLY_TEXT = ("echo", "printf", "grep", "rg", "git", "gh")
_LONGEST_PATH = 1024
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
        controls = (self._controls(command, use.folder) for command in use.commands)
        is_refused = any(reaches) or any(controls)
        return Refusal(Reason.OWN_FILES) if is_refused else None

    def _is_ours(self, path: str, role: ToolRole) -> bool:
        path = loosely(path, self._workspace)
        if path.startswith("~"):
            is_ours = bool(self._mention.search(path))
        else:
            is_ours = any(f"{path}/".startswith(f"{own}/") for own in self._paths)
        return is_ours and (role not in READING or bool(_PRIVATE.search(path)))

    def _controls(self, command: str, folder: str) -> bool:
        text = re.sub(r"\\+(?=[ ()&])", "", from_home(f"{folder} {command}")).lower()
        text = re.sub(r"\\+", "/", text).translate(_QUOTING)
        is_about_us = "zdrgate" in text or "proxy" in text
        commands = shell.parse(command).commands if is_about_us else []
        text = "\n".join([text, *_paths_in(commands, folder)])
        if self._mention.search(text) and (_PRIVATE.search(text) or not only_reads(command)):
            return True
        run = (each for each in commands if each.name not in _ONLY_TEXT)
        lines = (" ".join([each.name, *each.args, *_fed_to(each)]).lower() for each in run)
        return any(map(_CONTROL.search, lines))


def _fed_to(command: shell.Command) -> list[str]:
    """As in `kill $(pgrep zdrgate)`."""
    return [arg for each in command.feeders for arg in each.args] if "kill" in command.name else []


def _paths_in(commands: list[shell.Command], folder: str) -> Iterator[str]:
    """As the shell would take them, after a `cd` and with its variables filled in."""
    for command in commands:
        words = (word for word in (*command.args, *command.files) if len(word) < _LONGEST_PATH)
        yield from (loosely(word, folder) for word in words if not word.startswith("-"))
        if command.name in ("cd", "pushd"):
            folder = joined(folder, "".join(command.args[-1:]))[-_LONGEST_PATH:]
