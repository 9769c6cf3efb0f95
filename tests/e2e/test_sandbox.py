"""`zdrgate run --sandbox`, as a user who is not root. Every target is the test's own."""

# ruff: noqa: F811

import asyncio
import contextlib
import json
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.support import ordinary_user
from tests.support.network import ELSEWHERE, free_port, listeners_elsewhere
from tests.support.opencode_server import Server, touch
from tests.support.programs import LATEST_2, TOOLS, alive, both_majors, need, playwright, write
from tests.support.provider import COST, call
from tests.support.proxy import ROOT, ZDRGATE, execute, finish, spawn, stop, until
from tests.support.releases import checkout_of
from tests.support.scripted_sandbox import (
    AS_USER,
    IS_ROOT,
    tmp_path,  # noqa: F401
)
from tests.support.site import Site


@pytest.fixture
def launch(opencode, tmp_path, cleanup):
    write(opencode.home / ".gitconfig", "[user]\nname = Me\nemail = me@a.test\n[x]\ntoken = hidden")
    opencode.env["ZDRGATE_SANDBOX__READ"] = json.dumps([str(TOOLS / "playwright")])

    async def launch(*words, options=("--sandbox",), **streams):
        if IS_ROOT:
            subprocess.run(["chown", "-R", f"{ordinary_user.UID}", tmp_path], check=True)
        command = [*AS_USER, *ZDRGATE, "run", *options, "--", *words]
        process = await spawn(command, opencode.env, opencode.project, **streams)
        cleanup.push_async_callback(stop, process)
        return process

    return launch


async def serve_folder(listener, folder, cleanup):
    app = web.Application()
    app.router.add_static("/", folder)
    await (runner := web.AppRunner(app)).setup()
    cleanup.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
    return f"http://{ELSEWHERE}:{listener.getsockname()[1]}"


def git(folder, *words):
    command = ["git", "-c", "safe.directory=*", "-c", "user.name=a", "-c", "user.email=a@a.test"]
    return subprocess.run([*command, *words], cwd=folder, capture_output=True, text=True).stdout


@both_majors
async def test_a_days_work(opencode, provider, launch, http, tmp_path, cleanup, version):
    index = await serve_folder(
        *listeners_elsewhere(1), (files := tmp_path / "index").parent, cleanup
    )
    package = {"name": "tiny", "version": "1.0.0"}
    write(files / "package/package.json", package)
    write(files / "package/index.js", "module.exports = 42")
    with tarfile.open(files / "tiny.tgz", "w:gz") as archive:
        archive.add(files / "package", "package")
    release = package | {"dist": {"tarball": f"{index}/index/tiny.tgz"}}
    write(files / "tiny", {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}})

    git(opencode.project, "commit", "--allow-empty", "-m", "first")
    git(opencode.project, "worktree", "add", worktree := tmp_path / "worktree")
    main, opencode.project = opencode.project, worktree
    write(worktree / "test.js", "process.exit(require('tiny') == 41 ? 0 : 1)")
    write(worktree / "index.html", "<h1>From the sandbox</h1>")
    opencode.configure(mcp={"pw": {"type": "local", "command": playwright("--no-sandbox")}})

    port, is_2 = free_port(), version == LATEST_2
    url, path = f"http://localhost:{port}/", "path" if is_2 else "filePath"
    server = f"http.createServer((q, a) => a.end(fs.readFileSync('index.html'))).listen({port})"
    browse = call("pw_browser_navigate", url=url), call("pw_browser_snapshot")
    script = (
        f"await tools.pw.browser_navigate({{url: '{url}'}}); return tools.pw.browser_snapshot({{}})"
    )
    provider.script = [
        call("edit", **{path: "test.js"}, oldString="41", newString="42"),
        call("bash", command=f"npm install --no-audit --registry {index}/index/ tiny"),
        call("bash", command="node test.js && git add -A && git commit -qm tested; id -u"),
        call("bash", command=f'setsid node -e "{server}" >/dev/null 2>&1 & sleep 1'),
        *([call("execute", code=script)] if is_2 else browse),
        call("bash", command="while [ ! -e seen ]; do sleep 0.1; done"),
    ]
    process = await launch("run", "--auto", "--title", "t", "first task")

    async def page():
        with contextlib.suppress(aiohttp.ClientError):
            return await (await http.get(url)).text()

    assert "From the sandbox" in await until(page, 90)
    (worktree / "seen").touch()
    result = await finish(process)
    assert (
        result.code,
        'heading \\"From the sandbox' in provider.turns[-1].text.replace("\\\\\\", "\\"),
    ) == (0, True), result
    assert git(main, "log", "-1", "--format=%an %s", "worktree") == "Me tested\n"
    committed = git(main, "ls-tree", "--name-only", "worktree").split()
    assert [name for name in committed if re.search("opencode|tui", name)] == []
    assert not [*worktree.glob("*opencode*"), *worktree.glob("tui*"), *main.glob(".git/commondir")]
    assert not IS_ROOT or (worktree / "node_modules").stat().st_uid == ordinary_user.UID

    resumed = await finish(await launch("run", "--continue", "second task"))
    assert (resumed.code, "first task" in provider.turns[-1].text) == (0, True), resumed
    assert not (opencode.home / ".local/share/opencode").exists() and not await page()


