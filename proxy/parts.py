"""A request taken in parts, as the guards read and rewrite it. A part is a message or a field."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from proxy import lenient_json
from proxy.commands import paths
from proxy.commands.output import Output
from proxy.conversation import Conventions, Prompt, Speaker, Step, Text, strings_in
from proxy.reasons import printable
from proxy.tool_calls import ToolAction

_LONGEST_NAME = 300


class Part:
    """Arguments that are JSON in a string are opened, and closed again."""

    def __init__(self, texts: Iterable[Text], *, with_signed: bool = False) -> None:
        self.texts: list[Text] = []
        self._opened: dict[int, tuple[Text, list[object]]] = {}
        signed = []
        for text in texts:
            if text.speaker is Speaker.SIGNED:
                signed.append(text)
            elif text.key == "arguments":
                self._open(text)
            else:
                self.texts.append(text)
        self.texts += signed if with_signed else []  # last, so the others' positions hold

    def _open(self, text: Text) -> None:
        try:
            opened = [lenient_json.loads(text.value)]
        except ValueError:
            self.texts.append(text)
        else:
            for inner in strings_in(Speaker.CALL, opened, 0):
                self._opened[len(self.texts)] = text, opened
                self.texts.append(inner)

    def rewrite(self, new_texts: dict[int, str]) -> None:
        for position, new in new_texts.items():
            text = self.texts[position]
            text.holder[text.key] = new
        changed = {id(each[1]): each for at, each in self._opened.items() if at in new_texts}
        for outer, opened in changed.values():
            outer.holder[outer.key] = lenient_json.dumps(opened[0]).decode()


class Shown(NamedTuple):
    """A text, with what the rest of the request tells of it."""

    text: Text
    output: Output
    action: ToolAction | None  # the call that it answers


class FoundSecret(NamedTuple):
    name: str
    where: str
    kind: str
    masked: bool


@dataclass(slots=True)
class PartReport:
    """What one part takes with it when it leaves, as the guards have found."""

    key: int
    files: list[str] = field(default_factory=list)
    secrets: dict[str, FoundSecret] = field(default_factory=dict)  # by placeholder
    withheld: dict[bytes, str] = field(default_factory=dict)  # each passage's file, by its hash

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.secrets or self.withheld)


class Parts:
    """A request as the guards share it, so that each call and each result is read once."""

    def __init__(self, prompt: Prompt, conventions: Conventions, root: str) -> None:
        self.prompt, self.conventions = prompt, conventions
        self.reports: dict[int, PartReport] = {}  # of those that have not left before, by number
        self._root = root
        self._by_place: dict[tuple[int, str | int], Shown] = {}
        self._opened: dict[int, Part] = {}
        self._shown: dict[int, list[Shown]] = {}

    def open(self, number: int) -> Part:
        """Once it has been opened, it must be rewritten only through what this returns."""
        if number not in self._opened:
            self._opened[number] = Part(self.prompt.texts.of_part(number))
        return self._opened[number]

    def shown_in(self, number: int) -> list[Shown]:
        """Each text of the opened part, as it was when this was first asked."""
        if number not in self._shown:
            self._shown[number] = list(map(self.shown, self.open(number).texts))
        return self._shown[number]

    def action_behind(self, text: Text) -> ToolAction | None:
        """The call that a result answers."""
        step = self._steps.get(id(text.holder))
        return step.action(self.conventions, self.prompt.context) if step else None

    def shown(self, text: Text) -> Shown:
        place, value = (id(text.holder), text.key), text.value
        shown = self._by_place.get(place)
        if not shown or shown.output.original is not value:
            action = self.action_behind(text)
            output = Output(value, call=action.effects) if action else Output(value, _file_of(text))
            shown = self._by_place[place] = Shown(text, output, action)
        return shown

    def name_of(self, path: str) -> str:
        return shown_name(path, self._root, self.prompt.context.folder)

    @cached_property
    def _steps(self) -> dict[int, Step]:
        steps = self.prompt.steps
        return {id(holder): s for s in steps if s.result for holder in s.result.holders}


def shown_name(path: str, root: str, folder: str) -> str:
    """From the project's root, if it lies there."""
    if not path or path.startswith("("):
        return path
    root = root or folder
    whole = paths.normalised(paths.joined(folder or root, path.replace(paths.ROOT, root or ".")))
    inside = paths.with_slashes(root).rstrip("/") + "/" if root else "./"
    return printable(whole.removeprefix(inside), _LONGEST_NAME)


def _file_of(text: Text) -> str:
    """The file whose text one of a call's arguments is."""
    if text.speaker is not Speaker.CALL or not isinstance(text.holder, dict):
        return ""
    if text.key in ("command", "cmd"):
        return "command.sh"
    for key in ("filePath", "file_path", "path"):
        if key != text.key and isinstance(path := text.holder.get(key), str):
            return path
    return ""
