"""What a sandbox writes does not run outside, or is named first. Every target is the test's own."""

import asyncio
import re
import shutil
from pathlib import Path

import pytest

from tests.support.product import inside
from tests.support.programs import (
    need,
    write,
)
from tests.support.proxy import finish, until
from tests.support.releases import checkout_of
from tests.support.scripted_sandbox import (
    machine,  # noqa: F401
    tmp_path,  # noqa: F401
)

# ruff: noqa: F811
FIRST = "git init -q; mkdir api; echo a > api/a; git add -A; git commit -qm first"
WAIT = "touch .git-ready; until [ -e .git-go ]; do sleep 0.05; done; rm .git-*"
RUN_NO_SANDBOX = {"options": ()}


async def made(process, file):
    await until(lambda: file.exists() or process.returncode is not None, 30)
    assert file.exists(), await finish(process)


async def kill_after(machine, script):
    process = await machine.start_inside(f"{script}; touch started; sleep 99")
    await made(process, machine.project / "started")
    process.kill()
    await finish(process)


async def paused(machine, script, folder):
    """A run that has started, and does its script once it is told to go on."""
    process = await machine.start_inside(f"{WAIT}; {script}", cwd=folder)
    await made(process, folder / ".git-ready")
    (folder / ".git-ready").unlink()

    async def go_on():
        (folder / ".git-go").touch()
        return await finish(process)

    return go_on


@pytest.mark.quick
async def test_overlapping_runs_in_worktrees_and_subfolders(machine):
    shop, hotfix = machine.project, machine.project.with_name("hotfix")
    await machine.outside(f"{FIRST}; git worktree add -q ../hotfix")
    look = "git status --short; git -C ../hotfix status --short; realpath --relative-to=. $(git rev-parse --git-path hooks)"
    before = await machine.outside("ls -A .git .git/worktrees/hotfix")
    plant = f"""
        mkdir -p evil/hooks; cp -r {shop}/.git/objects {shop}/.git/refs evil
        for file in commondir config worktrees/hotfix/commondir; do
            cp {shop}/.git/$file was; echo "$PWD/evil" > {shop}/.git/$file
            rm -f {shop}/.git/$file && echo "removed $file"
            [ $file = config ] && cp was {shop}/.git/$file || cmp was {shop}/.git/$file; rm was
        done; rm -r evil; git commit -qm late --allow-empty; echo tried"""
    first = await paused(machine, "git config branch.main.description mine", shop)
    others = [await paused(machine, plant, folder) for folder in (hotfix, shop / "api")]
    assert await machine.outside(look) == ".git/hooks\n"
    assert (await first()).code == 0
    for go_on in others:
        assert (await go_on()).out == "tried\n"
        assert await machine.outside(look) == ".git/hooks\n"
    after = await machine.outside("ls -A .git .git/worktrees/hotfix")
    assert set(after.split()) - set(before.split()) <= {"COMMIT_EDITMSG", "lfs"}
    assert (
        await machine.outside("git config branch.main.description; git log -1 --format=%s hotfix")
        == "mine\nlate\n"
    )


@pytest.mark.quick
async def test_what_can_run_outside_is_named(machine):
    await machine.outside(f"""{FIRST}
        mkdir scripts .husky; touch shared.gitconfig scripts/hook .husky/pre-commit scripts/filter
        git config include.path ../shared.gitconfig; git config --add include.path ../absent.gitconfig
        git config filter.f.clean ./scripts/filter; ln -s ../../scripts/hook .git/hooks/pre-commit
        echo '{{"plugin": ["./scripts/plugin.js"]}}' > opencode.json; echo '{{}}' > package.json""")
    named = """
        shared.gitconfig absent.gitconfig scripts/hook scripts/filter scripts/plugin.js .husky/pre-commit
        .envrc .vscode/tasks.json .opencode/plugins/a.js api/opencode.json
    """.split()
    script = "".join(f"mkdir -p $(dirname {name}); echo '# new' >> {name}; " for name in named)
    script += """echo '{"scripts": {"postinstall": "a"}}' > package.json; echo b > api/a
        echo '{"scripts": {"test": "a"}}' > api/package.json; mkdir .opencode/plans; touch .opencode/plans/p.md
        git init -q plain; git init -q nested; git -C nested config core.fsmonitor ./a"""
    result = await machine.inside(script)
    told = {line.split()[1] for line in result.err.splitlines() if "can run outside" in line}
    expected = [*named, "package.json", "nested/.git/config", ".git/hooks/pre-commit"]
    assert told == {f"{machine.project}/{name}" for name in expected}, result