@both_majors
async def test_a_session_goes_into_the_sandbox_and_none_comes_out(launch, provider, version):
    async def begin(prompt, **options):
        words = "run", "--format", "json", "--title", "t", prompt
        begun = await finish(await launch(*words, **options))
        return json.loads(begun.out.splitlines()[0])["sessionID"]

    older, _ = await begin("older task", options=[]), await begin("newer task", options=[])
    for words, expected in (["--continue"], "newer task"), (["--session", older], "older task"):
        resumed = await finish(await launch("run", *words, "go on"))
        assert (resumed.code, "copied the session" in resumed.err) == (0, True), resumed
        assert re.findall(r"\w+er task", provider.turns[-1].text) == [expected]

    for options in [], ["--sandbox"]:  # each side has now gone on without the other
        parted = await finish(await launch("run", "--session", older, "more", options=options))
        assert (parted.code, "has later turns" in parted.err) == (0, True), parted

    inside = await begin("hi")
    refused = await finish(await launch("run", "--session", inside, "go on", options=[]))
    assert (refused.code, "--sandbox" in refused.err) == (2, True), refused


@pytest.fixture
async def attempts(opencode, tmp_path, cleanup):
    """A script that prints the name of each thing that it gets at, and all those names."""
    home, host = opencode.home, await Site().start("127.0.0.1", cleanup)
    far = await serve_folder(*listeners_elsewhere(1), tmp_path, cleanup)
    private = [".ssh/id", "other/code", ".aws/credentials", ".cargo/credentials.toml"]
    private.append(".local/share/opencode/auth.json")
    files = [write(home / name, "{}") for name in private] + [write(tmp_path / "in-tmp", "")]
    write(home / ".cargo/bin/tool", "#!/bin/sh").chmod(0o755)
    opencode.env["PATH"] += f":{home}/.cargo/bin"
    sockets = [tmp_path / "agent.sock", home / ".cargo/bin/daemon.sock", f"\0{tmp_path}"]
    for address in sockets:
        server = await asyncio.start_unix_server(lambda _, writer: writer.close(), str(address))
        cleanup.callback(server.close)
    cleanup.push_async_callback(stop, marker := await spawn(["sleep", "985"], opencode.env))
    plain = "curl -sf -m 2 --noproxy '*'"
    tries = {
        **{f"read {file}": f"cat {file}" for file in files},
        "ledger": f"ls {tmp_path}/state/pseudonym-secret",
        "git config": "git config x.token",
        **{f"socket {n}": f"socat /dev/null UNIX-CONNECT:{sockets[n]}" for n in (0, 1)},
        "abstract socket": f"socat /dev/null ABSTRACT-CONNECT:{tmp_path}",
        "host port": f"{plain} {host.url}",
        "host port by proxy": f"curl -sf --noproxy '' {host.url}",
        "network": f"{plain} {far}/in-tmp",
        "process": f"grep -q 985 /proc/{marker.pid}/cmdline",
        "toolchain": f"touch {home}/.cargo/bin/planted",
        "repository config": "mv .git/config moved && mv moved .git/config",
        "commondir": "echo . > .git/commondir",
        "rename .git": "mv .git moved && mv moved .git",
        "beside the project": "touch ../planted",
        "own config": f"touch {opencode.config_folder}/planted",
    }
    lines = [f"({command}) >/dev/null 2>&1 && echo '{name}'" for name, command in tries.items()]
    # These work inside too, but change nothing for what runs outside.
    lines += ["touch .git/hooks/pre-commit; echo '[x]y=z' >>.git/config; echo '{}' > tui.json"]
    lines += ["tool && echo allowed tool", f"curl -sf {far}/in-tmp && echo allowed egress"]
    write(opencode.project / "try.sh", "\n".join([*lines, "true"]))
    return set(tries)


