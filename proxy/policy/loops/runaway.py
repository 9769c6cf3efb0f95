"""Text that has become one passage, over and over."""

_WINDOW = 8192
_LONGEST_PASSAGE = _WINDOW // 20
_CHECK_EVERY = 512


class RunawayText:
    def __init__(self) -> None:
        self._tail = ""
        self._unchecked = 0

    def repeats(self, text: str) -> bool:
        """Add text, and say whether the last 8 KB is one passage 20 times or more."""
        self._tail += text
        self._unchecked += len(text)
        if self._unchecked < _CHECK_EVERY or len(self._tail) < _WINDOW:
            return False
        tail = self._tail = self._tail[-_WINDOW:]
        self._unchecked = 0
        period = tail.find(tail[:-_LONGEST_PASSAGE], 1)
        return period > 0 and tail[period:] == tail[:-period]
