"""Puts a marker in the place of each private passage and attachment in a request.

What was decided for a part holds while the lists do, whatever becomes of the files. So a history
goes out as it did before, and costs next to nothing the second time.
"""

import re
from collections.abc import Iterator
from functools import lru_cache, partial

from proxy.conversation import (
    Action,
    Attachment,
    Caller,
    Intervention,
    Prompt,
    Result,
    Speaker,
    Text,
)
from proxy.policy.file_types import has_known_type
from proxy.policy.parts import Part
from proxy.policy.private import labels
from proxy.policy.private.calls import shown_by
from proxy.policy.private.known import PrivateFileView, marker
from proxy.policy.sessions import Session, Stretch, Withheld
from proxy.policy.shown_files import ShownFiles
from proxy.policy.views import undecorated
from proxy.reasons import Reason

_NOTHING = Withheld((), ())
_HAS_A_WORD = re.compile(r"[^\W_]")
_LONGEST_GAP = 1024


class Withholding:
    def __init__(
        self, private: PrivateFileView, session: Session, caller: Caller, notes: list[Intervention]
    ) -> None:
        self._private, self._session, self._notes = private, session, notes
        self._conventions = caller.conventions
        self._name_of = lru_cache(None)(partial(_name_of, private, session.folder))

    def withhold(self, prompt: Prompt) -> None:
        decided, files = self._session.root.withheld, ShownFiles(prompt, self._conventions)
        for number, digest in enumerate(prompt.texts.digests()):
            key = digest ^ self._private.version
            if (found := decided.get(key)) is None:
                found = decided[key] = self._search(prompt, number, files)
                self._session.root.withheld_files.update(names := found.files)
                self._notes += [Intervention(Reason.PRIVATE_TEXT, Action.WITHHOLD)] * len(names)
            if found is not _NOTHING:
                self._replace(prompt, number, found)

    def _part(self, prompt: Prompt, number: int) -> Part:
        # To change signed reasoning gets a request refused, and only a model that has seen a
        # private file can have quoted it.
        return Part(prompt.texts.of_part(number), with_signed=self._session.root.saw_private_files)

    def _search(self, prompt: Prompt, number: int, files: ShownFiles) -> Withheld:
        in_texts = enumerate(
            self._in_text(each, files) for each in self._part(prompt, number).texts
        )
        attached = enumerate(map(self._file_of, prompt.texts.attachments(number)))
        found = Withheld(
            tuple((at, stretches) for at, stretches in in_texts if stretches),
            tuple((at, name) for at, name in attached if name),
        )
        return found if any(found) else _NOTHING

    def _in_text(self, text: Text, files: ShownFiles) -> list[Stretch]:
        if name := self._wholly_of(text, files):
            return [(0, len(text.value), name)]
        found = [*self._private.passages(text.value), *self._labelled(text)]
        return _joined(text.value, sorted(found))

    def _labelled(self, text: Text) -> Iterator[Stretch]:
        """A person may well type `notes.md: leave this alone`, so elsewhere a number is needed."""
        is_output = text.speaker is Speaker.RESULT
        return labels.find(text.value, self._name_of, needs_numbers=not is_output)

    def _wholly_of(self, text: Text, files: ShownFiles) -> str | None:
        """The result of a call that showed only private files, or what a call wrote into one."""
        paths = files.of(text) if text.value else ()
        if not (paths and all(paths)):
            return None
        names = [name for name in map(self._name_of, paths) if name]
        use = files.use_behind(text)
        moves = use and (use.folder or any("cd " in command for command in use.commands))
        if use and (names or moves):
            was_given = self._conventions.result(text.value) is Result.GIVEN
            names = shown_by(self._private, use, self._session.folder) if was_given else []
        return " and ".join(dict.fromkeys(names)) if len(names) >= len(paths) else None

    def _file_of(self, attachment: Attachment) -> str | None:
        return self._private.file_with(attachment.content) or self._name_of(attachment.name)

    def _replace(self, prompt: Prompt, number: int, found: Withheld) -> None:
        part = self._part(prompt, number)
        part.rewrite({at: _marked(part.texts[at].value, each) for at, each in found.texts})
        attachments = list(prompt.texts.attachments(number)) if found.attachments else []
        for at, name in found.attachments:
            attachments[at].replace(marker(name))
        prompt.texts.note_change(number)


def _name_of(private: PrivateFileView, folder: str, path: str) -> str | None:
    found = private.at(path, folder) if path else None
    # Under a list such as `*`, any word before a colon would be a private path.
    return found.name if found and (found.is_file or has_known_type(path)) else None


def _joined(text: str, stretches: list[Stretch]) -> list[Stretch]:
    """Those that overlap, and those of one file with no more than line numbers between them."""
    joined: list[Stretch] = []
    for start, end, name in stretches:
        last_start, last_end, last_name = joined[-1] if joined else (0, 0, "")
        is_near = name == last_name and start - last_end < _LONGEST_GAP
        if start < last_end or (is_near and _is_empty(text[last_end:start])):
            joined[-1] = last_start, max(end, last_end), last_name
        else:
            joined.append((start, end, name))
    return joined


def _is_empty(gap: str) -> bool:
    return not _HAS_A_WORD.search(undecorated(gap.replace("\\n", "\n")))


def _marked(text: str, stretches: list[Stretch]) -> str:
    pieces, position = [], 0
    for start, end, name in stretches:
        pieces += [text[position:start], marker(name)]
        position = end
    return "".join([*pieces, text[position:]])
