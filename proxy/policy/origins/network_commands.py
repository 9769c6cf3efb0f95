"""Where the network commands of a shell script are aimed."""

import re
from collections.abc import Iterator

from proxy.policy import shell
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.secret_files import is_secret_file
from proxy.policy.shell import UNKNOWN, Command
from proxy.reasons import Reason, Refusal

DOWNLOADERS = frozenset(
    """
    curl wget wget2 aria2c axel http https httpie xh xhs curlie fetch lwp-request lwp-download
    lynx links elinks w3m invoke-webrequest invoke-restmethod iwr irm nc ncat netcat socat
    """.split()
)
_CONNECTORS = DOWNLOADERS | frozenset(
    "telnet ssh sftp ftp lftp nmap websocat wscat grpcurl ab wrk hey".split()
)
# These take local paths too, so only an argument in the form of a remote is one.
_COPIERS = frozenset("scp rsync openssl chromium chrome google-chrome firefox pip pip3".split())
_GIT_REMOTE_COMMANDS = ("clone", "fetch", "pull", "push", "ls-remote", "submodule", "archive")
INTERPRETERS = re.compile(r"(python|node|deno|bun|ruby|perl|php)[\d.]*")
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
_UPLOAD_OPTIONS = ("T", "--upload-file", "--post-file", "--body-file")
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


def judge_script(text: str, origins: OriginPolicy) -> Refusal | None:
    script = shell.parse(text)
    # Of what no grammar has followed, all that can be said is whether it names such a host.
    refusals = [origins.judge_mentions(_WRITTEN_TEXT.sub("", part)) for part in script.unparsed]
    scanned: set[int] = set()
    for command in script.commands:
        refusals += _judge_command(command, origins, scanned)
    return next(filter(None, refusals), None)


def _judge_command(
    command: Command, origins: OriginPolicy, scanned: set[int]
) -> Iterator[Refusal | None]:
    for file in command.files:
        if socket := _SOCKET_FILE.match(file):
            yield origins.judge_authority(socket[1], blocks_only=False)
    name = command.name
    if name in _CONNECTORS:
        yield from _judge_connector(command, origins, scanned)
    elif name in _COPIERS or name == "git":
        yield from (_judge_target(remote, origins) for remote in _remotes(command))
    elif INTERPRETERS.fullmatch(name):
        for url in _INLINE_REQUEST.findall(" ".join(command.args + command.stdin)):
            yield origins.judge_url(url, browser=False)


def _judge_connector(
    command: Command, origins: OriginPolicy, scanned: set[int]
) -> Iterator[Refusal | None]:
    options = list(_options(command.name, command.args))
    if any(option and _uploads_secret(option, value) for option, value in options):
        yield Refusal(Reason.SECRET_FILE)
    targets = [value for option, value in options if option is None]
    if command.name == "ssh":  # the rest is a command for the other machine
        targets = [target for target in targets if target][:1]
    for target in targets:
        yield _judge_target(target, origins)
    if _is_fed_targets(command, targets):
        for source in (command, *command.sources(scanned)):
            echoed = source.args if source.name in ("echo", "printf") else []
            yield origins.judge_mentions(" ".join(echoed + source.stdin))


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


def _options(name: str, args: list[str]) -> Iterator[tuple[str | None, str]]:
    """Each data option with its value, and with None each word that may be a destination."""
    letters, words = _DATA_OPTIONS.get(name, "o"), iter(args)
    cluster = re.compile(rf"-[^{letters}x]*([{letters}x])(.*)", re.DOTALL)  # as in -sSo FILE
    for word in words:
        option, equals, value = word.partition("=")
        if not word.startswith("-"):
            yield None, word
        elif _LONG_DATA_OPTION.fullmatch(option) and (equals or name not in _HTTPIE):
            yield option, value if equals else next(words, "")
        elif word.startswith("--"):
            yield None, value
        elif (name in _DATA_OPTIONS or len(word) == 2) and (short := cluster.match(word)):
            is_proxy = short[1] == "x"
            yield None if is_proxy else short[1], short[2] or next(words, "")


def _uploads_secret(option: str, value: str) -> bool:
    attached = re.match(r"(?:[\w-]*=?)[@<]([^;]+)", value)
    if option in _UPLOAD_OPTIONS or option.lower() == "-infile":
        return is_secret_file(value)
    return bool(attached and option not in ("u", "--user") and is_secret_file(attached[1]))


def git_command(args: list[str]) -> tuple[str, list[str]]:
    """git's subcommand, and its arguments."""
    words = iter(args)
    for word in words:
        if word in ("-C", "-c", "--git-dir", "--work-tree"):
            next(words, "")
        elif not word.startswith("-"):
            return word, list(words)
    return "", []


def _git_remotes(args: list[str]) -> list[str]:
    action, rest = git_command(args)
    operands = [each for word in rest if (each := word.removeprefix("--remote="))[:1] != "-"]
    operands = [each for each in operands if not each.isdecimal()]  # as in --depth 1
    if action not in _GIT_REMOTE_COMMANDS:
        return []
    # After the remote come refspecs, which have colons too.
    return [w for i, w in enumerate(operands) if i == 0 or action == "clone" or _URL.match(w)]


def _judge_target(word: str, origins: OriginPolicy) -> Refusal | None:
    if re.match(r"[\w-]+:?=", word):  # HTTPie's data
        return None
    # An unknown part reads as 0, which keeps a URL whole and a partly known address in its range.
    up_to_path = re.match(r"(?:[^/]*//)?[^/?#]*/?", word.replace(UNKNOWN, "0"))
    for target in shell.expand_braces(up_to_path[0] if up_to_path else ""):  # as curl does
        if _URL.match(target):
            is_file = target.lower().startswith("file:")
            rest = target.partition(":")[2]
            refusal = origins.judge_url(target if is_file else f"http:{rest}", browser=False)
        elif " " in target:
            continue
        else:
            refusal = origins.judge_authority(target, blocks_only=not _DOMAIN.match(target))
            # curl's --resolve and socat's TCP:host:port keep the host further in.
            refusal = refusal or origins.judge_mentions(
                re.sub(r"(?<!:):(?!:)", " ", target.partition("/")[0])
            )
            refusal = refusal or origins.judge_mentions(target.partition("/")[0])
        if refusal:
            return refusal
    return None
