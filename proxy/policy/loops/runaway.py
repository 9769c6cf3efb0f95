"""A reply that has become one passage, over and over."""

import re

from proxy.conversation import Channel

WINDOW = 8192
_LONGEST_PASSAGE = WINDOW // 2
_CHECK_EVERY = 512
_TIMES = 20
# How many characters of it are too many. Files repeat themselves more than talk does.
_TOO_LONG = {Channel.TEXT: WINDOW, Channel.REASONING: WINDOW, Channel.ARGUMENTS: 4 * WINDOW}
_TOO_LONG_FOR_DATA = 32 * WINDOW
_WORD = re.compile(r"[^\W\d_]{2,}")


class RunawayText:
    def __init__(self, channel: Channel, typed: str) -> None:
        self._channel = channel
        self._typed = typed
        self._tail = ""
        self._unchecked = 0
        self._repeating_for = 0  # characters

    def repeats(self, text: str) -> bool:
        """Add text, and say whether it has run away."""
        return any(self._add(text[at : at + WINDOW]) for at in range(0, len(text), WINDOW))

    def _add(self, text: str) -> bool:
        self._tail += text
        self._unchecked += len(text)
        if self._unchecked < _CHECK_EVERY or len(self._tail) < WINDOW:
            return False
        tail = self._tail = self._tail[-WINDOW:]
        added, self._unchecked = self._unchecked, 0
        period = tail.find(tail[:-_LONGEST_PASSAGE], 1)
        if period < 0 or tail[period:] != tail[:-period]:
            self._repeating_for = 0
            return False
        self._repeating_for = self._repeating_for + added if self._repeating_for else WINDOW
        if self._repeating_for < max(_TIMES * period, _TOO_LONG[self._channel]):
            return False
        passage = tail[: 2 * period + 2]
        return self._repeating_for >= _TOO_LONG_FOR_DATA or not self._is_data(passage)

    def _is_data(self, passage: str) -> bool:
        """Rows, numbers, or the user's own words: what a user may well have asked for."""
        if self._channel is Channel.REASONING:
            return False
        passage = passage.replace("\\n", "\n")  # in arguments it is still JSON
        if sum(map(str.isalpha, passage)) < len(passage) / 2:
            return True
        is_a_row = " " not in passage and bool(re.search(r"[,;|\t]", passage))
        whole_words = _WORD.findall(passage.lower())[1:-1]
        typed = self._typed.lower()
        return is_a_row or (bool(whole_words) and all(word in typed for word in whole_words))
