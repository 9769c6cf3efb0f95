"""Which files a session lists as sent. The client works in `web`, a folder of the project."""

import pytest

from tests.support.gate import guards_for, open_gate
from tests.support.product import UNNAMED

DIFF = "diff --git a/web/a.py b/web/a.py\n--- a/web/a.py\n+++ b/web/a.py\n@@ -1 +1 @@\n-a\n+b"
CASES = [
    ("cat a.py ../Makefile /p/b.py /etc/hosts", "text", "web/a.py Makefile b.py /etc/hosts"),
    ("cd api && cat a.py", "text", "web/api/a.py"),
    ("cat {a,b}.py", "text", "web/a.py web/b.py"),
    ("for f in a.md b.md; do cat $f; done", "text", "web/a.md web/b.md"),
    ("cat conf/*.py", "text", "web/conf/*.py"),
    ("cd .. && grep -rn x docs", "docs/a.md:1:x\ndocs/b.md:2:x", "docs/a.md docs/b.md"),
    ("git diff", DIFF, "web/a.py"),
    ("git diff --stat", " web/a.py | 2 +-", ""),
    ("grep -v x a.py; grep -F x b.py; awk -F , -v n=1 1 c.py", "y", "web/a.py web/b.py web/c.py"),
    ("grep -l x a.py", "a.py", ""),
    ("grep x a.py", "(no output)", ""),
    ("cat p*.md", "[zdrgate withheld private text of web/plan.md]\n", ""),
    ("cat a.py | wc -l", "27", ""),
    ("cat a.py", "cat: a.py: No such file or directory", ""),
]


def listed(result, tool="bash", **arguments):
    history = ["go", (tool, arguments, result)]
    gate, _ = open_gate(
        guards_for({}), None, "/p", system="Working directory: /p/web", history=history
    )
    return sorted({file for report in gate.reports for file in report.files})


@pytest.mark.parametrize(("command", "result", "files"), CASES)
def test_a_command(command, result, files):
    assert listed(result, command=command) == sorted(files.split())


def test_other_ways():
    assert listed("text", command='cat "my notes.txt"', workdir="/p/a") == ["a/my notes.txt"]
    assert listed("<path>/p/a</path>\n<type>directory</type>", "read", filePath="/p/a") == []
    for command in "find . -exec cat {} +", "ls | xargs cat", "cat $(ls)":
        assert UNNAMED in listed("text", command=command)


def test_a_read_that_failed_lists_nothing():
    assert listed("/p/a.txt: No such file or directory", "read", filePath="/p/a.txt") == []