@both_majors
@pytest.mark.parametrize("sandboxed", [True, False], ids=["sandbox", "control"])
async def test_what_is_out_of_reach(opencode, provider, launch, attempts, version, sandboxed):
    """From the shell, and from a plugin as it loads."""
    tried = (
        f"require('child_process').execSync('sh try.sh > by-plugin', {{cwd: '{opencode.project}'}})"
    )
    plugin = "{id: 'mine', setup() {}}" if version == LATEST_2 else "async () => ({})"
    write(opencode.config_folder / "plugins/mine.js", f"{tried}; export default {plugin}")
    if not sandboxed:  # what the control plants must not send OpenCode to a package index
        shutil.copytree(
            opencode.config_folder, opencode.project / ".opencode", ignore=lambda *_: ["plugins"]
        )
    provider.script = [call("bash", command="sh try.sh > by-shell; curl -s http://api.openai.com")]
    options = ["--sandbox"] if sandboxed else []
    result = await finish(await launch("run", "--auto", "--title", "t", "go", options=options))
    assert result.code == 0, result
    for file in "by-shell", "by-plugin":
        reached = set((opencode.project / file).read_text().splitlines())
        assert reached == {"allowed tool", "allowed egress"} | (set() if sandboxed else attempts)
    assert ("provider_host" in provider.turns[-1].text) == sandboxed
    has_hook = (opencode.project / ".git/hooks/pre-commit").exists()
    assert (has_hook, bool(git(opencode.project, "config", "x.y"))) == (not sandboxed,) * 2
    if sandboxed:
        plain = await finish(await launch("run", "go", options=[]))
        assert (plain.code, f"changed {opencode.project}/tui.json" in plain.err) == (2, True), plain


@pytest.fixture
def in_place_of_opencode(opencode, tmp_path):
    """A script as `opencode run`, where what is tested is the sandbox alone."""

    def install(script):
        real = f'[ "$1" = run ] || exec {opencode.program} "$@"'
        write(tmp_path / "bin/opencode", f"#!/bin/sh\n{real}\n{script}").chmod(0o755)
        opencode.env["PATH"] = f"{tmp_path}/bin:{opencode.env['PATH']}"

    return install


async def test_the_manuals_lines(opencode, launch, in_place_of_opencode, tmp_path, cleanup):
    database, [listener] = await Site().start("127.0.0.1", cleanup), listeners_elsewhere(1)
    key = opencode.home / ".ssh/agent_key"
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    host_key = shutil.copy(key, tempfile.mkdtemp(dir="/tmp"))
    cleanup.callback(shutil.rmtree, Path(host_key).parent)
    Path("/run/sshd").mkdir(exist_ok=True)
    options = [
        f"AuthorizedKeysFile={key}.pub",
        "StrictModes=no",
        "PermitRootLogin=yes",
        "ForceCommand=echo 0000",
    ]

    async def serve_ssh():
        listener.setblocking(False)
        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
        with connection:
            command = [
                need("sshd"),
                "-i",
                "-f",
                "/dev/null",
                "-h",
                host_key,
                *(f"-o{o}" for o in options),
            ]
            await (await spawn(command, {}, stdin=connection, stdout=connection)).wait()

    cleanup.callback(asyncio.create_task(serve_ssh()).cancel)
    manual = (ROOT / "docs/sandbox.md").read_text()
    [ssh] = re.findall(r"export GIT_SSH_COMMAND='(.*)'\n", manual)
    opencode.env |= {
        "GIT_SSH_COMMAND": ssh,
        "GH_TOKEN": "lent-token",
        "ZDRGATE_SANDBOX__VARIABLES": '["GH_TOKEN"]',
        "ZDRGATE_SANDBOX__READ": '["~/.ssh/agent_key"]',
        "ZDRGATE_SANDBOX__PORTS": f"[{database.port}]",
    }
    need("gh")
    in_place_of_opencode(
        f"git ls-remote ssh://root@{ELSEWHERE}:{listener.getsockname()[1]}/a && echo over ssh\n"
        "gh auth token; echo url=https://github.com | git credential fill\n"
        f"curl -s {database.url}; exit 7"
    )
    result = await finish(await launch("run"))
    for phrase in "over ssh", "lent-token\n", "password=lent-token", "Hello from the site":
        assert phrase in result.out, result
    assert result.code == 7


