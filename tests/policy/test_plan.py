"""The built-in plan profile. No command here is run."""

import pytest

from tests.policy.test_gate import judge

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
sh -c ls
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
    ],
)
def test_tools(name, arguments, allowed):
    assert judge(name, arguments, profile="plan") == (None if allowed else "profile_denied")


def test_the_users_own_profile_of_that_name_stands():
    own = {"profile": "plan", "profiles": {"plan": {"deny": ["grep"]}}}
    assert judge("bash", {"command": "touch a"}, **own) is None
    assert judge("grep", {}, **own) == "profile_denied"
