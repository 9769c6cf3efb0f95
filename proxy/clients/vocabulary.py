"""Tools by name: the role of each, and which of its arguments lead somewhere.

Agents and MCP servers borrow each other's tool names, so one table serves every client. A tool from
an MCP server is named `<server>_<tool>` or `mcp__<server>__<tool>`, and the server's name is the
user's choice: hence the `ANY` before most names.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from proxy.tool_calls import ToolRole

ANY = r"(.*[_.-])?"
HOST_CODE = r"browser_run_code|run_code_unsafe"
_PATHS = "filePath filepath file_path path directory"


class Tool(NamedTuple):
    """Each text is a list of argument names, with spaces between."""

    role: ToolRole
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
_SHELL = Tool(ToolRole.SHELL, commands="command commands cmd input script")
_EDIT = Tool(ToolRole.EDIT, paths=_PATHS)
_POLL = Tool(ToolRole.WAIT)
_WRITE = Tool(ToolRole.WRITE, paths=_PATHS)

_AGENT_TOOLS = {
    f"{_SHELLS}|local_shell|execute_bash": _SHELL,
    "read": Tool(ToolRole.READ, paths=_PATHS),
    "glob|list": Tool(ToolRole.LIST, paths=_PATHS, globs="pattern"),
    "grep": Tool(ToolRole.SEARCH, paths=_PATHS, globs="include glob"),
    "edit|multiedit|apply_patch|patch|str_replace_(based_edit_tool|editor)": _EDIT,
    "write": _WRITE,
    "task|subagent": Tool(ToolRole.DELEGATE),
    "agent": Tool(ToolRole.DELEGATE, guess=True),
    "webfetch": Tool(ToolRole.FETCH, urls="url"),
    "execute": Tool(ToolRole.SCRIPT, scripts="code"),
    "lsp|todowrite|todoread|skill|question|invalid|plan_(enter|exit)": Tool(ToolRole.NOTE),
}
# The rest of OpenCode's own. Version 2 calls most of them `opencode_NAME`.
_OPENCODE = {
    "schedule_create": Tool(ToolRole.SCHEDULE, commands="run", scripts="code"),
    "artifact_(create|update)": Tool(ToolRole.PUBLISH, file_tables="files"),
    "experimental_image_generate": Tool(ToolRole.PUBLISH, uploads="images"),
    "worktree_(create|remove)": Tool(ToolRole.CHANGE),
    "models|session_rename|(schedule|worktree)_list|list_mcp_resource(s|_templates)": Tool(
        ToolRole.NOTE
    ),
    "schedule_(pause|resume|delete)|artifact_(read|delete)|session_move|websearch": Tool(
        ToolRole.OTHER
    ),
    "read_mcp_resource": Tool(ToolRole.OTHER, guess=True),
}


def _any_of(names: str) -> str:
    return f"({'|'.join(names.split())})"


# Every tool of the two browser servers is named, so that a new one shows up in the tests.
_PLAYWRIGHT = {
    "navigate tabs tab_new": Tool(ToolRole.BROWSE, urls="url"),
    "evaluate": Tool(ToolRole.BROWSE, scripts="function code args script"),
    "route": Tool(ToolRole.BROWSE, scripts="body headers"),  # what the page is told that it fetched
    "set_storage_state": Tool(ToolRole.BROWSE, uploads="filename"),
    "wait_for": Tool(ToolRole.WAIT),
    "press_key mouse_wheel": Tool(ToolRole.PAGE),
    "click mouse_click_xy navigate_back": Tool(ToolRole.CLICK),
    """
    type fill_form select_option handle_dialog drag hover find snapshot take_screenshot pdf_save
    close resize resume get_config annotate highlight hide_highlight generate_locator emulate_media
    console_messages network_requests? network_state_set route_list unroute storage_state
    mouse_(move_xy|drag_xy|down|up) (cookie|localstorage|sessionstorage)_(list|get|set|delete|clear)
    (start|stop)_(recording|tracing|video) video_(chapter|show_actions|hide_actions)
    verify_(element_visible|text_visible|list_visible|value)
    """: Tool(ToolRole.BROWSE),
}
_OPENCODE_DESKTOP = {
    "tabs_open": Tool(ToolRole.BROWSE, urls="url"),
    "files_(upload|drop)": Tool(ToolRole.BROWSE, uploads="paths"),
    "preview": Tool(ToolRole.BROWSE, uploads="path"),
    "wait": Tool(ToolRole.WAIT),
    "press scroll": Tool(ToolRole.PAGE),
    "back forward": Tool(ToolRole.CLICK),
    """
    check select dialog reload stop frames console lighthouse tabs_(close|focus|list)
    (files|network)_(get|list) (cpu|trace)_(start|stop|analyze)
    heap_(compare|object|query|snapshot|summary)
    """: Tool(ToolRole.BROWSE),
}
# These names have no prefix, and other servers' tools share some: hence the guessing.
_DEVTOOLS = {
    "new_page launch_pwa": Tool(ToolRole.BROWSE, urls="url"),
    "navigate_page": Tool(ToolRole.BROWSE, urls="url", scripts="initScript"),
    "navigate": Tool(ToolRole.BROWSE, guess=True),
    "install_pwa": Tool(ToolRole.BROWSE, urls="installUrlOrBundleUrl"),
    "mock_network": Tool(ToolRole.BROWSE, urls="upstream", scripts="body"),
    "evaluate_script": Tool(ToolRole.BROWSE, scripts="function code args", uploads="sourcePath"),
    "evaluate": Tool(ToolRole.BROWSE, scripts="script", guess=True),
    "set_logpoints": Tool(ToolRole.BROWSE, scripts="logpoints"),
    "execute_(3p_developer|webmcp)_tool": Tool(ToolRole.BROWSE, scripts="params input"),
    "install_extension": Tool(ToolRole.BROWSE, uploads="path"),
    "wait_for": Tool(ToolRole.WAIT),
    "press_key": Tool(ToolRole.PAGE, guess=True),
    "click click_at": Tool(ToolRole.CLICK, guess=True),
    "drag hover emulate screenshot": Tool(ToolRole.BROWSE, guess=True),
    """
    fill fill_form type_text handle_dialog (close|resize|select)_page take_(screenshot|snapshot)
    get_(console_message|css_styles|network_request|os_app_state) lighthouse_audit
    list_(3p_developer_tools|console_messages|extensions|network_requests|pages|webmcp_tools)
    performance_(analyze_insight|start_trace|stop_trace) screencast_(start|stop) configure_webauthn
    (reload|uninstall)_extension trigger_extension_action uninstall_pwa remove_network_mock
    (take|close)_heapsnapshot compare_heapsnapshots analyze_heapsnapshot_contexts
    get_heapsnapshot_(class_nodes|details|dominators|duplicate_strings|edges|object_details)
    get_heapsnapshot_(retainers|retaining_paths|summary) query_heapsnapshot_objects
    """: Tool(ToolRole.BROWSE),
}
_BROWSER_TOOLS = {
    f".*({HOST_CODE}).*": Tool(ToolRole.HOST_CODE, scripts="code"),
    ".*(file_upload|upload_file|browser_drop)": Tool(
        ToolRole.BROWSE, uploads="paths path filePath filePaths", scripts="data"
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
    r"notebookedit|(.*_)?(replace|insert|rename|move)(_.*)?": Tool(ToolRole.CHANGE),
    rf"{ANY}(a?wait|sleep)([_-].*)?": Tool(ToolRole.WAIT),
    rf"{ANY}((job|task|run|build|deploy\w*|get|check)_?status|poll.*|(task|bash)_?output)": _POLL,
    "write_stdin": _POLL,
    ".*(scroll|wheel|press_key|keypress|key_press|press_sequentially|page_down).*": Tool(
        ToolRole.PAGE
    ),
    ".*(click|navigate_back|next_page).*": Tool(ToolRole.CLICK),
}


@lru_cache(1024)
def look_up(name: str) -> Tool:
    """The first entry that fits a name in lower case."""
    if tool := known(name):
        return tool
    alike = _first(_LOOK_ALIKES, name) or Tool(ToolRole.OTHER)
    return alike._replace(guess=True)


def known(name: str) -> Tool | None:
    own = _first(_AGENT_TOOLS, name) or _first(_OPENCODE, name.removeprefix("opencode_"))
    return own or _first(_BROWSER_TOOLS, name)


def _first(table: dict[str, Tool], name: str) -> Tool | None:
    fitting = (tool for names, tool in table.items() if re.fullmatch(names, name, re.DOTALL))
    return next(fitting, None)
