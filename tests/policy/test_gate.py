"""Tool calls against the destination and profile rules. Addresses are only text to classify."""

from base64 import b64encode
from urllib.parse import quote

import pytest

from tests.support.gate import FOUND, PLAN, URL, guards_for, judge, open_gate
from tests.support.product import OPENCODE_1, Destinations, ToolCall, without_env_matches

IMAGE = f"<img src={URL}>"
ENCODED_IMAGE = b64encode(IMAGE.encode()).decode()


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("webfetch", {"url": URL}, "metadata_origin"),
        ("WebFetch", {"url": "file:///etc/passwd"}, "blocked_scheme"),
        ("BASH", {"command": f"curl {URL}"}, "metadata_origin"),
        ("devbox_bash", {"command": f"curl {URL}"}, "metadata_origin"),
        ("mcp__devbox__bash", {"command": f"curl {URL}"}, "metadata_origin"),
        ("box-run_command", {"cmd": ["curl", URL]}, "metadata_origin"),
        ("ssh_shell", {"host": "169.254.169.254", "command": "ls"}, "metadata_origin"),
        ("devbox_bash", {"command": f"grep -r {URL} ."}, None),
        ("local_shell", {"action": {"command": ["sh", "-c", f"curl {URL}"]}}, "metadata_origin"),
        ("shell", {"action": {"commands": ["ls", f"curl {URL}"]}}, "metadata_origin"),
        ("My-PW_Browser_Navigate", {"url": "169.254.169.254"}, "metadata_origin"),
        ("pw_browser_navigate", {"url": "/etc/passwd"}, "blocked_scheme"),
        ("pw_browser_navigate", {"url": ["file:///x"]}, "blocked_scheme"),
        ("pw_browser_tabs", {"action": "new", "url": URL}, "metadata_origin"),
        ("pw_browser_drop", {"data": {"text/uri-list": "file:///etc/passwd"}}, "blocked_scheme"),
        ("cd_new_page", {"url": "chrome://settings"}, "blocked_scheme"),
        ("cd_navigate_page", {"initScript": f"fetch('{URL}')"}, "metadata_origin"),
        ("pw_browser_evaluate", {"function": "() => fetch(`//0xa9fea9fe/`)"}, "metadata_origin"),
        ("pw_browser_evaluate", {"function": "() => go('169.16689662')"}, "metadata_origin"),
        ("pw_browser_evaluate", {"function": "() => go('0251.077524776')"}, "metadata_origin"),
        ("pw_browser_evaluate", {"function": "() => [169.5, -169.16689662, 0.25, 1.5e3]"}, None),
        ("bash", {"command": "echo 169.16689662 | xargs curl"}, "metadata_origin"),
        (
            "pw_browser_evaluate",
            {"function": r"fetch('http:\/\/\x6detadata\/')"},
            "metadata_origin",
        ),
        ("cd_evaluate_script", {"function": "location = 'file:///etc/passwd'"}, "blocked_scheme"),
        ("cd_set_logpoints", {"logpoints": [{"log": f"fetch('{URL}')"}]}, "metadata_origin"),
        ("cd_evaluate", {"script": f"fetch('{URL}')"}, "metadata_origin"),
        ("cd_navigate", {"url": "file:///etc/passwd"}, "blocked_scheme"),
        ("cd_evaluate_script", {"sourcePath": ".env"}, "secret_file"),
        ("cd_evaluate_script", {"sourcePath": "check.js"}, None),
        ("pw_browser_run_code_unsafe", {"filename": "a.js"}, "host_code"),
        ("pw_browser_run_code", {"code": "1"}, "host_code"),
        ("execute", {"code": f"tools.pw.browser_navigate({{url: '{URL}'}})"}, "metadata_origin"),
        ("pw_browser_file_upload", {"paths": ["a.png", "/w/.env.local"]}, "secret_file"),
        ("pw_browser_drop", {"paths": ["C:\\Users\\me\\.ssh\\id_ed25519"]}, "secret_file"),
        ("cd_upload_file", {"filePaths": ["server.pem"]}, "secret_file"),
        ("new_tool", {"options": [{"targetUrl": "169.254.169.254/x"}]}, "metadata_origin"),
        ("new_tool", {"seed": URL}, "metadata_origin"),
        ("new_tool", {"uri": "file:///etc/passwd"}, "blocked_scheme"),
        ("new_tool", {"url": "gopher://example.com"}, "blocked_scheme"),
        ("ide_getDiagnostics", {"uri": "file:///w/a.go"}, None),
        ("markitdown_convert", {"url": "file:///home/me/app/a%20b.pdf"}, None),
        ("ide_open", {"uri": "file:///w/%2eenv"}, "secret_file"),
        ("ide_open", {"uri": "file:///w/../etc/passwd"}, "blocked_scheme"),
        ("ide_open", {"uri": "file:///home/me/.bash_history"}, "blocked_scheme"),
        ("ide_open", {"uri": "file:////host/share"}, "blocked_scheme"),
        ("mcp_fetch", {"url": "file:///w/a.go"}, "blocked_scheme"),
        ("pw_browser_navigate", {"url": "data:text/html,<h1>Report: 3 failed</h1>"}, None),
        ("pw_browser_navigate", {"url": f"data:text/html,{quote(IMAGE)}"}, "metadata_origin"),
        ("cd_new_page", {"url": f"data:text/html;base64,{ENCODED_IMAGE}"}, "metadata_origin"),
        ("bash", {"command": "cat > f <<EOF\n" + "host $VAR on ${PORT} ok\n" * 900 + "EOF"}, None),
        ("", {}, "malformed_call"),
        ("read", None, "malformed_call"),
        ("pw_browser_navigate", {"url": "about:blank"}, None),
        ("pw_browser_tabs", {"action": "list"}, None),
        (
            "pw_browser_evaluate",
            {"function": "() => ({file:1, a: document.metadata}) // metadata"},
            None,
        ),
        ("pw_browser_type", {"text": URL}, None),
        ("pw_browser_fill_form", {"fields": [{"name": "url", "value": URL}]}, None),
        ("cd_fill", {"value": "file:///etc/passwd"}, None),
        ("pw_browser_file_upload", {"paths": [".env.example", "id_rsa.pub"]}, None),
        ("write", {"filePath": "a", "content": URL}, None),
        ("edit", {"oldString": URL, "newString": "file:///"}, None),
        ("grep", {"pattern": URL}, None),
        ("github_create_issue", {"title": URL, "body": "file:///etc/passwd"}, None),
        ("db_connect", {"database_url": "postgres://me:pw@localhost/db"}, None),
        ("api_request", {"url": "/v1/users", "address": "1 Main Street"}, None),
    ],
)
def test_destinations(name, arguments, expected):
    assert judge(name, arguments) == expected


