"""What one call does: the files that it touches, the hosts that it reaches, and where it runs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from proxy import word_set
from proxy.commands import bash, network, paths, powershell, programs, reading
from proxy.commands.network import Destination
from proxy.commands.script import Command, Script, too_much
from proxy.reasons import Refusal

_SILENT = ("cd", "pushd", "popd", "true", "export", "set", "mkdir")
_LOOK_FOR_THINGS = programs.SEARCHERS | {"find", "fd", "ls", "which", "test"}
_BETWEEN_WORDS = re.compile(r"""[\s"'`;|&<>(){}=@,]+""")
_QUOTED = re.compile(r'"([^"\n]{1,999})"' + r"|'([^'\n]{1,999})'")
_GIT_EDITS = word_set("apply am mv rm cherry-pick merge rebase revert checkout restore stash pull")
_CHANGES_FILES = word_set("mv cp rm touch tee patch mkdir chmod ln dos2unix")
_WAITS_INLINE = re.compile(r"\bsleep[ (]+[-\d$.'\"]", re.IGNORECASE)
_WRITES_INLINE = re.compile(r"--(in-place|fix|write)\b|\.write(_text|FileSync)?\(")


class Touch(Enum):
    PRINTS = auto()
    SEARCHES = auto()  # prints its lines, and its name too if there are other files
    WRITES = auto()
    DELETES = auto()
    UPLOADS = auto()
    SENDS_A_VALUE = auto()  # as a token goes from a file into a header
    NAMES = auto()  # a script that does not parse may do anything with it


SHOWING = (Touch.PRINTS, Touch.SEARCHES)


class FileUse(NamedTuple):
    touch: Touch
    paths: tuple[str, ...]  # from the client's folder: each that it may be, the likeliest first


@dataclass
class Effects:
    script: Script = field(default_factory=Script)  # all of the call's shell commands
    files: list[FileUse] = field(default_factory=list)
    problem: Refusal | None = None  # why its script was not read, if it is past the limits

    def paths(self, *touches: Touch) -> list[str]:
        found = [path for each in self.files if each.touch in touches for path in each.paths]
        return list(dict.fromkeys(found))

    @cached_property
    def printed(self) -> list[str]:
        """Each by its likeliest path."""
        shown = [each.paths[0] for each in self.files if each.touch in SHOWING]
        return list(dict.fromkeys(map(paths.normalised, shown)))

    @property
    def prints_only_files(self) -> bool:
        """Whether all of its output is from those."""
        sources = (c for c in self.script.commands if not (c.name in _SILENT or c.feeders))
        return all(programs.read_by(each) or each.inputs or not each.name for each in sources)

    @cached_property
    def folders(self) -> list[str]:
        """Where a path in its output may start."""
        commands = [each for each in self.script.commands if each.name not in _SILENT]
        found = (folder for each in commands for folder in programs.folders_of(each))
        return list(dict.fromkeys(map(paths.from_the_start, found))) or ["."]

    @cached_property
    def hosts(self) -> list[Destination]:
        return list(network.destinations(self.script))

    @cached_property
    def changes(self) -> list[str]:
        """The parts of its script that are not known only to read."""
        return reading.doubted_commands(self.script)

    @cached_property
    def doubted_syntax(self) -> list[str]:
        return [*reading.doubted_syntax(self.script), *([""] if self.problem else [])]

    @property
    def only_reads(self) -> bool:
        return not (self.changes or self.doubted_syntax)

    @property
    def words(self) -> Iterator[str]:
        """Each argument of its commands, as the path that it would be."""
        for command in self.script.commands:
            folders = programs.folders_of(command)
            for word in (*command.operands, *command.inputs, *command.outputs):
                yield from _from_each(folders, word) if len(word) < 1024 else ()

    @property
    def waits(self) -> bool:
        commands = self.script.commands
        return any(c.name == "wait" or _WAITS_INLINE.search(_all_text(c)) for c in commands)

    @property
    def edits_files(self) -> bool:
        """As an agent does to get on with its work. A saved log or download is no such edit."""
        return any(map(_edits_files, self.script.commands))

    @property
    def is_a_search(self) -> bool:
        for command in (each for each in self.script.commands if each.name != "cd"):
            name = programs.git_verb(command) if command.name == "git" else command.name
            return bool(command.args) and name in _LOOK_FOR_THINGS
        return False


