"""The commands that a bash script would run, as far as its text shows.

Quotes are removed, literal variables filled in, and wrappers (`sudo`, `env`, `sh -c`) looked
through. What only the running shell can know is `UNKNOWN`.
"""

import codecs
import math
import re
import shlex
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import tree_sitter_bash
from tree_sitter import Language, Node

from proxy.policy import paths, powershell, syntax
from proxy.policy.syntax import MAX_SCRIPT_BYTES, too_much

UNKNOWN = "\x00"
_MAX_NESTING = 8
_MAX_SPELLINGS = 256
_MAX_WORK = 16 * MAX_SCRIPT_BYTES  # in characters
_WORD_WORK = 128
_WORK_FOR_ANY = 100_000  # however short it is

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "pwsh", "powershell", "cmd"})
_SCRIPT_FLAG = re.compile(r"-[a-z]*c[a-z]*|--?command")
_WINDOWS_SCRIPT_FLAG = re.compile(r"-c(om\w*)?|--command|//?[ck]|(-e(c|n\w*)?)", re.IGNORECASE)
# Each wrapper's options that take a value, and how many operands come before the command.
_WRAPPERS = {
    "sudo": ("-u -g -h -p -C -D -R -T -U --user --group", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "xargs": ("-a -d -E -I -L -n -P -s", 0),
    "watch": ("-n --interval", 0),
    "exec": ("-a", 0),
    "time": ("-f -o", 0),
    "strace": ("-e -o -s", 0),
    "flock": ("-w", 1),
    "chroot": ("", 1),
    "taskset": ("", 1),
} | dict.fromkeys(
    "command builtin nohup setsid busybox proxychains torsocks parallel unbuffer".split(), ("", 0)
)
_SUBSTITUTED = re.compile(r"(?<!\\)(?:`([^`]++)`|\$\((?!\()((?:[^()]++|\([^()]*+\))++)\))")
_ESCAPE = re.compile(r"\\\n|\\(.)")
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\])|\\\n')
TEMPORARY = "/tmp/mktemp"
_MAKES_A_TEMPORARY = re.compile(rb"(\$\(|`)mktemp( -[dq]+)*( -t [\w.-]+| /tmp/[\w.-]+)?[)`]")
_WELL_KNOWN = paths.FROM_HOME | {"TMPDIR": "/tmp"}
_SUBSTITUTIONS = ("command_substitution", "process_substitution")


@dataclass(slots=True)
class Command:
    name: str  # in lower case, with no folder or .exe
    args: list[str]
    typed: list[str] = field(default_factory=list)  # every word, with its wrappers
    has_open_words: bool = False  # something that is filled in at run time could be an option
    wrappers: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # redirected from or to
    outputs: list[str] = field(default_factory=list)  # those of them that it writes
    # The commands whose output it gets, on standard input or as an argument.
    feeders: list["Command"] = field(default_factory=list)
    stdin: list[str] = field(default_factory=list)  # here-documents and here-strings

    def sources(self, seen: set[int]) -> Iterator["Command"]:
        """Its feeders and theirs, but for those whose IDs are in `seen`, to which it adds."""
        waiting = list(self.feeders)
        while waiting:
            if id(source := waiting.pop()) not in seen:
                seen.add(id(source))
                waiting += source.feeders
                yield source


@dataclass(slots=True)
class Script:
    commands: list[Command] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # its text, and each script within it
    unparsed: list[str] = field(default_factory=list)  # those that are not valid bash


def parse(text: str) -> Script:
    """Raises Refusal for a script past the limits."""
    reader = _Reader(min(_MAX_WORK, _WORK_FOR_ANY + _WORD_WORK * len(text)))
    reader.read(text, 0)
    return reader.script


def syntax_tree(text: str) -> Node:
    """Raises Refusal for a script past the limits."""
    return syntax.syntax_tree(text, _language())


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _unescaped(escape: re.Pattern[str], text: str) -> str:
    return escape.sub(r"\1", text) if "\\" in text else text