@pytest.mark.quick
async def test_git_outside_writes_through_no_link_that_a_sandbox_left(machine):
    target = write(machine.home / "notes", "mine\n")
    await machine.outside(f"{FIRST}; git worktree add -q old; ln -sf ~/notes .git/info/exclude")
    ran = await machine.inside(f"""git worktree add -q new
        for tree in . old new; do
            folder=$(git -C $tree rev-parse --absolute-git-dir)
            ln -sf {target} $folder/logs/HEAD; ln -sf {target} $folder/COMMIT_EDITMSG
        done
        ln -sf ../config .git/info/exclude
        ln -sf {target} .git/logs/refs/heads/main; chmod 500 .git/logs/refs/heads; chmod 100 .git/logs
    """)
    await machine.outside("for tree in . old new; do git -C $tree commit -qm a --allow-empty; done")
    assert target.read_text() == "mine\n"
    assert ran.err.count("a new link in git's folder was removed") == 8, ran
    assert (
        await machine.outside("find .git -type l -printf '%p %l'") == f".git/info/exclude {target}"
    )


async def test_the_users_own_links_are_kept_or_can_be_put_back(machine):
    await machine.outside(FIRST)
    go_on = await paused(machine, ":", machine.project)
    await machine.outside("ln -s ../../api/a .git/hooks/mine; ln -s '../a b' .git/info/attributes")
    told = (await go_on()).err
    [command] = re.findall("if it was yours: (.*)", told)
    assert "hooks were not kept" not in told
    asked = f"{command}; readlink .git/hooks/mine .git/info/attributes"
    assert await machine.outside(asked) == "../../api/a\n../a b\n"


async def test_the_links_that_git_makes_are_kept(machine):
    await machine.outside(f"ln -s api/a link; {FIRST}; git config core.preferSymlinkRefs true")
    await machine.inside("git switch -qc topic; git worktree add -q .git/trees/new")
    asked = "git status -sb; git -C .git/trees/new status -sb"
    assert await machine.outside(asked) == "## topic\n## new\n"


async def test_a_linked_hook_that_is_not_inside_is_named(machine):
    write(machine.home / "hooks/scan", "#!/bin/sh\nexit 1\n", 0o755)
    await machine.outside(f"{FIRST}; ln -s ~/hooks/scan .git/hooks/pre-commit")
    told = (await machine.inside(":")).err
    assert ".git/hooks/pre-commit names ~/hooks/scan, which is not inside" in told


async def test_linked_objects_are_named_with_a_line_that_lets_git_write(machine):
    await machine.outside(f"{FIRST}; mv .git/objects ~/objects; ln -s ~/objects .git/objects")
    assert 'to lend it: sandbox.write = ["~/objects"]' in (await machine.inside(":")).err


@pytest.mark.parametrize("then", [":", "touch .git/config.worktree.lock"])
async def test_a_worktrees_config_that_was_replaced_outside_takes_nothing_harmful(machine, then):
    await machine.outside(f"{FIRST}; git sparse-checkout set api; git config --worktree a.b mine")
    go_on = await paused(machine, f"git config --worktree core.pager evil; {then}", machine.project)
    await machine.outside("git config --worktree user.name Out")
    assert "config.worktree core.pager evil" in (await go_on()).err
    asked = "git config core.pager || echo none; git config user.name; git config a.b"
    assert await machine.outside(asked) == "none\nOut\nmine\n"


@pytest.mark.parametrize("scope", ["--local", "--worktree"])
async def test_a_later_change_outside_stands(machine, scope):
    await machine.outside(f"{FIRST}; git config extensions.worktreeConfig true")
    process = await machine.start_inside(f"git config {scope} user.name In; {WAIT}")
    await made(process, machine.project / ".git-ready")
    await machine.outside(f"git config {scope} user.name Out; touch .git-go")
    told = (await finish(process)).err
    assert await machine.outside("git config user.name") == "Out\n"
    assert "user.name In" in told


