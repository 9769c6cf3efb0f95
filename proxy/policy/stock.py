"""Takes stock of a request as it left: whose files it shows, and which secrets it had."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.conversation import Conventions, Prompt, Result, Speaker, Text
from proxy.policy.file_types import has_known_type
from proxy.policy.parts import Part
from proxy.policy.private.known import MARKED
from proxy.policy.secrets.names import classify
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.spans import PREFIX
from proxy.policy.secrets.vault import Vault
from proxy.policy.shown_files import ShownFiles
from proxy.policy.views import Line, View
from proxy.reasons import printable

PLACEHOLDER = re.compile(rf"{PREFIX}[0-9a-f]{{16}}")
_NAME = re.compile(r"""(?<![\w.-])-{0,2}[A-Za-z_][\w.-]{0,80}+(?=["']? ?[:=>,](?!//)| ZDR)""")
_ATTACHED = re.compile(r"""Instructions from: ([^\n]{1,999})|<file name="([^"\n]{1,999})">""")
_IN_NO_FILE = {Speaker.USER: "a message", Speaker.SYSTEM: "the system prompt"}
_SHORTEST_VALUE, _LONGEST_NAME = 4, 300


class FoundSecret(NamedTuple):
    name: str
    where: str
    kind: str
    masked: bool


@dataclass
class Stock:
    parts: list[int] = field(default_factory=list)  # the keys of those that it covers
    files: list[str] = field(default_factory=list)
    secrets: dict[tuple[str, bool], FoundSecret] = field(default_factory=dict)  # by placeholder
    withheld: list[str] = field(default_factory=list)  # the file of each passage
    is_cut: bool = False


@dataclass(frozen=True)
class Hider:
    """Takes the secrets out of a text that left with them in it."""

    scanner: Scanner
    vault: Vault

    def hidden(self, text: str, files: tuple[str, ...] = ()) -> tuple[str, dict[str, str]]:
        """With the kind of each, by placeholder."""
        kinds = {text[s.start : s.end]: s.kind.value for s in self.scanner.find(text, files=files)}
        kinds = dict.fromkeys(list(self.vault.values.values()), "known") | kinds
        found = {}
        for value in sorted(kinds, key=len, reverse=True):
            if len(value) >= _SHORTEST_VALUE and value in text:
                found[placeholder := self.scanner.placeholder(value)] = kinds[value]
                text = text.replace(value, placeholder)
        return text, found


@dataclass
class Stocktaking:
    """Holds the parsed request until `take` has been called."""

    prompt: Prompt | None
    conventions: Conventions
    folder: str
    hider: Hider
    is_masked: bool
    stock: Stock = field(default_factory=Stock)

    def take(self, seen: Container[int] = ()) -> Stock:
        """Of the parts whose keys are not in `seen`."""
        prompt, self.prompt = self.prompt, None
        if prompt:
            files = ShownFiles(prompt, self.conventions)
            for number, digest in enumerate(prompt.texts.digests()):
                if (key := digest ^ self.is_masked) not in seen:
                    self.stock.parts.append(key)
                    self._add_part(prompt, number, files)
        return self.stock

    def skip(self) -> Stock:
        self.prompt = None
        return self.stock

    def _add_part(self, prompt: Prompt, number: int, files: ShownFiles) -> None:
        for text in Part(prompt.texts.of_part(number)).texts:
            self._add(text, files)
        attached = (each.name for each in prompt.texts.attachments(number))
        self.stock.files += [
            self._shown(name or "(an attachment with no name)") for name in attached
        ]

    def _add(self, text: Text, files: ShownFiles) -> None:
        value, named, use = text.value, files.of(text), files.use_behind(text)
        kinds: Mapping[str, str] = self.hider.vault.kinds
        if not self.is_masked:
            value, kinds = self.hider.hidden(value, named)
        self.stock.withheld += (withheld := MARKED.findall(value))
        view = View(value, named[0] if len(named) == 1 and use else "")
        if text.speaker in (Speaker.RESULT, *_IN_NO_FILE):
            was_given = use and self.conventions.result(value) is Result.GIVEN
            shown = (self._shown(each) for each in _files_in(view, named if was_given else ()))
            self.stock.files += [name for name in dict.fromkeys(shown) if name not in withheld]
        place = f"the result of {use.tool}" if use else _IN_NO_FILE.get(text.speaker, "a reply")
        for found in PLACEHOLDER.finditer(value):
            if (key := (found[0], self.is_masked)) not in self.stock.secrets and found[0] in kinds:
                line = view.line_at(found.start())
                name, where = _name_at(view, line, found.start()), self._shown(view.file_of(line))
                self.stock.secrets[key] = FoundSecret(name, where or place, kinds[found[0]], key[1])

    def _shown(self, path: str) -> str:
        inside = path.replace("\\", "/").removeprefix(
            self.folder.replace("\\", "/") + "/" * bool(self.folder)
        )
        return printable(inside.removeprefix("./"), _LONGEST_NAME)


def _files_in(view: View, named: tuple[str, ...]) -> Iterator[str]:
    """`named` are those that its call printed, or failed to."""
    text = view.text
    yield from (path for path in named if path and f"{path}: No such file" not in text)
    if not (named and all(named)):
        yield from (each[1] or each[2] for each in _ATTACHED.finditer(text))
        for section in view.sections:
            if section.is_plain or has_known_type(section.file) or "/" in section.file:
                yield section.file
        numbered = (each for each in view.paths_before_lines() if " " not in each["path"])
        yield from (each["path"] for each in numbered if has_known_type(each["path"]))


def _name_at(view: View, line: Line, position: int) -> str:
    """The telling name nearest before it, or else the line's first."""
    before = line.text[: position - line.start + len(PREFIX)][-2000:]
    names = [name for name in _NAME.findall(before) if PREFIX not in name]
    if names[-1:] == ["value"]:
        above = next(view.above(line), line).text
        names = re.findall(r"""name["']?: ["']?([\w.-]{1,80})""", f"{above} {before}")[-1:] or names
    return str(next(filter(classify, reversed(names)), names[0] if names else ""))