class _Reader:
    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self.script = Script()
        self._variables: dict[str, list[str]] = {}
        self._set_by: dict[str, list[Command]] = {}  # the commands whose output each one holds
        self._work = 0

    def _spend(self, amount: int) -> None:
        self._work += amount
        if self._work > self._allowance:
            raise too_much("expands too far")

    def read(self, text: str, depth: int) -> list[Command]:
        if depth > _MAX_NESTING:
            raise too_much("is nested too deeply")
        self._spend(len(text))
        self.script.sources.append(source := text.replace(UNKNOWN, "${UNKNOWN_}"))
        root = syntax_tree(source)
        if root.has_error:
            self.script.unparsed.append(text)
        return self._walk(root, depth, [])

    def _walk(self, root: Node, depth: int, feeders: list[Command]) -> list[Command]:
        """The commands directly under a node. A loop, since `a && b && ...` nests without end."""
        found: list[Command] = []
        stack = [root]
        while stack:
            node = stack.pop()
            if node.type == "command":
                found += self._command(node, [], depth, feeders)
            elif node.type == "redirected_statement":
                found += self._redirected(node, depth, feeders)
            elif node.type == "pipeline":
                stage = feeders
                for child in node.named_children:
                    stage = self._walk(child, depth, stage)
                    found += stage
            elif node.type == "declaration_command":  # `export` with no name prints the environment
                name, *args = _text(node).split()
                self.script.commands.append(Command(name, args, [name, *args]))
                stack += reversed(node.named_children)
            elif node.type in ("variable_assignment", "for_statement"):
                found += self._assign(node, depth)
                stack += node.children_by_field_name("body")
            else:
                stack += reversed(node.named_children)
        return found

    def _assign(self, node: Node, depth: int) -> list[Command]:
        name = node.child_by_field_name("name") or node.child_by_field_name("variable")
        inner: list[Command] = []
        values = [
            word
            for value in node.children_by_field_name("value")
            for word in self._words(value, depth, inner)
        ]
        if name:
            self._variables[_text(name)], self._set_by[_text(name)] = values or [""], inner
        return inner

    def _redirected(self, node: Node, depth: int, feeders: list[Command]) -> list[Command]:
        # The grammar hangs a redirect on the whole list or pipeline; bash, on its last command.
        before: list[Command] = []
        body = node.child_by_field_name("body")
        redirects = [child for child in node.named_children if child != body]
        while body and body.type in ("list", "pipeline"):
            *earlier, last = body.named_children
            stage = feeders
            for child in earlier:
                stage = self._walk(child, depth, stage if body.type == "pipeline" else [])
                before += stage
            body, feeders = last, stage if body.type == "pipeline" else []
        if body and body.type != "command":
            before += self._walk(body, depth, feeders)
            body = None
        return before + self._command(body, redirects, depth, feeders)

    def _command(
        self, node: Node | None, redirects: list[Node], depth: int, feeders: list[Command]
    ) -> list[Command]:
        command = Command("", [], feeders=list(feeders))
        self._spend(len(feeders) * 8)
        sequels: list[Node] = []
        for child in (node.named_children if node else []) + redirects:
            if child.type == "variable_assignment":
                self._assign(child, depth)
            elif child.type.endswith("_redirect"):
                sequels += self._redirect(child, command, depth)
            else:
                words = self._words(child, depth, command.feeders)
                # Only an unquoted expansion is split into words.
                split = _text(child).startswith("$") and not _text(child).startswith("$'")
                command.args += [w for word in words for w in word.split()] if split else words
                command.has_open_words |= _could_be_options(child, words)
        found = self._unwrap(command, depth)
        for name in command.args if command.name == "read" else ():
            self._variables[name], self._set_by[name] = [UNKNOWN], [command]
        for sequel in sequels:
            found += self._walk(sequel, depth, [command])
        return found

    def _redirect(self, node: Node, command: Command, depth: int) -> list[Node]:
        """Note a redirect. Returns what the grammar files under it: `<<EOF | sh`."""
        sequels, target_seen, expands = [], False, False
        for child in node.named_children:
            if child.type in ("heredoc_start", "heredoc_end", "file_descriptor"):
                target_seen |= child.type == "heredoc_start"
                expands |= child.type == "heredoc_start" and not re.search(
                    "['\"\\\\]", _text(child)
                )
            elif child.type == "heredoc_body":
                command.stdin.append(_text(child))
                # The grammar misses backticks here, and a substitution that starts a line.
                for found in _SUBSTITUTED.finditer(_text(child)) if expands else ():
                    self.read(found[1] or found[2], depth + 1)
                self._walk(child, depth, [])
            elif child.type.endswith("_redirect"):
                sequels += self._redirect(child, command, depth)
            elif child.type in ("pipeline", "command", "list") or "statement" in child.type:
                sequels.append(child)
            else:
                target = command.stdin if node.type == "herestring_redirect" else command.files
                words = self._words(child, depth, command.feeders)
                (command.args if target_seen else target).extend(words)
                is_output = not target_seen and any(">" in each.type for each in node.children)
                command.outputs += words if is_output else []
                target_seen = True
        return sequels

    def _unwrap(self, command: Command, depth: int) -> list[Command]:
        words = command.typed = command.args
        while words and (name := _program(words[0])) in _WRAPPERS:
            if len(command.wrappers) > _MAX_NESTING:
                raise too_much("is nested too deeply")
            command.wrappers.append(name)
            words = _after_options(name, words[1:])
            if name in ("env", "watch", "parallel", "flock") and words and " " in words[0]:
                words = ["eval", *words]
        command.name, command.args = (_program(words[0]), words[1:]) if words else ("", [])
        self.script.commands.append(command)
        self.script.unparsed += command.args if command.name == powershell.UNREADABLE else []
        found = [command]
        for text in self._scripts_run_by(command):
            start = len(self.script.commands)
            found += self.read(text, depth + 1)
            for inner in self.script.commands[start:]:
                inner.wrappers = command.wrappers + inner.wrappers
                inner.feeders += command.feeders
                self._spend(len(command.feeders))
        return found

    def _scripts_run_by(self, command: Command) -> list[str]:
        name, args = command.name, command.args
        if name == "eval":
            return [" ".join(args)]
        if name in ("iex", "invoke-expression"):
            return list(map(powershell.as_bash, [" ".join(args), *_fed_to(command)]))
        if name in powershell.TRANSLATORS:
            return list(map(powershell.TRANSLATORS[name], _given_to_shell(command)))
        if name == "trap":
            return args[:1]
        if name == "find":
            starts = [i for i, arg in enumerate(args) if arg in ("-exec", "-execdir", "-ok")]
            ends = [*starts[1:], len(args)]
            return [shlex.join(args[i + 1 : end]) for i, end in zip(starts, ends, strict=False)]
        return _given_to_shell(command) if name in SHELLS or name == "su" else []

    def _words(self, node: Node, depth: int, inner: list[Command]) -> list[str]:
        """Each value that a word can take."""
        kind = node.type
        if kind in _SUBSTITUTIONS:
            inner += self._walk(node, depth, [])
            return [TEMPORARY if _MAKES_A_TEMPORARY.fullmatch(node.text or b"") else UNKNOWN]
        text = _text(node)
        self._spend(len(text) + _WORD_WORK)
        if kind == "raw_string":
            return [text[1:-1]]
        if kind == "ansi_c_string":
            escaped = text[2:-1].encode("latin-1", "backslashreplace")
            return [
                codecs.decode(
                    re.sub(rb"\\(?![xu0-7ntr\\'\"])", b"", escaped), "unicode_escape", "replace"
                )
            ]
        if kind in ("simple_expansion", "expansion"):
            inner += self._walk(node, depth, []) if kind == "expansion" else []
            name, _, default = text.strip("${}").partition(":-")
            inner += self._set_by.get(name, ())
            return self._variables.get(name) or [_WELL_KNOWN.get(name) or default or UNKNOWN]
        if kind == "array":
            return [w for child in node.named_children for w in self._words(child, depth, inner)]
        if kind == "string_content":
            return [_unescaped(_ESCAPE_IN_QUOTES, text)]
        if kind in ("string", "concatenation", "command_name", "translated_string"):
            return self._joined(node, depth, inner)
        if node.named_child_count:
            inner += self._walk(node, depth, [])
            return [UNKNOWN]
        return [_unescaped(_ESCAPE, text)]

    def _joined(self, node: Node, depth: int, inner: list[Command]) -> list[str]:
        source, parts, end = node.text or b"", [], node.start_byte
        for child in node.children:
            # Line ends inside a string belong to no child.
            parts.append(
                [
                    source[end - node.start_byte : child.start_byte - node.start_byte].decode(
                        errors="replace"
                    )
                ]
            )
            end = child.end_byte
            if child.type == '"':
                parts.append([_text(child)[:-1]])
            else:
                parts.append(self._words(child, depth, inner))
        spellings: Iterable[Sequence[str]] = product(*parts)
        if math.prod(map(len, parts)) > _MAX_SPELLINGS:  # nested loops: each value once will do
            spellings = ([p[i % len(p)] for p in parts] for i in range(max(map(len, parts))))
        words = []
        for spelling in spellings:
            self._spend(sum(map(len, spelling)) + len(spelling))
            words.append("".join(spelling))
        if node.type == "concatenation" and any(child.text == b"{" for child in node.children):
            words = [each for word in words for each in expand_braces(word)]
            self._spend(sum(map(len, words)) + len(words) * _WORD_WORK)
        return words


