"""Programs that run another: `sudo`, `env`, `xargs`, `find -exec`, `sh -c` and their like."""

import re
import shlex
from base64 import b64decode
from collections.abc import Iterator
from itertools import takewhile

from proxy.commands import paths, powershell
from proxy.commands.paths import UNKNOWN, program_name
from proxy.commands.programs import names_printed, option_values
from proxy.commands.script import Command, Commands, too_much

MAX_NESTING = 8
SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", *powershell.TRANSLATORS})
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
    "command builtin coproc nohup setsid busybox proxychains torsocks parallel unbuffer".split(),
    ("", 0),
)


def unwrap(command: Command, piped: Commands) -> None:
    """Gives a command the name and the arguments of the program that its wrappers run."""
    words, mark = command.typed, None
    while words and (name := program_name(words[0])) in _WRAPPERS:
        if len(command.wrappers) > MAX_NESTING:
            raise too_much("is nested too deeply")
        command.wrappers.append(name)
        rest = _after_options(name, words[1:])
        own, words = words[1 : len(words) - len(rest)], rest
        for target in option_values(own, "-C|--chdir") if name == "env" else ():
            command.folders = tuple(paths.joined(each, target) for each in command.folders)
        if name in ("xargs", "parallel"):
            mark = next(option_values(own, "-I"), "{}")
        if name in ("env", "watch", "parallel", "flock") and words and " " in words[0]:
            words = ["eval", *words]
    command.program_at = len(command.typed) - len(words)
    command.name, command.args = (program_name(words[0]), words[1:]) if words else ("", [])
    if mark is not None:
        names = names_printed(piped)
        command.has_open_words |= UNKNOWN in names
        command.args = _filled(command.args, mark, names)


def _filled(args: list[str], mark: str, names: list[str]) -> list[str]:
    if not any(mark in arg for arg in args):
        return args + names
    return [each for a in args for each in dict.fromkeys(a.replace(mark, n) for n in names[:64])]


def scripts_run_by(command: Command) -> Iterator[tuple[str, list[str]]]:
    """Each in bash, with the arguments that it gets."""
    name, args = command.name, command.args
    if name in ("eval", "trap"):
        yield " ".join(args if name == "eval" else args[:1]), []
    elif name in ("iex", "invoke-expression"):
        yield from ((powershell.as_bash(each), []) for each in (" ".join(args), *_fed_to(command)))
    elif name in powershell.TRANSLATORS:
        yield from ((powershell.TRANSLATORS[name](each), []) for each in _for_windows(command))
    elif name == "find":
        yield from ((each, []) for each in _run_by_find(command))
    elif name in SHELLS or name == "su":
        flag = next((at for at, arg in enumerate(args) if _SCRIPT_FLAG.fullmatch(arg)), None)
        given = [each for each in args[flag or 0 :] if not each.startswith("-")]
        for text in _fed_to(command) if flag is None else given[:1]:
            yield text, given[1:]


def _run_by_find(command: Command) -> Iterator[str]:
    for start, arg in enumerate(command.args):
        if arg in ("-exec", "-execdir", "-ok"):
            words = list(takewhile(lambda word: word not in ";+", command.args[start + 1 :]))
            if ";" in command.args and "".join(words[:1]).endswith("grep"):
                words.insert(1, "-h")  # given one file at a time, it names none
            yield shlex.join(_filled(words, "{}", names_printed([command])))


def _for_windows(command: Command) -> list[str]:
    """The script after its flag, or else whatever is on its standard input."""
    for position, arg in enumerate(command.args):
        if flag := _WINDOWS_SCRIPT_FLAG.fullmatch(arg):
            rest = command.args[position + 1 :]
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
