"""Whether a shell script plainly does nothing but read. Whatever is not known to, does not.

First come the programs that agents look around with, and the arguments with which each only reads.
"""

import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from proxy import word_set
from proxy.commands import paths, wrappers
from proxy.commands.paths import UNKNOWN
from proxy.commands.programs import has_option
from proxy.commands.script import Command, Script, text_of

Check = Callable[[list[str]], bool]

# No argument makes these write or run anything.
HARMLESS = word_set("""
    ls cat head tail wc pwd cd echo grep egrep fgrep zcat stat du df basename dirname realpath
    readlink which type whereis whoami uname id groups cut tr nl tac rev column comm cmp diff jq
    true false : sleep seq paste join expr expand fold strings od hexdump cksum md5 md5sum shasum
    sha1sum sha256sum sha512sum ps pgrep lsof free uptime nproc arch printenv locale sw_vers
    break continue exit tokei pushd popd
""")
# These, and every program below, answer `--version` and `--help` without doing anything else.
_TOOLCHAINS = re.compile(
    r"(python|ruby|perl|php|lua|gcc|g\+\+|clang|llvm-config)[\d.-]*|node|deno|bun|npx|tsc|java"
    r"|javac|rustc|make|cmake|swift|dotnet|mvn|poetry|ruff|mypy|psql|mysql|terraform|helm"
    r"|opencode|claude|codex|pytest|black|flake8|eslint|prettier|jest|vitest|gradle|wget"
)
# For each program, what its arguments may start with.
_SUBCOMMANDS = {
    "npm": "ls|list|ll|view|info|show|explain|why|outdated|search|root|prefix|(config|pkg) get"
    "|audit(?! +[^-])(?!.* fix)|run$",
    "pnpm": "ls|list|ll|view|info|why|outdated|root|config get",
    "yarn": "list|why|info",
    "bun": "pm (ls|bin)",
    "pip": "list|show|freeze|check|index versions",
    "poetry": "show|check|env (info|list)",
    "bundle": "list|info|show|outdated",
    "composer": "show|why|outdated",
    "terraform": "version|show|output|state (list|show)",
    "helm": "list|status|history|get|version",
    "dotnet": "--(info|list-sdks|list-runtimes)",
    "uv": "pip (list|show|freeze|tree|check)",
    "go": "version|env|doc|list|mod (graph|why)",
    "cargo": "search|(tree|metadata) .*--(locked|frozen)",
    "rustup": "(toolchain|target|component) list",
    "gem": "list|info|which",
    "brew": "list|info|deps|--prefix",
    "dpkg": "-[lLsS]",
    "systemctl": "status|cat|is-(active|enabled)|list-(units|timers)",
    "docker": "ps|logs|images|inspect|version|info|top|port|history"
    "|compose (ps|logs|ls|images|config)"
    "|(container|image|network|volume) (ls|inspect)",
    "kubectl": r"((-n|--namespace|--context)[ =]\S+ )*"
    "(get|describe|logs|top|version|explain|config (current-context|get-contexts))",
    "gh": r"(pr|issue|run|repo|release|workflow|label|gist) (view|list|diff|checks|status|watch)"
    r"|auth status|search \w+|status|(\w+ ){1,2}--help",
    # Tools that are made for agents
    "bd": r"(--(?!db|actor)[\w-]+ )?(list|show|search|ready|where|status|(\w+ ){0,2}--help)",
    "entire": r"status|version|(checkpoint|session) (list|info|current)|(\w+ ){1,2}--help",
    "agent-browser": "navigate|open|snapshot|get",
}
# The options with which a program writes, or runs another.
_ACTING_OPTIONS = {
    "go": r"--?(w|u|mod|toolexec|export|compiled|http)\b",
    "pip": r"--(log|python|cache-dir)",
    "npm": r"--(logs-dir|cache|timing)",
    "docker": r"-o|--output",
    "bat": r"--pag|cache$",
    "man": r"-\w*[PHXC]|--",
    "cloc": r"--(out|report|sql|extract|strip|write|counted|found|ignored|categorized)",
    "journalctl": r"--(vacuum|rotate|flush|sync|setup|update|relinquish|smart|cursor-file)",
    "uv": r"--python|-p",
    "kubectl": r"--(kubeconfig|profile|log-|cache-dir)",
    "dpkg": r"--",
    "gh": r"-w$|--web",
    "find": r"-(delete|fprint|fls|ok)",  # what -exec runs is judged as a command of its own
    "fd": r"-\w*[xX]|--exec",
    "rg": r"--(pre\b|hostname-bin)",
    "sort": r"-\w*o|--(o|co)",
    "tree": r"-\w*[oR]",
    "file": r"-\w*C|--co",
    "base64": r"-\w*o|--o",
    "yq": r"-\w*[is]|--(in|split)",
    "test": r"-v",
    "[": r"-v",
    "printf": r"-v|.*%[\d.-]*n",
    "ss": r"-\w*[KD]|--(k|di)",
    "netstat": r"-\w*z",
}
_GIT_READS = word_set("""
    log show diff status blame grep ls-files ls-tree ls-remote rev-parse rev-list describe shortlog
    cat-file merge-base show-ref show-branch for-each-ref name-rev diff-tree diff-index diff-files
    range-diff cherry check-ignore check-attr check-ref-format count-objects verify-pack fsck
    whatchanged version --version
""")
_GIT_PLAIN_OPTION = re.compile(
    r"(-[CP]|--no-(pager|optional-locks)|--git-dir=\S*"
    r"|-c (color\.\w+=\w+|core\.pager=(cat)?|core\.quote[pP]ath=\w+)) "
)
_GIT_ACTING_OPTION = r"--(ou|op|ext-|textc|filters|lost|upload|exec|u$)|-\w*O"
_GIT_LISTS = re.compile(
    r"remote( -v| show( \S+)?| get-url \S+)?|(stash|worktree|notes) list( .*)?|stash show( .*)?"
    r"|clean( -[dxX]+)* (-[dxX]*n[dxX]*|--dry-run)( -[dxX]+)*"
    r"|reflog( (show|HEAD|-)\S*( .*)?)?|submodule status( .*)?|symbolic-ref( --short| -q)* \S+"
    r"|config( --(global|local|system|show-\w+))* ((--get\S*|get|--list|-l|list)( .*)?|\w+\.\S+)",
    re.DOTALL,
)
_REF_FILTER = re.compile(r"-l|--(list|(no-)?(contains|merged)|points-at)(=.*)?")
_REF_LAYOUT = re.compile(r"-[arvi]+|-n\d*|--(all|remotes|verbose|show-current|(sort|format)=.*)")


