"""Blocks calls that would open a private file, and puts a marker in the place of its text.

What was decided for a part holds while the lists do, whatever becomes of the files. So a history
goes out as it did before, and costs next to nothing the second time.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from cachetools import FIFOCache

from proxy import word_set
from proxy.commands import paths
from proxy.commands.effects import Touch
from proxy.commands.output import Output, undecorated
from proxy.commands.paths import has_known_type
from proxy.conversation import Result, Speaker, Text, strings_in
from proxy.parts import Part, Parts
from proxy.private_files import PrivateFileView, PrivatePath, marker
from proxy.reasons import Action, Intervention, Reason, Refusal, marked_reason
from proxy.sessions import MAX_PARTS, GuardContext, Session
from proxy.tool_calls import READING, CallUnderReview, ToolAction, ToolRole

_LIKE_A_MARKER = re.compile(r"\[\s*zdrgate[ :_-]+withh[eo]ld", re.IGNORECASE)
_WRITES_NOTHING = (*READING, ToolRole.DELEGATE, ToolRole.NOTE)
_SENDS = (Touch.UPLOADS, Touch.SENDS_A_VALUE)
_OPENS = (*_SENDS, Touch.PRINTS, Touch.SEARCHES, Touch.WRITES, Touch.NAMES)
_LISTING = (ToolRole.LIST, ToolRole.SEARCH)
_SHOW_NO_TEXT = word_set("ls find stat du wc file cp mv rm mkdir touch test cd echo git sha256sum")
_HAS_A_WORD = re.compile(r"[^\W_]")
_LONGEST_GAP = 1024

Stretch = tuple[int, int, str]  # of a text, with the name of the private file that it is from


class Withheld(NamedTuple):
    """What is taken out of one part of a request, by position."""

    texts: dict[int, list[Stretch]]
    attachments: dict[int, str]

    @property
    def files(self) -> list[str]:
        """One for each passage."""
        in_texts = [name for stretches in self.texts.values() for _, _, name in stretches]
        return [*in_texts, *self.attachments.values()]


@dataclass
class WithholdingState:
    """Of a session and its subagents."""

    decided: FIFOCache[int, Withheld] = field(default_factory=lambda: FIFOCache(MAX_PARTS))
    passages: Counter[str] = field(default_factory=Counter)  # by file
    saw_private_files: bool = False  # it has used a route that gets their real text


def _does_harm(use: ToolAction, touch: Touch, found: PrivatePath) -> bool:
    if not use.commands:
        return not (found.is_folder and use.role is ToolRole.READ)  # which only lists it
    if touch is Touch.WRITES:
        return found.is_file and not found.is_generated  # a program may make a new private file
    # Most words of an upload name no file at all.
    return found.is_file or found.is_folder or touch in (Touch.PRINTS, Touch.SEARCHES)


def check_for_markers(session: Session, pending: CallUnderReview, *, has_lists: bool) -> None:
    """An edit is fuzzy, so a marker in the text that it looks for is as bad as one in the new."""
    use, texts = pending.use, strings_in(Speaker.CALL, [pending.call.arguments], 0)
    if use.role in _WRITES_NOTHING or not (has_lists or WithholdingState in session.root.states):
        return
    has_one = any(_LIKE_A_MARKER.search(text.value) for text in texts)
    if has_one and not (use.role is ToolRole.SHELL and use.effects.only_reads):
        raise Refusal(Reason.WITHHELD_MARKER)


class PrivateGuard:
    def __init__(self, private: PrivateFileView, context: GuardContext) -> None:
        self._private, self._session, self._notes = private, context.session, context.notes
        self._state = context.session.root.states.of(WithholdingState)
        self._route_withholds = context.route_withholds

    def judge(self, use: ToolAction) -> Refusal | None:
        """The user's own model may read and change such a file, and still not send it elsewhere."""
        name = next(self._reached(use, _OPENS if self._route_withholds else _SENDS), None)
        return Refusal(Reason.PRIVATE_FILE, file=name) if name else None

    def note_written(self, pending: CallUnderReview) -> None:
        """By a model that has seen no private text."""
        if self._route_withholds and not self._state.saw_private_files:
            texts = strings_in(Speaker.CALL, [pending.call.arguments], 0)
            self._private.note_public("\n".join(text.value for text in texts))

    def _reached(self, use: ToolAction, touches: Collection[Touch]) -> Iterator[str]:
        private, folder = self._private, self._session.folder
        for touch, spellings in (each for each in use.effects.files if each.touch in touches):
            for path in filter(None, spellings):
                found = private.at(path, folder)
                if paths.is_pattern(path) and not (found and found.is_file):
                    # A search that has other files too names each, and the private ones' lines go.
                    found = private.matching(path, folder, alone=touch is Touch.SEARCHES) or found
                goes_whole = touch is Touch.UPLOADS and "exclude" not in "".join(use.commands)
                if goes_whole and not (found or paths.is_pattern(path)):  # it may be a folder
                    found = private.matching(f"{path}/*", folder, alone=False)
                is_meant = found and (found.is_file or path == spellings[0])  # or a `cd` failed
                if found and is_meant and _does_harm(use, touch, found):
                    yield found.name

    def withhold(self, parts: Parts) -> None:
        self._state.saw_private_files |= not self._route_withholds
        try:
            for number in range(len(parts.prompt.texts.digests)) if self._route_withholds else ():
                self._withhold_from(parts, number)
        except (Refusal, RecursionError, MemoryError):
            raise
        except Exception as error:
            problem = f"The search for their text raised {type(error).__name__}"
            raise Refusal(Reason.PRIVATE_UNKNOWN, problem=problem) from None

    def _withhold_from(self, parts: Parts, number: int) -> None:
        state, texts = self._state, parts.prompt.texts
        # To change signed reasoning gets a request refused, and only a model that has seen a
        # private file can have quoted it.

        def opened() -> Part:
            return Part(parts.prompt.texts.of_part(number), with_signed=state.saw_private_files)

        key = texts.digests[number] ^ self._private.version
        if (found := state.decided.get(key)) is None:
            in_texts = enumerate(self._in_text(parts, text) for text in opened().texts)
            copy_of, each = self._private.file_with, texts.attachments(number)
            attached = enumerate(copy_of(one.content) or self._name_of([one.name]) for one in each)
            found = Withheld({n: s for n, s in in_texts if s}, {n: f for n, f in attached if f})
            state.decided[key] = found
            state.passages.update(found.files)
            self._notes += [Intervention(Reason.PRIVATE_TEXT, Action.WITHHOLD)] * len(found.files)
        if not any(found):
            return
        part, attachments = opened(), list(texts.attachments(number))
        marks = {at: [(a, b, marker(name)) for a, b, name in s] for at, s in found.texts.items()}
        taken = [
            (part.texts[at].value[a:b], name) for at, s in found.texts.items() for a, b, name in s
        ]
        taken += ((str(at), name) for at, name in found.attachments.items())
        part.rewrite({at: Output(part.texts[at].value).replaced(marks[at]) for at in marks})
        for at, name in found.attachments.items():
            attachments[at].replace(marker(name))
        texts.note_change(number)
        if report := parts.reports.get(number):
            for text, names in taken:
                for name in re.split(r"(?<=\w) and (?=\S+\.\w)", names):
                    report.withheld[sha256(ascii((name, text)).encode()).digest()] = name

    def _in_text(self, parts: Parts, text: Text) -> list[Stretch]:
        _, output, action = parts.shown(text)
        name = None if action else self._name_of([output.file])  # what a call wrote into one
        if action and not marked_reason(text.value[:300]):
            is_given = parts.conventions.result(text.value) is Result.GIVEN
            name = (is_given and self._printed_by(action)) or self._unread_in(action)
        if name and text.value:
            return [(0, len(output.text), name)]
        # A build or a test quotes dependencies and its own output, as in a traceback.
        is_a_program = bool(action and action.commands and not action.effects.only_reads)
        labelled = (
            (each.start, each.end, each.file)
            for each in output.shown_under(partial(self._name_of, unless_generated=is_a_program))
            if each.start < each.end and (each.is_sure or text.speaker is Speaker.RESULT)
        )
        return _joined(output.text, sorted([*self._private.passages(output.text), *labelled]))

    def _unread_in(self, action: ToolAction) -> str | None:
        """A program may print such a file, and nothing else would tell."""
        effects, folder = action.effects, self._session.folder
        programs = {each.name for each in effects.script.commands}
        # What runs in a closed project may show its history, or anything else of it.
        may_show_text = programs - (_SHOW_NO_TEXT - {"git"})
        for place in (*effects.folders, *effects.words) if may_show_text else ():
            if (found := self._private.at(place, folder)) and found.is_closed:
                return found.name
        has_a_glob = any(map(paths.is_pattern, effects.folders))
        finds_them = has_a_glob or programs & {"find", "xargs", "fd"}
        if finds_them and re.search(r"\bgit ", "\n".join(action.commands)):
            places = (*effects.folders, *effects.words)
            closed = (self._private.closed_among(place, folder) for place in places)
            if name := next(filter(None, closed), None):
                return name
        if programs <= _SHOW_NO_TEXT and action.commands:
            return None
        text = "\n".join([*action.commands, *action.scripts, *filter(None, action.paths)])
        given = [*effects.words, *effects.paths(*Touch)]
        return None if action.role in _LISTING else self._private.unread_among(given, text, folder)

    def _printed_by(self, action: ToolAction) -> str:
        """A search of several files names each, and the other files' lines may stay."""
        searches_one = [Touch.SEARCHES] * (len(action.effects.printed) == 1)
        return " and ".join(dict.fromkeys(self._reached(action, [Touch.PRINTS, *searches_one])))

    def _name_of(self, spellings: list[str], *, unless_generated: bool = False) -> str | None:
        for path in filter(None, spellings):
            found = self._private.at(path, self._session.folder)
            # Under a list such as `*`, any word before a colon would be a private path.
            if found and (found.is_file or (path == spellings[0] and has_known_type(path))):
                return None if found.is_generated and unless_generated else found.name
        return None


def _joined(text: str, stretches: list[Stretch]) -> list[Stretch]:
    """Those that overlap, and those of one file with no more than line numbers between them."""
    joined: list[Stretch] = []
    for start, end, name in stretches:
        last_start, last_end, last_name = joined[-1] if joined else (0, 0, "")
        is_near = name == last_name and start - last_end < _LONGEST_GAP
        gap = text[last_end:start].replace("\\n", "\n") if is_near else ""
        if start < last_end or (is_near and not _HAS_A_WORD.search(undecorated(gap))):
            joined[-1] = last_start, max(end, last_end), last_name
        else:
            joined.append((start, end, name))
    return joined