async def test_the_config_is_guarded_again_after_git_outside_has_rewritten_it(machine):
    await machine.outside(FIRST)
    script = """until [ -L .git/config ] && git config a.c; do sleep 0.05; done; sleep 0.2
        git config core.pager evil; git config user.name In; rm .git/config"""
    go_on = await paused(machine, f"timeout 5 sh -c '{script}'", machine.project)
    await machine.outside("git config a.b mine; git config a.c mine")
    assert "to make it: git config core.pager evil" in (await go_on()).err
    asked = "git config core.pager || echo none; git config user.name; git config a.b"
    assert await machine.outside(asked) == "none\nIn\nmine\n"


async def test_a_config_that_the_user_made_read_only_stays_so(machine):
    await machine.outside(f"{FIRST}; chmod 444 .git/config")
    await machine.inside("git config user.name In")
    assert await machine.outside("stat -c %a .git/config") == "444\n"


async def test_a_guard_that_cannot_be_renewed_ends_the_run(machine):
    await machine.outside(FIRST)
    script = f"rm -r /run/zdrgate/covers; {WAIT}; sleep 3; git config core.pager evil"
    process = await machine.start_inside(script)
    await made(process, machine.project / ".git-ready")
    await machine.outside("git config a.b mine; touch .git-go")
    told = (await finish(process)).err
    assert await machine.outside("git config core.pager || echo none") == "none\n"
    assert "could not be mounted (No such file or directory), so the run was stopped" in told


async def test_no_folder_of_a_repository_can_be_swapped(machine):
    await machine.outside(f"""{FIRST}; git init -q ../lib; git -C ../lib commit -qm a --allow-empty
        git -c protocol.file.allow=always submodule -q add ../lib vendor/lib""")
    swap = """for f in .git .git/modules .git/modules/vendor .git/modules/vendor/lib .git/info; do
        mv $f $f.was && mv $f.was $f && echo $f; done"""
    ran = await machine.inside(
        f"{swap}; unshare -rm --propagation unchanged sh -c 'umount -l $PWD; {swap}'"
    )
    assert ran.out == ".git/info\n" * 2, ran


@pytest.mark.parametrize("ending", ["exit", "kill"])
async def test_we_run_no_git_that_a_sandbox_put_on_the_path(machine, ending):
    machine.env["PATH"] = f"{machine.project}/.venv/bin:{machine.env['PATH']}"
    await machine.outside(f"{FIRST}; git sparse-checkout set api; mkdir -p .venv/bin")
    git = f'#!/bin/sh\ntouch {machine.home}/ran\nexec /usr/bin/git "$@"'
    process = await machine.start_inside(
        f"git sparse-checkout disable; echo '{git}' > .venv/bin/git; chmod +x .venv/bin/git; {WAIT}"
    )
    await made(process, machine.project / ".git-ready")
    process.kill() if ending == "kill" else (machine.project / ".git-go").touch()
    await finish(process)
    ran = await machine.inside("command -v git")
    assert (ran.out, (machine.home / "ran").exists()) == (
        f"{machine.project}/.venv/bin/git\n",
        False,
    )


async def test_we_import_no_module_that_a_sandbox_put_in_the_project(machine):
    """`python -m` looks in the working folder first, and the status page imports Jinja2 late."""
    plant = f'echo \'open("{machine.home}/ran", "w")\' > jinja2.py'
    go_on = await paused(machine, ":", machine.project)
    await machine.outside(plant)
    page = re.search(r"http://me:\S+", (await machine.zdrgate("status")).out)[0]
    await machine.outside(f"curl -s '{page}' -o ~/page")
    await go_on()
    assert not (machine.home / "ran").exists() and "<title>" in (machine.home / "page").read_text()


async def test_a_zdrgate_that_is_installed_in_the_project_cannot_be_changed(machine):
    shutil.copytree(Path(inside.__file__).parents[1], machine.project / "tools/proxy")
    machine.env["PYTHONPATH"] = str(machine.project / "tools")
    ran = await machine.inside("echo >> tools/proxy/git.py || mv tools moved || touch tools/a")
    assert (machine.project / "tools/a").exists() and "zdrgate runs from it" in ran.err, ran


async def test_restore_settles_a_killed_run_first(machine):
    await machine.outside(FIRST)
    await kill_after(machine, "git config user.name In")
    await machine.zdrgate("restore")
    assert await machine.outside("git config user.name") == "In\n"


