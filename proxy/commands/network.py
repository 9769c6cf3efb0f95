"""Where the network commands of a shell script are aimed."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from proxy import word_set
from proxy.commands import paths
from proxy.commands.paths import UNKNOWN
from proxy.commands.programs import INTERPRETERS, git_command
from proxy.commands.script import Command, Script
from proxy.commands.words import expand_braces

DOWNLOADERS = word_set("""
    curl wget wget2 aria2c axel http https httpie xh xhs curlie fetch lwp-request lwp-download
    lynx links elinks w3m invoke-webrequest invoke-restmethod iwr irm nc ncat netcat socat
""")
_OTHER_CLIENTS = word_set("telnet ssh sftp ftp lftp nmap websocat wscat grpcurl ab wrk hey")
_CONNECTORS = DOWNLOADERS | _OTHER_CLIENTS
# These take local paths too, so only an argument in the form of a remote is one.
_COPIERS = word_set("scp rsync openssl chromium chrome google-chrome firefox pip pip3")
_GIT_REMOTE_COMMANDS = ("clone", "fetch", "pull", "push", "ls-remote", "submodule", "archive")
_SEND_THEIR_INPUT = _CONNECTORS | word_set("mail mutt sendmail gh glab aws gsutil rclone")
_INLINE_REQUEST = re.compile(
    r"\b(?:urlopen|urlretrieve|fetch|file_get_contents|URI(?:\.open)?"
    r"|(?:requests?|httpx|https?|axios)['\")]{0,2}\.(?:get|post|put|request))"
    r"""\(\s*f?['"`](https?://[^'"`]+)""",
    re.IGNORECASE,
)

# Options whose value is no destination: short letters, then long names.
_DATA_OPTIONS = {
    "curl": "AbcCdDeEFHKmoPQrTuUwXyYz",
    "wget": "aADiIloOPQRtTUwX",
    "ssh": "bcEFilmop",
    "nc": "ipqsw",
}
_LONG_DATA_OPTION = re.compile(
    r"--?(data(-\w+)?|json|form(-string)?|headers?|user(-agent)?|referer|cookie(-jar)?|request"
    r"|output(-\w+)?|(in|out)file|upload-file|write-out|dump-header|(ca)?cert|key|config|method"
    r"|body|contenttype|useragent|timeoutsec"
    r"|(post|body)-(data|file)|directory-prefix|max-\w+|[\w-]*timeout|retry(-delay)?|noproxy)",
    re.IGNORECASE,
)
_HTTPIE = ("http", "https", "httpie", "xh", "xhs")  # whose --json and --body take no value
_URL = re.compile(r"[a-z][\w+.-]*://|file:", re.IGNORECASE)
_DOMAIN = re.compile(
    r"([^/@]*@)?([\w-]+(\.[\w-]+)*\.[a-z]{2,}|localhost|\d+(\.\d+){3})([:/?]|$)", re.I
)
_REMOTE = re.compile(r"([^/@:]*@)?(\[[^\]]+\]|[^/:]{2,}):")
# A quoted here-document that no shell reads. The grammar fails on some valid lines that open one.
_WRITTEN_TEXT = re.compile(
    r"""^(?![^\n]*\b(?:\w*sh|curl|wget)\b)[^\n<]*+<<-?['"](\w+)['"].*?(?:^\t*\1$|\Z)""", re.M | re.S
)
_SOCKET_FILE = re.compile(r"/dev/(?:tcp|udp)/([^/]+)")


class Spelling(Enum):
    URL = auto()
    HOST = auto()  # `[user@]host[:port]`
    MAYBE_A_HOST = auto()  # the same, or some other word
    TEXT = auto()  # any host in it may be reached


class Destination(NamedTuple):
    spelling: Spelling
    text: str


def is_a_connector(word: str) -> bool:
    return paths.program_name(word) in _SEND_THEIR_INPUT | {"scp"}


def sends_its_input(command: Command) -> bool:
    return command.name in _SEND_THEIR_INPUT or any(map(_SOCKET_FILE.match, command.outputs))


def without_written_text(script: str) -> str:
    return _WRITTEN_TEXT.sub("", script)


def destinations(script: Script) -> Iterator[Destination]:
    """Raises Refusal for a word past the limits."""
    for text in script.unparsed:
        yield Destination(Spelling.TEXT, without_written_text(text))
    scanned: set[Command] = set()
    for command in script.commands:
        for file in (*command.inputs, *command.outputs):
            if socket := _SOCKET_FILE.match(file):
                yield Destination(Spelling.HOST, socket[1])
        if command.name in _CONNECTORS:
            yield from _of_a_connector(command, scanned)
        elif command.name in _COPIERS or command.name == "git":
            yield from (each for remote in _remotes(command) for each in _in_a_word(remote))
        elif INTERPRETERS.fullmatch(command.name):
            for url in _INLINE_REQUEST.findall(" ".join(command.args + command.stdin)):
                yield Destination(Spelling.URL, url)


def _of_a_connector(command: Command, scanned: set[Command]) -> Iterator[Destination]:
    targets = list(_targets(command.name, command.args))
    if command.name == "ssh":  # the rest is a command for the other machine
        targets = [target for target in targets if target][:1]
    yield from (each for target in targets for each in _in_a_word(target))
    if _is_fed_targets(command, targets):
        for source in (command, *command.sources(scanned)):
            echoed = source.args if source.name in ("echo", "printf") else []
            yield Destination(Spelling.TEXT, " ".join(echoed + source.stdin))


def _is_fed_targets(command: Command, targets: list[str]) -> bool:
    """Whether it takes its destinations from another command's output."""
    is_run_for_each = "xargs" in command.wrappers or "parallel" in command.wrappers
    reads_a_list = "-" in command.args and ("-i" in command.args or "-K" in command.args)
    return is_run_for_each or reads_a_list or any(each.startswith(UNKNOWN) for each in targets)


def _remotes(command: Command) -> Iterator[str]:
    takes_local_urls = command.name in ("git", "pip", "pip3")
    for arg in _git_remotes(command.args) if command.name == "git" else command.args:
        if arg.startswith("-") or (takes_local_urls and arg.lower().startswith("file:")):
            continue
        if _URL.match(arg) or _REMOTE.match(arg):
            yield arg


def _targets(name: str, args: list[str]) -> Iterator[str]:
    """Each word that may be a destination."""
    letters, words = _DATA_OPTIONS.get(name, "o"), iter(args)
    cluster = re.compile(rf"-[^{letters}x]*([{letters}x])(.*)", re.DOTALL)  # as in -sSo FILE
    for word in words:
        option, equals, value = word.partition("=")
        if not word.startswith("-"):
            yield word
        elif _LONG_DATA_OPTION.fullmatch(option) and (equals or name not in _HTTPIE):
            value = value if equals else next(words, "")
        elif word.startswith("--"):
            yield value
        elif (name in _DATA_OPTIONS or len(word) == 2) and (short := cluster.match(word)):
            value = short[2] or next(words, "")
            yield from [value] if short[1] == "x" else ()  # a proxy


def _git_remotes(args: list[str]) -> list[str]:
    action, rest = git_command(args)
    operands = [each for word in rest if (each := word.removeprefix("--remote="))[:1] != "-"]
    operands = [each for each in operands if not each.isdecimal()]  # as in --depth 1
    if action not in _GIT_REMOTE_COMMANDS:
        return []
    # After the remote come refspecs, which have colons too.
    return [w for i, w in enumerate(operands) if i == 0 or action == "clone" or _URL.match(w)]


def _in_a_word(word: str) -> Iterator[Destination]:
    if re.match(r"[\w-]+:?=", word):  # HTTPie's data
        return
    # An unknown part reads as 0, which keeps a URL whole and a partly known address in its range.
    known = word.replace(paths.UNKNOWN_NAME, "0").replace(UNKNOWN, "0")
    up_to_path = re.match(r"(?:[^/]*//)?[^/?#]*/?", known)
    for target in expand_braces(up_to_path[0] if up_to_path else ""):  # as curl does
        if _URL.match(target):
            is_file = target.lower().startswith("file:")
            url = target if is_file else f"http:{target.partition(':')[2]}"
            yield Destination(Spelling.URL, url)
        elif " " not in target:
            is_sure, host = _DOMAIN.match(target), target.partition("/")[0]
            yield Destination(Spelling.HOST if is_sure else Spelling.MAYBE_A_HOST, target)
            # curl's --resolve and socat's TCP:host:port keep the host further in.
            yield Destination(Spelling.TEXT, f"{host} {re.sub(r'(?<!:):(?!:)', ' ', host)}")