def _could_be_options(node: Node, words: list[str]) -> bool:
    """Outside quotes, any part of a word may bring a space, and an option after it."""
    parts = node.children if node.type == "concatenation" else [node]
    is_quoted = not any("expansion" in each.type or "substitution" in each.type for each in parts)
    if is_quoted:
        return any(re.match(rf"(-[\w-]*)?{UNKNOWN}", word) for word in words)
    return any(UNKNOWN in word or " -" in word for word in words)


def _given_to_shell(command: Command) -> list[str]:
    """The script after its -c, or else whatever is on its standard input."""
    for position, arg in enumerate(command.args):
        rest = command.args[position + 1 :]
        if command.name not in powershell.TRANSLATORS and _SCRIPT_FLAG.fullmatch(arg):
            return [each for each in rest if not each.startswith("-")][:1]
        if command.name in powershell.TRANSLATORS and (flag := _WINDOWS_SCRIPT_FLAG.fullmatch(arg)):
            return [_decoded("".join(rest[:1])) if flag[2] else " ".join(rest)]
    return _fed_to(command)


def _decoded(encoded_command: str) -> str:
    try:
        return b64decode(encoded_command).decode("utf-16-le")
    except ValueError:
        raise too_much("has an -EncodedCommand that cannot be read") from None


