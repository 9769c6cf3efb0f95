"""What well-known programs do with the files that they are given.

Any other program that is given a file only uses it: what that prints is searched like any text.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile

from proxy import word_set
from proxy.commands import paths
from proxy.commands.paths import UNKNOWN, UNKNOWN_NAME
from proxy.commands.script import Command, Commands

TEMPORARY = "/tmp/mktemp"
SEARCHERS = word_set("grep egrep fgrep zgrep rg ag")
FILTERS = SEARCHERS | word_set("sed awk gawk jq yq cut")
PRINTERS = FILTERS | word_set("""
    cat tac nl head tail less more bat zcat sort uniq paste column fold rev diff strings xxd od
    hexdump base64 iconv expand fmt pr shuf comm join dd
""")
PACKERS = word_set("tar zip gzip bzip2 xz zstd")
INTERPRETERS = re.compile(r"(python|node|deno|bun|ruby|perl|php)[\d.]*")
_COPIERS = word_set("cp mv install ln rsync")
_REMOVERS = word_set("rm rmdir unlink shred truncate rimraf del rd")
_TAKES_A_VALUE = re.compile(
    r"-[efgtTdABCm]|--(exclude.*|include|i?glob|ignore-file|type.*|regexp|arg|max-\w+)"
)
_VALUES_OF = dict.fromkeys(("awk", "gawk"), re.compile("-[efFv]")) | {"perl": re.compile(r"-\w*e")}
_REMOTE = re.compile(r"[\w.@-]{2,}:")
_ATTACHED = re.compile(r"(?:^|^[\w.\[\]-]*?=?)[@<]([^;]+)")
# For each program that sends files, the options that name one.
_UPLOAD_OPTIONS = {
    "curl": "-[a-zA-Z]*T|--upload-file",
    "wget": "--post-file|--body-file",
    "iwr": "-infile|-form",
    "gh": "--(body|notes|env)-file|--input|-F",
    "glab": "--(body|notes)-file|--input",
    "aws": "--body",
    "az": "--file|-f|--source",
    "mail": "-[aA]|--attach",
    "mutt": "-a",
}
_OUTPUT_OPTIONS = {
    "curl": "-[a-zA-Z]*o|--output",
    "wget": "-[a-z]*O|--output-document",
    "iwr": "-outfile",
    "sort": "-o|--output",
    "iconv": "-o|--output",
}
_CLOUD_COPY = re.compile(r"(aws s3|gsutil( -m)?|gcloud storage|rclone|azcopy) (cp|mv|r?sync|copy)")
_NAMES_OF_GIT = re.compile(
    r"(merge-base|describe|branch --show-current|ls-tree|diff --name-only"
    r"|(log|rev-list) .*--(format|pretty)=(format:)?%[hH]( [^-].*)?$"
    r"|rev-parse( --(short|verify|abbrev-ref|show-toplevel|git-dir)| \w\S*)+$)( |$)"
)
_OTHER_NAMES = re.compile(
    r"(which|go env|rg (-l|--files\S*)|grep -\w*l\w*) .*"
    r"|gh \w+ view .*(-q|--jq) \.[\w.]*(number|login|[nN]ame|nameWithOwner)"
)


def has_option(args: list[str], options: str) -> bool:
    return any(re.fullmatch(options, arg) for arg in args)


def option_values(args: list[str], options: str) -> Iterator[str]:
    """Whether a value follows its option as a word of its own, after `=`, or at once: `-sd@a`."""
    for arg, following in pairwise([*args, ""]):
        name, equals, value = arg.partition("=")
        letters = enumerate(takewhile(str.isalpha, arg[1:9]) if arg[:1] == "-" else "", 2)
        if re.fullmatch(options, name):
            yield value if equals else following
        elif end := next((at for at, each in letters if re.fullmatch(options, f"-{each}")), 0):
            yield arg[end:] or following


def operands_of(args: list[str], takes_a_value: re.Pattern[str] = _TAKES_A_VALUE) -> list[str]:
    free = (arg for before, arg in pairwise(["", *args]) if not takes_a_value.fullmatch(before))
    return [arg for arg in free if not arg.startswith("-")]


def git_command(args: list[str]) -> tuple[str, list[str]]:
    """Git's subcommand, and its arguments."""
    words = iter(args)
    for word in words:
        if word in ("-C", "-c", "--git-dir", "--work-tree"):
            next(words, "")
        elif not word.startswith("-"):
            return word, list(words)
    return "", []


