"""A command that is written as a list, on one line or an item to a line, read as one line."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice, takewhile

from proxy.commands.output import Line
from proxy.policy.secrets.assignments import LineReader
from proxy.policy.secrets.spans import Span

CUE = r"""(?:["']|- +)(?:-[paPw]|--[\w-]*(?:pass|secret|token|key))"""
_MOST_ITEMS = 12
_ITEM = r"""(?:"([^"\s]{1,400})"|'([^'\s]{1,400})')"""
_LIST = re.compile(rf"{_ITEM}(?:, ?{_ITEM})+")
_ALONE = re.compile(rf"""\s*(?:(?:- +)?{_ITEM},?|- +([^\s"']\S{{0,400}}))\s*""")

Item = tuple[int, str]  # where it starts in the whole text


def find(reader: LineReader, in_a_command: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    for items in _lists(reader):
        starts = list(accumulate((len(text) + 1 for _, text in items), initial=0))
        for span in in_a_command(" ".join(text for _, text in items)):
            for start, (place, text) in zip(starts, items, strict=False):
                if start <= span.start < span.end <= start + len(text):
                    shift = place - start
                    yield span._replace(start=span.start + shift, end=span.end + shift)


def _lists(reader: LineReader) -> Iterator[list[Item]]:
    line, output = reader.line, reader.output
    for found in _LIST.finditer(line.text):
        items = re.compile(_ITEM).finditer(line.text, *found.span())
        yield [_item(line, each) for each in items]
    if _ALONE.fullmatch(line.text):
        yield [
            *reversed(_items_in(output.above(line))),
            *_items_in([line, *islice(output.below(line), 1)]),
        ]


def _items_in(lines: Iterable[Line]) -> list[Item]:
    matches = ((line, _ALONE.fullmatch(line.text)) for line in islice(lines, _MOST_ITEMS))
    return [_item(line, m) for line, m in takewhile(lambda each: each[1], matches) if m]


def _item(line: Line, match: re.Match[str]) -> Item:
    group = match.lastindex or 0
    return line.start + match.start(group), match[group]
