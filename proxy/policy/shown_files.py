"""The files that each text of a request shows, as far as the call that it belongs to says."""

import re
from functools import cached_property

from proxy.conversation import Conventions, Prompt, Speaker, Step, Text, ToolAction, ToolRole

_SCRIPT = "command.sh"
_LONGEST_COMMAND = 1000
_PRINTS_FILES = re.compile(
    r"(?:^|\s)(?:cat|head|tail|nl|tac|bat|less|more|type|Get-Content|sed|grep|rg"
    r"|git show|git blame)\s(.*)"
)
_PRINTS_NOTHING = re.compile(r"\s*(cd .*|true|)")
_A_FILE = re.compile(
    r"""["']?(?:[\w~^]+:(?!\\))?((?:[\w~$:@.\\-]*[./][\w./@\\-]*\w)|\w+file)["']?"""
)


class ShownFiles:
    def __init__(self, prompt: Prompt, conventions: Conventions) -> None:
        self._prompt, self._conventions = prompt, conventions

    def of(self, text: Text) -> tuple[str, ...]:
        """An empty name among them stands for output that is from no file."""
        if text.speaker is Speaker.CALL and isinstance(text.holder, dict):
            if text.key in ("command", "cmd"):
                return (_SCRIPT,)
            paths = (text.holder.get(key) for key in ("filePath", "file_path", "path"))
            return tuple(path for path in paths if isinstance(path, str) and path != text.value)
        if not (use := self.use_behind(text)):
            return ()
        if use.role is ToolRole.READ:
            return tuple(filter(None, use.paths))
        return tuple(file for command in use.commands for file in _printed_by(command))

    def use_behind(self, text: Text) -> ToolAction | None:
        """The call that a result answers."""
        step = self._steps.get(id(text.holder))
        return step.use(self._conventions) if step else None

    @cached_property
    def _steps(self) -> dict[int, Step]:
        steps = self._prompt.steps
        return {id(holder): s for s in steps if s.result for holder in s.result.holders}


def _printed_by(command: str) -> list[str]:
    """A hint only, so a plain reading will do: nothing is allowed or blocked by it."""
    files: list[str] = []
    for pipeline in re.split(r"&&|\|\||[;\n]", command[:_LONGEST_COMMAND]):
        first = re.sub(r"\d?>\S+", "", pipeline.partition("|")[0])
        if printing := _PRINTS_FILES.search(first):
            operands = map(_A_FILE.fullmatch, printing[1].split())
            files += [operand[1] for operand in operands if operand] or [""]
        elif not _PRINTS_NOTHING.fullmatch(first):
            files.append("")
    return files
