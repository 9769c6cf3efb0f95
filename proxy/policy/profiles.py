"""Which tools an agent may use. The gate asks twice: of the tools on offer, and of each call."""

import ntpath
import posixpath
import re
from fnmatch import fnmatchcase

from proxy.config import READ_ONLY, Profile, Tools
from proxy.conversation import ToolCall
from proxy.policy.secret_files import is_env_file
from proxy.policy.shell import expand_braces
from proxy.reasons import Reason, Refusal

READING_TOOLS = ("read", "glob", "grep", "list")
_READ_ONLY = Profile(allow=list(READING_TOOLS))
_PATH_KEYS = ("filepath", "file_path", "path", "directory")
_WINDOWS = re.compile(r"[a-z]:|\\\\", re.IGNORECASE)
_UPWARD = re.compile(r"(^|[/\\{,(|])\.\.($|[/\\},)|])")
# Where OpenCode keeps the whole of a result that it shortened, with any `.env` matches in it.
_SAVED_OUTPUT = re.compile(r"opencode[/\\]tool-output", re.IGNORECASE)

# OpenCode's grep result, which a compaction request quotes in the middle of other text.
_GREP_RESULT = re.compile(r"Found \d+ matches([^\n]*)\n((?:[^\n]+:\n(?:  Line \d+: [^\n]*\n*)+)+)")
_GREP_FILE = re.compile(r"^([^\n]+):\n(?:  Line \d+: [^\n]*\n*)+", re.MULTILINE)
_PLAIN_MATCH = re.compile(r"^((?:[A-Za-z]:)?[^\n:]*\.env[^\n:/\\]*):[^\n]*\n?", re.M | re.I)


class Profiles:
    """The profiles that hold for one request. A call must satisfy them all."""

    def __init__(self, tools: Tools, names: list[str]) -> None:
        known = tools.profiles | {READ_ONLY: _READ_ONLY}
        self.active = {name: known[name] for name in names if name in known}
        self._workspace = tools.workspace

    def _denied_by(self, tool: str) -> str | None:
        tool = tool.lower()
        for name, profile in self.active.items():
            allowed = any(fnmatchcase(tool, glob.lower()) for glob in profile.allow)
            if not allowed or any(fnmatchcase(tool, glob.lower()) for glob in profile.deny):
                return name
        return None

    def offers(self, tool: str) -> bool:
        return self._denied_by(tool) is None

    def judge(self, call: ToolCall) -> Refusal | None:
        if profile := self._denied_by(call.name):
            return Refusal(Reason.PROFILE_DENIED, profile=profile)
        if READ_ONLY not in self.active:
            return None
        # To grep, `pattern` is the text to find.
        glob_keys = ("include", "glob") if call.name.lower() == "grep" else ("pattern",)
        for key, value in (call.arguments or {}).items():
            is_glob = key.lower() in glob_keys
            if value is None or not (is_glob or key.lower() in _PATH_KEYS):
                continue
            if not isinstance(value, str):
                return Refusal(Reason.UNDECIDED, problem="A path must be a string")
            for path in expand_braces(value) if is_glob else [value]:
                resolved = posixpath.normpath(path.replace("\\", "/"))
                if is_env_file(resolved) or _SAVED_OUTPUT.search(resolved):
                    return Refusal(Reason.SECRET_FILE)
                climbs = is_glob and _UPWARD.search(path)
                if self._workspace and (climbs or not is_inside(path, self._workspace)):
                    return Refusal(Reason.OUTSIDE_WORKSPACE, workspace=self._workspace)
        return None


def is_inside(path: str, folder: str) -> bool:
    """By the text alone. Either kind of slash separates, whatever this machine is."""
    if path.startswith("~") or re.match(r"file:", path, re.IGNORECASE):
        return False
    if _WINDOWS.match(folder):
        if re.match(r"[a-z]:(?![/\\])", path, re.IGNORECASE):  # relative to a drive's own folder
            return False
        root = ntpath.normcase(ntpath.normpath(folder))
        full = ntpath.normcase(ntpath.normpath(ntpath.join(folder, path)))
        return (full + "\\").startswith(root.rstrip("\\") + "\\")
    root = posixpath.normpath(folder).rstrip("/") + "/"
    return not _WINDOWS.match(path) and all(
        (posixpath.normpath(posixpath.join(folder, spelling)) + "/").startswith(root)
        for spelling in (path, path.replace("\\", "/"))
    )


def without_env_matches(text: str) -> str:
    """A grep result as if no `.env` file existed: even a count would let a secret be guessed."""
    if ".env" not in text.lower():
        return text
    text = _GREP_FILE.sub(_unless_env, _GREP_RESULT.sub(_recounted, text))
    return _PLAIN_MATCH.sub(_unless_env, text)


def _unless_env(match: re.Match[str]) -> str:
    return "" if is_env_file(match[1]) else match[0]


def _recounted(result: re.Match[str]) -> str:
    files = _GREP_FILE.sub(_unless_env, result[2])
    if files == result[2]:
        return result[0]
    count = files.count("\n  Line ")
    if not count:
        return "No files found" + ("\n" if result.end() < len(result.string) else "")
    return f"Found {count} matches{result[1]}\n{files.rstrip()}\n"
