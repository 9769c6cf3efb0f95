"""A value that is put back is neither published nor corrupted."""

import gzip
import io
import json
import os
import random
import shlex
import shutil
import string
import subprocess
import tomllib
from urllib.parse import parse_qs, quote, unquote, urlsplit

import dotenv
import pytest
import yaml

from tests.support import views
from tests.support.formats import CHAT
from tests.support.placeholders import PLACEHOLDER
from tests.support.private import Project, lay_out
from tests.support.product import ToolCall, git_output
from tests.support.secrets import made_up

pytestmark = pytest.mark.posix
VALUE = made_up()
WHO = "git config user.name A; git config user.email a@a.test"
ALIASES = """git config alias.ci commit; git config alias.aa 'add -A'; git config alias.st status
    git config alias.save '!git aa && git ci -m'; git config alias.up 'push origin HEAD'"""


class Agent:
    """It has been shown a history, and calls with `§` for the last placeholder in that."""

    def __init__(self, project, *history, session=""):
        sent, self.gate = project.admit(CHAT.body(["go", *history]), session=session)
        self.shown = json.dumps(sent["messages"][1:])
        assert PLACEHOLDER.search(self.shown), self.shown
        self.placeholder = PLACEHOLDER.findall(self.shown)[-1]

    def calls(self, name, **arguments):
        call = ToolCall(
            "id", name, json.loads(json.dumps(arguments).replace(r"\u00a7", self.placeholder))
        )
        refusal = self.gate.judge(call)
        return refusal.reason if refusal else call.arguments


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {".gitignore": ".env\nlocal/", ".env": f"API_KEY={VALUE}", "ci.env": "A_KEY=otter-41-x"}
    files |= {"new.yml": "password: otter-42-x"}
    project = Project(tmp_path_factory.mktemp("back"), files, secrets={})
    subprocess.run(["sh", "-ec", f"git add ci.env; {ALIASES}"], cwd=project.folder, check=True)
    return project


ENV = views.cat(".env", f"API_KEY={VALUE}")
PUBLISHING = [
    ("write", {"filePath": ".env.example", "content": "API_KEY=§"}),
    ("edit", {"filePath": "ci.env", "oldString": "A_KEY", "newString": "B=§\nA_KEY"}),
    ("apply_patch", {"patchText": "*** Add File: local/a\n+a\n*** Add File: a.md\n+§"}),
    ("bash", {"command": "sed s/a/§/ ci.env >local/t && mv local/t ci.env"}),
    ("github_create_issue", {"title": "It fails", "body": "with §"}),
    *(
        ("bash", {"command": command})
        for command in [
            "git commit -am 'Use §'",
            "git -C . commit -m \"$(cat <<'E'\nUse §\nE\n)\"",
            "echo § | git commit -F -",
            "gh pr create --title a --body §",
            "K=§; echo API_KEY=$K | tee -a README.md",
            "cd local && cat >../a.yml <<E\nkey: §\nE",
            "sed -i s/a/§/ ci.env",
            "python -c \"open('a.txt', 'w').write('§')\"",
            "node -e \"require('fs').appendFileSync('README.md', '§')\"",
            "{ echo '# Mail'; echo A=§; } >>README.md",
            "(cd local; if true; then echo §; fi) >>README.md",
            "grep -rl A_KEY . | xargs sed -i s/a/§/",
            "find . -name '*.env' -exec sed -i s/a/§/ {} +",
            "git apply <<'E'\n--- /dev/null\n+++ b/a.md\n@@ -0,0 +1 @@\n+§\nE",
            "patch -p1 <<'E'\n--- a/ci.env\n+++ b/ci.env\n@@ -1 +1 @@\n-a\n+§\nE",
            "grep -rq § . || echo § >>README.md",
            "sed -i 's/a/b # KEY=§ # new/' ci.env",
            "sed -i '$a see /§/ here' ci.env",
            "echo '/§/' | sed s/a/b/ >>README.md",
            "npm pkg set config.key=§",
            "git ci -m §",
            "K=§; cat >README.md <<E\nkey: $K\nE",
            "git save 'Use §'",
            "echo 'Use §' >/tmp/message && git commit -F /tmp/message",
            'echo § >/tmp/body; gh pr create --body "$(cat /tmp/body)"',
        ]
    ),
]


