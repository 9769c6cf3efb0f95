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
    file_tables: str = ""  # each maps the names of files to upload to their text
    guess: bool = False  # its other arguments are unknown, so look for URLs in them


_SHELLS = (
    "bash|shell|powershell|(shell|exec|execute|run|run_shell)_command|run_terminal_(cmd|command)"
)
_SHELL = Tool(Role.SHELL, commands="command commands cmd input script")
_EDIT = Tool(Role.EDIT, paths=_PATHS)
_POLL = Tool(Role.WAIT)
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
    "lsp|todowrite|todoread|skill|question|invalid|plan_(enter|exit)": Tool(Role.NOTE),
}
# The rest of OpenCode's own. Version 2 calls most of them `opencode_NAME`.
_OPENCODE = {
    "schedule_create": Tool(Role.SCHEDULE, commands="run", scripts="code"),
    "artifact_(create|update)": Tool(Role.PUBLISH, file_tables="files"),
    "experimental_image_generate": Tool(Role.PUBLISH, uploads="images"),
    "worktree_(create|remove)": Tool(Role.CHANGE),
    "models|session_rename|(schedule|worktree)_list|list_mcp_resource(s|_templates)": Tool(
        Role.NOTE
    ),
    "schedule_(pause|resume|delete)|artifact_(read|delete)|session_move|websearch": Tool(
        Role.OTHER
    ),
    "read_mcp_resource": Tool(Role.OTHER, guess=True),
}


def _any_of(names: str) -> str:
    return f"({'|'.join(names.split())})"


