"""Picks out of a call's arguments the ones that matter, as its entry in the vocabulary says."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from proxy import Json, is_named
from proxy.clients.vocabulary import Tool
from proxy.commands import effects, paths, powershell
from proxy.commands.effects import FileUse, Touch
from proxy.config import ToolArguments
from proxy.text_search import matches
from proxy.tool_calls import EDITS, CallContext, ToolAction, ToolRole

# For tools that we have never heard of.
_URL_KEY = re.compile(r"(.*_)?(urls?|uris?|hrefs?|links?|endpoint|host(name)?|address|website)")
_TEXT_KEY = re.compile(
    r"(.*_)?(text|contents?|body|message|query|pattern|title|description|string|str|comment|note"
    r"|summary|prompt|search|value|diff|patch|thought|code)s?"
)
_PATH_KEY = re.compile(r"(.*_)?(paths?|files?|filenames?|filepaths?|attachments?|source)")
_IS_URL = re.compile(r"\s*(view-source:|blob:)*(https?:|wss?:|file:/)\S*\s*", re.IGNORECASE)
_OPENS_PAGES = re.compile(
    "brows|navigat|fetch|crawl|scrap|http|curl|download|url|goto|visit|page|web|screenshot|click"
    "|evaluate|puppeteer|playwright|selenium|chrom|firefox|request|computer"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|-")

_TOUCH_BY_ROLE = {ToolRole.READ: Touch.PRINTS, ToolRole.SEARCH: Touch.SEARCHES}
_TOUCH_BY_ROLE |= dict.fromkeys(EDITS, Touch.WRITES)
_TOUCH_BY_NAME = {
    Touch.UPLOADS: re.compile(r"upload|attach|send|share|publish"),
    Touch.WRITES: re.compile(r"write|edit|replace|insert|append|save"),
    Touch.PRINTS: re.compile(r"(?<![a-z])(read|view|open|cat|head|tail)|get_?file(_?content|$)"),
}
_HERE_DOCUMENT = re.compile(r"""\A[^\n'"#]*<<""")
_ONLY_POWERSHELL = re.compile(
    r"\$env:|^[ \t]*\$\w+\s*=|\]::|\b(?:Get|Set|New|Add|Out|Invoke|Start|Remove|Copy|Move)-[A-Z]",
    re.M,
)
_PATCHED_FILE = re.compile(r"\*\*\* (?:(?:Update|Add|Delete) File|Move to):(.+)")
_MAX_PATCHED_FILES = 64
_EDITOR_COMMANDS = ("create", "str_replace", "insert", "undo_edit")
_SCROLLS = re.compile(r"scroll|^key(press)?$")


class Leaf(NamedTuple):
    """A string, or a list of strings, at any depth of the arguments."""

    top: str  # the argument that holds it
    key: str  # the key right above it
    value: str | list[str]

    @property
    def texts(self) -> list[str]:
        return [self.value] if isinstance(self.value, str) else self.value


def read(
    use: ToolAction, tool: Tool, arguments: Json, context: CallContext, *, decodes: bool
) -> None:
    """Fill in `use`. With `decodes`, a string of JSON also counts as the value that it spells."""
    if tool.paths:
        _read_paths(use, tool, arguments)
    leads_out = tool.urls or tool.scripts or tool.commands or tool.uploads or tool.file_tables
    if tool.guess or leads_out or _declared_for(use, context):
        leaves = [leaf for top in arguments for leaf in _leaves(top, top, arguments[top], decodes)]
        _read_leaves(use, tool, leaves, context)
    else:
        _note_files(use, "", [], [])


def _declared_for(use: ToolAction, context: CallContext) -> list[ToolArguments]:
    names = use.names + use.loose_names
    return [keys for glob, keys in context.declared.items() if is_named(names, [glob])]


def _read_leaves(use: ToolAction, tool: Tool, leaves: list[Leaf], context: CallContext) -> None:
    declared = _declared_for(use, context)
    built_in = (keys.split() for keys in (tool.urls, tool.scripts, tool.commands, tool.uploads))
    own = ((each.urls, each.scripts, each.commands, each.uploads) for each in declared)
    uploaded = list(_names_in(leaves, tool.file_tables.split()))
    for urls, scripts, commands, uploads in (built_in, *own):
        use.urls += _under(leaves, urls)
        use.scripts += _under(leaves, scripts)
        use.commands += _commands(leaves, commands)
        uploaded += _under(leaves, uploads)
    if tool.guess and not declared:
        _guess_urls(use, leaves)

    folder = "".join(_under(leaves, ["workdir", "cwd"])[:1])
    if use.commands:
        use.shells = shells_for(use.tool, use.commands, context)
        use.effects = effects.of_commands(use.commands, use.shells, folder)
    guessed = _guessed_paths(leaves) if tool.guess or tool.uploads else []
    _note_files(use, folder, guessed, uploaded)

    acts_on_a_page = "evaluate" in use.tool or use.tool == "computer"
    scrolls = (found for leaf in leaves for text in leaf.texts for found in matches(_SCROLLS, text))
    if acts_on_a_page and any(scrolls):
        use.role = ToolRole.PAGE


def shells_for(tool: str, commands: list[str], context: CallContext) -> tuple[str, ...]:
    """If the client names no shell, a command that may be PowerShell's is read both ways."""
    if named := "powershell" if tool == "powershell" else context.shell:
        return (named if named in powershell.TRANSLATORS else "bash",)
    on_windows = paths.is_windows(context.folder) and tool != "bash"
    # PowerShell has no here-documents, and one may hold any language.
    doubtful = (each for each in commands if not _HERE_DOCUMENT.search(each))
    may_be_either = any(on_windows or _ONLY_POWERSHELL.search(each) for each in doubtful)
    return ("bash", "pwsh") if may_be_either else ("bash",)


def _note_files(use: ToolAction, folder: str, guessed: list[str], sent: list[str]) -> None:
    by_name = (touch for touch, words in _TOUCH_BY_NAME.items() if words.search(use.tool[-200:]))
    its_touch = _TOUCH_BY_ROLE.get(use.role) or next(by_name, None)
    named = (its_touch, use.paths + guessed), (Touch.PRINTS, use.file_urls), (Touch.UPLOADS, sent)
    for touch, files in named:
        for path in filter(None, files):
            whole = paths.joined(folder, paths.from_url(path))
            use.effects.files += [FileUse(touch, (whole,))] if touch else []


def _leaves(top: str, key: str, value: Any, decodes: bool) -> Iterator[Leaf]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _leaves(top, inner_key, inner, decodes)
    elif isinstance(value, list) and not all(isinstance(each, str) for each in value):
        for inner in value:
            yield from _leaves(top, key, inner, decodes)
    elif isinstance(value, str | list):
        yield (leaf := Leaf(top, key, value))
        for text in leaf.texts if decodes else ():
            yield from _leaves(top, key, _decoded(text), decodes)


def _decoded(text: str) -> Any:
    try:  # the standard parser, which takes all that JavaScript's does
        return json.loads(text) if text.lstrip().startswith(("[", "{")) else None
    except ValueError:
        return None


def _under(leaves: list[Leaf], keys: list[str]) -> list[str]:
    return [text for leaf in leaves if leaf.key in keys or leaf.top in keys for text in leaf.texts]


def _names_in(leaves: list[Leaf], tables: list[str]) -> Iterator[str]:
    """A table's keys. A list of paths in its place counts too."""
    for leaf in (each for each in leaves if each.top in tables):
        is_a_path = leaf.key == leaf.top or _PATH_KEY.fullmatch(_in_snake_case(leaf.key))
        yield from leaf.texts if is_a_path else [leaf.key]


def _commands(leaves: list[Leaf], keys: list[str]) -> Iterator[str]:
    for leaf in leaves:
        if leaf.key not in keys:
            continue
        is_one_commands_words = isinstance(leaf.value, list) and not leaf.key.endswith("s")
        yield from [shlex.join(leaf.value)] if is_one_commands_words else leaf.texts


def _in_snake_case(key: str) -> str:
    return _WORD_BREAK.sub("_", key[-100:]).lower()


def _guessed_paths(leaves: list[Leaf]) -> list[str]:
    named = (leaf for leaf in leaves if _PATH_KEY.fullmatch(_in_snake_case(leaf.key)))
    return [text for leaf in named for text in leaf.texts]


def _guess_urls(use: ToolAction, leaves: list[Leaf]) -> None:
    for leaf in leaves:
        key = _in_snake_case(leaf.key)
        for text in leaf.texts:
            is_url = not _TEXT_KEY.fullmatch(key) and _IS_URL.fullmatch(text[:8192])
            if not (is_url or _URL_KEY.fullmatch(key)):
                continue
            if text.startswith("file:///") and not _OPENS_PAGES.search(use.tool[-200:]):
                use.file_urls.append(text)
            elif key in ("url", "urls", "href") and not text.startswith("/"):
                use.likely_urls.append(text)
            else:
                use.links.append(text)


def _read_paths(use: ToolAction, tool: Tool, arguments: Json) -> None:
    # An all-in-one editor tool edits only when its command says so.
    is_editor = "editor" in use.tool or "based_edit" in use.tool
    if is_editor and arguments.get("command") not in _EDITOR_COMMANDS:
        use.role = ToolRole.OTHER
    if isinstance(arguments.get("operation"), dict):
        arguments = arguments | arguments["operation"]
    for keys, found in ((tool.paths, use.paths), (tool.globs, use.globs)):
        wanted = keys.lower().split()
        for key, value in arguments.items() if wanted else ():
            if value is not None and key.lower() in wanted:
                found.append(value if isinstance(value, str) else None)
    if use.role is ToolRole.EDIT:
        patch = str(arguments.get("patchText") or arguments.get("input") or "")
        files = [file.strip() for file in _PATCHED_FILE.findall(patch)]
        use.paths += files if len(files) <= _MAX_PATCHED_FILES else [None]