def up_to(delimiter: str) -> str:
    """A pattern for sed's regular expression, if every sed ends it at the same place."""
    bracket = rf"\[\^?\]?(?>\[:\w+:\]|(?!{delimiter})[^\[\]\n])*+\]"
    return rf"(?>\\.|{bracket}|(?!{delimiter})[^\\\[\n])*+{delimiter}"


_SED_ADDRESS = rf"(?:\d++|\$|/{up_to('/')}I?)"
_SED_PRINTS = re.compile(
    rf"(?:[\s;]*+(?:{_SED_ADDRESS}(?:[,~]\+?{_SED_ADDRESS})?)? *+!?"
    rf"(?:[{{}}]|[pPqdDnN=lgGhHx](?=[\s;}}]|$)"
    rf"|s(?P<end>[/|#@,:!%]){up_to('(?P=end)')}(?>\\.|(?!(?P=end))[^\\\n])*+(?P=end)[gpiI\d]*+"
    r"(?=[;}\n]|$)))+[\s;]*"
)
_CURL_FETCHES = re.compile(
    r"(?: (?:-[sSLfIikvgN46]+|-[sSLfIikv]*(?:[HAmu] ?\S+|X ?(?:GET|HEAD)|[oD] ?(?:/dev/null|-)"
    r"|w ?(?!@|\S*%output)\S+)|--(?:silent|show-error|location|fail|head|include|compressed"
    r"|insecure|verbose)|--(?:header|user-agent|max-time|connect-timeout|retry) \S+|(?:https?://"
    r"|localhost|[\w-]+\.[\w.-]+(?=[:/ ]|$))\S*))+"
)


