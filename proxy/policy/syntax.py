"""Parses a shell's script, within limits that keep any script quick."""

from itertools import count

from tree_sitter import Language, Node, Parser

from proxy.reasons import Reason, Refusal

MAX_SCRIPT_BYTES = 256 * 1024
_ALWAYS_QUICK_BYTES = 4096
_MAX_PARSER_STEPS = 500  # each 100 operations or 4 KiB read; a here-document takes few
_MAX_EXPANSIONS = 4000


def syntax_tree(text: str, language: Language) -> Node:
    """Raises Refusal for a script past the limits."""
    source = text.encode(errors="replace")
    if len(source) > MAX_SCRIPT_BYTES:
        raise too_much("is over 256 KiB")
    if len(source) > _ALWAYS_QUICK_BYTES:
        _try_parsing(source, language)
    return Parser(language).parse(source).root_node


def _try_parsing(source: bytes, language: Language) -> None:
    """Recovering from errors is quadratic in the grammar, and only this form can be stopped."""
    # In a here-document, each expansion has its line read again.
    expansions = min(source.count(b"$"), _MAX_EXPANSIONS) if b"<<" in source else 0
    steps, reads = count(), 0

    def read(start: int, _: object) -> bytes:
        nonlocal reads
        reads += 1  # looking ahead over the same text again is work too
        return source[start : start + _ALWAYS_QUICK_BYTES]

    def is_too_much(*_: object) -> bool:
        return next(steps) + max(reads - 3 * expansions, 0) > _MAX_PARSER_STEPS + expansions // 5

    try:
        Parser(language).parse(read, progress_callback=is_too_much)
    except ValueError:
        raise too_much("has too many parts") from None


def too_much(what: str) -> Refusal:
    return Refusal(Reason.UNDECIDED, problem=f"The command {what}")
