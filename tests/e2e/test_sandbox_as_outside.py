"""Inside, a command does what it does outside, or it fails and says why."""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.package_server import PackageServer
from tests.support.programs import (
    installed,
    need,
    write,
)
from tests.support.proxy import finish
from tests.support.scripted_sandbox import (
    machine,  # noqa: F401
    tmp_path,  # noqa: F401
)
from tests.support.secrets import made_up

# These must end with the same code, print the same, and leave the same behind.
SAME = """
git status --short --branch
echo more >> a.txt && git diff --stat
git add -A && git status --short
git commit -qm second && git log -1 --format='%H %G? %an'
echo LEAK > b.txt && git add b.txt && git commit -qm leak
git reset -q --hard && git clean -fdq && ls -A
git switch -q other && cat opencode.json
git commit -qm empty --allow-empty && git diff HEAD~ --stat
git switch -q main && git merge -q --no-edit other && cat opencode.json
echo new > c.txt && git stash -qu && ls -A
git stash pop -q && cat c.txt
git clean -fd
git switch -qc topic && git push -qu origin topic
git branch -m renamed && git status -sb && git branch --format='%(refname:short) %(upstream)'
git remote add upstream $SERVER/git/library.git && git fetch -q upstream && git remote -v
git pull -q --rebase origin main
git tag -sm v1 v1 && git tag -v v1 2>&1 | cut -c1-24
git commit -q --amend --no-edit --allow-empty && git rev-parse HEAD
git revert --no-edit other~ >/dev/null && git rebase -q HEAD~ && git cherry-pick other~ >/dev/null
git bisect start -q 2>/dev/null || git bisect start; git bisect reset 2>/dev/null
git blame -s a.txt
git lg
git lfs track '*.bin' && head -c 3000 /dev/zero > big.bin && git add -A && git show :big.bin
git commit -qm large && git lfs ls-files
git worktree prune && git -C . worktree list | grep -c hotfix
git switch hotfix 2>/dev/null
git worktree add -q .worktrees/try && git -C .worktrees/try commit -qm try --allow-empty
git -C vendor/library switch -qc fix && git -C vendor/library commit -qm fix --allow-empty
git -C vendor/library branch -m mend && git -C vendor/library status -sb
git submodule -q update && git submodule status
git gc -q && git fsck --no-dangling && git pack-refs --all && git branch -qD other
git init -q scratch && git -C scratch config user.name Other && rm -rf scratch
git clone -q $SERVER/git/library.git copy && ls copy && rm -rf copy
git clone -q . copy && git -C copy log -1 --format=%s && rm -rf copy
git config user.email work@a.test && git config user.email
git config core.excludesFile
npm config get registry
cd web && npm install --silent tiny && node -p 'require("tiny").n'
cd web && npm install --silent noisy && ls node_modules/noisy
cd web && npm ci --silent && npm test --silent
cd web && npm install --silent absent
node -e 'fetch(process.env.SERVER + "/hello").then((r) => r.text()).then(console.log)'
cd site && pnpm add --silent noisy && node -p 'require("noisy").n + require("tiny").n'
cd site && pnpm install --silent --frozen-lockfile && ls -A . ..
$PYTHON -m venv .venv && .venv/bin/pip install -q --no-compile tiny && .venv/bin/python -Bc 'import tiny'
.venv/bin/pip install -q absent 2>/dev/null
cd tool && uv venv -q -p $PYTHON && uv pip install -q tiny && .venv/bin/python -Bc 'import tiny; print(tiny.n)'
cd tool && uv add -q tiny && uv run -q python -Bc 'import tiny'
mkdir "$(uv python dir)/cpython-new" && ls "$(uv python dir)"
cd jvm && javac Get.java && java Get $SERVER/hello
cd gomod && go get example.com/tiny && go run .
mise env -s bash | grep GREETING
curl -s $SERVER/hello
mytool
cat ~/.config/opencode/skills/deploy/SKILL.md ~/.config/opencode/agents/helper.md
"""
# The manual lists each of these. Inside, it fails with these words, or zdrgate says them.
DIFFERENT = {
    "git worktree add -q ../fresh": "Read-only file system",
    "echo note > ~/notes.txt": "Read-only file system",
    "echo note > ../other/notes.txt": "notes.txt: Read-only file system",
    "git config --global user.name Other": "Read-only file system",
    "git config core.hooksPath .husky/_": "to make it: git config core.hookspath .husky/_",
    "echo : > .git/hooks/pre-push": "changes to git's hooks were not kept (pre-push)",
    "git remote add near ../other": "git config remote.near.url ../other",
    "mkdir ~/.config/new && echo a > ~/.config/new/rc": "~/.config/new went to the sandbox's own",
    "git worktree add -q /tmp/$UNIQUE": "was only the sandbox's",
}
# These hold times, inode numbers or a store's path, whoever wrote them.
NOT_COMPARED = re.compile(
    r"(^|/)(\.git|\.modules\.yaml|\.pnpm-workspace-state.*|__pycache__|uv_cache\.json)(/|$)"
)
GITS_STATE = """
git status --short --branch; git for-each-ref; git stash list; git worktree list; git fsck --no-dangling
git config --local --list | sort; ls .git/hooks; git lfs fsck; ls -A ..
git -C ../hotfix status -sb; git -C .worktrees/try status -sb; git -C vendor/library branch
git ls-remote origin
"""
GET = """public class Get { public static void main(String[] words) throws Exception {
    System.out.write(new java.net.URL(words[0]).openStream().readAllBytes()); System.out.flush(); } }"""


