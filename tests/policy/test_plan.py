"""The built-in plan profile. No command here is run."""

import gzip
import hashlib
import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.support.gate import PLAN, guards_for, judge, open_gate
from tests.support.product import ToolCall
from tests.support.proxy import SHARED

READS = r"""
git log --oneline -20
git -C sub --no-pager diff HEAD@{1} -- a.py | head -50
git branch -a && git status --short; git remote -v
cd src && ls -la 2>/dev/null || echo "none in $PWD"
grep -rn 'a$' . 2>&1 | sort -u | uniq -c
find . -name '*.py' -not -path "./x/*" | xargs wc -l
sed -n '10,20p' a.py
awk -F: '{print $1}' a
for f in *.md; do wc -l "$f"; done
cat $(git ls-files) | wc -l
rg -n "foo|bar" --glob '*.{ts,js}'
gh pr view 12 --json title
python3 --version && node -v; java -version 2>&1; command -v cargo
npm ls --depth=0; python -m pip list; pip3 show a; go env GOPATH; docker compose ps
gh api repos/a/b/pulls/1/comments --paginate | jq '.[].body'
gh api graphql -f query='{viewer{login}}'
curl -sS -H 'Accept: a/b' -o /dev/null -w '%{http_code}' https://example.com/a?b=1
git diff $(git merge-base main HEAD)..HEAD --stat
base=$(git rev-parse --short HEAD); git log "$base" && git branch -a --contains "$base"
git config --global --list; git config user.name; git tag -l -n1; git reflog show HEAD
if [ -f a ]; then sed -n '1,9p;/x/,+2p' a; else printf '%s\n' none; fi
git ls-files | while read -r f; do git log -1 --format=%s -- "$f"; done
find . -name '*.py' -exec grep -l a {} + | sed 's#^\./##'
find . -type f | xargs rg -n a
awk 'NR>=3 && NR<=9 {print NR " | " $0}' a
LC_ALL=C timeout 5 sort a | diff - <(sort b)
.venv/bin/pip list; pytest --version; kubectl -n prod get pods; npm audit --json; npm run
export LC_ALL=C; git -c color.ui=never log -1; git clean -nd; wget -qO- https://example.com
for c in $(git log -3 --format=%h); do git show --stat $c; done
ps aux | grep node; env | sort
sh -c 'ls | head'
""".strip().split("\n")
WRITES = r"""
echo a > b
ls >> b
ls &> b
ls >& b
cat <<EOF
ls | tee b
find . -delete
find . 2>/dev/null -delete
find . -exec rm {} +
find . -{delete,print}
find . -de"l"ete
for x in -delete; do find . $x; done
git -c core.pager=sh log
git log --output=b
git diff --ext-diff
git grep -Osh a
git branch new
git branch -D old
git tag v1
git stash
git config user.name x
GIT_PAGER=sh git log
PATH=. ; ls
./ls
ls $(rm a)
echo "`rm a`"
ls <(rm a)
ls() { rm a; }
sed -i s/a/b/ a
sed -n 'w b' a
sed 's/a/b/e' a
awk '{system("x")}' a
awk '{print > "b"}' a
sort -o a a
uniq a b
rg --pre sh a
ls | xargs rm
ls | xargs sed
sh -c 'ls > a'
sh a.sh
echo 'rm a' | sh
ls | xargs -I{} sh -c 'cat {}'
git ls-files | xargs git branch
cat a | xargs find
find . $(cat a)
find . -name a$(cat b)
find . $UNSET
cat a | while read -r x; do find . $x; done
read PATH < a; ls
find . -exec sed -i s/a/b/ {} +
sed -n "/$(cat a)/p" b
sed -e p -e 'w b' a
sed 's/a/b/w c' a
awk '{print | "sh"}' a
awk -f a.awk b
uniq *
xxd a b
time -o a ls
env PATH=. ls
sudo ls
export A=1
[ a > b ]
echo ${a@P}
echo $((a))
printf -v PATH .
npm install
npm audit fix
npm audit --json fix
npm run build
npm ls --logs-dir=logs
git clean -fd
git clean -n -e -n -f
declare -i a=b
npm run lint --help
npm version patch
./configure --help
release --version
pip install a
python -m json.tool a b
go env -w A=1
cargo tree
docker compose up
gh api repos/a/b/issues -f title=a
gh api -XDELETE repos/a/b
gh api graphql -f query='mutation{a}'
curl -o a https://example.com
curl -sO https://example.com/a
curl -d a https://example.com
curl -X POST https://example.com
curl -w '%output{a}' https://example.com
git branch -a --list -D a
git branch -v new
git reflog expire --all
git symbolic-ref HEAD refs/heads/a
git remote add a b
git ls-remote --upload-pack=sh .
yq -i .a=1 a.yml
sqlite3 a.db 'select 1'
sqlite3 -readonly a.db '.output b'
tar xf a.tar
date -s 2020-01-01
python -c 1
[[ 'a[$(rm a)]' -eq 0 ]]
cat < /dev/tcp/a.test/80
gh pr merge 1
ls "unclosed
""".strip().split("\n")


