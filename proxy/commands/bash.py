"""The commands that a bash script would run, as far as its text shows, and where each would run.

A `cd` may fail, and a branch may not be taken. So the reader keeps every folder that the shell may
be in, apart for the last command's success and its failure, as `&&` and `||` need.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node

from proxy.commands import paths, powershell, wrappers
from proxy.commands.paths import START, UNKNOWN, UNKNOWN_NAME
from proxy.commands.programs import names_printed
from proxy.commands.script import Command, Commands, Script, syntax_tree, text_of, too_much
from proxy.commands.words import Expander, could_be_options

_LANGUAGE = Language(tree_sitter_bash.language())
_MAX_FOLDERS = 16
_SUBSTITUTED = re.compile(r"(?<!\\)(?:`([^`]++)`|\$\((?!\()((?>[^()]++|\([^()]*+\))++)\))")
# The grammar loses what follows each of these, so it gets another text of the same length.
_WEAK_SPOT = re.compile(rb"(?<![^\s;&|(!{])(?:\[(?= )|time(?= +[{(]))|<>")
_STAND_INS = {b"[": b"t", b"time": b"    ", b"<>": b" >"}
_STILL_SHOWN = re.compile(r"\d|/dev/(stdout|stderr|tty|fd/[12])")
_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")


class _ShellState(NamedTuple):
    folder: str
    previous: str = UNKNOWN
    pushed: tuple[str, ...] = ()


_States = tuple[_ShellState, ...]  # the likeliest first


def parse(text: str, folder: str = "") -> Script:
    """`folder` is where it starts. Raises Refusal for a script past the limits."""
    reader = _BashReader(len(text), paths.joined(START, folder) if folder else START)
    return reader.read_whole(text)


def _either(*possible: Iterable[_ShellState]) -> _States:
    states = tuple(dict.fromkeys(state for each in possible for state in each))
    is_too_much = len(states) > _MAX_FOLDERS or any(len(s.folder) > 1024 for s in states)
    return (_ShellState(START), _ShellState(UNKNOWN)) if is_too_much else states


def _after_moving(command: Command, state: _ShellState) -> Iterator[_ShellState]:
    """A variable may have given it several targets."""
    folder, previous, pushed = state
    if command.name == "popd" or (command.name == "pushd" and not command.operands):
        yield from (_ShellState(each, folder, pushed[:-1]) for each in pushed[-1:])
        return
    pushed += (folder,) if command.name == "pushd" else ()
    for target in command.operands or [previous if "-" in command.args else "~"]:
        yield _ShellState(paths.joined(folder, target).removesuffix("/."), folder, pushed)


class _BashReader:
    """Each method that reads a node returns the commands whose output is that node's."""

    def __init__(self, length: int, folder: str) -> None:
        self.script = Script()
        self._words = Expander(length, self._captured)
        self._depth, self._names_its_folder = 0, False
        self._functions: dict[str, tuple[Node, bytes]] = {}
        self._states: _States = (_ShellState(folder),)  # if the last command has succeeded
        self._if_failed: _States = self._states

    def _text(self, node: Node) -> str:
        return text_of(node, self._words.source)

    @contextmanager
    def _within(self, source: bytes) -> Iterator[None]:
        if self._depth > wrappers.MAX_NESTING:
            raise too_much("is nested too deeply")
        outer, self._words.source, self._depth = self._words.source, source, self._depth + 1
        yield
        self._words.source, self._depth = outer, self._depth - 1

    @contextmanager
    def _in_a_subshell(self) -> Iterator[None]:
        before = self._states
        yield
        self._states = self._if_failed = before

    def read_whole(self, text: str) -> Script:
        self.read(text, [])
        del self._words  # which refers back to us, and would wait for the garbage collector
        return self.script

    def read(self, text: str, feeders: Commands) -> Commands:
        self._words.spend(len(text))
        self._names_its_folder |= "PWD" in text
        text = text.replace(UNKNOWN_NAME, UNKNOWN).replace(UNKNOWN, "${UNKNOWN_}")
        with self._within(source := text.encode(errors="replace")):
            root = syntax_tree(_WEAK_SPOT.sub(lambda spot: _STAND_INS[spot[0]], source), _LANGUAGE)
            self.script.trees.append((root, source))
            self.script.unparsed += [text] if root.has_error else []
            return self._statement(root, feeders)

    def _statement(self, node: Node, feeders: Commands) -> Commands:
        self._if_failed = self._states
        match node.type:
            case "command" | "declaration_command":
                return self._command(node, [], feeders)
            case "list" | "pipeline" | "redirected_statement":
                return self._chain(node, feeders)
            case "subshell":
                with self._in_a_subshell():
                    return self._sequence(node.named_children, feeders)
            case "variable_assignment":
                self._assign(node)
                return []
            case "function_definition":
                self._functions[self._text(node.named_children[0])] = node, self._words.source
            case kind if kind in _LOOPS:
                return self._loop(node, feeders)
            case "command_substitution" | "process_substitution":
                return self._captured(node)
        return self._sequence(node.named_children, feeders)

    def _sequence(self, nodes: list[Node], feeders: Commands) -> Commands:
        """Any of them may have been skipped, and the next is run whatever became of it."""
        found: Commands = []
        for node in nodes:
            before = self._states
            found += self._statement(node, feeders)
            skipped = () if node.parent and node.parent.type == "program" else before
            self._states = self._if_failed = _either(self._states, self._if_failed, skipped)
        return found

    def _captured(self, node: Node) -> Commands:
        with self._in_a_subshell():
            redirects = node.children_by_field_name("redirect")  # as in $(<file)
            found = self._command(None, redirects, []) if redirects else []
            found += self._sequence([] if redirects else node.named_children, [])
        for command in found:
            command.is_captured = True
        return found

    def _loop(self, node: Node, feeders: Commands) -> Commands:
        parts, before = node.named_children, self._states
        if node.type == "for_statement":
            self._assign(node)
            parts = node.children_by_field_name("body")
        found = self._sequence(parts, feeders)
        return found if self._states == before else found + self._sequence(parts, feeders)

    def _assign(self, node: Node) -> None:
        name = node.child_by_field_name("name") or node.child_by_field_name("variable")
        set_by: Commands = []
        given = node.children_by_field_name("value")
        values = [value for each in given for value in self._values(each, set_by)]
        is_at_the_top = self._depth == 1 and node.parent and node.parent.type == "program"
        surely = node.type == "for_statement" or (is_at_the_top and node.children[1].type == "=")
        if name:
            variable = self._text(name).partition("[")[0]
            self._words.assign(variable, values or [""], set_by, surely=bool(surely))

    def _values(self, node: Node, feeders: Commands) -> list[str]:
        if self._names_its_folder:
            self._words.assign("PWD", [state.folder for state in self._states])
            self._words.assign("OLDPWD", [state.previous for state in self._states])
        return self._words.values(node, feeders)

    def _chain(self, node: Node, feeders: Commands) -> Commands:
        """Commands joined by `&&`, `||` and `|`."""
        found: Commands = []
        for operator, stages in _pipelines(node):
            succeeded, failed = self._states, self._if_failed
            self._states = failed if operator == "||" else succeeded
            found += self._pipeline(stages, feeders)
            if operator == "||":
                self._states = _either(succeeded, self._states)
            elif operator == "&&":
                self._if_failed = _either(self._if_failed, failed)
        return found

    def _pipeline(self, stages: list[tuple[Node, list[Node]]], fed: Commands) -> Commands:
        if len(stages) == 1:
            return self._redirected(*stages[0], fed)
        for number, stage in enumerate(stages, 1):
            with self._in_a_subshell():
                fed = self._redirected(*stage, fed)
            for command in fed if number < len(stages) else ():
                command.is_captured = True
        return fed

    def _redirected(self, body: Node, redirects: list[Node], fed: Commands) -> Commands:
        if body.type == "command" or body.type.endswith("_redirect"):
            is_bare = body.type != "command"
            return self._command(None if is_bare else body, [body] * is_bare + redirects, fed)
        if not redirects:
            return self._statement(body, fed)
        # A command with no name stands for the redirections, and feeds the body what they read.
        holder, *sequels = self._command(None, redirects, fed)
        found, is_saved = self._statement(body, [holder]), holder.is_captured
        holder.is_captured = True
        for command in found if is_saved else ():
            command.is_captured = True
        return found + sequels

    def _command(self, node: Node | None, redirects: list[Node], feeders: Commands) -> Commands:
        folders = tuple(dict.fromkeys(state.folder for state in self._states)) or (START,)
        command = Command(feeders=list(feeders), folders=folders)
        self._words.spend(8 * (len(feeders) + len(folders)))
        if node and node.type == "declaration_command":
            command.typed.append(node.children[0].type)
        sequels: list[Node] = []
        for child in (node.named_children if node else []) + redirects:
            if child.type.endswith("_redirect"):
                sequels += self._redirect(child, command)
            elif child.type == "variable_assignment":
                self._assign(child)
                command.typed += [self._text(child)] if command.typed else []
            else:
                self._add_word(child, command)
        found = self._run(command, feeders)
        for sequel in sequels:
            command.is_captured |= sequel.type == "pipeline"
            found += self._statement(sequel, [command])
        return found

    def _add_word(self, node: Node, command: Command) -> None:
        words, text = self._values(node, command.feeders), self._text(node)
        command.has_open_words |= could_be_options(node, words)
        if text.startswith(("$", "`")) and not text.startswith(("$'", '$"')):  # which are split
            words = [each for word in words for each in word.split()]
        if len(words) > 1 and re.fullmatch(r"--?\w[\w-]*", option := "".join(command.typed[-1:])):
            words = [each for word in words for each in (option, word)][1:]  # any may be its value
        before = self._words.source[max(node.start_byte - 3, 0) : node.start_byte]
        if command.typed and words and re.fullmatch(rb"\S\\\n", before):  # it goes on a word
            words = self._words.concatenated([[command.typed.pop()], words])
        command.typed += words

    def _redirect(self, node: Node, command: Command) -> list[Node]:
        """Notes a redirection. Returns what the grammar files under it, as in `<<EOF | sh`."""
        sequels, has_its_target = [], node.type == "heredoc_redirect"
        for child in node.named_children:
            if child.type == "heredoc_body":
                self._here_document(node, child, command)
            elif child.type.endswith("_redirect"):
                sequels += self._redirect(child, command)
            elif child.type in ("pipeline", "command", "list") or "statement" in child.type:
                sequels.append(child)
            elif child.type in ("heredoc_start", "heredoc_end", "file_descriptor"):
                continue
            elif has_its_target:
                self._add_word(child, command)
            else:
                self._note_target(node, self._values(child, command.feeders), command)
                has_its_target = True
        return sequels

    def _note_target(self, redirect: Node, targets: list[str], command: Command) -> None:
        if redirect.type == "herestring_redirect":
            command.stdin += targets
        elif not any(">" in each.type for each in redirect.children):
            command.inputs += targets
        elif files := [each for each in targets if not _STILL_SHOWN.fullmatch(each)]:
            command.outputs += files
            command.overwrites |= not any(">>" in each.type for each in redirect.children)
            command.is_captured |= not re.match("[2-9]", self._text(redirect))

    def _here_document(self, redirect: Node, body: Node, command: Command) -> None:
        command.stdin.append(text := self._text(body))
        if not re.match(r"\d*<<-? *\w*['\"\\]", self._text(redirect)):
            command.stdin[-1] = self._words.filled_in(text)
            # The grammar misses backticks here, and a substitution that starts a line.
            for found in _SUBSTITUTED.finditer(text):
                with self._in_a_subshell():
                    command.feeders += self.read(found[1] or found[2], [])

    def _run(self, command: Command, piped: Commands) -> Commands:
        """Does to the shell's state what the command would."""
        wrappers.unwrap(command, piped)
        self.script.commands.append(command)
        self._words.spend(sum(map(len, command.args)) * (len(command.folders) + 1) // 2)
        self._if_failed = self._states
        if command.name in ("cd", "pushd", "popd"):
            self._states = _either(*(_after_moving(command, state) for state in self._states))
        elif command.name == "exit":
            self._states = self._if_failed = ()
        elif command.name == "read":
            for name in command.operands:
                self._words.assign(name, names_printed(command.feeders), [command])
        elif command.name == powershell.UNREADABLE:
            self.script.unparsed += command.args
        return [command, *self._run_by(command)]

    def _run_by(self, command: Command) -> Commands:
        start, before, found = len(self.script.commands), self._states, []
        if function := self._functions.pop(command.name, None):  # so that it cannot recur
            self._set_arguments(command.args)
            with self._within(function[1]):
                found += self._sequence(function[0].named_children[1:], command.feeders)
            self._functions[command.name] = function
        for text, arguments in wrappers.scripts_run_by(command):
            self._set_arguments(arguments)
            self._states = tuple(map(_ShellState, command.folders))
            found += self.read(text, command.feeders)
            lasting = self._states if command.name == "eval" else ()
            self._states = self._if_failed = _either(lasting, before)
        for inner in self.script.commands[start:]:
            inner.wrappers = command.wrappers + inner.wrappers
            inner.is_captured |= command.is_captured
        return found

    def _set_arguments(self, arguments: list[str]) -> None:
        """A word with several values counts as several, so any may stand in any place."""
        for name in "@*123" if arguments else "":
            self._words.assign(name, arguments)


def _pipelines(top: Node) -> list[tuple[str, list[tuple[Node, list[Node]]]]]:
    """Each with the operator before it, and each of its stages with its redirections.

    The grammar hangs a redirection on the whole list or pipeline, and bash on its last command.
    This is a loop, since `a && b && ...` nests without end.
    """
    pipelines: list[tuple[str, list[tuple[Node, list[Node]]]]] = [("", [])]
    waiting: list[tuple[Node, list[Node]]] = [(top, [])]
    while waiting:
        node, redirects = waiting.pop()
        if node.type in ("&&", "||"):
            pipelines.append((node.type, []))
        elif node.type == "redirected_statement":
            body, *own = node.named_children
            waiting.append((body, own + redirects))
        elif node.type in ("list", "pipeline"):
            *earlier, last = node.children
            waiting += [(last, redirects), *((each, []) for each in reversed(earlier))]
        elif node.is_named and node.type != "comment":
            pipelines[-1][1].append((node, redirects))
    return pipelines


ENDS_A_STRING = re.compile(r"""['"`\\\n]|\$[({]""")
_INERT = re.compile(r"[\w@%+=:,./-]+", re.ASCII)  # to bash, wherever it stands
_INERT_ON_WINDOWS = re.compile(r"[\w+=:./-]+", re.ASCII)
# These read their arguments as code once more.
_REREAD = wrappers.SHELLS | {"eval", "iex", "invoke-expression", "ssh", "su", "perl", "php", "ruby"}


def stays_data(command: str, shell: str, word: str, value: str) -> bool:
    """Raises Refusal for a script past the limits."""
    if shell not in powershell.TRANSLATORS:
        return _stays_data_in_bash(command, word, value)
    as_bash = powershell.TRANSLATORS[shell](command)
    if _INERT_ON_WINDOWS.fullmatch(value):
        return _stays_data_in_bash(as_bash, word, value)
    # Fewer signs are inert there, and more end a string. With a `;` added, only quotes will do.
    is_followed = as_bash.count(word) >= command.count(word)
    return is_followed and value.isascii() and _stays_data_in_bash(as_bash, word, f"{value};")


def _stays_data_in_bash(command: str, word: str, value: str) -> bool:
    script = parse(command)
    programs = {each.name for each in script.commands}
    is_an_option = value.startswith("-") and re.search(rf"""\s["']?{word}""", command)
    if is_an_option or word.lower() in programs:
        return False
    if "sed" in programs and not re.fullmatch(r"[\w=-]+", value):
        return False
    if _INERT.fullmatch(value):
        return True
    if ENDS_A_STRING.search(value) or script.unparsed or programs & _REREAD:
        return False
    root, source = script.trees[0]
    return all(_is_quoted(root, at.span(), value) for at in re.finditer(word.encode(), source))


def _is_quoted(root: Node, place: tuple[int, int], value: str) -> bool:
    node = root.descendant_for_byte_range(*place)
    if node is None or node.type in ("string_content", "heredoc_content"):
        return node is not None and "$" not in value
    if node.type == "heredoc_body" and node.parent:
        [opening] = [each.text for each in node.parent.children if each.type == "heredoc_start"]
        return "$" not in value or bool(re.search(rb"""['"\\]""", opening or b""))
    return node.type == "raw_string"
