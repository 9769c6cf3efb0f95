"""Finds a private table's rows when a program has picked their fields, or put them in a new order.

One field may be chance, or a name that the user typed. Two near each other are a row.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from proxy.policy.private.letters import Keys, Letters, Places

_TABLE = re.compile(r"\.([ctp]sv|jsonl?|ndjson|sql|ya?ml|xml|dat)\Z", re.IGNORECASE)
_SEPARATORS = np.zeros(2**16, bool)
_SEPARATORS[list(b",;|\t\n\"'<>:")] = True
_SHORTEST, _LONGEST, _MOST_WORDS = 10, 80, 6
_NEAR = 200  # characters
_OF_A_FIELD = np.uint64(0x5851F42D4C957F2D)  # so that no other kind of key is taken for one


def is_a_table(path: str) -> bool:
    return bool(_TABLE.search(path))


def _keys(letters: Letters, starts: Places, ends: Places) -> tuple[Places, Places, Keys]:
    fits = (ends - starts >= _SHORTEST) & (ends - starts <= _LONGEST)
    return starts[fits], ends[fits], letters.keys(starts[fits], ends[fits]) * _OF_A_FIELD


def keys_between_separators(letters: Letters) -> Keys:
    separators = letters.at.searchsorted(_SEPARATORS[letters.codes].nonzero()[0])
    bounds = np.append(separators, len(letters.at))
    return _keys(letters, bounds[:-1], bounds[1:])[2]


def keys_in_a_table(letters: Letters) -> Keys:
    """What comes again and again is a field's name or a category, and tells of no row."""
    keys, times = np.unique(keys_between_separators(letters), return_counts=True)
    return keys[times <= 2]


def candidates(letters: Letters) -> tuple[Places, Places, Keys]:
    """The start, the end and the key of each few words in a row."""
    bounds = np.append(letters.words, len(letters.at))
    sizes = range(1, _MOST_WORDS + 1)
    starts, ends = [bounds[:-size] for size in sizes], [bounds[size:] for size in sizes]
    return _keys(letters, np.concatenate(starts), np.concatenate(ends))


def rows(starts: Places, ends: Places, keys: Keys, files: Places) -> Iterator[NDArray[np.intp]]:
    """Which of these hits belong together. They are in order, and by their place in the text."""
    for file in np.unique(files):
        own = (files == file).nonzero()[0]
        apart = starts[own[1:]] - ends[own[:-1]] > _NEAR
        for group in np.split(own, apart.nonzero()[0] + 1):
            if starts[group[-1]] >= ends[group].min() and len(np.unique(keys[group])) > 1:
                yield group
