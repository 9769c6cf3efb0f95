"""The files that a shell command plainly prints, overwrites or uploads.

A program that is merely given a file is none of these: what it prints is searched like any text.
"""

import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto

from proxy.policy import paths, shell
from proxy.policy.shell import Command


class Touch(Enum):
    PRINTS = auto()
    OVERWRITES = auto()
    UPLOADS = auto()


_TAKE_A_SCRIPT = frozenset("grep egrep fgrep zgrep rg ag sed awk gawk jq yq".split())
_PRINTERS = _TAKE_A_SCRIPT | frozenset(
    """
    cat tac nl head tail less more bat zcat cut sort uniq paste column fold rev diff strings xxd od
    hexdump base64 iconv get-content gc type import-csv
    """.split()
)
_OVERWRITERS = frozenset("tee truncate set-content add-content out-file clear-content".split())
_COPIERS = frozenset("cp mv install ln rsync copy-item move-item".split())
_UPLOADERS = frozenset(
    """
    curl wget http https xh scp sftp ssh nc ncat socat mail mutt sendmail gh glab aws gsutil gcloud
    az azcopy rclone invoke-webrequest invoke-restmethod iwr irm
    """.split()
)
_GIVES_THE_SCRIPT = re.compile(r"-[a-zA-Z]*[ef]|--(regexp|expression|file)(=.*)?")
_NAMES_NO_INPUT = re.compile(r"-[efgtTdFv]|--(exclude.*|include|i?glob|ignore.*|type.*|regexp|arg)")
_NAMES_A_LOGIN = re.compile(r"-[iEK]|--(key|cert|cacert|config|netrc-file|key-file|ca-bundle)")
_ONLY_COUNTS = re.compile(r"-[a-zA-Z]*[clLq][a-zA-Z]*|--(count|quiet|files.*)")
_IN_PLACE = re.compile(r"-[a-zA-Z]*i.*|--in-?place.*")
_AS_A_FIELD = re.compile(r"(?:[\w.-]*=?[@<]|--?[\w-]+=@?|-d@|fileb?://)?([^;]*)")
_REMOTE = re.compile(r"[\w.@-]{2,}:")


def touched(text: str) -> Iterator[tuple[Touch, str]]:
    """Each path is from the folder that the command starts in. Raises Refusal past the limits."""
    commands, folder = shell.parse(text).commands, ""
    seen: set[int] = set()
    sent = {id(s) for each in commands if _uploads(each) for s in each.sources(seen)}
    seen = set()
    used = {id(s) for each in commands if not _shows_its_input(each) for s in each.sources(seen)}
    for command in commands:
        if command.name in ("cd", "pushd", "set-location"):
            folder = paths.joined(folder, "".join(command.args[-1:]))
        found = [(Touch.OVERWRITES, path) for path in _overwritten(command)]
        if _uploads(command):
            found += [(Touch.UPLOADS, path) for path in _uploaded(command)]
        elif id(command) in sent:
            found += [(Touch.UPLOADS, path) for path in _printed(command)]
        elif id(command) not in used and _shows_its_input(command):
            found += [(Touch.PRINTS, path) for path in _printed(command)]
        yield from ((touch, paths.joined(folder, path)) for touch, path in found if path)


def _operands(args: list[str], takes_a_value: re.Pattern[str] = _NAMES_NO_INPUT) -> list[str]:
    return [
        arg
        for before, arg in zip(["", *args], args, strict=False)
        if not (arg.startswith("-") or arg.isdigit() or takes_a_value.fullmatch(before))
    ]


def _has(option: re.Pattern[str], command: Command) -> bool:
    return any(map(option.fullmatch, command.args))


def _shows_its_input(command: Command) -> bool:
    only_counts = command.name.endswith(("grep", "rg")) and _has(_ONLY_COUNTS, command)
    is_saved = any(output != "/dev/null" and not output.isdigit() for output in command.outputs)
    return command.name in (*_PRINTERS, "git", "echo") and not (only_counts or is_saved)


def _printed(command: Command) -> list[str]:
    inputs = [file for file in command.files if file not in command.outputs]
    if command.name == "git":
        verb, *rest = _operands(command.args) or [""]
        in_a_commit = [each.partition(":")[2] for each in rest]
        return {"show": in_a_commit, "cat-file": in_a_commit, "blame": rest}.get(verb, [])
    if command.name not in _PRINTERS:
        return []
    if command.name not in _TAKE_A_SCRIPT:
        return [arg for arg in command.args if not arg.startswith("-")] + inputs
    return _operands(command.args)[not _has(_GIVES_THE_SCRIPT, command) :] + inputs


def _overwritten(command: Command) -> list[str]:
    name, operands = command.name, _operands(command.args)
    if name in _OVERWRITERS or (name in ("sed", "perl", "yq") and _has(_IN_PLACE, command)):
        return command.outputs + operands
    if name in _COPIERS and len(operands) > 1:
        *sources, target = operands
        inside = (posixpath.join(target, posixpath.basename(each)) for each in sources)
        return [*command.outputs, target, *inside]
    return command.outputs + [arg[3:] for arg in command.args if name == "dd" and arg[:3] == "of="]


def _uploads(command: Command) -> bool:
    is_remote = command.name == "rsync" and bool(_REMOTE.match("".join(command.args[-1:])))
    return command.name in _UPLOADERS or is_remote


def _uploaded(command: Command) -> list[str]:
    """A key or a certificate that it logs in with is used, and not sent."""
    args = zip(["", *command.args], command.args, strict=False)
    skipped = (_NAMES_A_LOGIN, re.compile(r"--exclude|-o|--output"))
    words = [arg for before, arg in args if not any(each.fullmatch(before) for each in skipped)]
    fields = (_AS_A_FIELD.match(word) for word in words if not word.startswith("--exclude"))
    return [field[1] for field in fields if field] + command.files