def reads(program: str, args: list[str]) -> bool:
    program = re.sub(r"^pip[\d.]+$", "pip", program)
    asks_version = args == ["-v"] and program in "node npm pnpm yarn bun ruby php mvn".split()
    if asks_version or args in (["--version"], ["--help"], ["-V"], ["-version"]):
        tables = (_CHECKS, _SUBCOMMANDS, _ACTING_OPTIONS)
        return bool(_TOOLCHAINS.fullmatch(program)) or any(program in each for each in tables)
    if program.startswith("python") and args[:2] in (["-m", "pip"], ["-m", "json.tool"]):
        return reads("pip", args[2:]) if args[1] == "pip" else _has_one_file(args[2:])
    if program in _CHECKS and _CHECKS[program](args):
        return True
    if program in _SUBCOMMANDS and not re.match(f"({_SUBCOMMANDS[program]})( |$)", " ".join(args)):
        return False
    is_listed = program in _SUBCOMMANDS or program in _ACTING_OPTIONS
    return is_listed and not _has(_ACTING_OPTIONS.get(program, "(?!)"), args)


def _has(option: str, args: list[str]) -> bool:
    return has_option(args, f"(?s)(?:{option}).*")


def _operands(args: list[str]) -> list[str]:
    return [arg for arg in args if arg == "-" or not arg.startswith("-")]


def _git(args: list[str]) -> bool:
    while args and _GIT_PLAIN_OPTION.match(" ".join(args[:2]) + " "):
        args = args[2 if args[0] in ("-C", "-c") else 1 :]
    verb, *rest = args or [""]
    if _has(_GIT_ACTING_OPTION, rest):
        return False
    if verb in ("branch", "tag"):  # with a name and no filter, these make one
        others = [arg for arg in rest if not _REF_LAYOUT.fullmatch(arg)]
        options = [arg for arg in others if arg.startswith("-")]
        return not others or (bool(options) and all(map(_REF_FILTER.fullmatch, options)))
    return verb in _GIT_READS or bool(_GIT_LISTS.fullmatch(" ".join(args)))


def _gh_api(args: list[str]) -> bool:
    """A field makes it a POST, which for a GraphQL query changes nothing."""
    line = " ".join(args)
    is_a_query = args[1:2] == ["graphql"] and not re.search("mutation|=@|--input", line)
    methods = re.findall(r"(?:^| )(?:-i?X|--method)[ =]?(\S+)", line)
    sends = _has(r"-i?[fF]|--(raw-field|field|input)", args) and not is_a_query
    return args[:1] == ["api"] and (set(methods) == {"GET"} or not (methods or sends))


def _sed(args: list[str]) -> bool:
    scripts = [arg for before, arg in zip(["", *args], args, strict=False) if before == "-e"]
    has_plain_options = not _has(r"-(?![nErsz]+$|e$)", args)
    script = "\n".join(scripts or _operands(args)[:1])
    return has_plain_options and UNKNOWN not in script and bool(_SED_PRINTS.fullmatch(script))


def _awk(args: list[str]) -> bool:
    words = zip(["", *args], args, strict=False)
    script = "".join(_operands([arg for before, arg in words if before not in ("-F", "-v")])[:1])
    if not re.search("[/#]", script):  # where a quote might start no string
        script = re.sub(r'"(?>\\.|[^"\\])*+"', "", script)
    printed = script.partition("print")[2]
    acts = re.search(f"system|getline|@|{UNKNOWN}", script)
    redirects = re.search(r">|(?<!\|)\|(?!\|)", printed)
    return not (acts or redirects or _has(r"-(?![Fv])", args))