@pytest.mark.parametrize(("name", "arguments"), PUBLISHING)
def test_what_would_publish_it(project, name, arguments):
    assert Agent(project, ENV).calls(name, **arguments) == "secret_published"
    assert VALUE in str(Agent(project, f"My key is API_KEY={VALUE}").calls(name, **arguments))


@pytest.mark.parametrize(
    "command",
    [
        "echo A=§ >>.env",
        "echo § >local/a; echo § >/tmp/a",
        "API_KEY=§ make report >report.md && git commit -m report",
        "{ echo A=1; echo B=§; } >>.env",
        "{ API_KEY=§ make report; } >report.md",
        "patch -p1 <<'E'\n--- a/.env\n+++ b/.env\n@@ -1 +1 @@\n-a\n+§\nE",
        "grep -rl § . >report.md",
        "git ls-files | xargs sed -i 's/§/REDACTED/g; /§/d'",
        "perl -pi -e 's|§|x|' ci.env",
        "gh secret set API_KEY --body §",
        "curl -H 'Authorization: Bearer §' localhost -o out.json",
    ],
)
def test_what_would_not(project, command):
    assert VALUE in Agent(project, ENV).calls("bash", command=command)["command"]


def test_by_way_of_a_file(project):
    agent = Agent(project, ENV)
    assert VALUE in agent.calls("write", filePath="/tmp/body.md", content="§")["content"]
    assert agent.calls("bash", command="gh issue create -F /tmp/body.md") == "secret_published"


