"""Blocks a call that would open a private file, or write a marker over real text."""

import re
from collections.abc import Collection, Iterator

from proxy.commands import paths
from proxy.commands.effects import Touch
from proxy.conversation import READING, Speaker, ToolAction, ToolRole, strings_in
from proxy.policy.pending import CallUnderReview
from proxy.policy.private.known import PrivateFileView, PrivatePath
from proxy.reasons import Reason, Refusal

_LIKE_A_MARKER = re.compile(r"\[\s*zdrgate[ :_-]+withh[eo]ld", re.IGNORECASE)
_WRITES_NOTHING = (*READING, ToolRole.DELEGATE, ToolRole.NOTE)


def reached(
    private: PrivateFileView, folder: str, use: ToolAction, touches: Collection[Touch]
) -> Iterator[PrivatePath]:
    """The private files and folders that a call touches in one of those ways."""
    for file in (each for each in use.effects.files if each.touch in touches):
        for path in filter(None, file.paths):
            found = private.at(path, folder)
            if paths.is_pattern(path) and not (found and found.is_file):
                # A search that has other files too names each, and the private ones' lines go.
                found = private.matching(path, folder, alone=file.touch is Touch.SEARCHES) or found
            if found and _does_harm(use, file.touch, found):
                yield found


def _does_harm(use: ToolAction, touch: Touch, found: PrivatePath) -> bool:
    if not use.commands:
        return not (found.is_folder and use.role is ToolRole.READ)  # which only lists it
    if touch is Touch.WRITES:
        return found.is_file  # a program may make a new private file
    # Most words of an upload name no file at all.
    return found.is_file or found.is_folder or touch in (Touch.PRINTS, Touch.SEARCHES)


def check_for_markers(pending: CallUnderReview) -> None:
    """An edit is fuzzy, so a marker in the text that it looks for is as bad as one in the new."""
    use = pending.use
    texts = strings_in(Speaker.CALL, [pending.call.arguments], 0)
    if use.role in _WRITES_NOTHING or not any(_LIKE_A_MARKER.search(t.value) for t in texts):
        return
    if not (use.role is ToolRole.SHELL and use.effects.only_reads):
        raise Refusal(Reason.WITHHELD_MARKER)
