"""The tool calls that are written in a Code Mode script: `await tools.server.tool({...})`.

The script's runtime has no `eval` and no global object, so the name `tools` is its only way to a
tool. Each use of that name is followed, through variables, to a call. Scopes are ignored: a name
stands for everything that is ever assigned to it, which can only find too much. Where the trail
cannot be followed, the script is unreadable.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

import tree_sitter_javascript
from tree_sitter import Language, Node

from proxy import Json
from proxy.commands.script import syntax_tree
from proxy.reasons import Refusal

_MAX_PARSER_STEPS = 2000  # each 100 operations or 4 KiB read
_MAX_WORK = 2**22  # in characters
_NODE_WORK = 64
_MAX_SPELLINGS = 64
_LONGEST_PATH = 6
_NAMES = ("identifier", "shorthand_property_identifier")
_STRINGS = ("string", "template_string")
_ESCAPE = re.compile(
    r"(?s)\\(?:x((?i:[\da-f]){2})|u\{0*((?i:[\da-f]){1,5})\}|u((?i:[\da-f]){4})|([0-7]{1,3})|(\r\n|.))",
    re.ASCII,
)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": "", "\r\n": ""}
_FETCH = ("", "fetch")  # the path of the one global function that reaches out

Path = tuple[str, ...]


class Unreadable(Exception):
    """Its text tells the model what to write instead."""


class Call(NamedTuple):
    tool: str  # `<server>_<tool>`, as it is named outside Code Mode
    arguments: Json  # as far as they are written out
    is_literal: bool  # whether that is all of them


class ScriptCalls(NamedTuple):
    calls: list[Call]
    rest: str  # the script without the strings that go straight into a call
    loose_strings: list[str]  # the strings in `rest`


def read(text: str) -> ScriptCalls:
    """Raises Unreadable."""
    source = text.encode(errors="replace")
    try:
        root = syntax_tree(source, Language(tree_sitter_javascript.language()), _MAX_PARSER_STEPS)
    except Refusal:
        raise Unreadable("The script has too many parts") from None
    if root.has_error:
        raise Unreadable("The script does not parse as JavaScript")
    return _CallFinder(root).script(source)


def _text(node: Node) -> str:
    """With its escapes undone, which names may have too."""

    def character(escape: re.Match[str]) -> str:
        if digits := escape[1] or escape[2] or escape[3]:
            return chr(int(digits, 16))
        return chr(int(escape[4], 8)) if escape[4] else _ESCAPED.get(escape[5], escape[5])

    return _ESCAPE.sub(character, (node.text or b"").decode(errors="replace"))


def _children(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _every_node(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.named_children)


def _assignment(node: Node) -> tuple[Node, Node] | None:
    """The target and the value of `const a = b`, `a = b` or `for (const a of b)`."""
    if node.type not in ("variable_declarator", "assignment_expression", "for_in_statement"):
        return None
    target = node.child_by_field_name("name") or node.child_by_field_name("left")
    value = node.child_by_field_name("value") or node.child_by_field_name("right")
    return (target, value) if target and value else None


class _CallFinder:
    def __init__(self, root: Node) -> None:
        self._mentions: dict[str, list[Node]] = defaultdict(list)
        self._assigned: dict[str, list[Node]] = defaultdict(list)
        self._strings: list[Node] = []
        self._passed: set[Node] = set()  # the strings that go straight into a call
        self._followed: set[tuple[str, Path]] = set()
        self._reading: set[str] = set()
        self._calls: list[Call] = []
        self._work = 0
        self._object_is_built_in = not re.search(r"\bObject\b(?!\.\w+\()", _text(root))
        targets = set()
        for node in _every_node(root):
            if assignment := _assignment(node):
                targets.add(assignment[0])
                self._assigned[_text(assignment[0])].append(assignment[1])
            elif node.type in _NAMES and node not in targets:
                self._mentions[_text(node)].append(node)
            elif node.type in _STRINGS:
                self._strings.append(node)

    def script(self, source: bytes) -> ScriptCalls:
        self._follow_name("tools", ())
        self._follow_name("fetch", _FETCH)
        rest = bytearray(source)
        for node in self._passed:
            rest[node.start_byte : node.end_byte] = b" " * (node.end_byte - node.start_byte)
        loose = [_text(node)[1:-1] for node in self._strings if node not in self._passed]
        return ScriptCalls(self._calls, rest.decode(errors="replace"), loose)

    def _spend(self, amount: int) -> None:
        self._work += amount
        if self._work > _MAX_WORK:
            raise Unreadable("The script expands too far")

    # From `tools` to the calls

    def _follow_name(self, name: str, path: Path) -> None:
        if (name, path) not in self._followed and len(path) <= _LONGEST_PATH:
            self._followed.add((name, path))
            for node in self._mentions[name]:
                self._follow(node, path)

    def _follow(self, node: Node, path: Path) -> None:
        """`node` is `tools`, or what is reached from it by `path`."""
        self._spend(_NODE_WORK)
        parent = node.parent
        assert parent is not None  # the program holds every expression
        if parent.type == "parenthesized_expression":
            self._follow(parent, path)
        elif parent.child_by_field_name("object") == node:
            key = parent.child_by_field_name("property") or parent.child_by_field_name("index")
            for name in self._keys(key):
                self._follow(parent, (*path, *name.split(".")))
        elif parent.type == "call_expression":
            self._called(path, parent.child_by_field_name("arguments"))
        elif parent.type == "variable_declarator" and (assignment := _assignment(parent)):
            self._follow_target(assignment[0], path)
        elif not self._only_looks(parent):
            self._called(path, None)  # handed to other code, which may call it with anything

    def _only_looks(self, parent: Node) -> bool:
        """As in `typeof tools.a`, `"a" in tools`, `if (tools.a)` and `Object.keys(tools)`."""
        if parent.type == "arguments" and parent.parent:
            return self._object_is_built_in and _text(parent.parent.children[0]) == "Object.keys"
        operator = parent.child_by_field_name("operator")
        is_tested = operator is not None and operator.type in ("typeof", "!", "in")
        return is_tested or parent.type == "if_statement"

    def _follow_target(self, target: Node, path: Path) -> None:
        if target.type == "identifier":
            return self._follow_name(_text(target), path)
        if target.type != "object_pattern":
            return self._called(path, None)
        for entry in _children(target):
            if entry.type == "shorthand_property_identifier_pattern":
                self._follow_name(_text(entry), (*path, _text(entry)))
            elif entry.type == "pair_pattern":
                key, inner = _children(entry)
                for name in self._keys(key):
                    self._follow_target(inner, (*path, *name.split(".")))
            else:
                self._called(path, None)
        return None

    def _keys(self, key: Node | None) -> list[str]:
        if key and key.type == "property_identifier":
            return [_text(key)]
        # A variable may have been changed in ways that are not followed, so none will do.
        is_written_out = key and not any(node.type in _NAMES for node in _every_node(key))
        names: list[Any] = self._values(key) if key and is_written_out else [None]
        if not all(isinstance(name, str) for name in names):
            raise Unreadable("A tool's name is computed; write tools.SERVER.TOOL(...)")
        return names

    def _called(self, path: Path, given: Node | None) -> None:
        if len(path) < 2:
            raise Unreadable("`tools` is passed around; use it only as tools.SERVER.TOOL(...)")
        if len(path) > 2:  # a nested tool, or a method of the tool itself, such as `apply`
            self._called(path[:2], None)
        first = next(iter(_children(given)), None) if given else None
        is_literal = given is not None and (first is None or self._pass(first))
        for value in self._values(first) if first else [None]:
            if path[:2] == _FETCH:
                self._calls.append(Call("webfetch", {"url": value}, is_literal))
            else:
                arguments = value if isinstance(value, dict) else {}
                self._calls.append(Call("_".join(path), arguments, is_literal))

    def _pass(self, node: Node) -> bool:
        """Note the strings that stand right in an argument. Returns whether it is all literal."""
        if node.type in ("object", "array"):
            return all([self._pass(child) for child in _children(node)])  # noqa: C419
        if node.type == "pair" and _children(node)[0].type != "computed_property_name":
            return self._pass(_children(node)[1])
        has_holes = any(child.type == "template_substitution" for child in node.named_children)
        is_string = node.type in _STRINGS and not has_holes
        if is_string:
            self._passed.add(node)
        return is_string or node.type in ("number", "true", "false", "null")

    # From an expression to its values

    def _values(self, node: Node) -> list[Any]:
        """Each value that an expression can have. None is one that only the run can tell."""
        self._spend(_NODE_WORK)
        parts = _children(node)
        match node.type:
            case "string" | "template_string":
                return self._joined(parts)
            case "binary_expression" if node.children[1].type == "+":
                return self._joined(parts)
            case "string_fragment" | "escape_sequence" | "html_character_reference":
                return [_text(node)]
            case "identifier" | "shorthand_property_identifier":
                return self._variable(_text(node))
            case "object":
                return [self._object(parts)]
            case "array":
                return [[value for part in parts for value in self._values(part)]]
            case "ternary_expression":
                return [value for part in parts[1:] for value in self._values(part)]
            case "parenthesized_expression" | "template_substitution" | "computed_property_name":
                return self._values(parts[-1])
        return [None]

    def _variable(self, name: str) -> list[Any]:
        if name in self._reading:  # it is defined by itself
            return [None]
        self._reading.add(name)
        values = []
        for node in self._assigned[name]:
            for value in self._values(node):
                is_looped_over = node.parent and node.parent.type == "for_in_statement"
                values += value if is_looped_over and isinstance(value, list) else [value]
        self._reading.remove(name)
        return values or [None]

    def _joined(self, parts: list[Node]) -> list[Any]:
        choices = [self._values(part) for part in parts]
        spellings = list(islice(product(*choices), _MAX_SPELLINGS + 1))
        if len(spellings) > _MAX_SPELLINGS:
            return [None]
        joined: list[Any] = []
        for pieces in spellings:
            is_known = all(isinstance(piece, str) for piece in pieces)
            self._spend(sum(map(len, pieces)) if is_known else 0)
            joined.append("".join(pieces) if is_known else None)
        return joined

    def _object(self, entries: list[Node]) -> Json:
        found: dict[str, list[Any]] = defaultdict(list)
        for entry in entries:
            if entry.type == "pair":
                key, value = _children(entry)
                names = [_text(key)] if key.type == "property_identifier" else self._values(key)
                for name in names:
                    found[str(name)] += self._values(value)
            elif entry.type == "shorthand_property_identifier":
                found[_text(entry)] += self._values(entry)
            elif entry.type == "spread_element":
                for spread in self._values(_children(entry)[0]):
                    for name, value in spread.items() if isinstance(spread, dict) else ():
                        found[name].append(value)
        # The None keeps a choice of strings from reading as the words of one command.
        return {key: all_[0] if len(all_) == 1 else [*all_, None] for key, all_ in found.items()}
