"""Says in bash what a PowerShell or cmd script would do, so that each guard has one thing to read.

The result is only ever judged, and never run. It keeps the commands, their words and how those are
quoted. Whatever else may have an effect becomes a command that no guard knows to be harmless.
"""

import re
import shlex
from collections import defaultdict
from typing import NamedTuple

import tree_sitter_pwsh
from tree_sitter import Language, Node

from proxy.commands import paths
from proxy.commands.script import syntax_tree

Arguments = dict[str, list[str]]  # by the parameter's full name


class Argument(NamedTuple):
    words: list[str]  # a list or a table is one argument
    parameter: str = ""  # in lower case, if it is only a parameter's name


class _Cmdlet(NamedTuple):
    program: str  # that does the like
    positions: str = "path"  # the parameters that need no name, in their order


_CMDLETS = {
    name: cmdlet
    for names, cmdlet in {
        "set-location sl chdir cd": _Cmdlet("cd"),
        "push-location pushd": _Cmdlet("pushd"),
        "pop-location popd": _Cmdlet("popd"),
        "get-location gl pwd": _Cmdlet("pwd"),
        "get-childitem gci dir ls": _Cmdlet("find", "path filter"),
        "get-item gi test-path resolve-path rvpa convert-path": _Cmdlet("ls"),
        "split-path": _Cmdlet("dirname"),
        "get-content gc type cat import-csv ipcsv format-hex fhx": _Cmdlet("cat"),
        "select-string sls": _Cmdlet("grep", "pattern path"),
        "set-content sc add-content ac clear-content clc": _Cmdlet("tee", "path value"),
        "out-file export-csv epcsv tee-object tee new-item ni": _Cmdlet("tee", "path value"),
        "copy-item copy cpi cp": _Cmdlet("cp", "path destination"),
        "move-item move mi mv rename-item ren rni": _Cmdlet("mv", "path destination"),
        "remove-item ri del erase rd rm rmdir": _Cmdlet("rm"),
        "out-null get-date": _Cmdlet("true", ""),
        # These only filter or lay out what they are given.
        """
        select-object select where-object where ? sort-object sort measure-object measure
        group-object group format-table ft format-list fl format-wide fw out-string out-host
        convertfrom-json convertto-json convertfrom-csv convertto-csv
        """: _Cmdlet("column", ""),
    }.items()
    for name in names.split()
}
# These take their words as they come.
_RENAMED = dict.fromkeys(("write-output", "write", "write-host"), "echo")
_RENAMED |= {"get-command": "which", "gcm": "which", "stop-process": "kill", "spps": "kill"}
_RENAMED |= {"test-netconnection": "nc", "tnc": "nc", "start-sleep": "sleep"}
_FETCH = ("invoke-webrequest", "iwr", "invoke-restmethod", "irm", "start-bitstransfer")
_START = ("start-process", "start", "saps", "invoke-item", "ii")
LIST_FILES = frozenset(name for name in _CMDLETS if _CMDLETS[name].program in ("find", "ls"))

# PowerShell takes any start of a parameter's name for it.
_PARAMETERS = {name: name for name in "path pattern destination infile outfile headers".split()}
_PARAMETERS |= dict.fromkeys(("literalpath", "lp", "filepath"), "path")
_PARAMETERS |= {"filter": "filter", "include": "filter", "newname": "destination", "form": "form"}
_SWITCHES = """
    recurse force raw file directory hidden name append noclobber nonewline passthru whatif confirm
    verbose wait asbytestream simplematch casesensitive allmatches notmatch list quiet parent leaf
    notypeinformation usebasicparsing nonewwindow skipcertificatecheck rf
""".split()


def in_bash(name: str, arguments: list[Argument], *, is_fed_files: bool) -> str | None:
    """None for a program. `is_fed_files` is whether its pipeline starts by listing some."""
    words = [word for each in arguments for word in each.words]
    if name in _RENAMED:
        return " ".join([_RENAMED[name], *words])
    if name in _START:
        words = [word for each in arguments if not each.parameter for word in each.words]
        return " ".join(["iwr" if "://" in "".join(words[:1]) else "eval", *words])
    if name in _FETCH:
        bound = _bound(arguments, ["uri"])
        options = (f"-{key} {word}" for key in bound if key for word in bound[key])
        return " ".join(["iwr", *options, *bound[""]])
    if name in _CMDLETS:
        program, positions = _CMDLETS[name]
        bound = _bound(arguments, positions.split())
        command = _on_files(program, bound, is_fed_files)
        # What is left may still run commands of its own.
        rest = [word for each in bound.values() for word in each]
        return f"true {' '.join(rest)}\n{command}" if rest else command
    return None