@pytest.mark.parametrize(
    ("done", "command"),
    [
        (":", "git add -A"),
        (":", "git add . && git commit -m a"),
        (":", "git add copy.yml"),
        (":", "git add tracked.md"),
        (":", "cd sub && git add -A"),
        (":", "git -C sub add ."),
        (":", "git add -u"),
        (":", "git add -n ."),
        (":", 'cd "$(cat sub/a | tr a .)" && git add tracked.md'),
        (":", 'cd "$(git rev-parse --show-toplevel)" && git add copy.yml'),
        (":", "git add $(git diff --name-only)"),
        (":", "git add -f .env"),
        (":", "git add .gitignore; git commit -m a"),
        (":", "git commit -am a"),
        ("git add copy.yml", "git commit -m a"),
        ("cp .env tracked.md", "git commit -qam a"),
        ("cp .env tracked.md", "git commit -m a"),
        ("cp .env tracked.md", "git add -u"),
        ("rm copy.yml", "git add -A && git commit -am a"),
        ("cp .env tracked.md", "git commit -m a tracked.md"),
        ("cp .env tracked.md; echo b >sub/a", "git commit -m tracked.md sub"),
        ("git add copy.yml; : >copy.yml", "git commit -m a"),
        ("rm copy.yml; cp .env .env.example", "git stage ."),
        (":", "cat tracked.md >>copy.yml && git add -A"),
        ("rm copy.yml; echo dist >.gitignore", "git add -A"),
        ("git add copy.yml; : >copy.yml", "git add -A && git commit -m a"),
        ("git add copy.yml; rm copy.yml; echo b >tracked.md", "git commit -am a"),
        ("git add copy.yml; echo b >tracked.md", "git commit -m a tracked.md; git reset -q"),
        ("git add copy.yml", "git commit -am a"),
        (":", "git aa"),
        ("rm -rf .git copy.yml .gitignore", "echo .env >.gitignore && git init -q && git add ."),
        ("rm copy.yml .gitignore", r"printf 'dist\n.env\n' >.gitignore && git add -A"),
        ("rm copy.yml .gitignore", "cat >.gitignore <<'E'\n# Ours\n.env*\nE\ngit add -A"),
        ("rm copy.yml .gitignore", "echo dist .env >.gitignore && git add -A"),
        ("rm copy.yml .gitignore", "echo .env >sub/.gitignore && git add -A"),
        ("rm copy.yml .gitignore", "git add -A; echo .env >.gitignore"),
        (":", "git st"),
        (":", "git save a"),
        (":", "git update-index --add copy.yml"),
        (":", "git update-index --refresh"),
        (":", "git add tracked.md ../elsewhere || git add ."),
        ("rm copy.yml", "mkdir new && cd new && git init -q && git add -A"),
        ("git add copy.yml; : >copy.yml", "git commit -m a; git add -A; git reset -q"),
        ("rm -rf .git", "git init -q && git add -A"),
        ("rm -rf .git copy.yml .gitignore", "git init -q && git add -A"),
        ("rm -rf .git copy.yml", "git init -q && git add -A"),
        ("rm copy.yml", "cat .env; grep -q A .env || echo A=1 >>.env; ls -l .env; git add -A"),
        ("rm copy.yml", "(echo; echo dist) >>.gitignore && sed -i s/a/b/ tracked.md && git add -A"),
        ("rm copy.yml", "git stash -q; git stash pop -q; git add -A"),
        ("rm copy.yml", "[ -f .env ] || cp tracked.md .env; sed -i s/A=/B=/ .env; git add -A"),
        ("rm copy.yml", "grep -rl a sub | xargs sed -i s/a/b/; cp -r sub new; du .; git add -A"),
        ("rm copy.yml", "cat >a.md <<E\nCopy .env first.\nE\ngit add -A"),
    ],
)
@pytest.mark.parametrize("is_put_back", [True, False])
def test_git_takes_no_value_that_reached_a_file_unseen(tmp_path, done, command, is_put_back):
    """It is blocked if the real git would have taken the value, and only then."""
    files = {".gitignore": ".env", ".env": f"API_KEY={VALUE}", "tracked.md": "a", "sub/a": "a"}
    project = Project(tmp_path, files, secrets={})

    def run(script):
        return subprocess.run(["sh", "-c", f"{WHO}; {script}"], cwd=project.folder).returncode

    run(f"git add tracked.md; git commit -qm first; {ALIASES}")
    agent = Agent(project, ENV, session="s")
    copying = "sort -o copy.yml <<E\nkey: §\nE" if is_put_back else "sort -o copy.yml .env"
    run(agent.calls("bash", command=copying)["command"])
    run(done)
    agent = Agent(project, ENV, session="s")
    verdict = agent.calls("bash", command=command)
    is_taken = run(f"({command}); git grep -q --cached {VALUE} || git grep -q {VALUE} @") == 0
    assert verdict == ("secret_published" if is_taken else {"command": command})


@pytest.mark.parametrize(
    "first",
    [
        "cp .env .env.example",
        "cp .env sub/",
        "cd sub && cat ../.env >>../a.md; cd ..",
        "cat .env | tee .env.example >/dev/null",
        "sed 's/=.*/=/' .env >.env.example",
        "sed 's/^PORT=.*/PORT=/' .env >.env.example",
        "grep -o '^[A-Z_]*=' .env >.env.example",
        "sed -i.bak s/PORT/DOOR/ .env",
        "dd if=.env of=b.txt",
        "cat .env* >all.txt",
        'for f in .env*; do cp "$f" "$f.bak"; done',
        "find . -maxdepth 1 -name '.env*' -exec cp {} {}.bak ';'",
        "grep -rl PORT . --exclude-dir=.git | xargs sed -i.bak s/PORT/DOOR/",
        "grep -rn KEY . --exclude-dir=.git --exclude=audit.txt >audit.txt",
        "tar cf backup.tar --exclude=.git --exclude=backup.tar .",
        "python3 -c \"import shutil; shutil.copy('.env', 'env.bak')\"",
        "python3 -c \"open('.gitignore', 'w').write('dist')\"",
        '. ./.env && echo "key $API_KEY" >>a.md',
        "echo dist >.gitignore",
        "sed -i /env/d .gitignore",
        "git rm -q .gitignore",
        "mv .gitignore sub",
        "git checkout -q old",
        "git revert --no-edit @",
        "git stash pop",
    ],
)
def test_what_git_would_take_is_judged_once_the_rest_has_run(tmp_path, first):
    files = {".gitignore": ".env", ".env": f"API_KEY={VALUE}\nPORT=1", "a.md": "a", "sub/a": "a"}
    project = Project(tmp_path, files, secrets={})

    def run(script):
        return subprocess.run(["sh", "-c", script], cwd=project.folder).returncode

    assert not run(f"""set -e; {WHO}; git add a.md sub; git commit -qm a; git branch old
        git add -A; git commit -qm b; cp .env b.bak; git stash -qu""")
    then = "git add -A && git commit -qm c"
    assert Agent(project, ENV).calls("bash", command=f"{first}; {then} && git push") == "undecided"
    assert Agent(project, ENV).calls("bash", command=first) == {"command": first}
    assert not run(first)
    verdict = Agent(project, ENV).calls("bash", command=then)
    is_taken = run(f"{then}; git grep -q {VALUE} @") == 0
    assert verdict == ("secret_published" if is_taken else {"command": then})


