"""Keeps the agent from zdrgate's own config, state and controls, as far as a call shows.

A model that reads "raise that setting" will try to. Only the sandbox stops one that hides it.
"""

import posixpath
import re
from collections.abc import Sequence

from proxy.conversation import READING, Role, Use
from proxy.policy import shell
from proxy.policy.profiles.reading import only_reads
from proxy.reasons import Reason, Refusal

_HOME = re.compile(r"^([a-z]:)?/(root|(home|users)/[^/]+)(?=/)")
_BY_VARIABLE = r"xdg_\w{1,9}_home[^/\s]{0,30}(/[\w./]{1,20}})?/zdrgate|\$\{?zdrgate_config"
_CONTROL = re.compile(
    r"(^| |/)(zdrgate|-m ?proxy) (reload|status|user|sandbox)\b"
    r"|^(p?kill|killall|systemctl|launchctl|taskkill) .*zdrgate"
)
_ONLY_TEXT = ("echo", "printf", "grep", "rg", "git", "gh")
_QUOTING = str.maketrans("", "", "'\"")
_PRIVATE = re.compile(r"pseudonym-secret|/running(/|\b)")  # these would let it act as the user


class OwnFiles:
    def __init__(self, paths: Sequence[str], workspace: str | None) -> None:
        self._workspace = _plain(workspace or "/")
        self._paths = list(map(_plain, paths))
        # As a command may spell them: in full, from the home folder, or from the project.
        names = {_HOME.sub("", path) for path in self._paths}
        inside = self._workspace.rstrip("/") + "/"
        names |= {path.removeprefix(inside) for path in self._paths if workspace}
        patterns = [(r"(?<![\w.-])" if name[0] != "/" else "") + re.escape(name) for name in names]
        self._mention = re.compile(rf"(?:{'|'.join([*patterns, _BY_VARIABLE])})(?![\w.-])")

    def judge(self, use: Use) -> Refusal | None:
        reaches = (self._is_ours(path, use.role) for path in filter(None, use.paths))
        is_refused = any(reaches) or any(map(self._controls, use.commands))
        return Refusal(Reason.OWN_FILES) if is_refused else None

    def _is_ours(self, path: str, role: Role) -> bool:
        path = _plain(path)
        if path.startswith("~"):
            is_ours = bool(self._mention.search(path))
        else:
            path = posixpath.normpath(posixpath.join(self._workspace, path))
            is_ours = any(f"{path}/".startswith(f"{own}/") for own in self._paths)
        return is_ours and (role not in READING or bool(_PRIVATE.search(path)))

    def _controls(self, command: str) -> bool:
        text = command.lower().replace("\\", "/").translate(_QUOTING)
        if self._mention.search(text) and (_PRIVATE.search(text) or not only_reads(command)):
            return True
        if "zdrgate" not in text and "proxy" not in text:
            return False
        run = (each for each in shell.parse(command).commands if each.name not in _ONLY_TEXT)
        lines = (" ".join([each.name, *each.args, *_fed_to(each)]).lower() for each in run)
        return any(map(_CONTROL.search, lines))


def _fed_to(command: shell.Command) -> list[str]:
    """As in `kill $(pgrep zdrgate)`."""
    return [arg for each in command.feeders for arg in each.args] if "kill" in command.name else []


def _plain(path: str) -> str:
    return posixpath.normpath(path.lower().replace("\\", "/"))
