"""A shell script as a list of simple commands, and the limits that keep any script quick."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from tree_sitter import Language, Node, Parser

from proxy.reasons import Reason, Refusal

MAX_SCRIPT_BYTES = 256 * 1024
_ALWAYS_QUICK_BYTES = 4096
_MAX_PARSER_STEPS = 500  # each 100 operations or 4 KiB read; a here-document takes few
_MAX_EXPANSIONS = 4000


@dataclass(slots=True, eq=False)
class Command:
    """Its words have no quotes, and their variables are filled in."""

    name: str = ""  # in lower case, with no folder or .exe
    args: list[str] = field(default_factory=list)
    typed: list[str] = field(default_factory=list)  # every word, before wrappers added any
    program_at: int = 0  # in those, after the wrappers and their options
    wrappers: list[str] = field(default_factory=list)
    folders: tuple[str, ...] = ()  # each that it may run in, the likeliest first
    has_open_words: bool = False  # something that is filled in at run time could be an option
    inputs: list[str] = field(default_factory=list)  # files, by redirection
    outputs: list[str] = field(default_factory=list)
    overwrites: bool = False  # one of those, and does not only add to it
    is_captured: bool = False  # its output goes to a file, a variable or another command
    # The commands whose output it gets, on standard input or as an argument.
    feeders: list["Command"] = field(default_factory=list)
    stdin: list[str] = field(default_factory=list)  # here-documents and here-strings

    @property
    def operands(self) -> list[str]:
        return [arg for arg in self.args if not arg.startswith("-")]

    def sources(self, seen: set["Command"]) -> Iterator["Command"]:
        """Its feeders and theirs, but for those in `seen`, to which it adds."""
        waiting = list(self.feeders)
        while waiting:
            if (source := waiting.pop()) not in seen:
                seen.add(source)
                waiting += source.feeders
                yield source


Commands = list[Command]


@dataclass(slots=True)
class Script:
    commands: list[Command] = field(default_factory=list)  # each after its feeders
    trees: list[tuple[Node, bytes]] = field(default_factory=list)  # its own, and those within it
    unparsed: list[str] = field(default_factory=list)  # texts that no grammar has followed


def syntax_tree(source: bytes, language: Language, most_steps: int = _MAX_PARSER_STEPS) -> Node:
    """Raises Refusal for a script past the limits."""
    # In a here-document, each expansion has its line read again.
    expansions = min(source.count(b"$"), _MAX_EXPANSIONS) if b"<<" in source else 0
    steps, reads = count(), 0

    def read(start: int, _: object) -> bytes:
        nonlocal reads
        reads += 1  # looking ahead over the same text again is work too
        return source[start : start + _ALWAYS_QUICK_BYTES]

    def is_too_much(*_: object) -> bool:
        return next(steps) + max(reads - 3 * expansions, 0) > most_steps + expansions // 5

    if len(source) > MAX_SCRIPT_BYTES * most_steps // _MAX_PARSER_STEPS:
        raise too_much(f"is over {MAX_SCRIPT_BYTES * most_steps // _MAX_PARSER_STEPS >> 10} KiB")
    try:  # Recovering from errors is quadratic, and only this form of parsing can be stopped.
        if len(source) > _ALWAYS_QUICK_BYTES:
            Parser(language).parse(read, progress_callback=is_too_much)
    except ValueError:
        raise too_much("has too many parts") from None
    return Parser(language).parse(source).root_node


def text_of(node: Node, source: bytes) -> str:
    """As it was typed. The grammar may have been given a text with its weak spots covered."""
    return source[node.start_byte : node.end_byte].decode(errors="replace")


def too_much(what: str) -> Refusal:
    return Refusal(Reason.UNDECIDED, problem=f"The command {what}")
