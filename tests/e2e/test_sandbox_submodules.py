"""Git writes a submodule's config, and a worktree's pointer, past the sandbox's view of them."""

import re

import pytest

from tests.support.programs import need
from tests.support.provider import MODEL
from tests.support.proxy import ZDRGATE, finish, until
from tests.support.scripted_sandbox import (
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
    git clone -q --bare vendor/lib .git/lib.git
    git config --global "url.$PWD/.git/lib.git.insteadOf" https://a.test/lib.git
    git worktree add -q --detach trees/a main~2; cp -a . ../start
"""
# Until an index is refreshed, whether a copied file counts as changed is a matter of chance.
AFRESH = """find . -mindepth 1 -delete; cp -a ../start/. .
    for tree in . trees/a vendor/lib; do git -C $tree update-index -q --refresh; done"""
STATE = """
    git status -sb; git submodule status; git worktree list; find . -name .git -prune -o -print | sort
    git submodule -q foreach 'git status -sb; git rev-parse --show-toplevel'
    git config -f .git/modules/vendor/lib/config --list | sort
    for tree in $(ls -d trees/*); do git -C $tree status; git -C $tree submodule -q foreach 'git log --oneline'; done
"""
IN_A_NEW_WORKTREE = "git worktree add -q trees/b old; cd trees/b; git submodule -q update --init"
COMMANDS = [
    "git mv vendor/lib vendor/library",
    "git mv vendor third-party",
    "git rm -q vendor/lib",
    "git -c submodule.recurse=true switch -q old",
    "git reset -q --hard --recurse-submodules old",
    "git submodule -q deinit vendor/lib",
    "git submodule -q set-url vendor/lib https://a.test/other.git",
    "git config -f .gitmodules submodule.vendor/lib.url https://a.test/b; git submodule -q sync",
    "git worktree move trees/a trees/b",
    "git worktree remove trees/a",
    "git worktree remove trees/a; git worktree add -q trees/a old",
    "rm -r trees/a; git worktree prune",
    "mv trees/a trees/b; git worktree repair trees/b",
    f"{IN_A_NEW_WORKTREE}; cd vendor/lib; touch new; git add new; git commit -qm precious",
    f"{IN_A_NEW_WORKTREE}; git commit -qm ours --allow-empty; git merge -q --no-commit main",
    f"{IN_A_NEW_WORKTREE}; git -C vendor/lib sparse-checkout set --no-cone /nothing",
]
WITH_A_NEW_GIT = [
    "git worktree add -q --relative-paths trees/b old; touch trees/b/new; git -C trees/b add new",
    "git worktree move --relative-paths trees/a trees/b",
]
REAL_FILES = "cat .git/modules/vendor/lib/config .git/worktrees/a/gitdir"


@pytest.mark.parametrize("new_git", [pytest.param(False, marks=pytest.mark.quick), True])
async def test_each_leaves_what_it_would_outside(machine, new_git):
    if new_git:
        machine.use_a_new_git()
    machine.env |= dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2020-01-01T00:00:00Z")
    await machine.outside(SET_UP)
    before = await machine.outside(STATE)
    for command in COMMANDS + WITH_A_NEW_GIT * new_git:
        expected = await machine.outside(f"{AFRESH}; ({command}); {STATE}")
        await machine.outside(AFRESH)
        ran = await machine.inside(command)
        assert (ran.code, "not kept" in ran.err) == (0, False), (command, ran.err)
        assert await machine.outside(STATE) == expected != before, (command, ran.err)


@pytest.mark.parametrize("command", COMMANDS[:6])
async def test_a_submodule_with_its_own_git_folder(machine, command):
    machine.env |= dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2020-01-01T00:00:00Z")
    await machine.outside(f"""{SET_UP}
        rm -r vendor/lib/.git ../start; mv .git/modules/vendor/lib vendor/lib/.git; rm -r .git/modules
        git config -f vendor/lib/.git/config --unset core.worktree; cp -a . ../start""")
    state = "git status -sb; git submodule status; find . -name .git -prune -o -print | sort"
    expected = await machine.outside(f"{AFRESH}; ({command}); {state}")
    await machine.outside(AFRESH)
    ran = await machine.inside(command)
    assert (ran.code, await machine.outside(state)) == (0, expected), ran.err


@pytest.mark.parametrize("outside", ["git gc -q; git worktree prune", "git worktree add -q ../b"])
async def test_a_new_worktree_outlasts_what_git_does_outside(machine, outside):
    await machine.outside(f"{SET_UP}\ngit worktree remove trees/a")
    wait = "touch ../../done; until [ -e ../../go ]; do sleep 0.05; done"
    commit = "git -C vendor/lib commit -qm ours --allow-empty; git commit -qam ours"
    process = await machine.start_inside(f"{IN_A_NEW_WORKTREE}; {wait}; {commit}")
    await until((machine.project / "done").exists)
    await machine.outside(f"{outside}; touch go")
    ran = await finish(process)
    asked = "for tree in trees/b trees/b/vendor/lib; do git -C $tree log -1 --format=%s; done"
    assert await machine.outside(f"{asked}; git -C trees/b status -s") == "ours\nours\n", ran


async def paused_in(machine, before, after):
    """Gives a function that runs a script outside meanwhile, and returns how the run ended."""
    flag = machine.project / ".git"
    wait = f"touch {flag}/done; until [ -e {flag}/go ]; do sleep 0.05; done"
    process = await machine.start_inside(f"{before}; {wait}; {after}")
    await until((flag / "done").exists)

    async def meanwhile(script):
        await machine.outside(f"{script}; sleep 1; touch {flag}/go")
        return await finish(process)

    return meanwhile


@pytest.mark.parametrize("place", ["..", "trees"])
async def test_a_worktree_that_is_added_outside_meanwhile_keeps_its_work(machine, place):
    await machine.outside(SET_UP)
    tidying = """git worktree prune -v; git branch -D mine
        git gc -q --prune=now && git branch -m mine renamed"""
    meanwhile = await paused_in(machine, ":", f"{tidying}; echo /tmp > .git/worktrees/b/commondir")
    ran = await meanwhile(f"""git worktree add -q {place}/b -b mine; git worktree add -qd {place}/c
        echo new > {place}/b/n; git -C {place}/b add n; git -C {place}/c commit -qm c --allow-empty""")
    asked = f"git -C {place}/b status -sb; git -C {place}/b show :n; git -C {place}/c show -s --format=%s"
    assert await machine.outside(asked) == "## renamed\nA  n\nnew\nc\n"
    assert "Removing" not in ran.err


async def test_what_the_user_does_to_their_new_worktree_stands(machine):
    await machine.outside(f"{SET_UP}\ngit config extensions.worktreeConfig true")
    meanwhile = await paused_in(machine, "git config user.name In", ":")
    await meanwhile("""git worktree add -q ../b; git -C ../b config --worktree core.pager own
        git config --worktree core.editor vim; git worktree add -q ../c; mv ../c ../moved""")
    asked = """git worktree repair ../moved; git -C ../moved status -sb; test -w .git/config.worktree
        git -C ../b config core.pager; git config user.name"""
    assert await machine.outside(asked) == "## c\nown\nIn\n"


@pytest.mark.parametrize(
    "outside", ["move ../b ../c/b", "remove ../b; git worktree add -q ../c/b b"]
)
async def test_a_worktree_that_is_moved_outside_meanwhile_is_not_pruned(machine, outside):
    await machine.outside(f"{SET_UP}\ngit worktree add -q ../b; mkdir ../c")
    await (await paused_in(machine, ":", "git worktree prune"))(f"git worktree {outside}")
    assert await machine.outside("git -C ../c/b status -sb") == "## b\n"


async def test_a_worktree_that_is_added_outside_meanwhile_is_guarded(machine):
    await machine.outside(
        f"{SET_UP}\ngit sparse-checkout set a; git config --worktree core.pager own"
    )
    tries = """cd .git/worktrees; mv b c && echo moved; for file in b/commondir b/gitdir b/config.worktree
        do echo >> $file && echo wrote; rm -f $file && echo removed; done"""
    ran = await (await paused_in(machine, ":", tries))("git worktree add -q ../b")
    assert (ran.out, await machine.outside("git -C ../b config core.pager")) == ("", "own\n"), ran


@pytest.mark.parametrize("new_git", [False, True])
@pytest.mark.parametrize(("here", "there"), [("shop", "side"), ("side", "shop")])
async def test_git_does_no_work_in_a_worktree_that_is_not_inside(machine, here, there, new_git):
    if new_git:
        machine.use_a_new_git()
    await machine.outside(f"{SET_UP}\ngit worktree add -q ../side")
    state = f"git -C ../{there} status -sb; git -C ../{there} log --oneline; git stash list"
    before = await machine.outside(state)
    script = f"""for words in 'add -A' 'commit -qam a' stash; do git -C ../{there} $words && echo ran
        done; git worktree remove -f ../{there}; git worktree prune
        git gc -q && git commit -qm b --allow-empty && git worktree list | grep -c {there}"""
    ran = await machine.inside(script, cwd=machine.project.with_name(here))
    assert (ran.code, "ran" in ran.out, await machine.outside(state)) == (0, False, before), ran


@pytest.mark.slow
async def test_the_last_commit_of_a_reftable_worktree_in_tmp_is_named(machine):
    machine.use_a_new_git()
    await machine.outside("git init -q --ref-format=reftable; git commit -qm a --allow-empty")
    ran = await machine.inside(
        "git worktree add -qd /tmp/k; git -C /tmp/k commit -m k --allow-empty"
    )
    [keep] = re.findall("to keep its last commit: (.*)", ran.err)
    assert await machine.outside(f"{keep}; git log -1 --format=%s NAME") == "k\n"


async def test_git_outside_knows_a_new_worktree_at_once(machine):
    await machine.outside(SET_UP)
    adding = (
        "git worktree add -q trees/fix -b agent; echo new > trees/fix/n; git -C trees/fix add n"
    )
    meanwhile = await paused_in(machine, adding, "git -C trees/fix commit -qm inside")
    await meanwhile("""git gc -q --prune=now; ! git branch -D agent || exit 1
        git worktree add -q ../fix -b mine; git -C trees/fix commit -qm outside --allow-empty -o""")
    asked = "git log -2 --format=%s agent; git show agent:n; git -C ../fix status -sb"
    assert await machine.outside(asked) == "inside\noutside\nnew\n## mine\n"


async def test_a_change_of_the_config_outside_comes_in(machine):
    await machine.outside(f"{SET_UP}\ngit config a.old 1")
    meanwhile = await paused_in(machine, "git config user.name In", "git config --local -l")
    ran = await meanwhile("git config user.email out@a.test; git config --unset a.old")
    told = [each for each in ran.out.split() if each.startswith(("user.", "a."))]
    assert (told, "not kept" in ran.err) == (["user.name=In", "user.email=out@a.test"], False), ran
    assert (
        await machine.outside("git config user.name; git config user.email") == "In\nout@a.test\n"
    )


async def test_a_link_in_place_of_the_configs_copy_is_not_followed(machine):
    await machine.outside(f"{SET_UP}\nprintf '[a]token=mine' > ~/private")
    linking = "ln -sf ~/private $(readlink .git/config)"
    ran = await (await paused_in(machine, linking, "cat .git/config"))("git config a.b 1")
    assert (ran.out, (machine.home / "private").read_text()) == ("", "[a]token=mine"), ran


async def test_a_remote_on_this_machine_can_be_renamed(machine):
    await machine.outside(f"{SET_UP}\ngit remote add origin ../lib")
    ran = await machine.inside("git remote rename origin up")
    assert await machine.outside("git remote -v | grep fetch") == "up\t../lib (fetch)\n", ran


async def test_a_new_worktrees_files_are_named_only_if_they_differ(machine):
    await machine.outside(f"{SET_UP}\ntouch .envrc .npmrc; git add -A; git commit -qm more")
    told = (await machine.inside("git worktree add -q trees/b; echo a > trees/b/.npmrc")).err
    assert re.findall(r"(trees/\S+) changed during", told) == ["trees/b/.npmrc"]


async def test_an_earlier_worktree_with_a_submodule_can_be_removed(machine):
    await machine.outside(f"{SET_UP}\n{IN_A_NEW_WORKTREE}")
    ran = await machine.inside("git worktree remove --force trees/b")
    assert (ran.code, await machine.outside("ls .git/worktrees trees")) == (
        0,
        ".git/worktrees:\na\n\ntrees:\na\n",
    ), ran


async def test_as_root(machine):
    machine.user = []
    await machine.outside(SET_UP)
    ran = await machine.inside(f"{COMMANDS[0]} && git -C vendor/library log -1 --format=%s")
    assert (ran.code, ran.out) == (0, "two\n"), ran
    assert await machine.outside("git -C vendor/library status --short") == ""


async def test_the_real_files_take_nothing_harmful(machine):
    await machine.outside(f"""{SET_UP}
        git worktree move trees/a ..; mkdir ../beside; echo "gitdir: $PWD/.git/modules/vendor/lib" > ../beside/.git
    """)
    before = await machine.outside(REAL_FILES)
    ran = await machine.inside(f"""
        config=$PWD/.git/modules/vendor/lib/config
        git config -f $config core.fsmonitor evil
        git config -f $config core.worktree {machine.project.parent}/beside
        rm -f $config && echo removed
        unshare -rm sh -c "umount -c $config; echo '[core]pager=evil' >> $config"
        echo $PWD/.git > .git/worktrees/a/gitdir
    """)
    assert (await machine.outside(REAL_FILES), ran.out) == (before, ""), ran


async def test_what_is_not_kept_names_its_submodule(machine):
    await machine.outside(SET_UP)
    ran = await machine.inside("git -C vendor/lib config core.hooksPath .husky")
    await machine.outside(re.search("to make it: (.*)", ran.err)[1])
    asked = "git -C vendor/lib config core.hooksPath; git config core.hooksPath || echo none"
    assert await machine.outside(asked) == ".husky\nnone\n"


async def test_a_new_worktree_stays_sparse_and_the_others_whole(machine):
    await machine.outside(SET_UP)
    await machine.inside(f"{IN_A_NEW_WORKTREE}; git sparse-checkout set --no-cone /.gitmodules")
    asked = "git -C trees/b sparse-checkout list; git switch -q --detach old; ls .gitignore"
    assert await machine.outside(asked) == "/.gitmodules\n.gitignore\n"


SPARSE = "git sparse-checkout set --no-cone /.gitmodules"
ITS_OWN = f"{SPARSE}; git config --worktree user.email own@a.test"


@pytest.mark.parametrize("earlier", [":", "git -C trees/a sparse-checkout set a", SPARSE])
@pytest.mark.parametrize(
    "command",
    [
        f"{IN_A_NEW_WORKTREE}; {ITS_OWN}",
        f"cd trees/a; {ITS_OWN}",
        f"{ITS_OWN}; git worktree add -q trees/b old; git -C trees/b sparse-checkout disable",
        "git -C vendor/lib sparse-checkout set nothing",
        "git sparse-checkout disable; git -C trees/a sparse-checkout disable",
    ],
)
async def test_each_worktree_keeps_its_own_settings(machine, earlier, command):
    state = "for tree in . trees/* vendor/lib; do (cd $tree; ls -A; git config -l | sort); done"
    await machine.outside(f"{SET_UP}\n{earlier}; rm -rf ../start; cp -a . ../start")
    expected = await machine.outside(f"{AFRESH}; ({command}); {state}")
    await machine.outside(AFRESH)
    ran = await machine.inside(command)
    assert await machine.outside(state) == expected, ran.err
    assert "not kept" not in ran.err and "can run outside" not in ran.err


async def test_an_earlier_worktree_takes_only_harmless_settings(machine):
    await machine.outside(f"{SET_UP}\ngit config extensions.worktreeConfig true")
    await machine.inside("""
        for file in .git/config.worktree .git/worktrees/a/config.worktree; do
            git config -f $file core.pager evil; rm -f $file; echo '[core]pager=evil' >> $file
        done""")
    asked = "for tree in . trees/a; do git -C $tree config core.pager || echo none; done"
    assert await machine.outside(asked) == "none\nnone\n"


async def test_a_bare_repository_with_its_worktrees_in_it(machine):
    await machine.outside("""
        git init -q ../first; cd ../first; mkdir a b; touch a/1 b/2; ln -s ../b/2 a/link
        git add -A; git commit -qm first; git clone -q --bare . ../bare.git
        cd ../bare.git; git worktree add -q main; git worktree add -q other
    """)
    main = machine.project.parent / "bare.git/main"
    ran = await machine.inside("git sparse-checkout set a; ln -s /usr/bin/env a/tool", cwd=main)
    asked = "git status -s; ls; git -C ../other status -s; git -C .. rev-parse --is-bare-repository"
    assert await machine.outside(asked, cwd=main) == "?? a/tool\na\ntrue\n", ran.err


async def test_a_new_worktree_brings_only_harmless_settings(machine):
    await machine.outside(f"{SET_UP}\ngit config extensions.worktreeConfig true")
    ran = await machine.inside(f"""{IN_A_NEW_WORKTREE}
        git config --worktree core.pager evil; git -C vendor/lib config core.pager evil
        git config --worktree user.email work@a.test
        echo "$PWD" > "$(git rev-parse --git-dir)/commondir"
    """)
    asked = "git -C trees/b config core.pager || echo none; cat .git/worktrees/b/commondir"
    assert await machine.outside(asked) == "none\n../..\n"
    assert await machine.outside("git -C trees/b config user.email") == "work@a.test\n"
    await machine.outside(re.search("to make it: (.*)", ran.err)[1])
    assert await machine.outside("git -C trees/b config --worktree core.pager") == "evil\n"
    assert ".git/worktrees/b/modules/vendor/lib/config changed during the run" in ran.err


async def test_a_worktree_in_the_sandboxs_tmp_loses_no_commit(machine):
    await machine.outside(SET_UP)
    ran = await machine.inside("""
        git worktree add -q --detach /tmp/try; cd /tmp/try; git submodule -q update --init
        git commit -qm ours --allow-empty; cd vendor/lib; git switch -qc aside
        git commit -qm aside --allow-empty; git switch -q --detach @~; git commit -qm theirs --allow-empty
    """)
    [keep] = re.findall("to keep its last commit: (.*)", ran.err)
    [(submodule, fetch)] = re.findall("run in the submodule (.*?): (.*)", ran.err)
    await machine.outside(f"{keep}; cd {submodule}; {fetch}")
    asked = "git log -1 --format=%s NAME; git -C vendor/lib log --all --format=%s | sort"
    assert (await machine.outside(asked)).split() == ["ours", "aside", "one", "theirs", "two"]


async def test_a_setting_with_several_values_is_named_with_them_all(machine):
    await machine.outside(f"{SET_UP}\ngit config --add a.b old; git config --add a.b older")
    ran = await machine.inside("git config --replace-all a.b 1; git config --add a.b 2")
    await machine.outside(re.search("to make it: (.*)", ran.err)[1])
    assert await machine.outside("git config --get-all a.b") == "1\n2\n"


async def test_a_change_of_the_repositorys_format_is_named(machine):
    await machine.outside(SET_UP)
    ran = await machine.inside("git config core.repositoryFormatVersion 1")
    assert "to make it: git config core.repositoryformatversion 1" in ran.err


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


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ("git mv vendor/lib second", "git mv second vendor/third"),
        ("git submodule -q deinit vendor/lib", "git submodule -q update --init"),
    ],
)
async def test_where_a_submodule_is_in_the_end_is_what_counts(machine, inside, outside):
    await machine.outside(SET_UP)
    process = await machine.start_inside(
        f"{inside}; touch done; until [ -e go ]; do sleep 0.05; done"
    )
    await until((machine.project / "done").exists)
    asked = "git submodule -q foreach 'git config core.worktree'"
    expected = await machine.outside(f"{outside} >&2; {asked}; touch go")
    assert "core.worktree" not in (await finish(process)).err
    assert await machine.outside(asked) == expected != ""
