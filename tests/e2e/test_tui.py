"""OpenCode's full-screen interface through `zdrgate run --review`, in tmux."""

import asyncio
import shlex
import subprocess

import pytest

from tests.support.opencode_server import RISKY, SAFE
from tests.support.programs import LATEST_2, both_majors, need
from tests.support.provider import MODEL, Say, call
from tests.support.proxy import ZDRGATE, until
from tests.support.secrets import made_up


@pytest.fixture
def tmux(opencode, tmp_path, cleanup):
    def tmux(*words):
        command = [need("tmux"), "-S", tmp_path / "tmux", *words]
        return subprocess.run(
            command, env=opencode.env, cwd=opencode.project, capture_output=True, text=True
        ).stdout

    cleanup.callback(tmux, "kill-server")
    return tmux


@pytest.fixture
def sees(tmux):
    async def sees(text):
        try:
            await until(lambda: text in tmux("capture-pane", "-p"), 60)
        finally:
            print(screen := tmux("capture-pane", "-p"))
        return screen

    return sees


@pytest.fixture
def starts(tmux, sees):
    async def starts():
        await sees(welcome := "Prompts go only to")
        # If a toast is up as a session opens, version 1 may draw later ones under the messages.
        await until(lambda: welcome not in tmux("capture-pane", "-p"), 30)

    return starts


@both_majors
async def test_a_session(opencode, provider, tmp_path, tmux, sees, starts, version):
    """In the sandbox, where a resize has to be passed on."""
    opencode.configure(model="openrouter/openai/gpt-5")
    steps = [call("webfetch", url="file:///etc/passwd"), call("bash", command="touch safe")]
    steps += [call("bash", command="touch risky"), Say("Finished the job.")]
    verdicts = [SAFE, RISKY]
    provider.default = lambda sent: (steps if sent.body.get("tools") else verdicts).pop(0)
    opencode.env["ZDRGATE_REVIEW__COUNTDOWN_SECONDS"] = "1"
    del opencode.env["OPENCODE_DISABLE_AUTOUPDATE"]
    tmux("new-session", "-d", "-x", "110", "-y", "36", "bash --norc")
    launch = shlex.join(
        [*ZDRGATE, "run", "--sandbox", "--review", "--", "-m", f"openrouter/{MODEL}"]
    )
    tmux(
        "send-keys",
        f'stty -g >../before; {launch}; code=$?; stty -g >../after; echo "exit=$code"',
        "Enter",
    )

    await starts()
    tmux("send-keys", "do the job")
    await sees("do the job")
    tmux("send-keys", "Enter")
    await until(lambda: not verdicts, 60)
    await sees("Needs your approval")  # the toast
    screen = await sees("Permission required")
    assert "touch risky" in screen and "zdrgate:" not in screen
    assert [(opencode.project / name).exists() for name in ("safe", "risky")] == [True, False]
    await asyncio.sleep(0.5)
    tmux("send-keys", "Enter")
    await sees("Finished the job.")
    assert (opencode.project / "risky").exists()
    assert {sent.body["model"] for sent in provider.turns} == {MODEL}
    assert version != LATEST_2 or "zdrgate_blocked" in screen

    tmux("resize-window", "-x", "170", "-y", "40")
    await until(lambda: max(map(len, tmux("capture-pane", "-p").splitlines())) > 120)
    tmux("send-keys", "C-c")
    screen = await sees("exit=0")
    assert "interventions: blocked_scheme (1)" in screen and "zen_host" not in screen
    assert (tmp_path / "before").read_text() == (tmp_path / "after").read_text()
    assert tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag}").split() == [
        "0",
        "1",
        "0",
    ]


@both_majors
async def test_a_budget_is_raised_and_the_session_resumed(
    opencode, provider, tmux, sees, starts, version
):
    (config := opencode.home / "z.toml").write_text("budget.session_usd = 0.015")
    (bin_folder := opencode.home / "bin").mkdir()
    (bin_folder / "zdrgate").write_text(f'#!/bin/sh\nexec {shlex.join(ZDRGATE)} "$@"')
    (bin_folder / "zdrgate").chmod(0o755)
    opencode.env |= {"PATH": f"{bin_folder}:{opencode.env['PATH']}", "ZDRGATE_CONFIG": str(config)}
    tmux("new-session", "-d", "-x", "150", "-y", "40", "bash --norc")
    tmux("send-keys", 'eval "$(zdrgate config bash)"; opencode; echo "exit=$?"', "Enter")

    async def type_in(text):
        tmux("send-keys", text)
        await sees(text[:12])
        tmux("send-keys", "Enter")

    await starts()
    provider.script = [Say("First answer."), Say("Second answer.")]
    await type_in(f"use API_KEY={made_up()}")
    await sees("Masked 1 secret")
    await sees("This session has used $0.0")
    await type_in("second question")
    await sees("session_budget")
    await sees("reload`")

    config.write_text("budget.session_usd = 5")
    assert "Reloaded" in (await opencode.zdrgate("reload")).out
    await type_in("third question")
    await sees("Second answer.")
    assert "First answer." in provider.turns[-1].text

    tmux("send-keys", "C-c")
    *_, warning, resume, _ = (await sees("exit=0")).strip().splitlines()[:-1]
    assert "with no ZDR" in warning
    tmux("send-keys", f"clear; {resume}", "Enter")
    await sees("Second answer.")