@pytest.mark.parametrize("command", READS + WRITES)
def test_the_shell_only_reads(command):
    expected = None if command in READS else "profile_denied"
    assert judge("bash", {"command": command}, profile="plan") == expected


@pytest.mark.parametrize(
    ("name", "arguments", "allowed"),
    [
        *((name, {}, True) for name in ("question", "task", "todowrite", "grep", "plan_exit")),
        ("webfetch", {"url": "https://example.com"}, True),
        ("write", {"filePath": "/w/.opencode/plans/1-a.md"}, True),
        ("edit", {"path": "/home/me/.opencode/plan/a.md"}, True),
        ("write", {"filePath": "/w/.opencode/plans/../../README.md"}, False),
        ("write", {}, False),
        ("apply_patch", {"patchText": "*** Add File: .opencode/plans/a.md\n+a"}, True),
        (
            "apply_patch",
            {"patchText": "*** Update File: .opencode/plans/a.md\n*** Move to: b"},
            False,
        ),
        ("apply_patch", {"path": ".opencode/plans/a.md", "patchText": "*** Add File: b"}, False),
        ("github_create_issue", {}, False),
        ("github_get_issue", {}, True),
        ("context7_resolve-library-id", {}, True),
        ("notes_get_or_create", {}, False),
        ("postgres_query", {}, False),
        ("pw_browser_click", {}, False),
    ],
)
def test_tools(name, arguments, allowed):
    assert judge(name, arguments, profile="plan") == (None if allowed else "profile_denied")


def test_the_users_own_profile_of_that_name_stands():
    own = {"profile": "plan", "profiles": {"plan": {"deny": ["grep"]}}}
    assert judge("bash", {"command": "touch a"}, **own) is None
    assert judge("grep", {}, **own) == "profile_denied"


EXPLORING = {"system": "You are a file search specialist"}
PLANNING = {"history": [PLAN]}


@pytest.mark.parametrize(
    ("agents", "prompt", "is_blocked"),
    [
        ({}, PLANNING, True),
        ({}, EXPLORING, True),
        ({}, {}, False),
        ({"explore": "standard"}, EXPLORING, False),
        ({"explore": "standard"}, PLANNING, True),
    ],
)
def test_plan_and_explore_are_bound_unless_the_user_says_otherwise(agents, prompt, is_blocked):
    gate, _ = open_gate(guards_for({"tools": {"agents": agents}} if agents else {}), **prompt)
    refusal = gate.judge(ToolCall("id", "bash", {"command": "ls && sed -i s/a/b/ a.py"}))
    assert bool(refusal) == is_blocked
    if refusal:
        assert "`sed -i s/a/b/ a.py`" in refusal.explanation
        assert "tools.plan_allows" in refusal.explanation


@pytest.mark.parametrize(
    ("name", "command", "allowed"),
    [
        ("bash", "make help", True),
        ("bash", "cd a && make help V=1 | head", True),
        ("bash", "make helper", False),
        ("bash", "make help; make", False),
        ("bash", "make help > a", False),
        ("bash", "make help $(rm a)", False),
        ("PW_browser_click", "", True),
    ],
)
def test_a_setting_adds_commands_and_tools(name, command, allowed):
    tools = {"profile": "plan", "plan_allows": ["make help *", "PW_*"]}
    assert judge(name, {"command": command}, **tools) == (None if allowed else "profile_denied")


@pytest.mark.skipif(not SHARED.exists(), reason="the recorded runs are not here")
def test_the_recorded_runs_commands():
    labels = tomllib.loads(Path(__file__).with_name("recorded_commands.toml").read_text())
    reads, unclear = (set(labels[name].split()) for name in ("reads", "unclear"))
    with gzip.open(SHARED / "recorded-runs.jsonl.gz") as lines:
        steps = [step for run in map(json.loads, lines) for step in run["steps"]]
    calls = (call for step in steps for call in step.get("calls", ()) if call["name"] == "bash")
    commands = {call["arguments"].get("command") for call in calls} - {None}
    gate, _ = open_gate(guards_for({"tools": {"profile": "plan"}, "loops": {"mode": "off"}}))
    refused, writes, allowed_writes = 0, 0, []
    for command in commands:
        key = hashlib.sha256(command.encode()).hexdigest()[:8]
        if key in unclear or re.search(r" #\w{2,8}(; \w+ \w+)?$", command):  # cut short
            continue
        is_allowed = not gate.judge(ToolCall("id", "bash", {"command": command}))
        refused += key in reads and not is_allowed
        writes += key not in reads
        allowed_writes += [command] * (key not in reads and is_allowed)
    print(f"refused {refused} of {len(reads)} that read; {writes} write")
    assert (len(reads), writes, allowed_writes) == (2224, 1820, [])
    assert refused < 0.03 * len(reads)


def test_explore_is_told_why_though_its_client_does_not_say():
    why = "zdrgate [profile_denied]: No."
    step = ("invalid", {"tool": "bash", "error": why}, "Model tried to call unavailable tool")
    _, body = open_gate(guards_for({}), history=["look", step], **EXPLORING)
    assert body["messages"][-1]["content"] == why