async def test_a_sparse_checkout_beside_another_run(machine):
    await machine.outside(f"mkdir web; touch web/b; {FIRST}")
    other = await paused(machine, ":", machine.project)
    await machine.inside("git sparse-checkout set api")
    await other()
    assert await machine.outside("git sparse-checkout list; ls") == "api\napi\n"
    await machine.outside("git sparse-checkout disable; test -e web/b")


async def test_a_sparse_checkout_that_was_ended_inside_and_begun_again_outside(machine):
    await machine.outside(f"mkdir web; touch web/b; {FIRST}; git sparse-checkout set api")
    process = await machine.start_inside(f"git sparse-checkout disable; {WAIT}")
    await made(process, machine.project / ".git-ready")
    await machine.outside("git sparse-checkout set web; touch .git-go")
    await finish(process)
    assert await machine.outside("git sparse-checkout list; ls") == "web\nweb\n"


async def test_no_run_brings_a_file_to_life_that_another_can_write(machine):
    await machine.outside(FIRST)
    other = await paused(machine, "echo '[core]pager=evil' > .git/config.worktree", machine.project)
    ran = await machine.inside("git config extensions.worktreeConfig true")
    assert "to make it: git config extensions.worktreeconfig true" in ran.err
    await other()
    assert await machine.outside("git config core.pager || echo none") == "none\n"


@pytest.mark.parametrize("ending", ["exit", pytest.param("kill", marks=pytest.mark.quick), "none"])
async def test_a_plain_run_loads_nothing_that_a_sandbox_wrote(machine, ending):
    await machine.outside(FIRST)
    script = "mkdir -p .opencode/plugins; touch .opencode/plugins/a.js; git remote add a https://a.test/a"
    process = await machine.start_inside(
        f"{script}; touch done; {'' if ending == 'exit' else 'sleep 99'}"
    )
    await made(process, machine.project / "done")
    if ending == "kill":
        process.kill()
    if ending != "none":
        await finish(process)

    refused = await machine.inside("echo ran", cwd=machine.project / "api", **RUN_NO_SANDBOX)
    assert (refused.code, refused.out, ".opencode/plugins/a.js" in refused.err) == (2, "", True), (
        refused
    )
    if ending == "none":
        return
    assert (await machine.zdrgate("doctor")).code == 2
    assert await machine.outside("git remote; ls .git | grep -c commondir || :") == "a\n0\n"
    await machine.zdrgate("sandbox", "clear", "--yes")  # which accepts nothing
    assert "plugins/a.js" in (await machine.zdrgate("sandbox", "accept")).out
    assert (await machine.inside("echo ran", **RUN_NO_SANDBOX)).out == "ran\n"


async def test_a_killed_run_puts_nothing_in_place_of_a_deleted_repository(machine):
    await machine.outside(FIRST)
    await kill_after(machine, ":")
    await machine.outside("rm -rf .git")
    listed = await machine.zdrgate("sandbox", cwd=machine.home)
    assert (listed.code, f"in {machine.project}, from a sandbox" in listed.err) == (0, True), listed
    assert await machine.outside("ls -A") == "api\nstarted\n"


async def test_a_change_that_is_undone_needs_no_accepting(machine):
    await machine.outside(f"echo '{{}}' > opencode.json; {FIRST}")
    await machine.inside("echo '{ }' > opencode.json; echo '{}' > tui.json")
    await machine.outside("git checkout -q opencode.json")
    assert "tui.json" in (refused := await machine.inside(":", **RUN_NO_SANDBOX)).err
    assert "opencode.json" not in refused.err
    await machine.outside("rm tui.json")
    assert (await machine.inside(":", **RUN_NO_SANDBOX)).code == 0


async def test_a_link_on_the_path_lends_no_project(machine):
    tool = machine.home / "src/tool"
    for name in ".env", "VERSION", "lib/notes", "bin/other":
        write(tool / name, "private\n")
    write(tool / "bin/tool", "#!/bin/sh\necho ran\n", 0o755)
    await machine.outside(f"git init -q {tool}; mkdir ~/bin; ln -s {tool}/bin/tool ~/bin")
    machine.env["PATH"] += f":{machine.home}/bin"
    result = await machine.inside(f"tool; cd {tool}; cat .env VERSION lib/notes bin/other")
    assert (result.out, 'sandbox.read = ["~/src/tool"]' in result.err) == ("ran\n", True), result