def _on_files(program: str, bound: Arguments, is_fed_files: bool) -> str:
    """Takes what it uses out of `bound`."""
    files = bound.pop("path", [])
    if program == "find":
        starts, files = files or ["."], [] if "filter" in bound else files  # one may be a file
        names = bound.pop("filter", ["\\*"])
        if "recurse" in bound:
            return f"find {' '.join(starts)} -name {' -o -name '.join(names)}"
        return " ".join(["ls", *files, *(f"{start}/{name}" for start in starts for name in names)])
    if program == "grep":
        files = [f"-e {each}" for each in bound.pop("pattern", ["."])] + files
    elif program in ("cp", "mv"):
        files = [*(files or ["{}"]), *bound.pop("destination", ["."])]
    elif program == "tee":
        files.append(">/dev/null")
    is_a_search_of_those = program == "grep" and is_fed_files and files[-1].startswith("-e ")
    takes_names = is_a_search_of_those or "{}" in files or (program in ("cat", "rm") and not files)
    return " ".join(["xargs"] * takes_names + [program, *files])


def _bound(arguments: list[Argument], positions: list[str]) -> Arguments:
    bound: Arguments = defaultdict(list)
    unnamed, waiting = [], ""
    for words, parameter in arguments:
        if parameter:
            name = _full_name(parameter)
            waiting, bound[name] = "" if name in _SWITCHES else name, bound[name]
        elif waiting:
            bound[waiting] += words
            waiting = ""
        else:
            unnamed.append(words)
    free = [name for name in positions if name not in bound]
    for number, words in enumerate(unnamed):
        # Where the name is also a program's, as `cat` is, that takes any number of files.
        bound[free[min(number, len(free) - 1)] if free else ""] += words
    return bound


def _full_name(given: str) -> str:
    if given in _SWITCHES:
        return given
    fitting = (name for name in (*_PARAMETERS, *_SWITCHES) if name.startswith(given))
    name = next(fitting, given)
    return _PARAMETERS.get(name, name)


UNREADABLE = ":unreadable"  # a command whose argument is a script that could not be followed
_LANGUAGE = Language(tree_sitter_pwsh.language())
_UNKNOWN = '"$UNKNOWN_"'
_METHODS = {
    "iwr": re.compile(r"(download|upload)\w+|openread|(get|post|put)\w*async|create(http)?|load"),
    "cat": re.compile(r"read(all)?(text|lines|bytes)"),
    "tee": re.compile(r"(write|append)all\w+"),
    "true": re.compile(r"trim\w*|to(lower|upper|string)|split|(starts|ends)with|contains|indexof"),
}
_CHANGES = re.compile(r"(post|pre)_(in|de)crement_\w+|(function|class|trap)_statement|cast_.*")
_PARTS = ("expandable_bareword", "concatenated_command_argument", "additive_expression")
_LISTS = ("array_literal_expression", "array_expression", "hash_literal_expression")
_GROUPS = ("parenthesized_expression", "sub_expression")
_NO_WORDS = ("command_argument_sep", "comment", "command_invocation_operator")
# The grammar fails on most options that are not PowerShell's own, such as `--post-file=.env`, and
# on `@.env` and git's `@{u}`. So it is given a plain word of the same length for each.
_WEAK_SPOT = re.compile(
    rb"""(?<=\s)(?:--(?![$%])|-[A-Za-z]\w*+(?=[-=./\\+@"'])|@(?=[./\\~-]|\w++[./\\-]))
         [^\s"'`$(){};|&<>,]*+  |  @\{\w+\}  |  (?<=\s)(?:[\w-]++=<(?=\S)|>>?(?=\$\w++[/\\]))""",
    re.VERBOSE,
)
_REDIRECTION = re.compile(r"([\d*]?)>>?(.+)", re.DOTALL)  # which it takes for a word, if joined
_PARAMETER = re.compile(r"-([A-Za-z]\w*)")
_FILES_NAME = re.compile(r"\.(fullname|pspath|path|name)", re.IGNORECASE)
_BACKTICK = re.compile(r"`\r?\n|`(.)")


