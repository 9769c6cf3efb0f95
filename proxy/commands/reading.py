"""Whether a shell script plainly does nothing but read. Whatever is not known to, does not."""

import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from proxy.commands import paths, reading_programs, wrappers
from proxy.commands.paths import UNKNOWN
from proxy.commands.script import Command, Script, text_of

_SYNTAX = frozenset(
    """
    program list pipeline subshell compound_statement command command_name negated_command comment
    redirected_statement file_redirect herestring_redirect file_descriptor word number string
    string_content raw_string ansi_c_string concatenation brace_expression regex extglob_pattern
    simple_expansion expansion variable_name special_variable_name variable_assignment
    variable_assignments command_substitution process_substitution for_statement while_statement
    do_group if_statement elif_clause else_clause case_statement case_item test_command
    test_operator unary_expression binary_expression heredoc_redirect heredoc_start heredoc_body
    heredoc_end declaration_command
    """.split()
)
_MAY_HIDE_A_COMMAND = ("word", "string_content", "regex", "extglob_pattern")
_SUBSTITUTION = re.compile(r"(?<!\\)(?:\\\\)*(`|\$[(\[{])")
# Other expansions, and these tests, evaluate a variable's text, in which a command may hide.
_PLAIN_EXPANSION = re.compile(r"\$\{#?\w+((:?-|[#%/])[^`(\[]*)?\}")
_EVALUATING_TEST = re.compile(r"\[\[.*\s-(eq|ne|[lg][te])\s|.*\s-v\s", re.DOTALL)
_WRITES_NOWHERE = re.compile(r"(\d?>>?|&>) ?/dev/(null|stderr|stdout)|\d?>&\d")
_STEERS_PROGRAMS = re.compile(
    r"(?i:\w*path)|HOME|IFS|ENV|SHELL\w*|PS4|EDITOR|VISUAL|BROWSER|LESS\w*|\w*(OPTIONS|OPTS|PAGER)"
    r"|(BASH|ZSH|LD|DYLD|GIT|GH|XDG|SSH|NODE|PYTHON|PERL|RUBY|GO|npm_|NPM_)\w*|\w*_(CONFIG|HOME)\w*"
    r"|S?RANDOM|OPTIND|HISTCMD|SECONDS"  # these evaluate what they are given
)
_HARMLESS_SETTING = re.compile(r"(LC_\w+|LANG|TZ|NO_COLOR|COLUMNS)=[\w./+-]*|\w*PAGER=(cat)?")
_HARMLESS_WRAPPERS = frozenset("command builtin env timeout nice time xargs".split())


def doubted_commands(script: Script) -> list[str]:
    lines = (" ".join(each.typed) for each in script.commands if not _command_reads(each))
    return [re.sub(f"[{UNKNOWN}-{paths.ROOT}]+", "…", line) for line in lines]


def doubted_syntax(script: Script) -> Iterator[str]:
    """Such as a redirection to a file."""
    yield from script.unparsed
    for root, source in script.trees:
        waiting = [root]
        while waiting:
            check = _SYNTAX_CHECKS.get((node := waiting.pop()).type)
            if node.type not in _SYNTAX or (check and not check(node, text_of(node, source))):
                yield text_of(node, source)
            else:
                waiting += reversed(node.named_children)


def _redirect_reads(node: Node, text: str) -> bool:
    is_input = node.children[0].type == "<" and not re.search("/dev/(tcp|udp)", text)
    return is_input or bool(_WRITES_NOWHERE.fullmatch(text))


def _assignment_reads(node: Node, text: str) -> bool:
    is_for_a_command = node.parent is not None and node.parent.type.endswith("command")
    steers = is_for_a_command or _STEERS_PROGRAMS.fullmatch(re.split(r"\+?=", text)[0])
    return not steers or bool(_HARMLESS_SETTING.fullmatch(text))


def _here_document_reads(node: Node, text: str) -> bool:
    is_literal = re.match(r"<<-? *['\"\\]", text)
    return bool(is_literal) or not _SUBSTITUTION.search(text)


_SYNTAX_CHECKS: dict[str, Callable[[Node, str], bool]] = {
    "file_redirect": _redirect_reads,
    "heredoc_redirect": _here_document_reads,
    "variable_assignment": _assignment_reads,
    "for_statement": lambda _, text: not _STEERS_PROGRAMS.fullmatch(text.split(maxsplit=2)[1]),
    "compound_statement": lambda _, text: text.startswith("{"),  # and is no arithmetic
    "expansion": lambda _, text: bool(_PLAIN_EXPANSION.fullmatch(text)),
    "test_command": lambda _, text: not _EVALUATING_TEST.match(text),
} | dict.fromkeys(_MAY_HIDE_A_COMMAND, lambda _, text: not _SUBSTITUTION.search(text))


def _command_reads(command: Command) -> bool:
    name, at = command.name, command.program_at
    wrapping, args = command.typed[:at], command.typed[at + 1 :]
    if not (_HARMLESS_WRAPPERS.issuperset(command.wrappers) and all(map(_wraps_only, wrapping))):
        return False
    if not name:
        return True
    if not re.fullmatch(r"((/usr|(\./)?\.?venv)?/bin/)?[\w.:\[+-]+", command.typed[at]):
        return False  # a program of the project's, under a well-known name
    if name in reading_programs.HARMLESS:
        return True
    if name == "read":
        return all(re.fullmatch(r"-r|\w+", a) and not _STEERS_PROGRAMS.fullmatch(a) for a in args)
    if name == "find" and wrappers.SHELLS.intersection(args):
        return False  # a file's name would be pasted into a script
    if "xargs" in wrapping:
        filled = [arg.replace("{}", UNKNOWN) for arg in args]
        args = filled if filled != args else [*args, UNKNOWN, UNKNOWN]
    return not command.has_open_words and reading_programs.reads(name, args)


def _wraps_only(word: str) -> bool:
    """Of a wrapper and its options: `time -o` writes, and `env PATH=.` steers."""
    is_plain = re.fullmatch(r"[\w%{][\w.%}+-]*|-[0dLnPprvV]\S*|-[iI](\{\})?|\\n", word)
    return bool(is_plain or _HARMLESS_SETTING.fullmatch(word))
