"""What the agent destroys comes back, and nothing else is touched. Git is the real one."""

import asyncio
import hashlib
import os
import random
import subprocess
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from tests.support.git import git, repository
from tests.support.private import lay_out
from tests.support.product import (
    Checkpoints,
    Outcome,
    Record,
    Sessions,
    checkpoint_store,
    restore,
    surveying,
)

pytestmark = pytest.mark.posix
ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "EMAIL": "a@a.test"}
ENV |= {"GIT_AUTHOR_NAME": "a", "GIT_COMMITTER_NAME": "a"}


def sh(folder, script):
    subprocess.run(["bash", "-c", script], cwd=folder, env=ENV, capture_output=True)


@pytest.fixture
def top(tmp_path, monkeypatch):
    top = repository(tmp_path / "shop", "-b", "main")
    lay_out(
        top, {".gitignore": ".env\ndist/\n*.log", "src/a.py": "a", "src/b.py": "b", "bin/c": "c"}
    )
    sh(
        top,
        "git add -A; git commit -m files; git checkout -b idea; git commit --allow-empty -m idea",
    )
    sh(
        top,
        "git checkout main; echo stashed >src/b.py; git stash push -m mine; ln -s ./src//a.py link",
    )
    lay_out(
        top,
        {".env": "A=1", "src/a.py": "mine", "bin/new.sh": "new", "dist/a.js": "x", "a.log": "y"},
    )
    (top / "bin/new.sh").chmod(0o750)
    monkeypatch.chdir(top)
    return top


class Agent:
    def __init__(self, top):
        self.top, self.keeper, self.said = top, Checkpoints(top.parent / "state", top), []

    async def turn(self, *scripts):
        admission = SimpleNamespace(session=Sessions().get("s"))
        for script in scripts:
            await self.keeper.before_calls(admission)
            sh(self.top, script)
            self.keeper.on_departure(None)
        await self.keeper.before_calls(admission)
        self.keeper.on_record(Record(outcome=Outcome.OK))
        await asyncio.sleep(0.1)


@asynccontextmanager
async def running(top):
    agent = Agent(top)
    with agent.keeper.kept(agent.said.append, agent.said.append):
        yield agent
    await asyncio.sleep(0)


async def losses_of(top, *scripts):
    async with running(top) as agent:
        await agent.turn(*scripts)
    return agent.keeper.losses


def state_of(top):
    files = (f for f in top.rglob("*") if ".git" not in f.parts and (f.is_symlink() or f.is_file()))
    return {
        str(f.relative_to(top)): (
            f.lstat().st_mode,
            os.readlink(f).encode() if f.is_symlink() else f.read_bytes(),  # noqa: PTH115
        )
        for f in files
    }


def bring_back(top, *paths):
    assert restore(top.parent / "state", [top / each for each in paths], is_sure=True) == 0


STAGED = "echo draft >bin/c; git add bin/c"
STAGED_ALONE = f"{STAGED}; git restore --source=HEAD bin/c"
STAGED_AND_EDITED, STAGED_AND_DELETED = f"{STAGED}; echo later >>bin/c", f"{STAGED}; rm bin/c"
CRLF = "git config core.autocrlf true; echo >>bin/c; git commit -m line bin/c; "


@pytest.mark.parametrize(
    ("staging", "script", "is_lost"),
    [
        (STAGED_ALONE, "git reset", True),
        (STAGED_ALONE, "git add -A", True),
        (f"{STAGED_ALONE}; echo unrelated >>bin/c", "git reset", True),
        (CRLF + STAGED_ALONE, "git reset --hard", True),
        (STAGED_AND_DELETED, "git checkout HEAD bin", True),
        (STAGED_AND_DELETED, "git reset", True),
        (STAGED_AND_EDITED, "git reset --hard", True),
        (STAGED_ALONE, "git commit -m draft", False),
        (STAGED_ALONE, "git restore bin/c; git reset", False),
        (STAGED_ALONE, "git mv bin/c bin/d", False),
        (STAGED_AND_DELETED, "git restore bin/c; echo more >>bin/c; git commit -am more", False),
        (STAGED_AND_EDITED, "git commit -am later", False),
        (STAGED_AND_EDITED, "git reset", False),
        (STAGED_AND_EDITED, "git stash", False),
        (STAGED_AND_EDITED, "git commit -am later; git checkout HEAD~", False),
        (f"{STAGED_ALONE}; echo unrelated >>bin/c", "git commit -am other", True),
        ("git add -f dist", "git reset", False),
        ("git mv bin/c bin/d; mv bin/d bin/c", "git add -A", False),
    ],
)
async def test_text_that_was_only_staged(top, staging, script, is_lost):
    sh(top, staging)
    losses = [each for each in await losses_of(top, script) if "staged" in each]
    assert losses == ["bin/c (its staged text)"] * is_lost
    if is_lost:
        bring_back(top, "bin/c")
        assert git(top, "show", ":bin/c").strip() == "draft"


