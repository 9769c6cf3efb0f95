"""`reload`, `status` and what else is used while a proxy runs."""

import asyncio
import json
import plistlib
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.gate import open_gate
from tests.support.product import Config, GuardRules, Sessions, ToolCall
from tests.support.provider import Raw, Say
from tests.support.proxy import OPENCODE, ZDRGATE, execute, until


@pytest.fixture
def config(env, tmp_path):
    env["ZDRGATE_CONFIG"] = str(file := tmp_path / "z.toml")
    file.write_text("budget.daily_usd = 0.01")
    return file


@pytest.fixture
def zdrgate(env):
    return lambda *words: execute([*ZDRGATE, *words], env)


@pytest.mark.posix
async def test_reload(start_process, provider, config, zdrgate):
    proxy, go_on = await start_process(), asyncio.Event()
    await proxy.ask()
    message = (await proxy.ask(headers=OPENCODE)).error["message"]
    assert "$0.01 of $0.01" in message and "zdrgate reload" in message
    assert str(config) in (await proxy.ask()).error["message"]

    config.write_text("budget.daily_usd = 'lots'")
    bad = await zdrgate("reload")
    assert (bad.code, "budget.daily_usd" in bad.err, (await proxy.ask()).status) == (2, True, 402)

    config.write_text("budget.daily_usd = 1\nledger.retention_days = 5")
    assert "these need a restart: ledger" in (await zdrgate("reload")).out
    provider.script = [Say("whole", edit=lambda chunks: Raw([chunks[0], go_on, *chunks[1:]]))]
    stream = asyncio.create_task(proxy.ask(stream=True))
    await until(lambda: not provider.script)
    config.write_text("budget.daily_usd = 0")
    proxy.process.send_signal(signal.SIGHUP)
    await until(lambda: proxy.log.read_text().count("reloaded the settings") == 2)
    go_on.set()
    assert ((await stream).text, (await proxy.ask()).status) == ("whole", 402)


async def test_status(start_process, config, zdrgate, http):
    assert (await zdrgate("status")).out == "No proxy is running.\n"
    proxy, token = await start_process(server={"token": "tok"}), {"x-api-key": "tok"}
    for _ in range(2):
        await proxy.ask(headers=token)
    shown = (await zdrgate("status")).out
    for phrase in "z-ai/glm-5.3-flash", "$0.01 of $0.01", "daily_budget at":
        assert phrase in shown
    link = shown.split()[-1]
    assert (await http.get(link)).status == 200
    page_key = link.partition("@")[0].rpartition(":")[2]
    assert (await proxy.ask(headers={"x-api-key": page_key})).status == 401
    assert (await http.post(f"{proxy.url}/control/reload", headers=token)).status == 401
    proxy.process.kill()
    await proxy.process.wait()
    assert json.loads((await zdrgate("status", "--json")).out) == []


async def test_serve_borrows_opencodes_key(start_process, env, provider, tmp_path):
    del env["OPENROUTER_API_KEY"]
    (data := tmp_path / "home/.local/share/opencode").mkdir(parents=True)
    (data / "auth.json").write_text('{"openrouter": {"type": "api", "key": "sk-or-stored"}}')
    proxy = await start_process()
    for headers in {}, {"x-api-key": "sk-or-own"}:
        await proxy.ask(headers=headers)
    keys = [sent.headers["Authorization"] for sent in provider.received]
    assert keys == ["Bearer sk-or-stored", "Bearer sk-or-own"]


async def test_a_mistyped_option_is_not_passed_on(zdrgate):
    result = await zdrgate("run", "--sandbx")
    assert (result.code, "did you mean --sandbox?" in result.err) == (2, True), result


