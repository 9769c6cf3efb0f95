"""A file as each tool shows it: a step of a history, with the call that it answers."""

import json


def _numbered(text, only=None):
    lines = enumerate(text.removesuffix("\n").split("\n"), 1)
    return [(number, line) for number, line in lines if only is None or number in only]


def cat(path, text, only=None):
    return "bash", {"command": f"cat {path}"}, text


def cat_n(path, text, only=None):
    lines = (f"{number:6}\t{line}" for number, line in _numbered(text))
    return "bash", {"command": f"cd /app && cat -n {path} | head -9999"}, "\n".join(lines)


def read(path, text, only=None):
    lines = [f"{number}: {line}" for number, line in _numbered(text)]
    head = f"<path>/app/{path}</path>\n<type>file</type>\n<content>\n"
    end = f"\n\n(End of file - total {len(lines)} lines)\n</content>"
    return "read", {"filePath": f"/app/{path}"}, head + "\n".join(lines) + end


def grep_tool(path, text, only=None):
    lines = [f"  Line {number}: {line}" for number, line in _numbered(text, only)]
    return (
        "grep",
        {"pattern": "."},
        f"Found {len(lines)} matches\n/app/{path}:\n" + "\n".join(lines),
    )


def grep_rn(path, text, only=None):
    lines = (f"./{path}:{number}:{line}" for number, line in _numbered(text, only))
    return "bash", {"command": "grep -rn -e . ."}, "\n".join(lines)


def git_diff(path, text, only=None):
    """The lines in `only` are new, and have three others each side."""
    near = only and {number + step for number in only for step in range(-3, 4)}
    shown, previous = [f"diff --git a/{path} b/{path}", f"--- a/{path}", f"+++ b/{path}"], -1
    for number, line in _numbered(text, near):
        shown += [f"@@ -{number},7 +{number},7 @@"] * (number != previous + 1)
        shown.append(("+" if only is None or number in only else " ") + line)
        previous = number
    return "bash", {"command": "git diff"}, "\n".join(shown)


def git_blame(path, text, only=None):
    label = "^1a2b3c4 (A Developer 2026-01-02 10:00:00 +0000 {:4}) {}".format
    lines = (label(number, line) for number, line in _numbered(text))
    return "bash", {"command": f"git blame {path}"}, "\n".join(lines)


def mcp(path, text, only=None):
    return "files_fetch", {"id": 7}, json.dumps({"name": path, "content": text}, ensure_ascii=False)


def pasted(path, text, only=None):
    return f"Look at this:\n\n{text}"


WITH_ITS_NAME = (cat, cat_n, read, grep_tool, grep_rn, git_diff, git_blame)
EVERY_VIEW = (*WITH_ITS_NAME, mcp, pasted)