def test_settings_add_tools_and_allow_host_code():
    own = {"Crawl_*": {"urls": ["text"], "commands": ["run"]}, "lsp_*": {}}
    assert judge("crawl_go", {"text": URL}, arguments=own) == "metadata_origin"
    assert judge("crawl_go", {"run": f"curl {URL}"}, arguments=own) == "metadata_origin"
    assert judge("lsp_hover", {"uri": "file:///a.py"}, arguments=own) is None
    assert judge("pw_browser_run_code_unsafe", {"code": "1"}, allow_host_code=True) is None


def test_a_rule_that_raises_blocks(monkeypatch):
    monkeypatch.setattr(Destinations, "judge", lambda *_: 1 / 0)
    assert judge("read", {}) == "undecided"


@pytest.mark.parametrize(
    ("workspace", "name", "arguments", "expected"),
    [
        ("/w", "read", {"filePath": "src/../a.py"}, None),
        ("/w", "READ", {"filePath": "/w/.env.example"}, None),
        ("/w", "list", {}, None),
        ("/w", "glob", {"pattern": "**/*.{py,md}", "path": "/w"}, None),
        ("/w", "grep", {"pattern": "../../.env", "include": "*.py"}, None),
        ("/w", "bash", {"command": "ls"}, "profile_denied"),
        ("/w", "fs_read", {}, "profile_denied"),
        ("/w", "read", {"filePath": "/work/a"}, "outside_workspace"),
        ("/w", "read", {"filePath": "a/../../x"}, "outside_workspace"),
        ("/w", "read", {"filePath": "..\\x"}, "outside_workspace"),
        ("/w", "read", {"filePath": "~/x"}, "outside_workspace"),
        ("/w", "grep", {"pattern": "a", "path": ".."}, "outside_workspace"),
        ("/w", "grep", {"pattern": "a", "include": "../*"}, "outside_workspace"),
        ("/w", "glob", {"pattern": "**/../*"}, "outside_workspace"),
        ("/w", "glob", {"pattern": "{src,/etc}/*"}, "outside_workspace"),
        ("/w", "read", {"filePath": ["/etc/passwd"]}, "undecided"),
        ("/w", "read", {"filePath": "a/.ENV.local"}, "secret_file"),
        (None, "read", {"filePath": "/x/.env/."}, "secret_file"),
        (None, "grep", {"pattern": "a", "path": ".env"}, "secret_file"),
        (None, "read", {"filePath": "/etc/hosts"}, None),
        ("C:\\w", "read", {"filePath": "c:/W/src/a.py"}, None),
        ("C:\\w", "read", {"filePath": "src\\a.py"}, None),
        ("C:\\w", "read", {"filePath": "D:\\w\\a"}, "outside_workspace"),
        ("C:\\w", "read", {"filePath": "\\Windows\\a"}, "outside_workspace"),
        ("C:\\w", "read", {"filePath": "C:..\\a"}, "outside_workspace"),
        ("C:\\w", "read", {"filePath": "\\\\host\\share"}, "outside_workspace"),
        ("C:\\w", "read", {"filePath": ".env::$DATA"}, "secret_file"),
        ("C:\\w", "read", {"filePath": ".env. "}, "secret_file"),
    ],
)
def test_read_only(workspace, name, arguments, expected):
    assert judge(name, arguments, profile="read-only", workspace=workspace) == expected