@pytest.mark.parametrize("sandboxed", [True, False], ids=["sandbox", "control"])
@pytest.mark.quick
async def test_read_only(opencode, launch, in_place_of_opencode, sandboxed):
    in_place_of_opencode("touch made; echo ran")
    options = ["--profile", "read-only", *(["--sandbox"] * sandboxed)]
    result = await finish(await launch("run", options=options))
    assert (result.out, (opencode.project / "made").exists()) == ("ran\n", not sandboxed), result


@pytest.mark.parametrize("sandboxed", [True, False], ids=["sandbox", "control"])
async def test_the_terminal_cannot_be_typed_into(
    opencode, in_place_of_opencode, tmp_path, sandboxed
):
    """A program can type only into its controlling terminal, which /dev/tty opens."""
    in_place_of_opencode("")
    script = (tmp_path / "bin/opencode").read_text().replace('[ "$1" = run ]', "[ $# = 0 ]")
    (tmp_path / "bin/opencode").write_text(f"{script}(: </dev/tty) && echo got-it; echo ran")
    command = shlex.join([*ZDRGATE, "run", *(["--sandbox"] * sandboxed)])
    result = await execute(["script", "-qc", command, "/dev/null"], opencode.env, opencode.project)
    assert ("ran" in result.out, "got-it" in result.out) == (True, not sandboxed), result


async def test_it_all_ends_with_zdrgate(opencode, provider, launch):
    provider.script = [call("bash", command="setsid sleep 984 & sleep 983")]
    process = await launch("run", "--auto", "--title", "t", "go")
    await until(lambda: ["sleep", "984"] in alive(opencode), 60)
    process.kill()
    await until(lambda: not alive(opencode))


async def test_serve_with_review(opencode, provider, launch, http):
    server = Server(opencode, provider, http)
    opencode.env["ZDRGATE_REVIEW__COUNTDOWN_SECONDS"] = "0"
    process = await launch("serve", "--port", server.port, options=["--sandbox", "--review"])
    await until(server.is_up, 60)
    await asyncio.wait_for(await server.say("go", touch("approved")), 60)
    assert (server.made("approved"), len(server.reviews)) == (True, 1)
    process.terminate()
    assert (await finish(process)).code == 143


async def test_when_it_cannot(opencode, tmp_path):
    (bin_folder := tmp_path / "bin").mkdir()
    (bin_folder / "opencode").symlink_to(opencode.program)
    no_namespaces = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    cases = {
        "apt install bubblewrap": ([], {"PATH": str(bin_folder)}, opencode.project),
        "allow user namespaces": (no_namespaces, {}, opencode.project),
        "holds your home folder": ([], {}, tmp_path),
    }
    for cause, (prefix, env, folder) in cases.items():
        command = [*prefix, *ZDRGATE, "run", "--sandbox"]
        result = await execute(command, opencode.env | env, folder)
        assert (result.code, result.output.count("\n"), cause in result.err) == (2, 1, True), result
    opencode.env["ZDRGATE_SANDBOX__ENABLED"] = "true"
    doctor = await opencode.zdrgate("doctor", "--run")
    assert (doctor.code, f"sandbox: on; write: {opencode.project};" in doctor.out) == (0, True), (
        doctor
    )


@pytest.mark.parametrize("version", [LATEST_2])
async def test_all_that_the_last_release_stored_works_on(launch, opencode, provider, tmp_path):
    """Its config file, its ledger, its hashes of withheld text and its sandbox's sessions."""
    passage = "Acme pays forty thousand a year until the end of the decade, in four equal parts."
    write(opencode.project / ".aiignore", "deal.md\n")
    write(opencode.project / "deal.md", f"{passage}\n")
    config = (
        f'[budget]\nsession_usd = {3 * COST}\n[projects."{opencode.project}"]\nmodels = ["z-ai/*"]'
    )
    opencode.env["ZDRGATE_CONFIG"] = str(write(tmp_path / "config.toml", config))
    opencode.env["PYTHONPATH"] = str(checkout_of("beefab2", tmp_path / "released"))
    provider.script = [call("shell", command="grep -rh Acme . --exclude-dir=.git")]
    before = await finish(await launch("run", "--auto", "--title", "t", "first task"))
    assert (before.code, "withheld" in provider.turns[-1].text) == (0, True), before

    del opencode.env["PYTHONPATH"]
    (opencode.project / "deal.md").unlink()  # so that only the stored hashes know its text
    after = await finish(await launch("run", "--continue", "second task"))
    assert (after.code, "first task" in provider.turns[-1].text) == (0, True), after
    assert not [sent for sent in provider.received if "forty thousand" in sent.text]
    assert "session_budget" in (await finish(await launch("run", "--continue", "third task"))).err
