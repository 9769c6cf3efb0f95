"""Tools by name: the role of each, and which of its arguments lead somewhere.

Agents and MCP servers borrow each other's tool names, so one table serves every client. A tool from
an MCP server is named `<server>_<tool>` or `mcp__<server>__<tool>`, and the server's name is the
user's choice: hence the `ANY` before most names.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from proxy.conversation import Role

ANY = r"(.*[_.-])?"
HOST_CODE = r"browser_run_code|run_code_unsafe"
_PATHS = "filePath filepath file_path path directory"


class Tool(NamedTuple):
    """Each text is a list of argument names, with spaces between."""

    role: Role
    urls: str = ""
    scripts: str = ""
    commands: str = ""
    uploads: str = ""
    paths: str = ""
    globs: str = ""
    guess: bool = False  # its other arguments are unknown, so look for URLs in them


_SHELLS = (
    "bash|shell|powershell|(shell|exec|execute|run|run_shell)_command|run_terminal_(cmd|command)"
)
_SHELL = Tool(Role.SHELL, commands="command commands cmd input script")
_EDIT = Tool(Role.EDIT, paths=_PATHS)
_WRITE = Tool(Role.WRITE, paths=_PATHS)

_AGENT_TOOLS = {
    f"{_SHELLS}|local_shell|execute_bash": _SHELL,
    "read": Tool(Role.READ, paths=_PATHS),
    "glob|list": Tool(Role.LIST, paths=_PATHS, globs="pattern"),
    "grep": Tool(Role.SEARCH, paths=_PATHS, globs="include glob"),
    "edit|multiedit|apply_patch|patch|str_replace_(based_edit_tool|editor)": _EDIT,
    "write": _WRITE,
    "task|subagent": Tool(Role.DELEGATE),
    "agent": Tool(Role.DELEGATE, guess=True),
    "webfetch": Tool(Role.FETCH, urls="url"),
    "execute": Tool(Role.SCRIPT, scripts="code"),
    "lsp|todowrite|todoread|skill|question|invalid": Tool(Role.NOTE),
}
_BROWSER_TOOLS = {
    f".*({HOST_CODE}).*": Tool(Role.HOST_CODE, scripts="code"),
    ".*(browser_(navigate|tabs|tab_new)|new_page)": Tool(Role.BROWSE, urls="url"),
    ".*navigate_page": Tool(Role.BROWSE, urls="url", scripts="initScript"),
    ".*(browser_evaluate|evaluate_script)": Tool(Role.BROWSE, scripts="function code args"),
    ".*(file_upload|upload_file|browser_drop)": Tool(
        Role.BROWSE, uploads="paths path filePath filePaths", scripts="data"
    ),
    ".*_wait_for": Tool(Role.WAIT),
    ".*browser_press_key": Tool(Role.PAGE),
    ".*browser_(type|fill_form|select_option|handle_dialog|verify_.*)": Tool(Role.BROWSE),
    ".*_(fill|fill_form|type_text)": Tool(Role.BROWSE),
}
# Of these, only the name is known.
_LOOK_ALIKES = {
    f"{ANY}({_SHELLS})": _SHELL,
    f"{ANY}(apply_patch|(edit|replace_in)_file|str_replace.*)": _EDIT,
    f"{ANY}(write_file|write_to_file|create_file)": _WRITE,
    r"notebookedit|(.*_)?(replace|insert|rename|move)(_.*)?": Tool(Role.CHANGE),
    rf"{ANY}(a?wait|sleep)([_-].*)?": Tool(Role.WAIT),
    ".*(scroll|wheel|press_key|keypress|key_press|press_sequentially|page_down).*": Tool(Role.PAGE),
    ".*(click|navigate_back|next_page).*": Tool(Role.CLICK),
}


@lru_cache(1024)
def look_up(name: str) -> Tool:
    """The first entry that fits a name in lower case."""
    return _first(_AGENT_TOOLS | _BROWSER_TOOLS, name) or _guessed(name)


def _first(table: dict[str, Tool], name: str) -> Tool | None:
    fitting = (tool for names, tool in table.items() if re.fullmatch(names, name, re.DOTALL))
    return next(fitting, None)


def _guessed(name: str) -> Tool:
    tool = _first(_LOOK_ALIKES, name) or Tool(Role.OTHER)
    return tool._replace(guess=True)