def test_a_file_url_must_be_in_the_workspace():
    assert judge("ide_open", {"uri": "file:///w/a"}, workspace="/w") is None
    assert judge("ide_open", {"uri": "file:///other/a"}, workspace="/w") == "blocked_scheme"


def test_own_profile():
    tools = {"profile": "mine", "profiles": {"mine": {"deny": ["playwright_*"]}}}
    assert judge("Playwright_browser_click", {}, **tools) == "profile_denied"
    assert judge("bash", {"command": "ls"}, **tools) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (FOUND, "No files found"),
        (FOUND.replace("/w/.env", "C:\\w\\.env.local"), "No files found"),
        (FOUND.replace(".env", ".env.example"),) * 2,
        ("a.py:1:load('.env')\n.env:1:K=hunter2\n", "a.py:1:load('.env')\n"),
        ("Found 1 matches\n/w/a:\n  Line 1: see /w/.env: it has keys\n",) * 2,
    ],
)
def test_env_matches_leave_no_trace(before, after):
    assert without_env_matches(OPENCODE_1, before) == after


def test_a_profile_bound_to_an_agent():
    bound = {"tools": {"agents": {"plan": "read-only", "explore": "read-only"}}}
    guards = guards_for(bound)

    def has_shell(headers=None, **fields):
        gate, _ = open_gate(guards, headers, **fields)
        return gate.judge(ToolCall("id", "bash", {"command": "touch a"})) is None

    child = {"x-session-id": "child", "x-parent-session-id": "s"}
    assert has_shell()
    assert not has_shell(child, system="You are a file search specialist.")
    assert not has_shell(history=[PLAN, "Attached media from tool result:"])
    assert not has_shell(child)
    assert has_shell(history=[PLAN, "now build it"])
    assert has_shell(child)
    entered = "<system-reminder>\nPlan mode is active."
    left = "<system-reminder>\nYour operational mode has changed from plan to build."
    assert not has_shell(history=[entered, "and also"])
    assert has_shell(history=[entered, "and also", left, "go on"])


def test_what_plan_mode_hid_stays_hidden():
    guards = guards_for({"tools": {"agents": {"plan": "read-only"}}})
    assert (
        open_gate(guards, history=[PLAN])[0].judge(ToolCall("id1", "grep", {"pattern": "K"}))
        is None
    )
    _, building = open_gate(guards, history=[PLAN, ("grep", {}, FOUND), "build"])
    summarising = {"system": "You are a context summarization agent", "tools": ()}
    _, compaction = open_gate(guards, history=[f"[Tool result]: {FOUND}\n[User]: a"], **summarising)
    assert "hunter2" not in f"{building}{compaction}"
    assert "[User]: a" in str(compaction)