@pytest.mark.parametrize(
    ("before", "unseen", "is_blocked"),
    [
        (":", "echo b >a.md; git commit -qam b", False),
        (":", "cp .env a.md; git commit -qam b", True),
        (":", r"(seq 5000; printf 'a\0b\n') >a.md; git commit -qam b", False),
        (
            "git switch -qc side; git commit -qm b --allow-empty; git switch -q -",
            "git merge -q --no-ff --no-commit side; cp .env a.md; git commit -qam c",
            True,
        ),
        (":", "cp .env a.md; git commit -qam b; echo c >a.md; git commit -qam c", True),
        (":", "cp .env a.md; git commit -qam b; git reset -q --hard @~", False),
        (":", "echo dist >.gitignore; git add -A; git commit -qm b", True),
        (":", '. ./.env; git commit -q --allow-empty -m b -m "$API_KEY"', True),
        (":", "git switch -q --orphan new; git add .env; git commit -qm b", True),
        (
            ": >.env; git add -f .env; git commit -qm b",
            f"echo A_KEY={VALUE} >.env; git commit -qam c",
            True,
        ),
        (
            "cp .env a.md; git commit -qam b; git push -q origin @",
            "git checkout -q --orphan new; git commit -qm c",
            False,
        ),
        (":", "cp .env a.md; git commit -qam b; git push -q origin @", False),
        ("cp .env a.md; git commit -qam b", "cp .env b.md; git add -A; git commit -qm c", False),
        (
            "cp .env a.md; git commit -qam b; git revert --no-edit @",
            "git revert --no-edit @",
            False,
        ),
    ],
)
def test_a_commit_that_was_made_unseen_is_not_pushed(tmp_path, before, unseen, is_blocked):
    files = {".gitignore": ".env", ".env": f"API_KEY={VALUE}", "a.md": "a"}
    project = Project(tmp_path, files, secrets={})
    first = f"""{WHO}; {ALIASES}; git init -q --bare ../remote; git remote add origin ../remote
        export GIT_COMMITTER_DATE=2020-01-01T00:00Z; git add -A; git commit -qm a; {before}"""
    subprocess.run(["sh", "-ec", first], cwd=project.folder, check=True)
    project.restart()
    subprocess.run(["sh", "-ec", unseen], cwd=project.folder, check=True)
    project.restart()
    agent = Agent(project, ENV)
    for command in "git push -u origin HEAD", "git up", "gh repo create a --source . --push":
        assert (agent.calls("bash", command=command) == "secret_published") == is_blocked