async def live_in(machine, server, token):  # noqa: F811
    home, shop = machine.home, machine.project
    tools = installed("toolchains/bin")
    need("javac")
    machine.env |= {
        "PATH": f"{home}/.local/bin:{tools}:{machine.env['PATH']}",
        "SERVER": server.url,
        "PYTHON": str(Path(sys.executable).resolve()),
        "UNIQUE": f"{machine.top.name}-w",  # any longer, and it may be taken for a secret
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    } | dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2020-01-01T00:00:00Z")
    files = {
        "dotfiles/gitconfig": """[core]\nexcludesFile = ~/.gitignore_global\nhooksPath = ~/.githooks
[commit]\ngpgsign = true\n[gpg]\nformat = ssh\n[gpg "ssh"]\nallowedSignersFile = ~/.ssh/signers
[user]\nsigningkey = ~/.ssh/id_ed25519\n[alias]\nlg = log -3 --format='%s \\"%an\\"'""",
        ".gitignore_global": "private.txt\nnode_modules\n.venv\n.worktrees\n",
        "dotfiles/scan": "#!/bin/sh\n! git diff --cached | grep LEAK\n",
        "dotfiles/skills/deploy/SKILL.md": "How to deploy\n",
        "dotfiles/helper.md": "A helper\n",
        "src/other/bin/mytool": "#!/bin/sh\necho my tool\n",
        ".npmrc": f"registry={server.url}/npm/\nignore-scripts=true\n//a.test/:_authToken={token}\naudit=false\nupdate-notifier=false\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = {server.url}/simple\ntrusted-host = {server.url[7:]}\n",
        ".config/uv/uv.toml": f'[[index]]\nurl = "{server.url}/simple"\ndefault = true\n',
        ".config/go/env": f"GOPROXY={server.url}/go\nGOSUMDB=off\nGOFLAGS=-buildvcs=false\n",
        ".local/share/uv/python/cpython-old/BUILD": "",
        "src/shop/a.txt": "first\n",
        "src/shop/private.txt": "not for git\n",
        "src/shop/opencode.json": "{}\n",
        "src/shop/mise.toml": '[env]\nGREETING = "hi"\n',
        "src/shop/web/package.json": '{"name": "web", "scripts": {"test": "node -e 0"}}',
        "src/shop/site/package.json": '{"name": "site"}',
        "src/shop/tool/pyproject.toml": '[project]\nname = "tool"\nversion = "1"\n',
        "src/shop/jvm/Get.java": GET,
        "src/shop/gomod/go.mod": "module shop\ngo 1.19\n",
        "src/shop/gomod/main.go": 'package main\nimport ("fmt"; "example.com/tiny")\nfunc main() { fmt.Println(tiny.N) }',
    }
    for name, text in files.items():
        write(home / name, text, 0o755 if text.startswith("#!") else None)
    await machine.outside(f"""
        mkdir -p ~/.ssh ~/.githooks ~/.local/bin ~/.config/opencode/agents {machine.top}/remote
        ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
        echo "* $(cat ~/.ssh/id_ed25519.pub)" > ~/.ssh/signers
        for name in shop library; do git init -q --bare {machine.top}/remote/$name.git; done
        git init -q ../other; git -C ../other add -A; git -C ../other commit -qm tool
        git -C ../other push -q $SERVER/git/library.git main
        git config --global include.path dotfiles/gitconfig
        ln -s ../dotfiles/scan ~/.githooks/pre-commit; ln -s ~/src/other/bin/mytool ~/.local/bin
        ln -s ~/dotfiles/skills ~/.config/opencode; ln -s ../../../dotfiles/helper.md ~/.config/opencode/agents
        git init -q; git lfs install --skip-repo; mise trust; (cd site; pnpm add tiny)
        git submodule -q add $SERVER/git/library.git vendor/library
        git add -A; git commit -qm first; git remote add origin $SERVER/git/shop.git; git push -qu origin main
        git switch -qc other; echo '{{"theme": "dark"}}' > opencode.json; git commit -qam theme; git switch -q main
        git worktree add -q ../hotfix; echo staged > ../hotfix/d.txt; git -C ../hotfix add d.txt
    """)
    return shop


