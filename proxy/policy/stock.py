"""Takes stock of a request as it left: whose files it shows, and which secrets it had."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from proxy.conversation import Conventions, Prompt, Result, Speaker, Text
from proxy.policy.parts import Part
from proxy.policy.private.known import MARKED
from proxy.policy.secrets.names import classify
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.spans import PREFIX
from proxy.policy.secrets.vault import Vault
from proxy.policy.sent_files import SentFiles
from proxy.policy.shell_kinds import translate
from proxy.policy.shown_files import ShownFiles
from proxy.policy.views import Line, View
from proxy.reasons import Refusal

PLACEHOLDER = re.compile(rf"{PREFIX}[0-9a-f]{{16}}")
_NAME = re.compile(r"""(?<![\w.-])-{0,2}[A-Za-z_][\w.-]{0,80}+(?=["']? ?[:=>,](?!//)| ZDR)""")
_PICTURE = re.compile(r"\.(png|jpe?g|gif|webp|pdf)$", re.IGNORECASE)
_IN_NO_FILE = {Speaker.USER: "a message", Speaker.SYSTEM: "the system prompt"}
_SHORTEST_VALUE = 4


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
    files: SentFiles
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
            self._add(text, files, prompt.shell)
        for each in prompt.texts.attachments(number):
            # A picture that a tool has read comes again with no name.
            if each.name or not any(map(_PICTURE.search, self.stock.files)):
                self.stock.files.append(self.files.name(each.name) or "(an unnamed attachment)")

    def _add(self, text: Text, files: ShownFiles, shell: str) -> None:
        value, named, use = text.value, files.of(text), files.use_behind(text)
        if use and use.commands:
            with suppress(Refusal):
                translate(shell, self.files.folder, use := replace(use, commands=[*use.commands]))
        kinds: Mapping[str, str] = self.hider.vault.kinds
        if not self.is_masked:
            value, kinds = self.hider.hidden(value, named)
        self.stock.withheld += (withheld := MARKED.findall(value))
        view = View(value, named[0] if len(named) == 1 and use else "")
        has_failed = use and self.conventions.result(value) is not Result.GIVEN
        if text.speaker in (Speaker.RESULT, *_IN_NO_FILE) and not has_failed:
            shown = dict.fromkeys(self.files.shown_in(View(value, ""), use))
            self.stock.files += [name for name in shown if name and name not in withheld]
        place = f"the result of {use.tool}" if use else _IN_NO_FILE.get(text.speaker, "a reply")
        for found in PLACEHOLDER.finditer(value):
            if (key := (found[0], self.is_masked)) not in self.stock.secrets and found[0] in kinds:
                line = view.line_at(found.start())
                name = _name_at(view, line, found.start())
                where = self.files.name(view.file_of(line), self.files.start_of(view, use))
                self.stock.secrets[key] = FoundSecret(name, where or place, kinds[found[0]], key[1])


def _name_at(view: View, line: Line, position: int) -> str:
    """The telling name nearest before it, or else the line's first."""
    before = line.text[: position - line.start + len(PREFIX)][-2000:]
    names = [name for name in _NAME.findall(before) if PREFIX not in name]
    if names[-1:] == ["value"]:
        above = next(view.above(line), line).text
        names = re.findall(r"""name["']?: ["']?([\w.-]{1,80})""", f"{above} {before}")[-1:] or names
    return str(next(filter(classify, reversed(names)), names[0] if names else ""))