def _curl(args: list[str]) -> bool:
    return bool(_CURL_FETCHES.fullmatch("".join(" " + re.sub(r"\s", "_", arg) for arg in args)))


def _sqlite(args: list[str]) -> bool:
    """Without -readonly, even a query makes the file if there is none."""
    queries = r"(?i)(select\b(?!.*(file|load_ext|edit))[^;]*;?|\.(tables|schema)( \w+)?)$"
    is_plain = not _has(r"-(?!(readonly|header|column|json|csv|line)$)", args)
    asked = _operands(args)[1:]
    only_asks = bool(asked) and all(re.match(queries, each) for each in asked)
    return "-readonly" in args and is_plain and only_asks


def _shell(args: list[str]) -> bool:
    """Its script is judged as the rest is, unless a name is pasted into it."""
    is_plain = len(args) == 2 and UNKNOWN not in args[1]
    return is_plain and args[0] in ("-c", "-lc", "-n")


def _has_one_file(args: list[str]) -> bool:
    """For a program that writes to its second."""
    files = _operands(args)
    may_be_several = "--" in args or re.search(f"[*?[{{{UNKNOWN}]", "".join(files))
    return len(files) <= 1 and not may_be_several


_CHECKS: dict[str, Check] = {
    "git": _git,
    "gh": _gh_api,
    "sed": _sed,
    "awk": _awk,
    "curl": _curl,
    "sqlite3": _sqlite,
    "sh": _shell,
    "bash": _shell,
    "uniq": _has_one_file,
    "xxd": _has_one_file,
    "date": lambda args: all(re.match(r"\+|-u$|-I", arg) for arg in args),
    "hostname": lambda args: not args,
    "set": lambda args: bool(re.fullmatch(r"-[eux]*(o pipefail)?", " ".join(args))),
    "tar": lambda args: len(args) == 2 and bool(re.fullmatch(r"-?[zjJv]*t[zjJv]*f", args[0])),
    "unzip": lambda args: args[:1] in (["-l"], ["-p"]) and not _has("-", args[1:]),
    "wget": lambda args: bool(re.fullmatch(r"(-q )?-q?O ?- (-q )?[^-\s]\S*", " ".join(args))),
    "export": lambda args: all("=" in arg for arg in args),  # each assignment is judged by itself
}


_SYNTAX = word_set("""
    program list pipeline subshell compound_statement command command_name negated_command comment
    redirected_statement file_redirect herestring_redirect file_descriptor word number string
    string_content raw_string ansi_c_string concatenation brace_expression regex extglob_pattern
    simple_expansion expansion variable_name special_variable_name variable_assignment
    variable_assignments command_substitution process_substitution for_statement while_statement
    do_group if_statement elif_clause else_clause case_statement case_item test_command
    test_operator unary_expression binary_expression heredoc_redirect heredoc_start heredoc_body
    heredoc_end declaration_command
""")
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
_HARMLESS_WRAPPERS = word_set("command builtin env timeout nice time xargs")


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
    if name in HARMLESS:
        return True
    if name == "read":
        return all(re.fullmatch(r"-r|\w+", a) and not _STEERS_PROGRAMS.fullmatch(a) for a in args)
    if name == "find" and wrappers.SHELLS.intersection(args):
        return False  # a file's name would be pasted into a script
    if "xargs" in wrapping:
        filled = [arg.replace("{}", UNKNOWN) for arg in args]
        args = filled if filled != args else [*args, UNKNOWN, UNKNOWN]
    return not command.has_open_words and reads(name, args)


def _wraps_only(word: str) -> bool:
    """Of a wrapper and its options: `time -o` writes, and `env PATH=.` steers."""
    is_plain = re.fullmatch(r"[\w%{][\w.%}+-]*|-[0dLnPprvV]\S*|-[iI](\{\})?|\\n", word)
    return bool(is_plain or _HARMLESS_SETTING.fullmatch(word))
