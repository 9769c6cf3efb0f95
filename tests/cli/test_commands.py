import asyncio
import json
import socket
import tomllib

import pytest

from tests.support.formats import CHAT
from tests.support.provider import Raw, Say
from tests.support.proxy import KEY, ZDRGATE, execute, until


@pytest.fixture
def zdrgate(env):
    return lambda *words, **variables: execute([*ZDRGATE, *words], env | variables)


@pytest.mark.posix
async def test_sigterm_lets_open_streams_finish(start_process, provider):
    proxy, go_on = await start_process(), asyncio.Event()
    provider.script = [Say("to the end", edit=lambda chunks: Raw([chunks[0], go_on, *chunks[1:]]))]
    answer = asyncio.create_task(proxy.ask(stream=True))
    await until(lambda: provider.received)
    proxy.process.terminate()
    await until(lambda: "stopping" in proxy.log.read_text())
    await asyncio.sleep(0.2)
    go_on.set()
    assert ((await answer).text, await proxy.process.wait(), len(proxy.ledger())) == (
        "to the end",
        0,
        1,
    )
    assert f'"baseURL": "{proxy.url}/v1"' in proxy.log.read_text()


async def test_mistakes_get_one_line(zdrgate, tmp_path):
    (tmp_path / "bad.toml").write_text("[server]\nprot = 1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "in use": zdrgate("serve", "--port", taken.getsockname()[1]),
            "did you mean server.port": zdrgate("serve", "--config", tmp_path / "bad.toml"),
            "needs server.token": zdrgate("serve", "--host", "0.0.0.0"),
            "npm install -g opencode-ai": zdrgate("run", PATH=str(tmp_path)),
            "does not allow --auto": zdrgate(
                "run", "--profile", "read-only", "--", "run", "--auto"
            ),
        }
        for cause, result in zip(cases, await asyncio.gather(*cases.values()), strict=True):
            assert (result.code, result.output.count("\n"), cause in result.err) == (2, 1, True), (
                result
            )


@pytest.mark.parametrize("command", [["run"], ["doctor"], ["config", "opencode"]])
@pytest.mark.posix
async def test_an_unknown_major_version(zdrgate, tmp_path, command):
    (program := tmp_path / "opencode").write_text('#!/bin/sh\necho "$@" >>$0.log; echo v3.0.1')
    program.chmod(0o755)
    result = await zdrgate(*command, PATH=str(tmp_path))
    assert (result.code, result.output.count("\n"), "3.0.1" in result.err) == (2, 1, True), result
    assert (tmp_path / "opencode.log").read_text() == "--version\n"


async def test_explain(zdrgate, provider, tmp_path):
    (tmp_path / "r.json").write_text(
        "\ufeff" + json.dumps(CHAT.body(user="me", provider={"only": ["deepinfra"]}))
    )
    cases = {
        "claude-sonnet-4-5": (
            0,
            "endpoint  amazon-bedrock",
            "google-vertex/global (Google): Safety",
        ),
        "mistral-small-2504": (1, "unknown_model", "mistralai/mistral-small-2503"),
        tmp_path / "r.json": (0, '"zdr":true', "drops     user", "excluded  fireworks"),
        "http://0xa9fea9fe/": (1, "metadata_origin", 'allow = ["169.254.169.254"]'),
        "file:///etc/passwd": (1, "blocked_scheme"),
        "example.com/a": (0, "allowed"),
    }
    results = await asyncio.gather(*(zdrgate("explain", subject) for subject in cases))
    for (code, *phrases), result in zip(cases.values(), results, strict=True):
        assert result.code == code and all(phrase in result.out for phrase in phrases), result
    assert not provider.received


async def test_config(zdrgate):
    token = {"ZDRGATE_SERVER__TOKEN": "hunter2", "ZDRGATE_SERVER__PORT": "9"}
    shown, example, fragment = await asyncio.gather(
        *(zdrgate("config", what, **token) for what in ("show", "example", "opencode"))
    )
    assert json.loads(shown.out)["server"]["port"] == 9
    assert tomllib.loads(example.out)["server"]["port"] == 8484
    assert '"baseURL": "http://127.0.0.1:9/v1"' in fragment.out  # whichever version is installed
    assert not any(secret in shown.out + fragment.out for secret in ("hunter2", KEY))


async def test_the_snippet_asks_for_a_token_once_there_are_users(zdrgate, tmp_path):
    (config := tmp_path / "team.toml").write_text((await zdrgate("user", "ann")).out)
    printed = await zdrgate("config", "opencode", "--config", config, PATH=str(tmp_path))
    assert "{env:ZDRGATE_SERVER__TOKEN}" in printed.out


@pytest.mark.posix
async def test_a_user_is_not_appended_twice(env, tmp_path):
    (config := tmp_path / "team.toml").touch()
    command = ["sh", "-c", f'"$@" user ann >>{config}', "-", *ZDRGATE]
    codes = [(await execute(command, env | {"ZDRGATE_CONFIG": str(config)})).code for _ in "ab"]
    assert codes == [0, 2] and list(tomllib.loads(config.read_text())["users"]) == ["ann"]


@pytest.mark.parametrize("command", ["report", "status"])
async def test_a_user_with_no_home(env, request, command):
    if not request.config.isolated:
        pytest.skip("needs a user namespace")
    homeless = {name: value for name, value in env.items() if not name.startswith(("HOME", "XDG_"))}
    result = await execute(["unshare", "--map-user=54321", *ZDRGATE, command], homeless)
    assert (result.code, result.err) == (2, "zdrgate: this user has no home folder; set HOME\n")


async def test_a_processor_that_is_too_old(env, tmp_path, request):
    if not request.config.isolated:
        pytest.skip("needs a mount namespace")
    (tmp_path / "qemu64").write_text("processor : 0\nflags : fpu mmx sse sse2 lm pni cx16\n")
    script = f'mount --bind {tmp_path}/qemu64 /proc/cpuinfo && exec "$@" serve'
    result = await execute(["unshare", "-m", "sh", "-c", script, "-", *ZDRGATE], env)
    assert result.code == 2 and "lacks SSE 4.2" in result.err, result
