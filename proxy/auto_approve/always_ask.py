"""What stays with the human whatever the reviewer says, decided from the parsed command."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from proxy.clients.arguments import shells_for
from proxy.commands import effects, paths
from proxy.commands.effects import Touch
from proxy.commands.network import DOWNLOADERS
from proxy.commands.paths import UNKNOWN, is_inside, is_secret_file
from proxy.commands.programs import INTERPRETERS, git_command, has_option
from proxy.commands.script import Command
from proxy.commands.wrappers import SHELLS
from proxy.tool_calls import CallContext

_ELEVATORS = {"sudo", "doas", "su", "pkexec", "runas", "sudoedit"}
_RUNS_TEXT = SHELLS | {"eval", "source", ".", "iex", "invoke-expression"}
_ONLY_NAME_FILES = {"ls", "echo", "printf", "test", "[", "stat", "touch"}
_SECRET_VARIABLE = re.compile(
    r"\$(?:\{!\w|\{?(?:env:)?\w*(?:PASSWORD|SECRET|TOKEN|_KEY|CREDENTIAL))", re.I
)
_READS_ENVIRONMENT = re.compile(r"\benviron\b|process\.env|getenv|\bENV\b|Deno\.env|Bun\.env")
_IN_A_TEMPORARY_FOLDER = re.compile(r"(/private)?(/tmp|/var/tmp|/var/folders/\w+/\w+/T)/[\w-]")
_SETS_UP_A_SHELL = re.compile(
    r"(mise|rtx|asdf|direnv|fnm|nodenv|pyenv|rbenv|goenv|jenv|conda|mamba|micromamba|brew|opam"
    r"|poetry|zoxide|starship) (activate|init|env|hook|shellenv|shell[. ]).*|ssh-agent( -s)?"
)
_GH_SETTINGS = re.compile(
    r"repo (edit|delete|rename|archive|unarchive|deploy-key|autolink)"
    r"|(secret|variable) (set|delete|remove)|workflow (enable|disable)"
    r"|auth token|alias (set|import)"
)
_WIPES_DATA = re.compile(
    r"\bdrop (database|schema|table)\b|\btruncate (table )?\"?[a-z]|\bdelete from [\w.\"`]+ *(;|$)"
    r"|\bflush(all|db)\b|dropdatabase|\bdropdb\b|mysqladmin .*drop|--(force-reset|accept-data-loss)"
    r"|\b(migrate|db|database|schema)[ :.](reset|fresh|refresh|drop|wipe|purge|truncate\w*)\b"
    r"|ecto\.(drop|reset)|manage\.py (flush|reset_db)|downgrade base|flyway.*clean|drop-?all\b"
    r"|\bdown\b.* (-v|--volumes)\b|\bvolume (rm|prune)\b",
    re.IGNORECASE,
)
# What makes each of these discard work that no commit has
_DISCARDS = {
    "reset": "--hard|--merge",
    "clean": "-[a-zA-Z]*f[a-zA-Z]*|--force",
    "checkout": r"-[a-z]*f|--force|--|\./?|:/|.*[\w*]\.[a-z]+|.*/",
    "switch": "-f|--force|--discard-changes",
    "stash": "clear|drop",
    "reflog": "expire|delete",
    "gc": "--prune=.*",
    "worktree": "-f|--force",
}
_GH_WRITES = re.compile(r" (-[fFX]|--(raw-field|field|input|method))")


@dataclass(frozen=True)
class AlwaysAskRules:
    workspace: str
    server_port: int

    def judge_paths(self, given: list[str]) -> str | None:
        reaches = any(is_secret_file(path.removesuffix("*")) for path in given)
        return "it reaches credentials" if reaches else None

    def judge_command(self, text: str, workdir: str = ".") -> str | None:
        """Why the command is risky, or None if that is for the reviewer to say."""
        shells = shells_for("shell", [text], CallContext(folder=self.workspace))
        does = effects.of_commands([text], shells, workdir)
        script = does.script
        if script.unparsed or not script.commands:
            return "it does not parse"
        words = " ".join([text, *(arg for command in script.commands for arg in command.args)])
        if re.search(rf"OPENCODE_|(?<!\d){self.server_port}(?!\d)|/permission/", words):
            return "it touches OpenCode's server or its password"
        if _SECRET_VARIABLE.search(text):
            return "it reads credentials"
        for command in script.commands:
            for risk in _risks_of_running(command):
                return risk
        if not all(map(self._is_disposable, does.paths(Touch.DELETES))):
            return "it removes something outside the workspace"
        return None

    def _is_disposable(self, path: str) -> bool:
        """Temporary or inside the workspace, and neither the workspace itself nor its history."""
        whole = paths.joined(self.workspace, path)
        is_temporary = _IN_A_TEMPORARY_FOLDER.match(paths.normalised(whole))
        folders = path.replace(f"/{paths.UNKNOWN_NAME}", "")
        is_known = UNKNOWN not in folders and paths.ROOT not in path
        if not (is_known and (is_temporary or is_inside(path, self.workspace))):
            return False
        is_history = is_inside(whole, f"{self.workspace}/.git")
        return not (is_history or is_inside(self.workspace, whole))


def _risks_of_running(command: Command) -> Iterator[str]:
    name, args = command.name, command.args
    if _ELEVATORS & {name, *command.wrappers}:
        yield "it runs as another user"
    if UNKNOWN in name and not _is_a_shells_set_up(command):
        yield "the program is not known until it runs"
    if name == "opencode" and args not in (["--version"], ["-v"], ["--help"], ["-h"]):
        yield "it touches OpenCode's server or its password"
    if _prints_environment(command):
        yield "it reads the environment, which holds the server's password"
    named = [] if name in _ONLY_NAME_FILES else args
    if any(_is_secret(word, command) for word in (*named, *command.inputs, *command.outputs)):
        yield "it reads credentials or a .env file"
    runs_text = name in _RUNS_TEXT or (INTERPRETERS.fullmatch(name) and _runs_its_input(args))
    if runs_text and any(source.name in DOWNLOADERS for source in command.sources(set())):
        yield "it runs a download"
    if name == "git":
        yield from _git_risks(*git_command(args))
    is_a_search = name in ("grep", "rg", "git", "echo", "cat")
    fed = (text for source in command.sources(set()) for text in (*source.args, *source.stdin))
    if not is_a_search and _WIPES_DATA.search(" ".join([name, *args, *command.stdin, *fed])):
        yield "it wipes a database"
    if name == "gh":
        yield from _gh_risks(args)


def _is_a_shells_set_up(command: Command) -> bool:
    """As in `eval "$(mise activate bash)"`."""
    lines = [" ".join([source.name, *source.args]) for source in command.feeders]
    is_bare = command.name == UNKNOWN and not command.args
    return is_bare and bool(lines) and all(map(_SETS_UP_A_SHELL.fullmatch, lines))


def _is_secret(word: str, command: Command) -> bool:
    names = (each for each in re.split(r"[=@:<'\"()]", word) if " " not in paths.name_of(each))
    files = (paths.joined(folder, name) for name in names for folder in command.folders if name)
    return any(map(is_secret_file, files))


def _runs_its_input(args: list[str]) -> bool:
    return not args or args[0] in ("-", UNKNOWN) or UNKNOWN in args[:2]


def _prints_environment(command: Command) -> bool:
    name, args = command.name, command.args
    if INTERPRETERS.fullmatch(name) or name in ("awk", "jq"):
        return bool(_READS_ENVIRONMENT.search(" ".join(args + command.stdin)))
    if name in ("set", "export", "declare", "typeset"):
        return not args or (name != "set" and all(arg.startswith("-") for arg in args))
    shows_environments = name == "ps" and has_option(args, "[a-z]*e[a-z]*|-E")
    return name == "printenv" or (not name and "env" in command.wrappers) or shows_environments


def _git_risks(action: str, args: list[str]) -> Iterator[str]:
    has = partial(has_option, args)
    if action == "push" and has(r"--for.*|--mirror|-[a-z]*f[a-z]*|\+.+"):
        yield "it is a force push"
    deletes = has(r"--del.*|--prune|-[a-zA-Z]*[dD][a-zA-Z]*")
    deletes |= action == "push" and has(":.+")
    if action in ("branch", "update-ref", "push") and deletes:
        yield "it deletes a branch"
    only_unstages = has("--staged|-S") and not has("--worktree|-W")
    discards = action in _DISCARDS and has(_DISCARDS[action])
    if discards or (action == "restore" and not only_unstages):
        yield "it discards uncommitted work"
    if action == "credential":
        yield "it reads credentials"
    reads = has(r"--get.*|-l|--list|get|list") or len([a for a in args if a[:1] != "-"]) < 2
    changes_config = action == "config" and (not reads or has("--unset.*"))
    if changes_config or (action == "remote" and has("set-url|add|remove|rm")):
        yield "it changes repository settings"


def _gh_risks(args: list[str]) -> Iterator[str]:
    line = re.sub(r"(-R|--repo) \S+ ", "", " ".join(args))
    is_only_text = re.match(r"pr (create|comment|edit) ", line)
    if re.search(r"\bpr (\S+ )*?merge\b", line) and not is_only_text:
        yield "it merges a pull request"
    if "--delete-branch" in args or (line.startswith("pr close") and "-d" in args):
        yield "it deletes a branch"
    if _GH_SETTINGS.match(line) or "--show-token" in args:
        yield "it changes repository settings or reads a token"
    if args[:1] == ["api"] and _GH_WRITES.search(re.sub(r"(-X|--method)[ =]?GET", "", line)):
        yield "it writes through GitHub's API, which can merge or change settings"