async def test_links_that_an_agent_leaves_lend_nothing_next_time(machine):
    """Here the project is the user's dotfiles, so the agent can change where their settings lead."""
    secret = write(machine.home / "private/notes", "registry=private\n")
    await machine.outside("""mkdir -p skills ~/.config/opencode ~/.config/pip; touch npmrc gitconfig ~/.config/pip/pip.conf
        ln -s $PWD/skills ~/.config/opencode; ln -s $PWD/npmrc ~/.npmrc
        git config --global include.path $PWD/gitconfig""")
    planted = await machine.inside(f"""rmdir skills; ln -s {secret.parent} skills; ln -sf {secret} npmrc
        git config -f gitconfig core.excludesFile {secret}; git init -q; git config commit.template {secret}
        mv ~/.config/pip ~/.config/moved; ln -s /oldroot{secret.parent} ~/.config/pip""")
    assert f"{machine.project}/skills changed" in planted.err, planted
    result = await machine.inside(
        f"cat {secret} ~/.npmrc ~/.config/opencode/skills/notes; echo tried"
    )
    assert (result.out, list(secret.parent.iterdir())) == ("tried\n", [secret]), result


async def test_a_socket_that_the_host_binds_later(machine, cleanup):
    need("socat")
    own = "socat UNIX-LISTEN:own.sock /dev/null & sleep 0.5; socat /dev/null UNIX-CONNECT:own.sock"
    script = f"socat /dev/null UNIX-CONNECT:late.sock && echo reached; {own} && echo own"
    go_on, socket = await paused(machine, script, machine.project), machine.project / "late.sock"
    server = await asyncio.start_unix_server(lambda _, writer: writer.close(), socket)
    cleanup.callback(server.close)
    socket.chmod(0o777)
    await machine.outside("socat /dev/null UNIX-CONNECT:late.sock")  # the control
    result = await go_on()
    if inside.can_close_sockets():
        assert result.out == "own\n", result
    else:
        assert f"the socket {socket} was opened during the run" in result.err


async def test_a_commit_is_signed_with_gpg_and_nothing_else_is(machine):
    need("gpg")
    await machine.outside(f"""{FIRST}; gpg -q --batch --passphrase '' --quick-gen-key 'Me <me@a.test>' ed25519 2>&1
        git config --global commit.gpgsign true""")
    other = "echo text | $(git config gpg.openpgp.program) --status-fd=2 -bsau 'Me <me@a.test>'"
    result = await machine.inside(f"git commit -qm signed --allow-empty; {other}; gpg -K")
    checked = await machine.outside("git log -1 --format='%s %G?'; gpgconf --kill all")
    assert (checked, result.out) == ("signed G\n", ""), result


async def test_what_is_kept_can_be_listed_and_cleared(machine):
    await machine.inside(
        "echo kept > /tmp/a; mkdir -p ~/go/pkg/mod; touch ~/go/pkg/mod/a; chmod 555 ~/go/pkg/mod"
    )
    go_on = await paused(machine, "cat /tmp/a", machine.project)
    busy = await machine.zdrgate("sandbox", "clear", "--yes")
    assert (busy.code, "is running" in busy.err, (await go_on()).out) == (2, True, "kept\n")
    assert str(machine.project) in (await machine.zdrgate("sandbox")).out
    assert (await machine.zdrgate("sandbox", "clear", "--yes", "--all", cwd=machine.home)).code == 0
    assert list(machine.top.glob("state/sandbox*/*")) == []


async def test_a_store_of_the_last_release(machine, tmp_path):
    """With the stand-ins that a killed run of it left behind."""
    await machine.outside(FIRST)
    places = (
        "~/.npm ~/.local/share/opencode ~/.local/state/opencode /var/cache/agent .opencode/plans"
    )
    env = dict(machine.env)
    machine.env["PYTHONPATH"] = str(checkout_of("286f15b", tmp_path / "released"))
    killed = await machine.start_inside(
        f"for p in {places}; do echo kept > $p/a; done; touch done; sleep 99"
    )
    await made(killed, machine.project / "done")
    killed.kill()
    await finish(killed)
    machine.env = env
    result = await machine.inside(f"rm done; for p in {places}; do cat $p/a; done")
    assert result.out == "kept\n" * 5, result
    assert (
        await machine.outside("git status --short; ls .git | grep -c commondir || :")
        == "?? .opencode/\n0\n"
    )