def as_bash(text: str) -> str:
    """Raises Refusal for a script past the limits."""
    source = f"{text}\n".encode(errors="replace")
    root = syntax_tree(_WEAK_SPOT.sub(lambda spot: b"x" * len(spot[0]), source), _LANGUAGE)
    script = _Writer(source).statements(root)
    # To PowerShell, typographic quotes and dashes are syntax too.
    is_clear = not (root.has_error or re.search("[\u2018-\u201e]|\\s[\u2013-\u2015]\\w", text))
    return script if is_clear else f"{script}\n{UNREADABLE} {shlex.quote(text)}"


def cmd_as_bash(text: str) -> str:
    """No grammar is at hand for cmd, so this is only a likeness."""
    likeness = paths.from_home(re.sub(r"[\^'`]", "", text)).replace("\\", "/")
    return f"{UNREADABLE} {shlex.quote(text)}\n{likeness}"


TRANSLATORS = {"pwsh": as_bash, "powershell": as_bash, "cmd": cmd_as_bash}  # by the shell's name


def _in_double_quotes(text: str) -> str:
    return '"' + re.sub(r'[\\$`"]', r"\\\g<0>", text) + '"' if text else ""


def _bare(text: str) -> str:
    return re.sub(r"[^\w./:=+-]", r"\\\g<0>", _BACKTICK.sub(r"\1", text)).replace("\\\n", " ")


def _innermost(node: Node) -> Node:
    """The grammar wraps each value in a node for every level of precedence."""
    while node.child_count == 1 and node.children[0].is_named and node.type != "command":
        node = node.children[0]
    return node


