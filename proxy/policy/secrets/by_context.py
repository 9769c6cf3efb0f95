"""Runs each rule that reads a secret's surroundings, on the lines that have its cue."""

import re
from collections.abc import Callable, Iterator

from proxy.commands.file_types import Syntax, syntax_of
from proxy.commands.output import LONGEST_LINE, Output, StringsOfALine
from proxy.policy.secrets import argument_lists, assignments, credential_files, structure
from proxy.policy.secrets.assignments import LineReader
from proxy.policy.secrets.idioms import IDIOMS
from proxy.policy.secrets.spans import Span
from proxy.policy.sieve import MultiPatternSearch, as_ascii

_AN_ESCAPE = re.compile(r'\\["n]')
_DEEPEST_STRING = 3  # within strings
# `key`, `token` and the like are everywhere in code, so their cue asks for more than the word.
_NAME_CUE = (
    r"passw|passph|passcode|secret|credential|pwd|pepper|salt|masterauth"
    r"|--[\w-]*(?:pass|pw|key|token) "
    r"|(?:pass|pw|_pat)[\d_]*(?:prod\w*|dev|test)?[\]\\\"' ]*(?:[:=,>]| \S+$)|_pass\W*$"
    r"|(?:key|token|auth)[\w.-]*[\]\\\"')]* *(?:[:=,>(|?{]|or |value).*(?:[\"'\d<]|[\w+/-]{16})"
    r"|(?:[_.-]key|(?-i:[a-z]Key)|token|apikey)s?[\]\\\"']* *(?:[:=<{]|,?\r?$| \S+$)"
    r"|(?:key|token) [\w+/-]{16}"
)


def _by_names(reader: LineReader) -> Iterator[Span]:
    taken_up_to = 0
    for mention in assignments.mentions(reader.text):
        if reader.line.start + mention.end <= taken_up_to:
            continue
        for span in assignments.assigned(reader, mention):
            taken_up_to = span.end
            yield span
        yield from structure.beside_or_below(reader, mention)


def _in_a_list(reader: LineReader) -> Iterator[Span]:
    return argument_lists.find(reader, lambda command: find(Output(command, "command.sh")))


_RULES: list[tuple[str, Callable[[LineReader], Iterator[Span]]]] = [
    *((idiom.cue, idiom.find) for idiom in IDIOMS),
    (_NAME_CUE, _by_names),
    (r"""kind"?: ["']?Secret["',\r]*$""", structure.in_kubernetes_secret),
    (argument_lists.CUE, _in_a_list),
    (credential_files.CUE, credential_files.behind_its_path),
]
_SIEVE = MultiPatternSearch([cue.encode() for cue, _ in _RULES])


def find(output: Output, depth: int = 0) -> Iterator[Span]:
    hits = _SIEVE.hits(as_ascii(output.text))
    read_up_to = [0] * len(_RULES)
    for number, end in hits:
        if end > read_up_to[number]:
            line = output.line_at(end - 1)
            is_cut = line.outer_end - line.outer_start > LONGEST_LINE
            read_up_to[number] = line.outer_end - is_cut * LONGEST_LINE // 4
            yield from _RULES[number][1](LineReader(output, line))
    yield from credential_files.find(output)
    yield from structure.in_a_part_of_a_secret(output)
    if "\\" in output.text and depth < _DEEPEST_STRING:
        yield from _inside_strings(output, [end for _, end in hits], depth)


def _inside_strings(output: Output, cues: list[int], depth: int) -> Iterator[Span]:
    text, end = output.text, 0
    for cue in cues:
        if cue > end:
            start, end = text.rfind("\n", 0, cue - 1) + 1, text.find("\n", cue - 1)
            end = len(text) if end < 0 else end
            if _AN_ESCAPE.search(text, start, end):
                # A string in a program is no file of settings, whatever its lines look like.
                file = output.file_of(output.line_at(start))
                file = file if syntax_of(file) in (Syntax.CODE, Syntax.TRANSLATION) else ""
                inner = StringsOfALine(text[start:end])
                for span in find(Output(inner.text, file), depth + 1):
                    first, last = (start + inner.in_the_line(at) for at in span[:2])
                    yield span._replace(start=first, end=last)