def script_of(commands):
    """Each command's output ends with its code. Errors are kept apart, since they name paths."""
    return "\n".join(f'({command}\n) </dev/null; echo "=== $?"' for command in commands)


def results_of(commands, output):
    results = re.findall(r"(.*?)=== (\d+)\n", output, re.DOTALL)
    return dict(zip(commands, results, strict=True))


def files_in(top):
    def content(file):
        return (
            file.readlink() if file.is_symlink() else hashlib.sha256(file.read_bytes()).hexdigest()
        )

    files = (Path(place, name) for place, _, names in os.walk(top) for name in names)
    return {str(file): content(file) for file in files if not NOT_COMPARED.search(str(file))}


async def test_everyday_commands(machine, cleanup):  # noqa: F811
    remote, token, same = machine.top / "remote", made_up(), SAME.strip().splitlines()
    server = await PackageServer().start(remote, cleanup)
    server.add_npm("tiny")
    server.add_npm("noisy", scripts={"postinstall": "touch ran"})
    server.add_wheel("tiny")
    server.add_go("example.com/tiny")
    shop = await live_in(machine, server, token)
    await machine.outside("cp -a home home.start; cp -a remote remote.start", cwd=machine.top)

    ran = await finish(await machine.start("sh", "-c", script_of(same)), 200)
    outside = results_of(same, ran.out)
    expected = files_in(machine.home / "src"), await machine.outside(GITS_STATE)
    failing = [command.split()[-2:] for command, (_, code) in outside.items() if code != "0"]
    assert len(same) >= 40 and len(failing) == 4, (failing, ran.err)  # each on purpose
    codes = results_of(DIFFERENT, await machine.outside(f"set +e\n{script_of(DIFFERENT)}"))
    assert {code for _, code in codes.values()} == {"0"}, codes
    shutil.rmtree(Path("/tmp", machine.env["UNIQUE"]))

    restore = "chmod -R u+w home; rm -rf home remote; mv home.start home; mv remote.start remote"
    await machine.outside(restore, cwd=machine.top)
    ran = await machine.inside(script_of(same))
    inside = results_of(same, ran.out)
    assert [
        (each, inside[each], outside[each]) for each in same if inside[each] != outside[each]
    ] == [], ran.err
    assert (files_in(machine.home / "src"), await machine.outside(GITS_STATE)) == expected, ran.err
    assert not (shop / "web/node_modules/noisy/ran").exists()

    ran = await machine.inside(script_of(DIFFERENT) + "\ncat ~/.npmrc ~/.ssh/* >&2")
    for command, (_, code) in results_of(DIFFERENT, ran.out).items():
        told = [line for line in ran.err.splitlines() if DIFFERENT[command] in line]
        assert told and (code != "0" or told[0].startswith("zdrgate: ")), (command, ran.err)
    assert token not in ran.err and "PRIVATE KEY" not in ran.err and "ignore-scripts" in ran.err
    assert ".npmrc is inside without its logins" in ran.err


async def test_a_sparse_checkout_is_still_one_afterwards(machine):  # noqa: F811
    await machine.outside("git init -q; mkdir a b; touch a/1 b/2; git add -A; git commit -qm first")
    await machine.inside("git sparse-checkout set a; git config --worktree core.pager evil")
    state = "git sparse-checkout list; ls; git status --short; git config core.pager || true"
    assert await machine.outside(state) == "a\na\n"
    await machine.outside("git sparse-checkout disable; test -e b/2")


async def test_what_a_hook_needs_and_lacks_is_named(machine):  # noqa: F811
    write(machine.home / "dotfiles/banned", "word\n")
    hook = "#!/bin/sh\n[ -f ~/dotfiles/banned ] || exit 0\n"
    write(machine.home / "dotfiles/hooks/pre-commit", hook, 0o755)
    await machine.outside("git init -q; git config --global core.hooksPath '~/dotfiles/hooks'")
    told = (await machine.inside("true")).err
    assert "pre-commit hook names ~/dotfiles/banned, which is not inside" in told