def _fed_to(command: Command) -> list[str]:
    texts = list(command.stdin)
    for source in command.feeders:
        if source.name in ("echo", "printf"):
            texts.append(" ".join(arg for arg in source.args if not arg.startswith("-")))
        elif source.name == "cat":
            texts += source.stdin
    return texts


def expand_braces(word: str) -> list[str]:
    """Raises Refusal past 256 spellings."""
    pieces = re.split(r"\{([^{}]+)\}", word)
    choices = [piece.split(",") if i % 2 else [piece] for i, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > _MAX_SPELLINGS:
        raise too_much("expands too far")
    return ["".join(each) for each in product(*choices)]


def _program(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def _has_value(word: str, options: str) -> bool:
    """As in `-uroot`."""
    return word[1:2] != "-" and any(f"-{letter}" in options.split() for letter in word[1:-1])


def _after_options(wrapper: str, words: list[str]) -> list[str]:
    options, operands = _WRAPPERS[wrapper]
    if wrapper == "command" and words[:1] in (["-v"], ["-V"]):
        return []
    position = 0
    while position < len(words):
        word = words[position]
        if word.startswith("-"):
            last = word if word.startswith("--") else f"-{word[-1]}"  # as in -iu root
            position += 2 if last in options.split() and not _has_value(word, options) else 1
        elif re.match(r"\w+=", word):
            position += 1
        elif operands:
            position, operands = position + 1, operands - 1
        else:
            break
    return words[position:]
