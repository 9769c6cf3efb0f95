"""Finds a private file's text by its letters, wherever it stands and however it is laid out.

The stretches that a private file has too are joined where they overlap, into runs. A run counts
only by what no other file of the project has, and only if that is too much to be chance.

A passage is a whole line, most of a long one, about ten words in a row across any lines, or a few
values near each other.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from proxy.commands.output import REST_OF_AN_ESCAPE, undecorated, unescaped
from proxy.private_files.index import Index
from proxy.private_files.letters import WINDOW, Keys, Letters, Places, any_of, candidates, pieces
from proxy.text_search import end_of_line

_SHORTEST_TEXT, WORDS_OF_A_LINE, LENGTH_OF_A_LINE = 6, 5, 32
_LONG = 48  # about ten words; a shorter run must be a whole line, or most of one
_MOST_OF_A_LINE = 2 / 3
_FEW, _NEAR, _BETWEEN_FIELDS = 3, 200, 16  # values, and the letters between them
_DIGITS = any_of(b"0123456789")
_WORDS_PAST_A_RUN = 12  # within which the private line that it is from has ended
_SURELY_A_NUMBER = re.compile(r"^ {0,8}(?:Line )?\d{1,7}:(?: |$)|^@@ [-+,\d ]+@@", re.MULTILINE)
# As a program prints a row: `{'id': 1, 'name': 'Ann'}` or `Row(id=1, name='Ann')`.
_HAS_FIELDS = re.compile(r""",\s*+(?:\\? ?["'][\w .-]{1,40}+\\?["']:|\w{1,40}+=['"\d])""")
_FIELD_NAME = re.compile(r"""["'][\w .-]{1,40}+\\?["']:|\b\w{1,40}+=(?=['"\d])""")


class Passage(NamedTuple):
    start: int
    end: int
    file: int
    keys: Keys  # by which it was known


def find(text: str, index: Index) -> Iterator[Passage]:
    """They may overlap."""
    if not index.tables or len(text) < _SHORTEST_TEXT:
        return
    plain = unescaped(text)
    for start, end in pieces(plain):
        readings = [_Reading(text, index) for text in _readings(plain[start:end])]
        values: _Values | _Reading = _Values(readings[0].letters, index)
        if hitting := [each for each in (*readings, values) if each.has_hits]:
            is_shared = np.logical_or.reduce([each.shared_lines() for each in readings])
            for found in (found for each in hitting for found in each.passages(is_shared)):
                yield found._replace(start=start + found.start, end=start + found.end)


def _readings(text: str) -> list[str]:
    """What looks like a line number may be a row's first field, so each way is tried."""
    bare = undecorated(text)
    as_a_row = _FIELD_NAME.sub(_blank, bare) if _HAS_FIELDS.search(bare) else bare
    return list(dict.fromkeys([_SURELY_A_NUMBER.sub(_blank, text), bare, as_a_row]))


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


class _Values:
    """A few that stand only in one private file are no chance, if they stand close together."""

    def __init__(self, letters: Letters, index: Index) -> None:
        starts, ends, keys = candidates(letters)
        files = index.files_of(keys)
        hits = (files >= 0).nonzero()[0]
        hits = hits[~index.shared.has(keys[hits])]
        hits = hits[np.lexsort((-ends[hits], starts[hits]))]
        self._letters, self._hits = letters, (starts[hits], ends[hits], keys[hits], files[hits])
        self.has_hits = len(hits) > 1

    def passages(self, is_shared: NDArray[np.bool_]) -> Iterator[Passage]:
        letters, (starts, ends, keys, files) = self._letters, self._hits
        lines = letters.line_of(starts)
        is_own = (lines == letters.line_of(ends - 1)) & ~is_shared[lines]
        reach = np.maximum.accumulate(np.where(is_own, ends, 0))
        outermost = (is_own & (ends > np.append(0, reach[:-1]))).nonzero()[0]
        starts, ends, keys, files, lines = (each[outermost] for each in (*self._hits, lines))
        weights = self._weights(starts, ends, lines)
        for file in np.unique(files[weights > 0]):
            own = (files == file) & (weights > 0)
            weights[own] *= self._are_enough(starts[own], keys[own], weights[own])
        if not weights.any():
            return
        told = np.isin(lines, lines[weights > 0]).nonzero()[0]
        gaps = starts[told[1:]] - ends[told[:-1]]
        is_apart = (gaps > _BETWEEN_FIELDS) | (np.diff(lines[told]) > 0)
        for row in np.split(told, is_apart.nonzero()[0] + 1):
            start, end = letters.at[starts[row[0]]], letters.at[ends[row[-1]] - 1] + 1
            yield Passage(int(start), int(end), files[row[weights[row].argmax()]], keys[row])

    def _weights(self, starts: Places, ends: Places, lines: Places) -> NDArray[np.float64]:
        """A plain word or a small number counts only where such hits fill their line."""
        letters, lengths = self._letters, ends - starts
        digits = letters.counts(_DIGITS, starts, ends)
        is_a_number = 2 * digits == lengths
        covered = np.bincount(lines, lengths, len(letters.line_bounds) - 1)
        fills = covered[lines] >= _MOST_OF_A_LINE * np.diff(letters.line_bounds)[lines]
        stands_out = np.where(is_a_number, digits > 6, letters.stands_out(starts, ends))
        is_telling = (stands_out | fills) & (lengths >= np.where(is_a_number, 6, 3))
        is_long = np.where(is_a_number, digits > 6, lengths >= 8)
        return np.where(is_telling, np.where(is_long, 1.5, 1), 0.0)

    def _are_enough(self, starts: Places, keys: Keys, weights: NDArray[np.float64]) -> bool:
        is_dense = 100 * len(np.unique(keys)) >= len(self._letters.words)
        apart = () if is_dense else (np.diff(starts) > _NEAR).nonzero()[0] + 1
        groups = (each for each in np.split(np.arange(len(starts)), apart) if len(each) > 1)
        distinct = (group[np.unique(keys[group], return_index=True)[1]] for group in groups)
        return any(weights[each].sum() >= _FEW for each in distinct)


class _Reading:
    def __init__(self, text: str, index: Index) -> None:
        letters = Letters(text, index.hash)
        self.letters, self._index, self._bounds = letters, index, letters.line_bounds
        lines = np.flatnonzero(letters.is_telling_line)
        keys = np.concatenate((letters.window_keys, letters.line_keys[lines]))
        starts = np.concatenate((letters.windows, self._bounds[lines]))
        ends = np.concatenate((letters.windows + WINDOW, self._bounds[lines + 1]))
        files = index.files_of(keys)
        hits = np.flatnonzero(files >= 0)
        hits = hits[np.argsort(starts[hits], kind="stable")]
        self._starts, self._ends = starts[hits], ends[hits]
        self._keys, self._files = keys[hits], files[hits]
        self._is_whole_line = hits >= len(letters.windows)
        self._is_own_key = ~index.shared.has(self._keys) if len(hits) else self._is_whole_line
        self.has_hits = bool(self._is_own_key.any())

    def shared_lines(self) -> NDArray[np.bool_]:
        """Whether another file has each. Its windows must agree, since the filter can err."""
        letters, shared = self.letters, self._index.shared
        is_shared = shared.has(letters.line_keys)
        own = letters.windows[~shared.has(letters.window_keys)]
        lines = letters.line_of(own)
        is_shared[lines[own + WINDOW <= self._bounds[lines + 1]]] = False
        return is_shared

    def passages(self, is_shared: NDArray[np.bool_]) -> Iterator[Passage]:
        self._is_own_line = ~is_shared & (np.diff(self._bounds) > 0)
        if not self.has_hits or not len(telling := self._telling_hits()):
            return
        reach = np.maximum.accumulate(self._ends)
        run_starts = np.flatnonzero(self._starts >= np.concatenate(([0], reach[:-1])))
        run_ends = np.append(run_starts[1:], len(reach))
        runs, firsts = np.unique(np.searchsorted(run_starts, telling, "right"), return_index=True)
        for run, hits in zip(runs - 1, np.split(telling, firsts[1:]), strict=True):
            first, last = run_starts[run], run_ends[run]
            if span := self._judged(hits, int(self._starts[first]), int(reach[last - 1])):
                file = int(np.bincount(self._files[hits]).argmax())
                yield Passage(*self._in_the_text(*span), file, self._keys[first:last])

    def _telling_hits(self) -> Places:
        own_lines_before = np.concatenate(([0], np.cumsum(self._is_own_line)))
        first, last = self.letters.line_of(self._starts), self.letters.line_of(self._ends - 1)
        touches_an_own_line = own_lines_before[last + 1] > own_lines_before[first]
        return np.flatnonzero(touches_an_own_line & self._is_own_key)

    def _judged(self, hits: Places, start: int, end: int) -> tuple[int, int] | None:
        """What to withhold of a run. `hits` are the telling ones in it."""
        first, last = self.letters.line_of(np.array([start, end - 1]))
        first, last = first + np.flatnonzero(self._is_own_line[first : last + 1])[[0, -1]]
        line_start, line_end = int(self._bounds[first]), int(self._bounds[last + 1])
        start, end = max(start, line_start), min(end, line_end)
        telling = min(end, self._ends[hits].max()) - max(start, self._starts[hits[0]])

        fills_its_lines = end - start >= _MOST_OF_A_LINE * (line_end - line_start)
        if fills_its_lines and line_end - end < WINDOW / 2:  # too little to have a window
            end = line_end
        if whole_line := self._private_line_from(start, end, line_end):
            return start, whole_line
        is_enough = telling >= _LONG or (fills_its_lines and telling >= LENGTH_OF_A_LINE)
        is_enough = is_enough and self._words_in(start, end) >= WORDS_OF_A_LINE
        is_sure = is_enough or self._is_whole_line[hits].any()
        return (start, end) if is_sure else None

    def _private_line_from(self, start: int, end: int, line_end: int) -> int | None:
        """The end of one that stands inside a longer line, as after a log's time stamp."""
        words = self.letters.words
        following = words[np.searchsorted(words, end) :][:_WORDS_PAST_A_RUN]
        ends = np.append(following[following < line_end], line_end)
        keys = self.letters.keys(np.full(len(ends), start), ends)
        found = ends[(self._index.files_of(keys) >= 0) & ~self._index.shared.has(keys)]
        is_a_phrase = len(found) and self._words_in(start, found[-1]) >= WORDS_OF_A_LINE
        return int(found[-1]) if is_a_phrase else None

    def _words_in(self, start: int, end: int) -> int:
        return int(np.diff(np.searchsorted(self.letters.words, [start, end]))[0])

    def _in_the_text(self, start: int, end: int) -> tuple[int, int]:
        """To the end of its last word, and with the signs between it and its lines' ends."""
        letters, text = self.letters, self.letters.text
        next_word = letters.words[np.searchsorted(letters.words, end) :][:1]
        end = int(next_word[0]) if len(next_word) else len(letters.at)
        left, right = int(letters.at[start]), int(letters.at[end - 1]) + 1
        right += text.count(REST_OF_AN_ESCAPE, right, right + len("u0000"))
        first, last = letters.line_of(np.array([start, end - 1]))
        if start == self._bounds[first]:
            left -= len(text[text.rfind("\n", 0, left) + 1 : left].lstrip())
        if end == self._bounds[last + 1]:
            right += len(text[right : end_of_line(text, right)].rstrip())
        return left, right
