"""Git writes a submodule's config, and a worktree's pointer, past the sandbox's view of them."""

import os

import pytest

from tests.support.programs import installed, need
from tests.support.provider import MODEL
from tests.support.proxy import ZDRGATE, finish
from tests.support.scripted_sandbox import (
    IS_ROOT,
    machine,  # noqa: F401
    tmp_path,  # noqa: F401
)

# ruff: noqa: F811
SET_UP = """
    git config --global protocol.file.allow always
    git init -q ../lib; touch ../lib/f; git -C ../lib add f; git -C ../lib commit -qm one
    git init -q; echo /trees > .gitignore; git add -A; git commit -qm first
    git submodule -q add ../lib vendor/lib; git commit -qm library; git branch old
    git -C vendor/lib commit -qm two --allow-empty; git commit -qam newer
    git config submodule.vendor/lib.url https://a.test/lib.git
    git worktree add -q --detach trees/a main~2; cp -a . ../start
"""
AFRESH = "find . -mindepth 1 -delete; cp -a ../start/. ."
STATE = """
    git status -sb; git submodule status; git worktree list; find . -name .git -prune -o -print | sort
    git submodule -q foreach 'git status -sb; git rev-parse --show-toplevel'
    git config -f .git/modules/vendor/lib/config --list | sort
    for tree in trees/*; do git -C $tree status -sb; done
"""
COMMANDS = [
    "git mv vendor/lib vendor/library",
    "git mv vendor third-party",
    "git rm -q vendor/lib",
    "git -c submodule.recurse=true switch -q old",
    "git reset -q --hard --recurse-submodules old",
    "git submodule -q deinit vendor/lib",
    "git submodule -q set-url vendor/lib https://a.test/other.git",
    "git worktree move trees/a trees/b",
]
REAL_FILES = "cat .git/modules/vendor/lib/config .git/worktrees/a/gitdir"
stays_root = os.geteuid() == 0 and not IS_ROOT


@pytest.mark.skipif(stays_root, reason="root gets no user namespace inside the sandbox")
@pytest.mark.parametrize("new_git", [pytest.param(False, marks=pytest.mark.quick), True])
async def test_each_leaves_what_it_would_outside(machine, new_git):
    if new_git:
        machine.env["PATH"] = f"{installed('git/bin')}:{machine.env['PATH']}"
    await machine.outside(SET_UP)
    before = await machine.outside(STATE)
    for command in COMMANDS:
        expected = await machine.outside(f"{AFRESH}; {command}; {STATE}")
        await machine.outside(AFRESH)
        ran = await machine.inside(command)
        assert ran.code == 0, (command, ran.err)
        assert await machine.outside(STATE) == expected != before, (command, ran.err)


async def test_the_real_files_take_nothing_harmful(machine):
    await machine.outside(f"""{SET_UP}
        cp -a trees/a ..; mkdir ../beside; echo "gitdir: $PWD/.git/modules/vendor/lib" > ../beside/.git
    """)
    before = await machine.outside(REAL_FILES)
    ran = await machine.inside(f"""
        config=$PWD/.git/modules/vendor/lib/config
        git config -f $config core.fsmonitor evil
        git config -f $config core.worktree {machine.project.parent}/beside
        rm -f $config && echo removed
        unshare -rm sh -c "umount -c $config; echo '[core]pager=evil' >> $config"
        echo {machine.project.parent}/a/.git > .git/worktrees/a/gitdir
    """)
    assert (await machine.outside(REAL_FILES), ran.out) == (before, ""), ran


async def test_root_keeps_the_guard_and_its_identity(machine):
    need("unshare")
    await machine.outside(SET_UP)
    before = await machine.outside(REAL_FILES)
    script = "git -C vendor/lib commit -qm three --allow-empty; id -u; id -g"
    script += "; git config -f .git/modules/vendor/lib/config core.fsmonitor evil"
    words = "run", "--sandbox", "--", "run", script, "-m", f"openrouter/{MODEL}"
    ran = await finish(await machine.start("unshare", "-r", *ZDRGATE, *words))
    assert (ran.out, await machine.outside(REAL_FILES)) == ("0\n0\n", before), ran
    assert await machine.outside("git -C vendor/lib log -1 --format=%s") == "three\n"