@pytest.mark.parametrize(
    "script",
    ["git checkout .", "git reset --hard; git clean -fdx; git stash clear"],
)
async def test_git_shows_what_it_did_before(top, script):
    def seen():
        asked = ["diff", "--cached"], ["diff"], ["status", "-s"], ["stash", "list", "--format=%H"]
        return [git(top, *words) for words in asked]

    sh(
        top,
        "echo second >bin/c; git stash push bin/c; echo third >src/b.py; git add src/b.py bin link",
    )
    sh(top, "seq 100 >bin/c; git add bin/c; echo later >>bin/c")
    before = seen()
    assert await losses_of(top, script)
    bring_back(top)
    assert seen() == before


async def test_what_was_staged_since_is_kept(top, capsys):
    sh(top, STAGED_AND_EDITED)
    await losses_of(top, "git reset --hard")
    sh(top, "echo newer >bin/c; git add bin/c; echo newest >bin/c")
    bring_back(top)
    kept = top.parent.glob("state/checkpoints/*/replaced/*/bin/c")
    assert sorted(each.read_text() for each in kept) == ["newer\n", "newest\n"]
    assert "(its staged text), in place of what is staged" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("edit", "script", "lost"),
    [
        (":", "git checkout idea", []),
        ("printf 'mine\\r\\n' >>a.bat", "git stash push a.bat", []),
        ("printf 'mine\\r\\n' >>a.bat", "git commit -m mine a.bat; git checkout idea", []),
        (
            "printf 'mine\\r\\n' >>a.bat",
            "git checkout a.bat",
            ["a.bat (put back to its committed text)"],
        ),
    ],
)
async def test_line_ends_that_git_converts(top, edit, script, lost):
    lay_out(top, {".git/info/attributes": "*.bat text eol=crlf", "a.bat": "one\r\ntwo\r\n"})
    sh(top, f"git add a.bat; git commit -m bat; {edit}")
    assert await losses_of(top, script) == lost


async def test_a_submodule_that_is_gone_says_how_it_comes_back(top, capsys):
    sh(top.parent, "git init -b main lib; git -C lib commit -m one --allow-empty")
    sh(top, "git -c protocol.file.allow=always submodule add ../lib; git commit -m lib lib")
    sh(top / "lib", "echo staged >a; git add a; rm a")
    await losses_of(top, "rm -rf lib")
    assert restore(top.parent / "state", [], is_sure=True) == 1
    assert "git submodule update --init" in capsys.readouterr().err
    sh(top, "git submodule update --init")
    bring_back(top)
    assert git(top / "lib", "show", ":a").strip() == "staged"


async def test_a_folder_that_git_has_the_rest_of(top, capsys):
    before = state_of(top)
    await losses_of(top, "rm -r src .env; git mv bin/c bin/d")
    bring_back(top)
    assert f"For those too: zdrgate restore {top}/src\n" in capsys.readouterr().out
    bring_back(top, "src")
    assert before.keys() - state_of(top).keys() == {"bin/c"}


async def test_staging_again_runs_nothing_of_the_repositorys(top):
    sh(top, STAGED)
    await losses_of(top, "git reset --hard")
    trap = """echo '* filter=x' >.git/info/attributes; git config filter.x.clean 'touch ran; cat'
        git config hook.x.event post-index-change; git config hook.x.command 'touch ran'
        git config core.fsmonitor "touch $PWD/ran"; touch -d 2001-01-01 .git/index"""
    sh(top, trap)
    bring_back(top)
    assert not (top / "ran").exists() and git(top, "show", ":bin/c").strip() == "draft"


@pytest.mark.parametrize(
    ("script", "lost"),
    [
        ("git clean -fdx", [".env (deleted)", "bin/new.sh (deleted)", "link (deleted)"]),
        ("git reset --hard", ["src/a.py (put back to its committed text)"]),
        (": >.env", [".env (emptied)"]),
        ("rm .env; echo B=2 >.env", [".env (overwritten)"]),
        ("git checkout src; echo ' agents' >>src/a.py", ["src/a.py (overwritten)"]),
        ("git branch -D idea", ["branch idea (lost its commits)"]),
        ("git stash clear", ["stash entry 'On main: mine' (lost its commits)"]),
        (
            "git stash -u; git stash drop",
            ["bin/new.sh (deleted)", "link (deleted)", "src/a.py (put back to its committed text)"],
        ),
    ],
)
async def test_a_loss_is_told_and_comes_back(top, script, lost):
    def seen():
        return state_of(top), git(top, "branch", "-v"), git(top, "stash", "list", "--format=%H")

    before = seen()
    assert await losses_of(top, script) == lost
    bring_back(top)
    lay_out(top, {"dist/a.js": "x", "a.log": "y"})
    assert seen() == before


