"""The values that a word of bash can take, once its quotes are off and it has been expanded."""

import codecs
import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import product

from tree_sitter import Node

from proxy.commands import paths
from proxy.commands.paths import UNKNOWN
from proxy.commands.programs import names_printed
from proxy.commands.script import MAX_SCRIPT_BYTES, Command, Commands, text_of, too_much

_MAX_SPELLINGS = 256
_MAX_WORK = 16 * MAX_SCRIPT_BYTES  # in characters
_WORD_WORK = 128
_WORK_FOR_ANY = 100_000  # however short the script is
_ESCAPE = re.compile(r"\\\n|\\(.)")
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\])|\\\n')
_VARIABLE = re.compile(r"\$\{?(\w+|[@*])(?:\[[^\]]*\])?(?::?[-=?](.*))?\}?", re.DOTALL)
_IN_A_TEXT = re.compile(r"(?<!\\)\$(?:(\w+)|\{(\w+)\})")
_WELL_KNOWN = paths.FROM_HOME | {"TMPDIR": "/tmp"}
_SUBSTITUTIONS = ("command_substitution", "process_substitution")


class Expander:
    """Holds a script's variables, and the bound on all the work that is spent on it."""

    def __init__(self, script_length: int, run_captured: Callable[[Node], Commands]) -> None:
        self.source = b""  # of the tree that is being read
        self._run_captured = run_captured
        self._values: dict[str, list[str]] = {}
        self._set_by: dict[str, Commands] = {}  # the commands whose output each one holds
        self._allowance = min(_MAX_WORK, _WORK_FOR_ANY + _WORD_WORK * script_length)

    def spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise too_much("expands too far")

    def assign(
        self, name: str, values: list[str], set_by: Sequence[Command] = (), *, surely: bool = True
    ) -> None:
        """An assignment that may not be reached adds to the values that the variable may have."""
        if not surely:
            values = list(dict.fromkeys([*values, *self._values.get(name, ())]))
            set_by = [*set_by, *self._set_by.get(name, ())]
        self.spend(len(values) + len(set_by))
        self._values[name], self._set_by[name] = values, list(set_by)

    def values(self, node: Node, feeders: Commands) -> list[str]:
        """Adds the commands whose output goes into the word to `feeders`."""
        kind = node.type
        if kind in _SUBSTITUTIONS:
            feeders += (inner := self._run_captured(node))
            return names_printed(inner) if kind == "command_substitution" else [UNKNOWN]
        text = text_of(node, self.source)
        self.spend(len(text) + _WORD_WORK)
        if kind in ("simple_expansion", "expansion"):
            feeders += self._run_captured(node) if kind == "expansion" else []
            return self._variable(text, feeders)
        if kind == "array":
            return [value for child in node.named_children for value in self.values(child, feeders)]
        if kind in ("string", "concatenation", "command_name", "translated_string"):
            return self._joined(node, feeders)
        if node.named_child_count:
            feeders += self._run_captured(node)
            return [UNKNOWN]
        return [_literal(kind, text)]

    def filled_in(self, text: str) -> str:
        """With the value of each variable that can have only one."""

        def value_of(found: re.Match[str]) -> str:
            values = self._values.get(found[1] or found[2], [])
            self.spend(sum(map(len, values)))
            return values[0] if len(values) == 1 and values[0].isprintable() else found[0]

        return _IN_A_TEXT.sub(value_of, text)

    def _variable(self, text: str, feeders: Commands) -> list[str]:
        if not (found := _VARIABLE.fullmatch(text)):
            return [UNKNOWN]
        name, default = found[1], (found[2] or "").removesuffix("}").strip("\"'")
        feeders += self._set_by.get(name, ())
        self.spend(len(feeders))
        is_plain = default and "$" not in default and "?" not in text
        otherwise = _WELL_KNOWN.get(name) or (default if is_plain else UNKNOWN)
        return self._values.get(name) or [otherwise]

    def _joined(self, node: Node, feeders: Commands) -> list[str]:
        parts, end = [], node.start_byte
        for child in node.children:
            # Line ends inside a string belong to no child.
            parts.append([self.source[end : child.start_byte].decode(errors="replace")])
            end = child.end_byte
            is_a_sign = child.type == '"' or (child.type == "$" and node.type != "string")
            sign = text_of(child, self.source)[:-1]
            parts.append([sign] if is_a_sign else self.values(child, feeders))
        words = self.concatenated(parts)
        if node.type == "concatenation" and any(child.text == b"{" for child in node.children):
            words = [each for word in words for each in expand_braces(word)]
            self.spend(sum(map(len, words)) + len(words) * _WORD_WORK)
        return words

    def concatenated(self, parts: list[list[str]]) -> list[str]:
        spellings: Iterable[Sequence[str]] = product(*parts)
        if math.prod(map(len, parts)) > _MAX_SPELLINGS:  # nested loops: each value once will do
            spellings = ([p[i % len(p)] for p in parts] for i in range(max(map(len, parts))))
        words = []
        for spelling in spellings:
            self.spend(sum(map(len, spelling)) + len(spelling))
            words.append("".join(spelling))
        return words


def _literal(kind: str, text: str) -> str:
    if kind == "raw_string":
        return text[1:-1]
    if kind == "ansi_c_string":
        escaped = text[2:-1].encode("latin-1", "backslashreplace")
        known = re.sub(rb"\\(?![xu0-7ntr\\'\"])", b"", escaped)
        return codecs.decode(known, "unicode_escape", "replace")
    escape = _ESCAPE_IN_QUOTES if kind == "string_content" else _ESCAPE
    return escape.sub(r"\1", text) if "\\" in text else text


def could_be_options(node: Node, words: list[str]) -> bool:
    """Outside quotes, any part of a word may bring a space, and an option after it."""
    parts = node.children if node.type == "concatenation" else [node]
    is_quoted = not any("expansion" in each.type or "substitution" in each.type for each in parts)
    anything = f"{UNKNOWN}(?!{paths.UNKNOWN_NAME[1:]})"
    opens = rf"^(-[\w-]*)?{anything}" if is_quoted else f"{anything}| -"
    return any(re.search(opens, word) for word in words)


def expand_braces(word: str) -> list[str]:
    """Raises Refusal past 256 spellings."""
    pieces = re.split(r"\{([^{}]+)\}", word)
    choices = [piece.split(",") if i % 2 else [piece] for i, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > _MAX_SPELLINGS:
        raise too_much("expands too far")
    return ["".join(each) for each in product(*choices)]
