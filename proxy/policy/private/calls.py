"""Blocks a call that would open a private file, or write a marker over real text."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from urllib.parse import unquote

from proxy.conversation import READING, Speaker, ToolAction, ToolRole, strings_in
from proxy.policy import paths
from proxy.policy.pending import CallUnderReview
from proxy.policy.private.commands import Touch, touched
from proxy.policy.private.known import PrivateFileView, PrivatePath
from proxy.policy.profiles.reading import only_reads
from proxy.reasons import Reason, Refusal

_LIKE_A_MARKER = re.compile(r"\[\s*zdrgate[ :_-]+withh[eo]ld", re.IGNORECASE)
_WRITES_NOTHING = (*READING, ToolRole.DELEGATE, ToolRole.NOTE)
_BY_ROLE = {
    ToolRole.READ: Touch.PRINTS,
    ToolRole.SEARCH: Touch.PRINTS,
    ToolRole.EDIT: Touch.OVERWRITES,
    ToolRole.WRITE: Touch.OVERWRITES,
}
# For a tool of which only the name is known.
_BY_NAME = {
    Touch.UPLOADS: re.compile(r"upload|attach|send|share|publish"),
    Touch.OVERWRITES: re.compile(r"write|edit|replace|insert|append|save"),
    Touch.PRINTS: re.compile(r"(?<![a-z])(read|view|open|cat|head|tail)|get_?file(_?content|$)"),
}
_FILE_URL = re.compile(r"file://(?:localhost)?(?:/(?=[A-Za-z]:))?", re.IGNORECASE)


def judge(
    private: PrivateFileView, folder: str, blocked: Collection[Touch], use: ToolAction
) -> Refusal | None:
    for touch, found in _touches(private, use, folder):
        if touch in blocked:
            return Refusal(Reason.PRIVATE_FILE, file=found.name)
    return None


def shown_by(private: PrivateFileView, use: ToolAction, folder: str) -> list[str]:
    with suppress(Refusal):  # a command past the limits
        return [f.name for touch, f in _touches(private, use, folder) if touch is Touch.PRINTS]
    return []


def check_for_markers(pending: CallUnderReview) -> None:
    """An edit is fuzzy, so a marker in the text that it looks for is as bad as one in the new."""
    use = pending.use
    texts = strings_in(Speaker.CALL, [pending.call.arguments], 0)
    if use.role in _WRITES_NOTHING or not any(_LIKE_A_MARKER.search(t.value) for t in texts):
        return
    if not (use.role is ToolRole.SHELL and all(map(only_reads, use.commands))):
        raise Refusal(Reason.WITHHELD_MARKER)


def _touches(
    private: PrivateFileView, use: ToolAction, folder: str
) -> Iterator[tuple[Touch, PrivatePath]]:
    def at(path: str) -> PrivatePath | None:
        path = unquote(_FILE_URL.sub("", path)) if _FILE_URL.match(path) else path
        return private.at(paths.joined(use.folder, path), folder)

    by_name = (touch for touch, words in _BY_NAME.items() if words.search(use.tool))
    if touch := _BY_ROLE.get(use.role) or next(by_name, None):
        for found in filter(None, map(at, filter(None, (*use.paths, *use.likely_paths)))):
            if not (found.is_folder and use.role is ToolRole.READ):  # which only lists it
                yield touch, found
    yield from ((Touch.PRINTS, found) for found in map(at, use.files) if found)
    yield from ((Touch.UPLOADS, found) for found in map(at, use.uploads) if found)
    for touch, path in (each for command in use.commands for each in touched(command)):
        if (named := at(path)) and _does_harm(touch, named, path):
            yield touch, named


def _does_harm(touch: Touch, found: PrivatePath, path: str) -> bool:
    """A program may make a new private file. And most words of an upload name no file at all."""
    if touch is Touch.OVERWRITES:
        return found.is_file
    return touch is Touch.PRINTS or found.is_file or found.is_folder or "*" in path
