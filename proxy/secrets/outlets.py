"""Where a call would put a placeholder's value: into which files, and whether before others."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

from proxy import is_named, word_set
from proxy.commands import effects, paths, programs
from proxy.commands.output import Output
from proxy.commands.reading import up_to
from proxy.commands.script import Command
from proxy.secrets import GitStep
from proxy.secrets.values import NameKind, classify
from proxy.tool_calls import ToolAction, ToolRole

A_VARIABLES_VALUE = "ZDRVARIABLE"
_WRITES_ITS_WORDS = word_set("echo printf cat tee sed perl awk jq yq tr base64 envsubst")
_KEEPS_A_MESSAGE = word_set("commit commit-tree tag notes merge stash")
_OWN_VERBS = _KEEPS_A_MESSAGE | {"", "add", "push", "status", "diff", "log"}  # never aliases
_DEEPEST_ALIAS = 3
_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z\d_]*)")
_SURELY_SECRET = NameKind.PASSWORD, NameKind.CREDENTIAL, NameKind.GENERIC
_POSTS = word_set("issue pr mr release gist snippet api")  # of gh and glab
_A_FORGES_TOOL = re.compile(
    r"(create|update|add|edit|write|post).*(issue|pull|_pr|merge_req|gist)"
    r"|(issue|review)_write|_comment|git_commit|push_files|update_file"
)
_FROM_A_FILE = "-[a-z]*F|--(body-|notes-)?file|--input"
_OF_A_COMMIT = re.compile("-[a-z]*[mFCct]|--(message|file|author|date|fixup|squash|trailer)")
_MAY_PUSH = re.compile("(gh|glab) (pr|mr|repo) create")
_OF_A_PUSH = re.compile("-o|--push-option")
_NAMES_A_COMMIT = word_set("branch tag worktree")
_BRINGS_COMMITS = _NAMES_A_COMMIT | word_set("checkout switch merge rebase cherry-pick")
_BRINGS_FILES = re.compile(
    r"(checkout|switch) (?!(-q )?-q?[bcBC] \S+ $|.*-- )|stash (pop|apply)|reset .*--hard|revert "
)
_PASSES_NO_TEXT = word_set("git echo printf rm ls test [ chmod touch stat wc")
_KEEPS_NO_BACKUP = re.compile(r"(sed|perl)( -\w+)* -[Erp]?i (?!\.)")
_A_PATH = re.compile(r"[\w.*/~@+-]+")
_DELETES = "-[dD]|--delete"
_A_REVISION = re.compile("[^-^]")  # and no option, nor one to leave out
_MAY_COMMIT = re.compile(r"(.*\.|ba|z)?sh|make|just")
_TAKES_A_LOGIN = word_set("-H --header -u --local-user")  # or the name of a signing key
_INLINE_WRITE = re.compile(r"\.write\w*\(|(write|append)File|file_put_contents|\.dump\(")
_SOUGHT_BY_SED = re.compile(  # an address, or what `s` replaces, where a command starts
    rf"(?:^|[;{{\n]) *(?:/{up_to('/')}|s(?P<end>[/|#@,:!%]){up_to('(?P=end)')})"
)
_QUOTED_NAME = re.compile(r"""["']([\w./-]{1,300})["']""")


class Written(NamedTuple):
    file: str  # from the client's folder
    text: str  # empty if it is not known what stands around the word


def is_posted(use: ToolAction, word: str, holders: Collection[str]) -> bool:
    """As a commit's message, or the text of an issue. `holders` are files that have the value."""
    for command in filter(_posts, use.effects.script.commands):
        named = [*programs.option_values(command.args, _FROM_A_FILE), *command.inputs]
        named += command.operands if "gist" in command.args else []
        named += (file for each in command.sources(set()) for file in programs.read_by(each))
        logins = {
            arg
            for before, arg in pairwise(command.args)
            if before in _TAKES_A_LOGIN or arg.startswith(("-S", "--gpg-sign="))
        }
        is_in_its_text = not logins.issuperset(_texts_with(word, command))
        if is_in_its_text or any(paths.name_of(n) in holders for n in named):
            return True
    return bool(word and _A_FORGES_TOOL.search(use.tool))


def with_secret_variables_set(use: ToolAction) -> Iterator[ToolAction]:
    """As it would run if each that is named for a secret held `A_VARIABLES_VALUE`."""
    may_post = any(each.name in ("git", "gh", "glab") for each in use.effects.script.commands)
    text = "\n".join(use.commands) if may_post else ""
    if names := {name for name in _VARIABLE.findall(text) if classify(name) in _SURELY_SECRET}:
        yield _as_a_script(use, "".join(f"{name}={A_VARIABLES_VALUE}\n" for name in names) + text)


def _as_a_script(use: ToolAction, text: str, folder: str = "") -> ToolAction:
    if (read := effects.of_commands([text], ["bash"], folder)).problem:
        raise read.problem
    return replace(use, commands=[text], effects=read)


def _posts(command: Command) -> bool:
    asked = command.operands[:2] if command.name in ("gh", "glab") else []
    is_public = not _POSTS.isdisjoint(asked) and not any("secrets" in each for each in asked)
    return is_public or programs.git_verb(command) in _KEEPS_A_MESSAGE


def written_by(use: ToolAction, word: str) -> Iterator[Written]:
    """By a shell, or by a script's calls."""
    for command in use.effects.script.commands:
        for text in _texts_with(word, command):
            is_whole = command.name in ("echo", "cat", "tee") and not _INLINE_WRITE.search(text)
            for writer, file in _targets(command, text, word):
                path = _from_the_start(writer, file)
                for each in (path, *(to for source, to in _copies(use) if source == path)):
                    yield Written(each, text * is_whole)
    for inner in use.inner if any(word in script for script in use.scripts) else ():
        is_an_edit = inner.role in (ToolRole.EDIT, ToolRole.WRITE)
        yield from (Written(path, "") for path in inner.paths if path and is_an_edit)
        yield from written_by(inner, word)


def _targets(command: Command, text: str, word: str) -> Iterator[tuple[Command, str]]:
    """Each file that this text may reach, with the command that names it."""
    files = []
    is_a_script = command.name in ("sed", "perl") and text in command.args
    if is_a_script and word not in _SOUGHT_BY_SED.sub("", text):
        return
    if command.name in _WRITES_ITS_WORDS:
        files = [*command.outputs, *programs.written_by(command)]
        # One with no name stands for the redirections of a group, as in `{ a; b; } > file`.
        groups = (each for each in command.sources(set()) if not each.name)
        yield from ((group, file) for group in groups for file in group.outputs)
    elif command.name == "patch" or programs.git_verb(command) in ("apply", "am"):
        diff = Output(text)
        files = [diff.file_of(diff.line_at(at.start())) for at in re.finditer(word, diff.text)]
    elif command.name in ("npm", "pnpm") and command.operands[:2] == ["pkg", "set"]:
        files = ["package.json"]
    if _INLINE_WRITE.search(text):
        files += filter(paths.has_known_type, _QUOTED_NAME.findall(text))
    yield from ((command, file or paths.UNKNOWN) for file in files)


def taken_by_git(use: ToolAction, earlier: list[Command]) -> Iterator[GitStep]:
    """`earlier` are the commands of the calls before it in the reply."""
    for number, command in enumerate(commands := use.effects.script.commands):
        verb, folder = programs.git_verb(command), _folder_of(command)
        pushes = verb == "push" or _MAY_PUSH.fullmatch(" ".join([command.name, *command.args[:2]]))
        if not (pushes or verb in ("add", "stage", "update-index", "commit")):
            continue
        step = partial(GitStep, folder, after=(before := earlier + commands[:number]))
        has = partial(programs.has_option, args := programs.git_command(command.args)[1])
        named = [e for e in programs.operands_of(args, _OF_A_COMMIT) if paths.UNKNOWN not in e]
        if pushes:
            yield step([], _pushed_by(command, before), is_a_push=True)
            if any(_MAY_COMMIT.fullmatch(each.name) for each in before):
                yield step(["-co", "--exclude-standard"], [":/"], after=[], is_a_guess=True)
        elif verb == "commit":
            if named or has("-[a-z]*a[a-z]*|--all"):
                yield step(["-c"], named or [":/"])
            yield step([], [] if has("-i|--include") else named)
        elif not has("-n|--dry-run") and (named or verb != "update-index"):
            # Names that come at run time are mostly those of changed files.
            which = "-c" if has(f"-u|--update|.*{paths.UNKNOWN}.*") else "-co"
            rules = (f"--exclude={line}" for each in before for line in _ignored_by(each, folder))
            ignoring = [] if has("-[A-Za-z]*f|--force|--add") else ["--exclude-standard", *rules]
            yield step([which, *ignoring], named or [":/"])


def _ignored_by(command: Command, folder: str) -> list[str]:
    """The lines that it puts in that folder's list."""
    written = (paths.normalised(_from_the_start(command, each)) for each in command.outputs)
    if paths.normalised(f"{folder}/.gitignore") not in written:
        return []
    words = {"printf": command.operands, "echo": [" ".join(command.operands)], "cat": command.stdin}
    lines = "\n".join(words.get(command.name, ())).replace("\\n", "\n").splitlines()
    return [line for line in lines if line and line.isprintable()]


def in_play(
    step: GitStep, settings_files: Collection[str], *, is_pushed: bool
) -> Iterator[tuple[str, str]]:
    """Each program before a step, with a file or a pattern whose text it may bring to git."""
    for command in step.after if step.listing else ():
        files = [_from_the_start(command, word) for word in _passed_on_by(command)]
        if "-co" in step.listing and _may_uncover(command, is_pushed=is_pushed):
            kept = _ignored_by(command, _folder_of(command))
            files += (each for each in settings_files if not is_named([paths.name_of(each)], kept))
        yield from product([f"{command.name} {programs.git_verb(command)}".strip()], files)


def _passed_on_by(command: Command) -> list[str]:
    """The paths whose text it may put in another file."""
    name, args = command.name, command.args
    only_edits = _KEEPS_NO_BACKUP.match(" ".join([name, *args]))
    only_prints = name in programs.PRINTERS and not programs.written_by(command)
    if name in _PASSES_NO_TEXT or ((only_edits or only_prints) and not command.is_captured):
        return []
    copied = command.operands[:-1] if name in ("cp", "mv", "rsync") else []
    if read := copied or programs.read_by(command):
        return ["**" if paths.UNKNOWN in each else f"{each}/**" for each in read]
    scripts = command.stdin if programs.INTERPRETERS.fullmatch(name) else []
    return _A_PATH.findall(" ".join([*args, *command.inputs, *scripts]))


def _may_uncover(command: Command, *, is_pushed: bool) -> bool:
    """An ignored file. What git itself brings seldom does, and can be undone until it is pushed."""
    verb, args = programs.git_command(command.args) if command.name == "git" else ("", [])
    changed = [*programs.written_by(command), *programs.deleted_by(command)]
    changed += command.outputs if command.overwrites else ()
    changed += _passed_on_by(command) if programs.INTERPRETERS.fullmatch(command.name) else ()
    changed += command.operands if (verb or command.name) in ("rm", "mv") else ()
    brings_files = _BRINGS_FILES.match(" ".join([verb, *args, ""]))
    return ".gitignore" in map(paths.name_of, changed) or bool(is_pushed and brings_files)


def _pushed_by(push: Command, earlier: list[Command]) -> list[str]:
    """As `git log` takes them. It passes over a word that is no revision."""
    args = programs.git_command(push.args)[1] if push.name == "git" else []
    has, specs = partial(programs.has_option, args), programs.operands_of(args, _OF_A_PUSH)[1:]
    named = [] if has(_DELETES) else [each.lstrip("+").partition(":")[0] for each in specs]
    named += (revision for command in earlier for revision in _brought_by(command))
    named = ["HEAD" if paths.UNKNOWN in each else each for each in named if _A_REVISION.match(each)]
    named += ["--branches"] if has(r"--all|--branches|--mirror|\+?:|.*\*.*") else []
    named += ["--tags"] if has("--tags|--mirror") else []
    return named if specs or has("--tags") else ["HEAD", *named]


def _brought_by(command: Command) -> list[str]:
    """The revisions that a push after this command may send under another name."""
    verb, args = programs.git_verb(command), programs.git_command(command.args)[1]
    has, operands = partial(programs.has_option, args), programs.operands_of(args)
    if verb not in _BRINGS_COMMITS or has(_DELETES) or not operands:
        return []
    return [*operands, "HEAD"] if verb in _NAMES_A_COMMIT or has("-[a-z]*[bcBC]") else operands


def behind_aliases(
    use: ToolAction, aliases_in: Callable[[str], dict[str, str]], depth: int = _DEEPEST_ALIAS
) -> Iterator[ToolAction]:
    for command in use.effects.script.commands if depth else ():
        verb, args = programs.git_command(command.args) if command.name == "git" else ("", [])
        if verb not in _OWN_VERBS and (meant := aliases_in(_folder_of(command)).get(verb)):
            start = meant[1:] if meant.startswith("!") else f"git {meant}"
            yield (action := _as_a_script(use, f"{start} {shlex.join(args)}", _folder_of(command)))
            yield from behind_aliases(action, aliases_in, depth - 1)


def _folder_of(command: Command) -> str:
    folder = paths.from_the_start(programs.folders_of(command)[0])
    return "." if paths.UNKNOWN in folder else folder


def _copies(use: ToolAction) -> Iterator[tuple[str, str]]:
    """Each file whose lines a call moves or copies, and where to. Both are from its start."""
    for command in use.effects.script.commands:
        targets, line = [*command.outputs, *programs.written_by(command)], [command]
        line += command.sources(set()) if targets else ()
        if command.name in ("mv", "cp", "install"):
            sources, targets = command.operands[:-1], command.operands[-1:]
        else:
            sources = [file for each in line for file in (*programs.read_by(each), *each.inputs)]
        for source, target in product(sources, targets):
            target += paths.name_of(source) if target.endswith("/") else ""
            yield _from_the_start(command, source), _from_the_start(command, target)


def _from_the_start(command: Command, file: str) -> str:
    return paths.from_the_start(paths.joined(programs.folders_of(command)[0], file))


def _texts_with(word: str, command: Command) -> Iterator[str]:
    feeders = (each for each in command.sources(set()) if each.name in _WRITES_ITS_WORDS)
    for each in (command, *feeders) if word else ():
        yield from (text for text in (*each.args, *each.stdin) if word in text)