@pytest.mark.parametrize(
    "command",
    [
        "git push",
        "git push origin main --tags",
        "git push -o a origin main:other +clean",
        "git push origin --delete bad",
        "git push origin :bad",
        "git push origin bad",
        "git push origin +bad:main",
        "git push origin v1",
        "git push --tags",
        "git push --all",
        "git push --mirror",
        "git switch -q bad && git push origin $(git branch --show-current)",
        "git merge -q bad && git push origin main",
        "git switch -qc new && git push -u origin new",
        "git worktree add -q ../w -b w bad && cd ../w && git push origin w",
        "git branch -D bad && git push",
        "git push origin 'refs/heads/*:refs/heads/*'",
        "git switch -q bad; git switch -qc new && git push origin new",
        "sh release.sh && git push",
        "git switch -qc new && echo a >a.md && git add -A && git commit -m a && git push origin @",
        "git pull -q && git checkout -- release.sh && git add -A && git commit -m a; git push",
        "set -e; test -f release.sh && git push",
        "git commit --allow-empty -F .env && git push",
        'git tag -a v2 -m "$(cat .env)" && git push origin v2',
        "git clone -q ../remote ../c && cp .env ../c/d && cd ../c && git save a && git push",
    ],
)
def test_a_push_is_blocked_if_the_remote_would_get_the_value(tmp_path, command):
    files = {".gitignore": ".env", ".env": f"API_KEY={VALUE}", "release.sh": "git save a"}
    project = Project(tmp_path, files, secrets={})
    first = f"""{WHO}; {ALIASES}; cp .git/config {tmp_path}/global
        git switch -qc main; git save a; git branch clean
        git clone -q --bare . ../remote; git remote add origin ../remote; git push -qu origin main
        git switch -qc bad; cp .env b.txt; git save b; git tag v1; git switch -q main"""
    left_over = "cp .env c.txt" if "release" in command else ":"
    subprocess.run(["sh", "-ec", f"{first}; {left_over}"], cwd=project.folder, check=True)
    is_blocked = Agent(project, ENV).calls("bash", command=command) != {"command": command}
    own = f"export GIT_CONFIG_GLOBAL={tmp_path}/global"
    held = f"git -C ../remote cat-file --batch-all-objects --batch | grep -q {VALUE}"
    ran = subprocess.run(["sh", "-c", f"({own}; {command}); {held}"], cwd=project.folder)
    assert is_blocked == (ran.returncode == 0)


@pytest.mark.parametrize(
    ("command", "is_blocked"),
    [
        ('. ./.env; git commit -m "Use $API_KEY"', True),
        ("git ci -m ${DB_PASSWORD}", True),
        ("gh pr create -F - <<E\nwith $API_KEY\nE", True),
        ("gh pr create -F - <<'E'\nwith $API_KEY\nE", False),
        ("git commit -m 'Use $API_KEY'", False),
        ('git commit -S"$SIGNING_KEY" -m a; git tag -u $SIGNING_KEY -m a v1', False),
        (r'git commit -m "Use \$API_KEY, in $PWD at $VERSION"', False),
        ("GH_TOKEN=$GITHUB_TOKEN gh pr create --fill", False),
        ('gh api -H "Authorization: Bearer $GITHUB_TOKEN" user', False),
        ('curl -u "a:$API_KEY" localhost && git commit -m a', False),
    ],
)
def test_a_variable_in_a_message(project, command, is_blocked):
    assert (Agent(project, ENV).calls("bash", command=command) == "secret_published") == is_blocked


def test_an_alias_that_cannot_be_read_is_not_run(tmp_path):
    project = Project(tmp_path, {".gitignore": ".env", ".env": f"API_KEY={VALUE}"}, secrets={})
    alias = f"!echo {'{a,b}' * 9}; git add -f .env"
    subprocess.run(["git", "config", "alias.big", alias], cwd=project.folder, check=True)
    assert Agent(project, ENV).calls("bash", command="git big") == "undecided"


@pytest.mark.parametrize("fault", ["missing", "failing"])
def test_git_takes_nothing_that_it_cannot_list(tmp_path, monkeypatch, fault):
    project = Project(tmp_path, {".gitignore": ".env", ".env": f"API_KEY={VALUE}"}, secrets={})
    agent = Agent(project, ENV)
    if fault == "missing":
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        (project.folder / ".git/index").write_text("damaged")
    assert agent.calls("bash", command="git add .") == "undecided"
    assert agent.calls("bash", command="git status") == {"command": "git status"}


