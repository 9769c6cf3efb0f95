"""The arguments meant for OpenCode, read just far enough to know what they ask for."""

from dataclasses import dataclass, field
from pathlib import Path

from proxy import word_set
from proxy.commands.paths import is_env_file
from proxy.reasons import UserError

TUI = "tui"
_COMMANDS = word_set("""
    run serve web acp attach models mcp debug providers auth agent upgrade uninstall stats export
    import github pr session plugin plug db completion api mini service reload pair update
""")
_SHORT = {name[0]: name for name in "model session continue file password username".split()}
_TAKE_A_VALUE = word_set("""
    model session agent format file title attach password username dir port variant command
    hostname prompt log-level mdns-domain cors replay-limit server data header param completions
""")
_READ_ONLY_FLAGS = word_set("""
    model session continue fork agent format file title variant thinking prompt pure print-logs
    log-level help h version v standalone
""")
_OTHER_FLAGS = word_set("auto continue share interactive i mdns replay yolo")


def is_opencodes(flag: str) -> bool:
    name = flag.lstrip("-").partition("=")[0]
    return name in _SHORT or name in _TAKE_A_VALUE | _READ_ONLY_FLAGS | _OTHER_FLAGS


@dataclass
class Arguments:
    words: list[str]
    command: str = TUI
    flags: dict[str, list[str]] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        waiting, first_operand = "", 0
        for place, word in enumerate(self.words[: self._end()]):
            if word.startswith("-") and " " not in word.partition("=")[0] and word != "-":
                name, equals, value = word.lstrip("-").partition("=")
                name = _SHORT.get(name, name)
                self.flags.setdefault(name, []).extend([value] if equals else [])
                waiting = name if name in _TAKE_A_VALUE and (name == "file" or not equals) else ""
            elif waiting:
                self.flags[waiting].append(word)
                waiting = waiting if waiting == "file" else ""  # --file takes all that follow
            else:
                first_operand = first_operand if self.operands else place
                self.operands.append(word)
        if self.operands and self.operands[0] in _COMMANDS:
            self.command = self.operands.pop(0)
        if self.command == "run":  # version 2 takes no flag of it before its name
            self.words = ["run", *self.words[:first_operand], *self.words[first_operand + 1 :]]

    def _end(self) -> int:
        return self.words.index("--") if "--" in self.words else len(self.words)

    def value(self, flag: str) -> str | None:
        return next(reversed(self.flags.get(flag, [])), None)

    def with_flags(self, *words: str) -> "Arguments":
        return Arguments([*self.words[: self._end()], *words, *self.words[self._end() :]])

    def without(self, flag: str) -> "Arguments":
        kept, words = [], iter(self.words[: self._end()])
        for word in words:
            name, equals, _ = word.lstrip("-").partition("=")
            if not (word.startswith("-") and _SHORT.get(name, name) == flag):
                kept.append(word)
            elif flag in _TAKE_A_VALUE and not equals:
                next(words, None)
        return Arguments([*kept, *self.words[self._end() :]])

    @property
    def is_full_screen(self) -> bool:
        return self.command in (TUI, "mini") or bool({"interactive", "i"} & self.flags.keys())

    def folder(self, start: Path) -> Path:
        """The project whose config OpenCode will read."""
        project = self.operands[0] if self.command == TUI and self.operands else None
        return (start / (self.value("dir") or project or ".")).resolve()

    def check(self, workspace: Path | None) -> None:
        """`workspace` is given under the read-only profile."""
        if self.command == "attach" or "attach" in self.flags:
            raise UserError("an OpenCode that is already running cannot be locked to the proxy")
        if workspace is None:
            return
        beyond = [f"--{flag}" for flag in self.flags if flag not in _READ_ONLY_FLAGS]
        beyond += [f"--pure={value}" for value in self.flags.get("pure", []) if value != "true"]
        if self.command not in (TUI, "run"):
            beyond.append(self.command)
        if self.folder(workspace) != workspace:
            beyond.append("another folder")
        for name in self.flags.get("file", []):
            file = (workspace / name).resolve()
            if not file.is_relative_to(workspace) or is_env_file(name) or is_env_file(file.name):
                beyond.append(f"--file {name}")
        if beyond:
            raise UserError(f"the read-only profile does not allow {', '.join(beyond)}")