def of_commands(texts: Sequence[str], shells: Sequence[str], folder: str = "") -> Effects:
    """If there is a doubt about the shell, each of `shells` gets a reading."""
    whole = Script()
    try:
        for text in texts:
            translators = (powershell.TRANSLATORS.get(shell, str) for shell in shells)
            readings = [bash.parse(translate(text), folder) for translate in translators]
            for script in readings:
                whole.commands += (c for c in script.commands if c.name != powershell.UNREADABLE)
                whole.trees += script.trees
            is_unparsed = all(script.unparsed for script in readings)
            whole.unparsed += readings[0].unparsed if is_unparsed else []
    except Refusal as refusal:
        return Effects(problem=refusal.with_traceback(None))
    except RecursionError:
        return Effects(problem=too_much("is nested too deeply"))
    return Effects(whole, [*_file_uses(whole), *_named_in_unparsed(whole, folder)])


def _file_uses(script: Script) -> list[FileUse]:
    """From the last command back, since each decides what becomes of its feeders' output."""
    fates: dict[Command, set[Touch]] = {}
    found: list[FileUse] = []
    for command in reversed(script.commands):
        shown = set() if command.is_captured else {Touch.PRINTS}
        of_its_output = fates.get(command, set()) | shown
        of_its_input = _fate_of_input(command, of_its_output)
        for feeder in command.feeders:
            fates.setdefault(feeder, set()).update(of_its_input)
        touched = [
            *((Touch.WRITES, path) for path in (*command.outputs, *programs.written_by(command))),
            *((Touch.DELETES, path) for path in programs.deleted_by(command)),
            *((Touch.UPLOADS, path) for path in programs.uploaded_by(command)),
            *((touch, path) for touch in of_its_input for path in command.inputs),
        ]
        if Touch.PRINTS in of_its_input and programs.labels_its_lines(command):
            of_its_input = of_its_input - {Touch.PRINTS} | {Touch.SEARCHES}
        touched += [(touch, path) for path in programs.read_by(command) for touch in of_its_input]
        folders = programs.folders_of(command)
        found[:0] = [FileUse(touch, _from_each(folders, path)) for touch, path in touched if path]
    return found


def _fate_of_input(command: Command, of_its_output: set[Touch]) -> set[Touch]:
    if network.sends_its_input(command):
        logins = programs.option_values(command.args, "-[Hu]|--(header|user)|-headers")
        is_a_login = any(paths.UNKNOWN in each for each in logins)
        return {Touch.SENDS_A_VALUE if is_a_login else Touch.UPLOADS}
    if command.name in programs.PACKERS:
        return of_its_output - {Touch.PRINTS}
    if not programs.shows_its_input(command):
        return set()
    if command.name in programs.FILTERS and Touch.UPLOADS in of_its_output:
        return of_its_output - {Touch.UPLOADS} | {Touch.SENDS_A_VALUE}
    return of_its_output


def _from_each(folders: Iterable[str], path: str) -> tuple[str, ...]:
    joined = (paths.joined(folder, path) for folder in folders)
    return tuple(dict.fromkeys(map(paths.from_the_start, joined)))


def _named_in_unparsed(script: Script, folder: str) -> Iterator[FileUse]:
    if not script.unparsed:
        return
    folders = dict.fromkeys([folder, *(each for c in script.commands for each in c.folders)])
    text = paths.from_home("\n".join(map(network.without_written_text, script.unparsed)))
    quoted = (double or single for double, single in _QUOTED.findall(text))
    words = dict.fromkeys(filter(None, [*_BETWEEN_WORDS.split(text), *quoted]))
    may_upload = any(network.is_a_connector(word) for word in words)
    for word in words:
        path = re.sub(r"(?i)^\$pwd(?=[/\\])", ".", word)
        yield FileUse(Touch.UPLOADS if may_upload else Touch.NAMES, _from_each(folders, path))


def _all_text(command: Command) -> str:
    return " ".join([command.name, *command.args, *command.stdin])[:4096]


def _edits_files(command: Command) -> bool:
    name = command.name
    if name == "git":
        return programs.git_verb(command) in _GIT_EDITS
    if name in ("cat", "echo", "printf"):
        return command.is_captured and any(each != "/dev/null" for each in command.outputs)
    is_in_place = name in ("sed", "perl") and bool(programs.written_by(command))
    return name in _CHANGES_FILES or is_in_place or bool(_WRITES_INLINE.search(_all_text(command)))
