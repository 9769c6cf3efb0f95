"""Puts a marker in the place of each private passage and attachment in a request.

What was decided for a part holds while the lists do, whatever becomes of the files. So a history
goes out as it did before, and costs next to nothing the second time.
"""

import re
from functools import lru_cache, partial

from proxy.commands.effects import Touch
from proxy.commands.file_types import has_known_type
from proxy.commands.output import Output, undecorated
from proxy.conversation import Action, Attachment, Intervention, Result, Speaker, Text
from proxy.policy.parts import Part, Parts
from proxy.policy.private import calls
from proxy.policy.private.known import PrivateFileView, marker
from proxy.policy.sessions import Session, Stretch, Withheld
from proxy.reasons import Reason

_NOTHING = Withheld((), ())
_HAS_A_WORD = re.compile(r"[^\W_]")
_LONGEST_GAP = 1024


class Withholding:
    def __init__(
        self, private: PrivateFileView, session: Session, parts: Parts, notes: list[Intervention]
    ) -> None:
        self._private, self._session, self._notes = private, session, notes
        self._parts, self._texts = parts, parts.prompt.texts
        self._name_of = lru_cache(None)(partial(_name_of, private, session.folder))

    def withhold(self) -> None:
        decided = self._session.root.withheld
        for number, digest in enumerate(self._texts.digests()):
            key = digest ^ self._private.version
            if (found := decided.get(key)) is None:
                found = decided[key] = self._search(number)
                self._session.root.withheld_files.update(names := found.files)
                self._notes += [Intervention(Reason.PRIVATE_TEXT, Action.WITHHOLD)] * len(names)
            if found is not _NOTHING:
                self._replace(number, found)

    def _part(self, number: int) -> Part:
        # To change signed reasoning gets a request refused, and only a model that has seen a
        # private file can have quoted it.
        return self._parts.open(number, with_signed=self._session.root.saw_private_files)

    def _search(self, number: int) -> Withheld:
        in_texts = enumerate(map(self._in_text, self._part(number).texts))
        attached = enumerate(map(self._file_of, self._texts.attachments(number)))
        found = Withheld(
            tuple((at, stretches) for at, stretches in in_texts if stretches),
            tuple((at, name) for at, name in attached if name),
        )
        return found if any(found) else _NOTHING

    def _in_text(self, text: Text) -> list[Stretch]:
        output = self._parts.output_of(text)
        if name := self._wholly_of(text, output):
            return [(0, len(output.text), name)]
        labelled = (
            (each.start, each.end, each.file)
            for each in output.shown_under(self._name_of)
            if each.start < each.end and (each.is_sure or text.speaker is Speaker.RESULT)
        )
        return _joined(output.text, sorted([*self._private.passages(output.text), *labelled]))

    def _wholly_of(self, text: Text, output: Output) -> str | None:
        """What a call wrote into a private file, or the result of one that printed such a file."""
        if not (action := self._parts.action_behind(text)):
            return self._name_of(output.file) if text.value else None
        if not text.value or self._parts.conventions.result(text.value) is not Result.GIVEN:
            return None
        printed, searched = (
            list(calls.reached(self._private, self._session.folder, action, [touch]))
            for touch in (Touch.PRINTS, Touch.SEARCHES)
        )
        # A search of several files names each, and the other files' lines may stay.
        found = printed or (searched if len(action.effects.printed) == 1 else [])
        return " and ".join(dict.fromkeys(each.name for each in found))

    def _file_of(self, attachment: Attachment) -> str | None:
        return self._private.file_with(attachment.content) or self._name_of(attachment.name)

    def _replace(self, number: int, found: Withheld) -> None:
        part = self._part(number)
        part.rewrite({at: _marked(part.texts[at].value, each) for at, each in found.texts})
        attachments = list(self._texts.attachments(number)) if found.attachments else []
        for at, name in found.attachments:
            attachments[at].replace(marker(name))
        self._texts.note_change(number)
        if report := self._parts.reports.get(number):
            report.withheld += found.files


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
    return Output(text).replaced((start, end, marker(name)) for start, end, name in stretches)
