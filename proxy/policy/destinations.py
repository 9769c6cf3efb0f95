"""Which arguments of a tool call lead somewhere, and whether they may."""

import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from proxy.config import ToolArguments, Tools
from proxy.conversation import ToolCall
from proxy.policy.network_commands import judge_script
from proxy.policy.origins import OriginPolicy
from proxy.policy.secret_files import is_secret_file
from proxy.reasons import Reason, Refusal

MAX_JUDGED_CHARACTERS = 2**20

_NOTHING = ToolArguments()
_SHELL = ToolArguments(commands=["command", "commands", "cmd", "input"])
# An MCP tool is named <server>_<tool>, and the server's name is the user's choice.
_KNOWN = [
    (re.compile(pattern), arguments)
    for pattern, arguments in {
        "bash|shell|local_shell|shell_command|exec_command|execute_bash|powershell": _SHELL,
        "read|write|edit|multiedit|apply_patch|patch|glob|grep|list|lsp|todowrite|todoread|task"
        "|skill|question|invalid|str_replace_(based_edit_tool|editor)": _NOTHING,
        "webfetch|.*browser_(navigate|tabs|tab_new)|.*new_page": ToolArguments(urls=["url"]),
        ".*navigate_page": ToolArguments(urls=["url"], scripts=["initScript"]),
        ".*(browser_evaluate|evaluate_script|browser_run_code(_unsafe)?)": ToolArguments(
            scripts=["function", "code", "args"]
        ),
        "execute": ToolArguments(scripts=["code"]),  # OpenCode's code mode, which hides MCP tools
        ".*(file_upload|upload_file|browser_drop)": ToolArguments(
            uploads=["paths", "path", "filePath", "filePaths"], scripts=["data"]
        ),
        ".*(browser_(type|fill_form|press_key|select_option|wait_for|handle_dialog|verify_.*)"
        "|_(fill|fill_form|type_text|wait_for))": _NOTHING,
    }.items()
]
_HOST_CODE = re.compile(r"browser_run_code|run_code_unsafe")

# For tools that we have never heard of.
_URL_KEY = re.compile(r"(.*_)?(urls?|uris?|hrefs?|links?|endpoint|host(name)?|address|website)")
_TEXT_KEY = re.compile(
    r"(.*_)?(text|contents?|body|message|query|pattern|title|description|string|str|comment|note"
    r"|summary|prompt|search|value|diff|patch|thought|code)s?"
)
_IS_URL = re.compile(r"\s*(view-source:|blob:)*(https?:|wss?:|file:/)\S*\s*", re.IGNORECASE)

_SCRIPT_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|u\{([0-9a-f]{1,4})\}|(/))", re.I)
_LOCAL_URL_IN_SCRIPT = re.compile(
    r"(?<![\w.-])(file:[/\\]+[\w~.$%]|file:///|view-source:\w|(chrome|devtools)://)", re.IGNORECASE
)


class Destinations:
    def __init__(self, tools: Tools, origins: OriginPolicy) -> None:
        self._tools = tools
        self._origins = origins

    def judge(self, call: ToolCall) -> Refusal | None:
        name = call.name.strip().lower()
        if _HOST_CODE.search(name) and not self._tools.allow_host_code:
            return Refusal(Reason.HOST_CODE)
        return next(filter(None, self._refusals(name, call.arguments or {})), None)

    def _refusals(self, name: str, arguments: dict[str, Any]) -> Iterator[Refusal | None]:
        own = [a for glob, a in self._tools.arguments.items() if fnmatchcase(name, glob.lower())]
        known = [roles for pattern, roles in _KNOWN if pattern.fullmatch(name[-200:])][:1]
        if not (own or known):
            yield from (self._judge_unknown(key, text) for key, text in _strings("", arguments))
        for roles in own + known:
            for url in _values(arguments, roles.urls):
                yield self._origins.judge_url(url)
            for script in _values(arguments, roles.scripts):
                yield self._judge_page_script(script)
                if name == "execute" and _HOST_CODE.search(script):
                    yield None if self._tools.allow_host_code else Refusal(Reason.HOST_CODE)
            for command in _commands(arguments, roles.commands):
                yield judge_script(command, self._origins)
            if any(map(is_secret_file, _values(arguments, roles.uploads))):
                yield Refusal(Reason.SECRET_FILE)

    def _judge_unknown(self, key: str, text: str) -> Refusal | None:
        key = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key[-100:]).lower()
        if key in ("url", "urls", "href") and not text.startswith("/"):
            # Strictly, unless it is no URL at all: a template, a name or a search.
            refusal = self._origins.judge_url(_bounded(text))
            return None if refusal and refusal.reason is Reason.UNDECIDED else refusal
        if _URL_KEY.fullmatch(key) or (
            not _TEXT_KEY.fullmatch(key) and _IS_URL.fullmatch(text[:8192])
        ):
            return self._origins.judge_url(_bounded(text), browser=False)
        return None

    def _judge_page_script(self, script: str) -> Refusal | None:
        script = _SCRIPT_ESCAPE.sub(lambda m: m[4] or chr(int(m[1] or m[2] or m[3], 16)), script)
        if _LOCAL_URL_IN_SCRIPT.search(script):
            return Refusal(Reason.BLOCKED_SCHEME)
        return self._origins.judge_mentions(script)


def _bounded(text: str) -> str:
    if len(text) > MAX_JUDGED_CHARACTERS:
        raise Refusal(Reason.UNDECIDED, problem="A URL or script is over 1 MiB")
    return text


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Every value at any depth with the key above it, a list of strings counting as one."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _leaves(inner_key, inner)
    elif isinstance(value, list) and not all(isinstance(each, str) for each in value):
        for inner in value:
            yield from _leaves(key, inner)
    elif isinstance(value, str | list):
        yield key, value


def _strings(key: str, value: Any) -> Iterator[tuple[str, str]]:
    for inner_key, leaf in _leaves(key, value):
        yield from ((inner_key, text) for text in ([leaf] if isinstance(leaf, str) else leaf))


def _values(arguments: dict[str, Any], keys: list[str]) -> Iterator[str]:
    """The strings under any of these keys, wherever they are."""
    for top_key, value in arguments.items() if keys else ():
        for key, text in _strings(top_key, value):
            if key in keys or top_key in keys:
                yield _bounded(text)


def _commands(arguments: dict[str, Any], keys: list[str]) -> Iterator[str]:
    for key, leaf in _leaves("", arguments) if keys else ():
        if key in keys and isinstance(leaf, str):
            yield leaf
        elif key in keys:  # a list of scripts, or else one command's words
            yield from leaf if key.endswith("s") else [shlex.join(leaf)]