def git_verb(command: Command) -> str:
    """Empty for any other program."""
    return git_command(command.args)[0] if command.name == "git" else ""


def folders_of(command: Command) -> tuple[str, ...]:
    """Where its paths start."""
    folders = command.folders
    if command.name == "git":
        own = command.args[: len(command.args) - len(git_command(command.args)[1])]
        for target in option_values(own, "-C"):
            folders = tuple(paths.joined(folder, target) for folder in folders)
    return folders


def read_by(command: Command) -> list[str]:
    """The files whose text is its output."""
    name, args = command.name, command.args
    if name == "git":
        return _read_by_git(*git_command(args))
    if name == "dd":
        return [arg[3:] for arg in args if arg.startswith("if=")]
    if name == "cp" and args[-1:] == ["/dev/stdout"]:
        return command.operands[:-1]
    if name in FILTERS - {"cut"} or (name == "perl" and has_option(args, r"-\w*[np]\w*")):
        has_its_script = has_option(args, r"-[a-zA-Z]*[ef]|--(regexp|expression|file)(=.*)?")
        return operands_of(args, _VALUES_OF.get(name, _TAKES_A_VALUE))[not has_its_script :]
    takes_a_value = re.compile(r"-[ncdfwkto]" if name not in ("cat", "nl", *PACKERS) else "")
    files = operands_of(["-", *args], takes_a_value) if name in PRINTERS | PACKERS else []
    return [file for file in files if not re.fullmatch(r"\+?\d*", file)]


def _read_by_git(verb: str, args: list[str]) -> list[str]:
    operands = [arg for arg in args if not arg.startswith("-")]
    if verb in ("blame", "annotate"):
        return operands[-1:]
    in_a_commit = [each.partition(":")[2] for each in operands if ":" in each]
    # Such a path starts at the repository's root, unless it starts with a dot.
    shown = in_a_commit if verb in ("show", "cat-file") else ()
    return [path if path.startswith(("./", "../")) else f"{paths.ROOT}/{path}" for path in shown]


def shows_its_input(command: Command) -> bool:
    name, args = command.name, command.args
    if name in SEARCHERS:
        return not has_option(args, r"-[a-zA-Z]*[clLq][a-zA-Z]*|--(count|quiet|files.*)")
    if name in ("dd", "perl", "cp", "sed", "yq", "sort", "iconv"):
        return not written_by(command) and (name not in ("cp", "perl") or bool(read_by(command)))
    return name in PRINTERS or name in ("", "git", "echo", "printf", "tee", "read", "tr")


def labels_its_lines(command: Command) -> bool:
    """Whether it would put each file's name before its lines, if it were given several."""
    hides_names = "-[a-zA-Z]*I[a-zA-Z]*" if command.name == "rg" else "-[a-zA-Z]*h[a-zA-Z]*"
    is_bare = has_option(command.args, f"{hides_names}|--no-filename")
    return command.name in SEARCHERS and not is_bare


def written_by(command: Command) -> list[str]:
    """By its arguments, and not by redirection."""
    name, args, operands = command.name, command.args, command.operands
    if name in ("sed", "perl", "yq") and has_option(args, r"-[a-zA-Z0]*i.*|--in-?place.*"):
        return read_by(command)
    if name == "git" and (git := git_command(args))[0] in ("restore", "checkout"):
        return [] if "--staged" in args else operands_of(git[1])
    if name in ("tee", "truncate", "shred"):
        return operands_of(args, re.compile("-s"))
    if name in _COPIERS and len(operands) > 1 and operands[-1] != "/dev/stdout":
        target = next(option_values(args, "-t|--target-directory"), operands[-1])
        inside = (posixpath.join(target, paths.name_of(each)) for each in operands)
        return [target, *(each for each in inside if each != f"{target}/{paths.name_of(target)}")]
    if name == "dd":
        return [arg[3:] for arg in args if arg.startswith("of=")]
    return list(option_values(args, _OUTPUT_OPTIONS[name])) if name in _OUTPUT_OPTIONS else []


def deleted_by(command: Command) -> list[str]:
    name, args, operands = command.name, command.args, command.operands
    if name in _REMOVERS:
        return operands_of(args, re.compile("-s"))
    if name == "find" and "-delete" in args:
        return _found_by(command)
    if name == "rsync" and has_option(args, "--del.*"):
        return [f"{target}/*" for target in operands[-1:]]
    if git_verb(command) == "clean":
        return ["*"]
    if name == "dd":
        return [each for each in written_by(command) if each != "/dev/null"]
    return [UNKNOWN] if name.startswith("mkfs") or name == "wipefs" else []