# Every tool of the two browser servers is named, so that a new one shows up in the tests.
_PLAYWRIGHT = {
    "navigate tabs tab_new": Tool(Role.BROWSE, urls="url"),
    "evaluate": Tool(Role.BROWSE, scripts="function code args script"),
    "route": Tool(Role.BROWSE, scripts="body headers"),  # what the page is told that it fetched
    "set_storage_state": Tool(Role.BROWSE, uploads="filename"),
    "wait_for": Tool(Role.WAIT),
    "press_key mouse_wheel": Tool(Role.PAGE),
    "click mouse_click_xy navigate_back": Tool(Role.CLICK),
    """
    type fill_form select_option handle_dialog drag hover find snapshot take_screenshot pdf_save
    close resize resume get_config annotate highlight hide_highlight generate_locator emulate_media
    console_messages network_requests? network_state_set route_list unroute storage_state
    mouse_(move_xy|drag_xy|down|up) (cookie|localstorage|sessionstorage)_(list|get|set|delete|clear)
    (start|stop)_(recording|tracing|video) video_(chapter|show_actions|hide_actions)
    verify_(element_visible|text_visible|list_visible|value)
    """: Tool(Role.BROWSE),
}
_OPENCODE_DESKTOP = {
    "tabs_open": Tool(Role.BROWSE, urls="url"),
    "files_(upload|drop)": Tool(Role.BROWSE, uploads="paths"),
    "preview": Tool(Role.BROWSE, uploads="path"),
    "wait": Tool(Role.WAIT),
    "press scroll": Tool(Role.PAGE),
    "back forward": Tool(Role.CLICK),
    """
    check select dialog reload stop frames console lighthouse tabs_(close|focus|list)
    (files|network)_(get|list) (cpu|trace)_(start|stop|analyze)
    heap_(compare|object|query|snapshot|summary)
    """: Tool(Role.BROWSE),
}
# These names have no prefix, and other servers' tools share some: hence the guessing.
_DEVTOOLS = {
    "new_page launch_pwa": Tool(Role.BROWSE, urls="url"),
    "navigate_page": Tool(Role.BROWSE, urls="url", scripts="initScript"),
    "navigate": Tool(Role.BROWSE, guess=True),
    "install_pwa": Tool(Role.BROWSE, urls="installUrlOrBundleUrl"),
    "mock_network": Tool(Role.BROWSE, urls="upstream", scripts="body"),
    "evaluate_script": Tool(Role.BROWSE, scripts="function code args", uploads="sourcePath"),
    "evaluate": Tool(Role.BROWSE, scripts="script", guess=True),
    "set_logpoints": Tool(Role.BROWSE, scripts="logpoints"),
    "execute_(3p_developer|webmcp)_tool": Tool(Role.BROWSE, scripts="params input"),
    "install_extension": Tool(Role.BROWSE, uploads="path"),
    "wait_for": Tool(Role.WAIT),
    "press_key": Tool(Role.PAGE, guess=True),
    "click click_at": Tool(Role.CLICK, guess=True),
    "drag hover emulate screenshot": Tool(Role.BROWSE, guess=True),
    """
    fill fill_form type_text handle_dialog (close|resize|select)_page take_(screenshot|snapshot)
    get_(console_message|css_styles|network_request|os_app_state) lighthouse_audit
    list_(3p_developer_tools|console_messages|extensions|network_requests|pages|webmcp_tools)
    performance_(analyze_insight|start_trace|stop_trace) screencast_(start|stop) configure_webauthn
    (reload|uninstall)_extension trigger_extension_action uninstall_pwa remove_network_mock
    (take|close)_heapsnapshot compare_heapsnapshots analyze_heapsnapshot_contexts
    get_heapsnapshot_(class_nodes|details|dominators|duplicate_strings|edges|object_details)
    get_heapsnapshot_(retainers|retaining_paths|summary) query_heapsnapshot_objects
    """: Tool(Role.BROWSE),
}
_BROWSER_TOOLS = {
    f".*({HOST_CODE}).*": Tool(Role.HOST_CODE, scripts="code"),
    ".*(file_upload|upload_file|browser_drop)": Tool(
        Role.BROWSE, uploads="paths path filePath filePaths", scripts="data"
    ),
    **{f".*browser_{_any_of(names)}": tool for names, tool in _PLAYWRIGHT.items()},
    **{f"browser_{_any_of(names)}": tool for names, tool in _OPENCODE_DESKTOP.items()},
    **{ANY + _any_of(names): tool for names, tool in _DEVTOOLS.items()},
}
# Of these, only the name is known.
_LOOK_ALIKES = {
    f"{ANY}({_SHELLS})": _SHELL,
    f"{ANY}(apply_patch|(edit|replace_in)_file|str_replace.*)": _EDIT,
    f"{ANY}(write_file|write_to_file|create_file)": _WRITE,
    r"notebookedit|(.*_)?(replace|insert|rename|move)(_.*)?": Tool(Role.CHANGE),
    rf"{ANY}(a?wait|sleep)([_-].*)?": Tool(Role.WAIT),
    rf"{ANY}((job|task|run|build|deploy\w*|get|check)_?status|poll.*|(task|bash)_?output)": _POLL,
    "write_stdin": _POLL,
    ".*(scroll|wheel|press_key|keypress|key_press|press_sequentially|page_down).*": Tool(Role.PAGE),
    ".*(click|navigate_back|next_page).*": Tool(Role.CLICK),
}


@lru_cache(1024)
def look_up(name: str) -> Tool:
    """The first entry that fits a name in lower case."""
    return known(name) or _guessed(name)


def known(name: str) -> Tool | None:
    own = _first(_AGENT_TOOLS, name) or _first(_OPENCODE, name.removeprefix("opencode_"))
    return own or _first(_BROWSER_TOOLS, name)


def _first(table: dict[str, Tool], name: str) -> Tool | None:
    fitting = (tool for names, tool in table.items() if re.fullmatch(names, name, re.DOTALL))
    return next(fitting, None)


def _guessed(name: str) -> Tool:
    tool = _first(_LOOK_ALIKES, name) or Tool(Role.OTHER)
    return tool._replace(guess=True)
