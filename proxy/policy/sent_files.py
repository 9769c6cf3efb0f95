"""The files whose text a result shows, by their paths from the project's root."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from proxy.conversation import ToolAction, ToolRole
from proxy.policy import paths, shell
from proxy.policy.file_types import has_known_type
from proxy.policy.private.commands import Touch, touched
from proxy.policy.private.known import MARKED
from proxy.policy.views import View
from proxy.reasons import Refusal, printable

UNNAMED = "(files that a command printed without naming them)"
_ATTACHED = re.compile(r"""Instructions from: ([^\n]{1,999})|<file name="([^"\n]{1,999})">""")
_SHOWS_NO_FILE = re.compile(
    r"(\(no output\)|No \w+ found|(Command )?exited with code \d+\.?|\s)*+$"
    r"|Read directory|[^\n]*\n<type>directory",
    re.IGNORECASE,
)
_LONGEST_NAME = 300


@dataclass(frozen=True)
class SentFiles:
    folder: str  # where the client works
    root: str

    def name(self, path: str, start: str = "") -> str:
        if not path or path == UNNAMED:
            return path
        whole = paths.joined(self.folder, paths.joined(start, path)).replace("\\", "/")
        inside = self.root.replace("\\", "/").rstrip("/") + "/" if self.root else "./"
        return printable(posixpath.normpath(whole).removeprefix(inside), _LONGEST_NAME)

    def start_of(self, view: View, use: ToolAction | None) -> str:
        """The folder from which the paths in a result start."""
        if "diff --git " in view.text:
            return self.root
        folder = use.folder if use else ""
        for command in _commands_of(use):
            if command.name in ("cd", "pushd"):
                folder = paths.joined(folder, "".join(command.args[-1:]))
        return folder

    def shown_in(self, view: View, use: ToolAction | None) -> Iterator[str]:
        """`use` is the call that it answers, if that has not failed."""
        if use and _SHOWS_NO_FILE.match(MARKED.sub("", view.text[:2000])):
            return
        if use and use.role is ToolRole.READ:
            yield from (self.name(path) for path in use.paths if path)
            return
        start = self.start_of(view, use)
        labelled = [self.name(path, start) for path in _labels_in(view)]
        yield from labelled
        for path in _printed_by(use) if use else ():
            is_vague = path == UNNAMED or "*" in path or not has_known_type(path)
            if f"{path}: No such file" not in view.text and not (labelled and is_vague):
                yield self.name(path, use.folder if use else "")


def _commands_of(use: ToolAction | None) -> Iterator[shell.Command]:
    for text in use.commands if use else ():
        with suppress(Refusal):  # one past the limits
            yield from shell.parse(text).commands


def _printed_by(use: ToolAction) -> Iterator[str]:
    for text in use.commands:
        with suppress(Refusal):
            for touch, path in touched(text):
                if touch is Touch.PRINTS and path not in (".", "..", "+", ";"):
                    yield UNNAMED if "{}" in path or shell.UNKNOWN in path else path
    if any("xargs" in each.wrappers and each.name == "cat" for each in _commands_of(use)):
        yield UNNAMED


def _labels_in(view: View) -> Iterator[str]:
    yield from (each[1] or each[2] for each in _ATTACHED.finditer(view.text))
    for section in view.sections:
        if section.is_plain or has_known_type(section.file) or "/" in section.file:
            yield section.file
    numbered = (each for each in view.paths_before_lines() if " " not in each["path"])
    yield from (each["path"] for each in numbered if has_known_type(each["path"]))