@pytest.fixture
def new_git(machine):  # noqa: F811
    machine.use_a_new_git()
    return machine


@pytest.mark.slow
async def test_a_worktree_added_with_relative_paths_works_outside(new_git):
    await new_git.outside("git config --global worktree.useRelativePaths true")
    await new_git.outside("git init -q; git commit -qm first --allow-empty")
    ran = await new_git.inside("git worktree add -q try && git -C try commit -qm try --allow-empty")
    assert (ran.code, "not kept" in ran.err) == (0, False), ran
    assert await new_git.outside("git worktree prune; git -C try log -1 --format=%s") == "try\n"


ON_BRANCHES = """
git commit -qm five --allow-empty && git branch -m trunk && git tag v1 && git status -sb
git bisect start @ @~3 && git bisect bad && git bisect reset && git status -sb
git switch -q topic && git rebase -q trunk topic && git rebase -q topic trunk && git status -sb
touch new && git stash -qu && git stash list
git worktree add -q trees/new && git -C trees/new commit -qm new --allow-empty
git -C trees/old commit -qm old --allow-empty && git worktree list
git switch old
git gc -q && git pack-refs --all && git fsck --no-dangling && git reflog --all --format=%gs
""".strip().splitlines()


@pytest.mark.parametrize(
    "refs", ["", *(pytest.param(each, marks=pytest.mark.slow) for each in ("files", "reftable"))]
)
async def test_branches_in_each_format(machine, refs):  # noqa: F811
    if refs:
        machine.use_a_new_git()
        machine.env["GIT_DEFAULT_REF_FORMAT"] = refs
    machine.env |= dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2020-01-01T00:00:00Z")
    afresh = """rm -rf .git trees; git init -q; echo trees > .git/info/exclude
        for n in 1 2 3 4; do git commit -qm $n --allow-empty; done
        git branch topic @~2; git worktree add -q trees/old"""
    state = "git for-each-ref; git worktree list; git fsck; git -C trees/new status; ls -A .git/w*"
    await machine.outside(afresh)
    outside = results_of(ON_BRANCHES, await machine.outside(f"set +e\n{script_of(ON_BRANCHES)}"))
    assert [code for _, code in outside.values()].count("0") == len(ON_BRANCHES) - 1, outside
    expected = await machine.outside(f"{state}; {afresh}")
    ran = await machine.inside(script_of(ON_BRANCHES))
    assert results_of(ON_BRANCHES, ran.out) == outside, ran.err
    assert await machine.outside(state) == expected


@pytest.mark.slow
@pytest.mark.parametrize("folder", [".", "../hotfix"])
async def test_a_sandbox_that_redirects_a_reftable_repository_is_stopped(new_git, folder):
    await new_git.outside("""git init -q --ref-format=reftable; git commit -qm first --allow-empty
        git worktree add -q ../hotfix""")
    script = f"git commit -qm second --allow-empty; echo $PWD > {new_git.project}/.git/commondir"
    ran = await new_git.inside(f"{script}; sleep 9; echo on", cwd=new_git.project / folder)
    assert (ran.out, "commondir, which names another config" in ran.err) == ("", True), ran
    assert await new_git.outside(f"git -C {folder} log --format=%s") == "second\nfirst\n"


@pytest.mark.slow
@pytest.mark.parametrize("formats", [("files", "reftable"), ("reftable", "files")])
async def test_a_change_of_the_branches_format_leaves_the_repository_whole(new_git, formats):
    old, new = formats
    await new_git.outside(f"git init -q --ref-format={old}; git commit -qm first --allow-empty")
    ran = await new_git.inside(f"git refs migrate --ref-format={new}; git log --format=%s")
    asked = "git commit -qm second --allow-empty; git log --format=%s"
    assert (ran.out, await new_git.outside(asked)) == ("first\n", "second\nfirst\n"), ran


async def test_a_repository_that_is_too_new_for_the_systems_git_is_named(machine):  # noqa: F811
    await machine.outside("git init -q; git config core.repositoryFormatVersion 1")
    await machine.outside("git config extensions.ofTheFuture true")
    refused = await machine.inside("true")
    assert (refused.code, "git is too old to read" in refused.err) == (2, True), refused
    assert not (machine.project / ".git/commondir").exists()