@pytest.mark.parametrize(
    "scripts",
    [
        ["echo ' more' >>src/a.py; echo A=2 >.env"],
        ["git stash -u; git checkout idea", "git commit --amend --allow-empty -m better"],
        ["mv bin/new.sh bin/old.sh", "echo more >>bin/old.sh"],
        ["mkdir lib; mv src/a.py lib; echo more >>lib/a.py"],
        ["git add -A; git commit -m all", "git checkout idea"],
        ["git checkout -b fix; echo more >>src/a.py; git commit -am fix; git checkout main"],
        ["git stash", "git stash pop"],
        ["git stash pop"],
        ["git merge idea; git branch -d idea"],
        ["rm -r dist a.log src/b.py"],
        ["echo a >t", "rm t"],
    ],
)
async def test_healthy_work_is_no_loss(top, scripts):
    async with running(top) as agent:
        await agent.turn(*scripts)
    assert (agent.keeper.losses, agent.said) == ([], [])


async def test_a_repository_within_the_project(top):
    lay_out(inner := repository(top / "tools"), {"a": "committed"})
    sh(inner, "git add a; git commit -m a; git branch -M main")
    lost = await losses_of(top, "rm -rf tools")
    assert lost == ["tools/a (deleted)", "branch main in tools/ (lost its commits)"]
    assert restore(top.parent / "state", [], is_sure=True) == 1 and (inner / "a").exists()


async def test_whose_work_it_is(top):
    async with running(top) as agent:
        await agent.turn("echo agents >t; echo agents >>src/b.py")
        sh(top, "echo users >u; rm .env")
        await agent.turn("rm t u; git checkout src/b.py")
    assert agent.keeper.losses == ["u (deleted)"] and agent.said[0].startswith("Lost: u (deleted).")
    bring_back(top, "t", "src")
    assert (top / "t").exists() and (top / "src/b.py").read_text() == "bagents\n"


async def test_the_agents_own_work_stays(top, tmp_path, capsys):
    (tmp_path / "outside").mkdir()
    script = "git checkout src; rm -r bin; ln -s ../outside bin; git branch -f idea main"
    await losses_of(top, script, "echo agents >src/a.py; echo other >src/c.py")
    bring_back(top)
    assert [(top / name).read_text() for name in ("src/a.py", "src/c.py", "bin/new.sh")] == [
        "mine",
        "other\n",
        "new",
    ]
    assert not list((tmp_path / "outside").iterdir()) and "idea-restored" in git(top, "branch")
    assert [f.read_text() for f in tmp_path.glob("state/*/*/replaced/*/src/a.py")] == ["agents\n"]
    (top / "src/a.py").write_text("later")
    bring_back(top)
    assert capsys.readouterr().out.endswith("Nothing was lost.\n")


async def test_git_is_left_as_it_was_and_only_what_it_lacks_is_copied(top, tmp_path):
    def of_git():
        return {
            f: (f.stat().st_mtime_ns, f.read_bytes()) for f in top.glob(".git/**/*") if f.is_file()
        }

    before = of_git()
    await losses_of(top, "true")
    copies = list(tmp_path.glob("state/checkpoints/*/contents/*"))
    assert of_git() == before and not any(each.stat().st_mode & 0o077 for each in copies)
    assert sorted(each.read_text() for each in copies) == ["./src//a.py", "A=1", "mine", "new"]


async def test_how_long_they_are_kept(top, tmp_path, monkeypatch):
    def copies():
        return {each.read_text() for each in tmp_path.glob("state/checkpoints/*/contents/*")}

    await losses_of(top, "echo ' edited' >>src/a.py")
    await losses_of(top, "rm .env")
    await losses_of(top, "true")
    assert "A=1" in copies() and "mine" not in copies()
    later = time.time() + (checkpoint_store.KEPT_DAYS + 1) * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    await losses_of(repository(tmp_path / "other"), "true")
    assert "A=1" not in copies()