def uploaded_by(command: Command) -> list[str]:
    """A key or a certificate that it logs in with is used, and not sent."""
    name, args, line = command.name, command.args, " ".join([command.name, *command.args[:3]])
    files = list(option_values(args, _UPLOAD_OPTIONS[name])) if name in _UPLOAD_OPTIONS else []
    if name in ("curl", "gh", "glab", "http", "https", "xh"):
        fields = operands_of(args, re.compile("-u|--user"))
        fields += option_values(args, r"-[dF]|--(data\S*|form|json|field)")
        files += [found[1] for field in fields if (found := _ATTACHED.match(field))]
    if name in ("scp", "rsync") or _CLOUD_COPY.match(line):
        *sources, target = operands_of(args, re.compile(r"-[ieoFP]|--(ex|in)clude")) or [""]
        files += [s for s in sources if _REMOTE.match(target) and not _REMOTE.match(s)]
    if re.match(r"gh (gist create|release (upload|create))|glab snippet create", line):
        files += operands_of(args[2:], re.compile(r"-[dfnt]|--(desc|filename|notes|title)"))
    if name in ("aws", "az", "gcloud"):
        files += [arg.partition("://")[2] for arg in args if re.match("fileb?://", arg)]
    return [file for file in files if file != "-"]


def names_printed(commands: Commands) -> list[str]:
    """The output of commands, as words, if that is a list of names."""
    return list(dict.fromkeys(n for each in commands for n in _names_printed(each))) or [UNKNOWN]


def _names_printed(command: Command) -> list[str]:
    name, operands, line = command.name, command.operands, " ".join(command.args)
    ends_in_a_count = name in ("head", "tail") and line[-1:].isdigit()
    is_a_filter = ends_in_a_count or len(operands) <= (name == "grep")
    if name in ("", "sort", "head", "tail", "uniq", "grep") and is_a_filter and command.feeders:
        names = [UNKNOWN] if command.inputs or "-o" in line else names_printed(command.feeders)
        return names if name != "grep" or UNKNOWN in names else [UNKNOWN_NAME]
    if name in ("pwd", "realpath", "readlink"):
        targets = operands or ["."]
        return [paths.joined(f, t).removesuffix("/.") for f in command.folders for t in targets]
    if git_verb(command) == "ls-files":
        given = operands_of(git_command(command.args)[1]) or ["."]
        return [each for g in given for each in ([f"**/{g}"] if "*" in g else [g, f"{g}/**"])]
    if name == "git" and _NAMES_OF_GIT.match(line):
        return [paths.ROOT if "--show-toplevel" in line else UNKNOWN_NAME]
    return _names_by_table(command, f"{name} {line}")


def _names_by_table(command: Command, line: str) -> list[str]:
    match command.name:
        case "cd" | "pushd" | "true":
            return []
        case "echo" if not command.args or not command.args[0].startswith("-"):
            return command.args
        case "ls" if not has_option(command.args, r"-\w*l\w*"):
            return command.operands or ["*"]
        case "dirname" if command.operands:
            return [posixpath.dirname(each) or "." for each in command.operands]
        case "find" if "-printf" not in command.args:
            return _found_by(command)
        case "mktemp" if re.fullmatch(r"mktemp( -[dq]+)*( -t [\w.-]+| /tmp/[\w.-]+)? ?", line):
            return [TEMPORARY]
    return [UNKNOWN_NAME if _OTHER_NAMES.fullmatch(line) else UNKNOWN]


def _found_by(find: Command) -> list[str]:
    """With any test but a name or a type, there is no telling which files pass."""
    args = list(dropwhile(lambda arg: arg in ("-L", "-H", "-P"), find.args))
    starts = list(takewhile(lambda arg: arg[:1] not in "-(!", args))
    tests = list(takewhile(lambda arg: not re.match("-(exec|ok)", arg), args[len(starts) :]))
    is_plain = not has_option(tests, r"!|-(?!(i?name|type|o|or|print0?|delete|mindepth)$).*")
    names = list(option_values(tests, "-i?name")) or ["*"]
    starts = [start.rstrip("/") for start in starts] or ["."]
    if not is_plain:
        return [f"{start}/{UNKNOWN_NAME}" for start in starts]
    files = [start for start in starts if re.search(r"\w\.\w+$", start)]
    return [f"{start}/**/{name}" for start in starts for name in names] + files