class _Writer:
    def __init__(self, source: bytes) -> None:
        self._source = source

    def _between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def _text(self, node: Node) -> str:
        return self._between(node.start_byte, node.end_byte)

    def statements(self, node: Node, *, is_fed_files: bool = False) -> str:
        node = _innermost(node)
        kind, children = node.type, node.named_children
        if kind == "command":
            return self._command(node, is_fed_files)
        if kind == "pipeline_chain":
            return self._pipeline(children)
        if kind == "assignment_expression":
            return self._assignment(children[0], children[-1])
        if kind == "foreach_statement":
            name, values, body = children[-3:]
            return f"{self._assignment(name, values)}\n{self.statements(body)}"
        if kind == "invocation_expression":
            return self._method(node)
        if kind.endswith(("_characters", "string_literal")) or kind in ("variable", *_PARTS):
            return f"echo {self._word(node)}"
        inner = [self.statements(child) for child in children]
        return "\n".join(filter(None, [kind if _CHANGES.fullmatch(kind) else "", *inner]))

    def _pipeline(self, stages: list[Node]) -> str:
        written: list[str] = []
        lists_files = self._text(stages[0]).lower().partition(" ")[0] in LIST_FILES
        for stage in stages:
            if stage.type == "redirections":
                written[-1] += "".join(f" {self._redirection(r)}" for r in stage.named_children)
            else:
                text = self.statements(stage, is_fed_files=lists_files) or "true"
                written.append(f"( {text}\n)" if "\n" in text else text)
        return " | ".join(written)

    def _assignment(self, target: Node, value: Node) -> str:
        name = re.fullmatch(r"\$(?:\w+:)?(\w+)", self._text(target).lower(), re.ASCII)
        words = " ".join(self._words(value))
        return f"{name[1]}=( {words} )" if name else f"assign {self._word(target)} {words}"

    def _method(self, node: Node) -> str:
        holder, *_, member, arguments = node.named_children
        method = self._text(member).lower()
        name = next((name for name in _METHODS if _METHODS[name].fullmatch(method)), "method")
        given = [each for inner in arguments.named_children for each in inner.named_children]
        words = [self._word(each) for each in given]
        # Only the first argument says where; the rest is what is sent or written.
        return f"{self.statements(holder)}\n{name} {' '.join(words[:1])}\ntrue {' '.join(words)}"

    def _command(self, node: Node, is_fed_files: bool) -> str:
        *_, first = (each for each in node.named_children if each.type.startswith("command_name"))
        groups = (each for each in node.named_children if each.type == "command_elements")
        elements = (word for each in groups for word in each.named_children)
        rest = [word for word in elements if word.type not in _NO_WORDS]
        name = _BACKTICK.sub(r"\1", self._text(first)).lower().strip("'\"")
        # Given a name in place of a block, this calls that method of each object.
        only_runs_blocks = all(_innermost(each).type == "script_block_expression" for each in rest)
        if name in ("%", "foreach", "foreach-object") and only_runs_blocks:
            return "\n".join(["while read item_; do true", *map(self.statements, rest), "done"])
        redirections = {each: text for each in rest if (text := self._redirection(each))}
        arguments = [self._argument(each) for each in rest if each not in redirections]
        words = (word for each in arguments for word in each.words)
        command = in_bash(name.rpartition("\\")[2], arguments, is_fed_files=is_fed_files)
        return " ".join([command or " ".join([self._word(first), *words]), *redirections.values()])

    def _argument(self, node: Node) -> Argument:
        parameter = _PARAMETER.fullmatch(self._text(node))
        return Argument(self._words(node), parameter[1].lower() if parameter else "")

    def _redirection(self, node: Node) -> str:
        """Nothing for any other node."""
        is_one = node.type in ("redirection", "generic_token", "expandable_bareword")
        if not (found := is_one and _REDIRECTION.fullmatch(self._text(node).strip())):
            return ""
        sign, file = "2>" if found[1] == "2" else ">", found[2].strip()
        if file.startswith("&"):
            return "2>&1"
        if file.lower() in ("$null", "nul", "/dev/null"):
            return f"{sign}/dev/null"
        if node.type != "redirection":
            return sign + re.sub(r"^(\d|\\\*)?(\\>)+", "", self._word(node))
        holder = node.named_children[-1]
        return sign + self._word((holder.named_children or [holder])[-1])

    def _words(self, node: Node) -> list[str]:
        node = _innermost(node)
        if node.type in (*_LISTS, "statement_list", "hash_literal_body"):
            return [word for child in node.named_children for word in self._words(child)]
        if node.type == "hash_entry":  # as it would be splatted
            key, value = node.named_children[0], node.named_children[-1]
            return [f"-{self._word(key).lower()}", *self._words(value)]
        if node.type == "stop_parsing":
            return [shlex.quote(word) for word in self._text(node).split()[1:]]
        return [self._word(node)]

    def _word(self, node: Node) -> str:
        node = _innermost(node)
        kind, text, children = node.type, self._text(node), node.named_children
        if kind.startswith("verbatim"):
            inside = text[2:-2].strip("\r\n") if text[0] == "@" else text[1:-1].replace("''", "'")
            return "'" + inside.replace("'", "'\\''") + "'"
        if kind.startswith("expandable") and kind not in _PARTS:
            return self._expandable(node)
        if kind in ("variable", "braced_variable"):
            return self._variable(text)
        if kind == "member_access" and _FILES_NAME.fullmatch(text[text.rfind(".") :]):
            return self._word(children[0])
        if kind in _PARTS:
            return "".join(map(self._word, children))
        if kind in _GROUPS and len(children) == 1:
            return self._word(children[0])
        if kind == "command" and re.match(r"join-path\s", text, re.IGNORECASE):
            parts = (e for e in children[-1].named_children if not e.type.startswith("command_"))
            return "/".join(map(self._word, parts))
        if not children or re.fullmatch(r"-[\d.]+", text):
            return _bare(text)
        return f'"$( {inner}\n)"' if (inner := self.statements(node)) else _UNKNOWN

    def _variable(self, text: str) -> str:
        if (known := paths.from_home(text)) != text:
            return f'"{known}"'
        name = re.sub(r"\W", "_", text.strip("$@{}").rpartition(":")[2].lower(), flags=re.ASCII)
        name = {"_": "item_", "psitem": "item_", "pwd": "PWD"}.get(name, name)
        return f'"${name}"' if name.strip("_") else _UNKNOWN

    def _expandable(self, node: Node) -> str:
        margin = 2 if self._text(node).startswith("@") else 1
        parts, end = [], node.start_byte + margin
        for child in (*node.named_children, None):
            start = child.start_byte if child else node.end_byte - margin
            literal = _BACKTICK.sub(r"\1", self._between(end, start).replace('""', '"'))
            parts += [_in_double_quotes(literal), self._word(child) if child else ""]
            end = child.end_byte if child else end
        return "".join(parts) or '""'
