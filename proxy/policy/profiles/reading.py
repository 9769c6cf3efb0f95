"""Whether a shell command plainly does nothing but read. Whatever is not known to, does not."""

import re
import shlex
from collections.abc import Callable

from tree_sitter import Node

from proxy.policy import shell

_SYNTAX = frozenset(
    """
    program list pipeline subshell command command_name redirected_statement file_redirect comment
    file_descriptor word number string string_content raw_string concatenation negated_command
    simple_expansion variable_name special_variable_name command_substitution for_statement do_group
    """.split()
)
# No argument makes these write or run anything, so theirs may be computed.
_HARMLESS = frozenset(
    """
    ls cat head tail wc pwd cd echo grep egrep fgrep stat du df basename dirname realpath readlink
    which type whoami uname id cut tr nl tac rev column comm cmp diff jq true false sleep seq paste
    md5sum sha1sum sha256sum strings od hexdump fold
    """.split()
)
_GIT_READS = frozenset(
    """
    log show diff status blame grep ls-files ls-tree rev-parse rev-list describe shortlog cat-file
    merge-base show-ref for-each-ref name-rev diff-tree check-ignore count-objects
    """.split()
)
_GIT_LISTS = re.compile(
    r"(branch|tag)( -[rvln]+| --(all|list|remotes|show-current|sort=\S+|contains \w\S*))*"
    r"|branch -[arv]+"
    r"|(branch|tag) (-l|--list) [^-\s]\S*|remote( -v| get-url \w+)?|(stash|worktree) list"
    r"|reflog( -n? ?\d+)?|config (--get \S+|--list|-l)"
)
_SED_PRINTS = re.compile(r"(((\d+|\$|/[^/\\\[]*/),?){0,2}[pqd];?)+|s/[^/\\\[]*/[^/\\]*/[gip]*")
_NOWHERE = re.compile(r"(\d?>>?|&>) ?/dev/null|\d?>&\d|< ?(?!/dev/(tcp|udp))[\w./-]+")
_EXPANDS = re.compile(r"\$[\w({@*#?!$'\"-]|`|\{[^\s}]*(,|\.\.)")
_SINGLE_QUOTED = re.compile(r"""\\.|("(?:\\.|[^"\\])*+")|'[^']*+'""", re.DOTALL)

Check = Callable[[list[str]], bool]


def only_reads(command: str) -> bool:
    root = shell.syntax_tree(command)
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if not _is_reading(node):
            return False
        waiting += node.named_children
    return not root.has_error


def _is_reading(node: Node) -> bool:
    if node.type not in ("command", "file_redirect", "for_statement", "string_content", "word"):
        return node.type in _SYNTAX
    text = (node.text or b"").decode(errors="replace")
    if node.type == "file_redirect":
        return bool(_NOWHERE.fullmatch(text))
    if node.type == "for_statement":  # its variable must not be one that steers programs
        return bool(re.match(r"for (?!path\b)[a-z]+ ", text))
    if node.type != "command":  # a substitution that the grammar has missed
        return not re.search(r"`|\$[(\[{]", text)
    unquoted = _SINGLE_QUOTED.sub(r"\1", text := text.replace("\\\n", ""))
    try:
        name, *args = shlex.split(text)
    except ValueError:
        return False
    return name in _HARMLESS or (not _EXPANDS.search(unquoted) and _reads(name, args))


def _reads(name: str, args: list[str]) -> bool:
    return name in _CHECKS and _CHECKS[name](args)


def _without(options: str) -> Check:
    return lambda args: not any(re.match(options, arg) for arg in args)


def _operands(args: list[str]) -> list[str]:
    return [arg for arg in args if arg == "-" or not arg.startswith("-")]


def _git(args: list[str]) -> bool:
    while args[:1] in (["--no-pager"], ["-C"]):
        args = args[2 if args[0] == "-C" else 1 :]
    if args[:1] and args[0] in _GIT_READS:
        return _without(r"--(ou|op|ext-|textc|filters)|-\w*O")(args[1:])
    return bool(_GIT_LISTS.fullmatch(" ".join(args)))


def _gh(args: list[str]) -> bool:
    reads = re.match(
        r"(pr|issue|run|repo|release) (view|list|diff|checks|status)\b", " ".join(args)
    )
    return bool(reads) and _without("-w$|--web")(args)


def _sed(args: list[str]) -> bool:
    options = [arg for arg in args if arg.startswith("-")]
    has_plain_options = all(re.fullmatch(r"-[nEr]+", option) for option in options)
    return has_plain_options and bool(_SED_PRINTS.fullmatch("".join(_operands(args)[:1])))


def _awk(args: list[str]) -> bool:
    writes_or_runs = re.search(r"system|getline|[|@>\\]", "".join(_operands(args)))
    return _without(r"-(?!F)")(args) and not writes_or_runs


def _xargs(args: list[str]) -> bool:
    """What it adds are arguments that nobody has seen."""
    rest = re.sub(r"^((-[0r]|-[nI] ?\S+) )*", "", " ".join(args))
    return rest.partition(" ")[0] in _HARMLESS and not any(" " in arg for arg in args[:3])


_CHECKS: dict[str, Check] = {
    "git": _git,
    "gh": _gh,
    "sed": _sed,
    "awk": _awk,
    "xargs": _xargs,
    "find": _without(r"-(delete|exec|ok|fprint|fls)"),
    "fd": _without(r"-\w*[xX]|--exec"),
    "rg": _without(r"--(pre|hostname-bin)"),
    "sort": _without(r"-\w*o|--(o|co)"),
    "tree": _without(r"-\w*[oR]"),
    "file": _without(r"-\w*C|--co"),
    "test": _without(r"-v"),
    "uniq": lambda args: len(_operands(args)) <= 1 and "--" not in args,
    "date": lambda args: all(arg.startswith("+") or arg == "-u" for arg in args),
}