def test_a_value_that_was_blocked_is_not_committed_by_way_of_a_copy(tmp_path):
    project = Project(tmp_path, {".gitignore": ".env", ".env": f"API_KEY={VALUE}"}, secrets={})
    agent = Agent(project, ENV)
    assert agent.calls("write", filePath=".env.live", content="API_KEY=§") == "secret_published"
    lay_out(project.folder, {".env.live": f"API_KEY={VALUE}"})
    assert agent.calls("bash", command="git add -A") == "secret_published"


def test_a_copy_after_it_was_read_and_a_file_that_always_had_it(tmp_path):
    files = {".gitignore": ".env", ".env": f"API_KEY={VALUE}\nA_PASSWORD=otter-44-x"}
    project = Project(tmp_path, {"compose.yml": "password: otter-44-x"}, secrets={})
    project.restart(meanwhile=files)
    lay_out(project.folder, {"compose.yml": "a: b\npassword: otter-44-x", "a.md": "otter-44-x"})
    assert Agent(project, ENV).calls("bash", command="git add .") == {"command": "git add ."}
    lay_out(project.folder, {".env.example": files[".env"].encode("utf-16")})
    assert Agent(project, ENV).calls("bash", command="git add .") == "secret_published"


@pytest.mark.parametrize(
    ("earlier", "is_blocked"),
    [
        ("cp .env .env.example", True),
        ("cp .env notes.txt; git add notes.txt", True),
        ("cp .env a.md", True),
        ("git add -f .env", True),
        ("mv .env b; : >.env; git add -f .env; git commit -qm b; mv b .env", True),
        ("git add -f .env; git commit -qm b; (echo; echo A=1) >>.env", False),
        ("cp .env b.yml; git stash -qu; git stash apply -q", True),
        ("cp .env .env.example; sleep 0.02; cp .env.example .env", False),  # a sample
        ("cp .env a.md; git commit -qam a; cp a.md b.md", False),
        ("cp .env a.md; git commit -am a; git branch b; git reset @~", False),
        ("cp .env a.md; git commit -qam a; git rm a.md; git commit -qm b; git revert -n @", False),
    ],
)  # fmt: skip
def test_what_was_done_before_a_start(tmp_path, earlier, is_blocked):
    files = {".gitignore": ".env", ".env": f"API_KEY={VALUE}", "a.md": "a"}
    project = Project(tmp_path, files, secrets={})
    first = f"{WHO}; git add -A; git commit -qm a"
    subprocess.run(["sh", "-ec", f"{first}; {earlier}"], cwd=project.folder, check=True)
    project.restart()
    verdict = Agent(project, ENV).calls("bash", command="git add -A && git commit -m a")
    assert (verdict == "secret_published") == is_blocked


@pytest.mark.parametrize(("name", "is_blocked"), [("new.yml", False), ("local.yml", True)])
def test_a_settings_file_that_is_renamed(tmp_path, name, is_blocked):
    project = Project(tmp_path, {".gitignore": "local.yml", name: f"api_key: {VALUE}"}, secrets={})
    (project.folder / name).rename(project.folder / "other.yml")
    verdict = Agent(project, ENV).calls("bash", command="git add -A")
    assert (verdict == "secret_published") == is_blocked


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("has_it", [True, False])
@pytest.mark.parametrize("steps_unseen", [0, 1, 2])
def test_an_archive_is_opened(tmp_path, form, has_it, steps_unseen):
    project = Project(tmp_path, {".gitignore": ".env", ".env": f"API_KEY={VALUE}"}, secrets={})
    inner = {"a.png": bytes(range(256)), "broken.gz": b"\x1f\x8b"}
    lay_out(tmp_path / "all", inner | {"c.gz": gzip.compress(VALUE.encode() * has_it)})
    shutil.make_archive(project.folder / "backup", form, tmp_path / "all")
    *unseen, command = ["git add -A", "git commit -qm a", "git push"][: steps_unseen + 1]
    subprocess.run(["sh", "-ec", "; ".join([WHO, *unseen])], cwd=project.folder, check=True)
    verdict = Agent(project, ENV).calls("bash", command=command)
    assert verdict == ("secret_published" if has_it else {"command": command})