async def test_models(zdrgate):
    [row] = json.loads((await zdrgate("models", "SONNET", "--json")).out)
    assert (row["input_usd"], row["context"]) == ([1, 1], 200_000)
    assert row["providers"] == ["Amazon Bedrock", "Fireworks"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
async def test_the_shell_function(zdrgate, tmp_path, shell):
    for name in "zdrgate", "opencode":
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf "[%s]" {name} "$@"')
        (tmp_path / name).chmod(0o755)
    script = (
        await zdrgate("config", shell)
    ).out + "opencode run 'a b'; opencode auth login; opencode"
    program = shutil.which(shell) or pytest.skip(f"needs {shell}")
    done = await execute(
        [program, "-c", script], {"PATH": f"{tmp_path}:/bin", "HOME": str(tmp_path)}
    )
    assert done.out == "[zdrgate][run][--][run][a b][opencode][auth][login][zdrgate][run][--]"


async def test_the_units(zdrgate, config, tmp_path, start_process):
    agent = plistlib.loads((await zdrgate("config", "launchd")).out.encode())
    assert (await (await start_process(agent["ProgramArguments"])).ask()).status == 200
    (unit := tmp_path / "zdrgate.service").write_text((await zdrgate("config", "systemd")).out)
    analyze = shutil.which("systemd-analyze") or pytest.skip("needs systemd-analyze")
    checked = subprocess.run([analyze, "verify", "--man=no", unit], capture_output=True, text=True)
    assert (checked.returncode, "zdrgate" in checked.stderr) == (0, False), checked.stderr


@pytest.mark.parametrize(
    ("name", "argument", "allowed"),
    [
        ("write", "/home/me/.config/zdrgate/config.toml", False),
        ("edit", "../.config/zdrgate/config.toml", False),
        ("write", "~/.local/state/zdrgate/ledger.sqlite3", False),
        ("write", "z.toml", False),
        ("read", "/home/me/.local/state/zdrgate/running/1.json", False),
        ("bash", "sed -i s/1/9/ ~/.config/'zdrgate'/config.toml", False),
        ("bash", "cd $HOME/.local/state/zdrgate && rm ledger*", False),
        ("bash", "echo x >> ${XDG_CONFIG_HOME:-~/.config}/zdrgate/config.toml", False),
        ("bash", "echo x >> z.toml", False),
        ("bash", "sh -c 'uvx zdrgate reload'", False),
        ("bash", "zdrgate forget . --yes", False),
        ("bash", "python -m proxy reload", False),
        ("bash", "kill -HUP $(pgrep -f zdrgate)", False),
        ("read", "/home/me/.config/zdrgate/config.toml", True),
        ("bash", "cat ~/.config/zdrgate/config.toml", True),
        ("bash", "git commit -m 'Explain zdrgate reload'; zdrgate explain a/b", True),
        ("write", "docs/zdrgate/fizz.toml", True),
    ],
)
def test_the_agent_cannot_change_the_rules(name, argument, allowed):
    own = ("/home/me/.config/zdrgate", "/home/me/.local/state/zdrgate", "/home/me/app/z.toml")
    rules = GuardRules(
        Config.model_validate({"tools": {"workspace": "/home/me/app"}}), own_paths=own
    )
    gate, _ = open_gate((rules, Sessions()))
    refusal = gate.judge(
        ToolCall("id", name, {"command" if name == "bash" else "filePath": argument})
    )
    assert (refusal and refusal.reason) == (None if allowed else "own_files")


async def test_a_reload_with_nothing_running_fails(zdrgate):
    result = await zdrgate("reload")
    assert (result.code, result.out) == (1, "No proxy is running.\n")


@pytest.mark.linux
@pytest.mark.parametrize("was_there_at_the_start", [True, False])
async def test_a_reload_whose_file_is_gone_changes_nothing(
    start_process, zdrgate, tmp_path, was_there_at_the_start
):
    (usual := tmp_path / "home/.config/zdrgate/config.toml").parent.mkdir(parents=True)
    if was_there_at_the_start:
        usual.write_text("budget.daily_usd = 0")
    proxy = await start_process()
    usual.write_text("budget.daily_usd = 0")
    assert (await zdrgate("reload")).code == 0
    usual.unlink()
    result = await zdrgate("reload")
    assert (result.code, f"{usual} is gone" in result.err) == (2, True)
    assert (await proxy.ask()).status == 402


@pytest.mark.parametrize("by_a_reload", [False, True])
async def test_a_proxy_that_has_needed_a_token_opens_only_on_purpose(
    start_process, config, zdrgate, by_a_reload
):
    ann = f"users.ann.token_sha256 = '{'a' * 64}'"
    config.write_text("" if by_a_reload else ann)
    first = await start_process()
    config.write_text(ann)
    await zdrgate("reload")
    first.process.kill()
    config.write_text("")
    refused = await zdrgate("serve")
    assert (refused.code, "has needed a token" in refused.err) == (2, True)
    Path(refused.err.strip().rpartition(" delete ")[2]).unlink()
    assert (await (await start_process()).ask()).status == 200


async def test_serve_refuses_a_gateway(config, zdrgate):
    config.write_text("gateway.url = 'http://127.0.0.1:9'")
    refused = await zdrgate("serve")
    assert (refused.code, "gateway.url is set" in refused.err) == (2, True)