async def test_a_folder_with_no_git_and_the_limits(tmp_path, monkeypatch):
    lay_out(top := tmp_path / "notes", {"bin/a": "a", "big": "b" * 99})
    monkeypatch.chdir(top)
    monkeypatch.setattr(surveying, "MAX_FILE_BYTES", 50)
    async with running(top) as agent:
        await agent.turn("rm -r bin")
    assert agent.said[0] == "too large for checkpoints: big"
    bring_back(top)
    assert (top / "bin/a").read_text() == "a"


async def test_a_full_disk_costs_only_the_checkpoint(top, tmp_path, request):
    if not request.config.isolated:
        pytest.skip("needs a mount namespace")
    (top / "large").write_bytes(os.urandom(99_999))
    sh(tmp_path, "mkdir state; mount --make-rprivate /; mount -t tmpfs -o size=16k none state")
    try:
        async with running(top) as agent:
            await agent.turn("touch done")
    finally:
        sh(tmp_path, "umount state")
    assert (top / "done").exists() and agent.said[0].endswith("No space left on device")


DEEDS = """
    git clean -fdx | git reset --hard | git checkout . | git stash -u; git stash drop
    | rm -rf § | : >§
    | rm -rf §; mkdir -p §/in; echo new-# >§/in/a
    | rm -rf §; ln -s /nowhere § | echo new-# >new-#
    | git add -A | git commit -am # | git stash clear | git branch -D idea | git checkout -f idea
""".split("|")


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 12))))
async def test_random_destruction(top, tmp_path, seed):
    """All that there was before the turn, and all that there was after it, can still be had."""
    choose, names = random.Random(seed), ["src/a.py", "src/b.py", ".env", "bin", "src"]
    for number in range(12):
        folder = choose.choice(["", "src/", "bin/", "out/deep/", "-é x/"])
        names.append(name := folder + str(number) + choose.choice([".md", " *.py", "\udcff"]))
        lay_out(top, {name: choose.randbytes(choose.choice([9, 5000]))})
        (top / name).chmod(choose.choice([0o600, 0o644, 0o755]))
        if choose.random() < 0.3:
            git(top, "add", "--", f":(literal){name}")
            git(top, "commit", "-qm", "one")
    before, commits = state_of(top), git(top, "rev-parse", "idea", "stash").split()
    scripts = [
        choose.choice(DEEDS).replace("§", f"'./{choose.choice(names)}'").replace("#", str(step))
        for step in range(choose.randint(1, 5))
    ]
    await losses_of(top, *scripts)
    after = state_of(top)
    bring_back(top)

    now, replaced = state_of(top), state_of(tmp_path / "state")
    assert {content for _, content in after.values()} <= {
        c for _, c in (*now.values(), *replaced.values())
    }
    assert all(now.get(name) == after[name] for name in after if name.startswith("new-"))
    reached = git(
        top,
        "rev-list",
        "--objects",
        "--no-object-names",
        "--all",
        *git(top, "stash", "list", "--format=%H").split(),
    )
    assert set(commits) <= set(reached.split())
    for name, (mode, content) in before.items():
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        is_safe = (
            blob in reached or name in ("dist/a.js", "a.log") or now.get(name, (0, 0))[1] == content
        )
        assert is_safe or name == "link", (name, scripts)
        assert name in after or name not in now or now[name] == (mode, content)
    bring_back(top, ".")
    assert all(
        state_of(top)[n] == was for n, was in before.items() if n not in ("dist/a.js", "a.log")
    )


async def test_a_partial_clone_that_the_agent_made_runs_nothing(top):
    """We look from outside the sandbox, and git would fetch a missing object by its config."""
    make_one = """
        git init inner; cd inner; echo a >a; git add a; git commit -m a; echo b >a; git add a
        tree=$(git rev-parse HEAD^{tree}); rm -f .git/objects/${tree:0:2}/${tree:2}
        git config remote.origin.url .; git config remote.origin.promisor true
        git config remote.origin.uploadpack 'touch ../ran; false'
        git config protocol.file.allow always
    """
    async with running(top) as agent:
        await agent.turn(make_one, ":")
    assert not (top / "ran").exists()
    sh(top / "inner", "git diff --cached")
    assert (top / "ran").exists()


@pytest.mark.parametrize(
    ("script", "is_lost"),
    [("git submodule deinit lib", False), ("rm -rf lib", False), ("rm -rf lib .git/modules", True)],
)
async def test_a_submodules_history_outlasts_its_files(top, script, is_lost):
    sh(top.parent, "git init -b main lib; git -C lib commit -m one --allow-empty")
    sh(top, "git -c protocol.file.allow=always submodule add ../lib; git commit -m lib lib")
    assert (top / "lib/.git").is_file()
    assert await losses_of(top, script) == ["branch main in lib/ (lost its commits)"] * is_lost