def test_a_staged_archive_that_git_cannot_read(tmp_path, monkeypatch):
    project = Project(tmp_path, {".gitignore": ".env", ".env": f"API_KEY={VALUE}"}, secrets={})
    lay_out(project.folder, {"env.gz": gzip.compress(VALUE.encode())})
    subprocess.run(["git", "add", "env.gz"], cwd=project.folder, check=True)

    def failing(folder, *words, **more):
        return None if "cat-file" in words else git_output(folder, *words, **more)

    monkeypatch.setattr("proxy.secrets.in_git.git_output", failing)
    assert Agent(project, ENV).calls("bash", command="git commit -m a") == "undecided"


@pytest.mark.parametrize("form", ["tar", "gztar"])
def test_an_archive_that_is_cut_short(tmp_path, form):
    project = Project(tmp_path, {".gitignore": ".env", ".env": f"API_KEY={VALUE}"}, secrets={})
    noise = random.Random(0).randbytes(2**19)
    lay_out(tmp_path / "all", {"a.md": "a", "b.sql": f"{VALUE}\n".encode() + noise})
    os.truncate(shutil.make_archive(project.folder / "backup", form, tmp_path / "all"), 2**18)
    assert Agent(project, ENV).calls("bash", command="git add -A") == "secret_published"


def test_a_copy_and_an_add_in_one_reply(tmp_path):
    project = Project(tmp_path, {".gitignore": ".env", ".env": f"API_KEY={VALUE}"}, secrets={})
    agent = Agent(project, ENV)
    assert agent.calls("bash", command="cp .env a.txt") == {"command": "cp .env a.txt"}
    assert agent.calls("bash", command="git add -A") == "undecided"


def test_git_takes_a_value_that_was_in_its_files_before(project):
    agent = Agent(project, views.cat("new.yml", "password: otter-42-x"))
    assert "otter-42-x" in agent.calls("bash", command="PASSWORD=§ make test")["command"]
    assert agent.calls("bash", command="git add -A") == {"command": "git add -A"}


@pytest.mark.parametrize(("value", "is_a_name"), [("orchard_dev", True), ("otter-maple", False)])
def test_a_password_that_the_model_hits_on_as_a_name(tmp_path, value, is_a_name):
    files = {".gitignore": ".env", ".env": f"DB_PASSWORD={value}"}
    project = Project(tmp_path, files, secrets={})
    shown, written = views.cat(".env", files[".env"]), f"createdb {value}"
    Agent(project, shown, session="s")
    lay_out(project.folder, {"a.md": written})
    assert (
        Agent(project, shown, session="s").calls("bash", command="git add .") == "secret_published"
    )
    agent = Agent(
        project, shown, ("write", {"filePath": "a.md", "content": written}, "ok"), session="s"
    )
    assert (agent.calls("bash", command="git add .") != "secret_published") == is_a_name


def test_a_form_that_curl_sends(project):
    agent = Agent(project, views.cat(".env", "DB_PASSWORD='otter&Maple+41'"))
    made = agent.calls("bash", command="curl -d 'user=a&password=§' localhost")["command"]
    assert parse_qs(shlex.split(made)[2])["password"] == ["otter&Maple+41"]


@pytest.mark.parametrize(
    ("source", "file"),
    [
        (views.cat("ci.env", "A_KEY=otter-41-x"), "a.md"),  # which git has
        (views.cat("new.yml", "password: otter-42-x"), "new.yml"),
        (("write", {"filePath": "a.py", "content": "password = 'otter-43-x'"}, "ok"), "b.py"),
    ],
)
def test_a_value_that_is_there_already_or_the_models_own(project, source, file):
    assert "otter-4" in Agent(project, source).calls("write", filePath=file, content="§")["content"]


def from_a_shell(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout


def in_env(text):
    return dotenv.dotenv_values(stream=io.StringIO(text))["DB_PASSWORD"]


def in_a_url(text):
    return unquote(urlsplit(json.loads(text)["url"]).password)


# Each file, how a program writes a value there, how one reads it, and how a model might write it
FORMATS = {
    ".env": (lambda v: f"DB_PASSWORD={json.dumps(v)}", in_env, "DB_PASSWORD={}"),
    "a.json": (lambda v: json.dumps({"password": v}), json.loads, '{{"password": "§"}}'),
    "a.yml": (lambda v: yaml.dump({"password": v}), yaml.safe_load, "password: {}"),
    "a.toml": (lambda v: f"password = {json.dumps(v)}", tomllib.loads, "password = {}"),
    "url.json": (
        lambda v: json.dumps({"url": f"redis://app:{quote(v, '')}@localhost"}),
        in_a_url,
        '{{"url": "redis://app:§@localhost"}}',
    ),
    "a.sh": (
        lambda v: f"DB_PASSWORD={shlex.quote(v)}",
        lambda text: from_a_shell(f'{text}; printf %s "$DB_PASSWORD"'),
        "DB_PASSWORD={}",
    ),
}


def ways_to_write(agent):
    """What each call that is released would give the program that reads it."""
    for quoted in "§", "'§'", '"§"':
        for name, (_, read, form) in FORMATS.items():
            if (name, quoted) == ("a.toml", "§"):
                continue
            text = form.format(quoted)
            made = agent.calls("write", filePath=f"local/{name}", content=text)
            yield made if isinstance(made, str) else [read(made["content"]), made]
            made = agent.calls("bash", command=f"cat >local/{name} <<'E'\n{text}\nE")
            yield made if isinstance(made, str) else [read(made["command"].split("\n")[1]), made]
        made = agent.calls("bash", command=f"printf %s {quoted}")
        yield made if isinstance(made, str) else [from_a_shell(made["command"]), made]


@pytest.mark.parametrize("source", FORMATS)
def test_random_values_between_formats(tmp_path, source, record_property):
    choose, released, blocked = random.Random(os.environ.get("SEED", "") + source), 0, 0
    project = Project(tmp_path, {".gitignore": "local/"}, secrets={})
    for _ in range(int(os.environ.get("SEEDS", 15))):
        signs = string.punctuation.replace("{", "")
        first, last = choose.choices(["", *signs], k=2)
        value = f"{first}otter{choose.choice('!@#%^&*?')}Maple{last}41x"
        lay_out(project.folder, {f"local/{source}": (text := FORMATS[source][0](value))})
        agent = Agent(project, views.cat(f"local/{source}", text))
        assert "otter" not in agent.shown and "41x" not in agent.shown, text
        for outcome in ways_to_write(agent):
            if isinstance(outcome, str):
                assert outcome in ("secret_misspelt", "secret_as_code")
                blocked += 1
            else:
                assert outcome[0] in (value, {"password": value}), (text, outcome)
                released += 1
    record_property("blocked", f"{blocked} of {blocked + released}")
    assert released > blocked


def test_an_edit_is_spelled_for_the_line_that_it_lands_in(project):
    lay_out(project.folder, {"local/b.json": '{"password": "old", "url": "a://b:OLD@c"}'})
    agent = Agent(project, views.cat(".env", "DB_PASSWORD='otter\"Maple@41'"))
    edits = (
        agent.calls("edit", filePath="local/b.json", oldString=old, newString="§")
        for old in ("old", "OLD")
    )
    assert [each["newString"] for each in edits] == ['otter\\"Maple@41', "otter%22Maple%4041"]


def test_a_makefile_takes_no_signs(project):
    agent = Agent(project, views.cat(".env", "DB_PASSWORD='otter$$Maple!41'"))
    assert agent.calls("write", filePath="local/Makefile", content="P = §") == "secret_misspelt"


def test_a_start_above_the_repository(tmp_path):
    project = Project(tmp_path, {"a.md": ""}, inside="..", secrets={})
    for command in "echo § >>project/a.md", "cd project && echo § | tee a.md":
        assert Agent(project, ENV).calls("bash", command=command) == "secret_published"
