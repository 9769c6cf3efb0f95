"""The manual's set-ups, with the real Claude Code and Codex CLI."""

import re

from tests.support.programs import installed, write
from tests.support.provider import Say, call
from tests.support.proxy import ROOT, execute


def set_up(language, proxy):
    manual = (ROOT / "docs/recipes.md").read_text().partition("## Other clients")[2]
    return re.search(rf"```{language}\n(.*?)```", manual, re.S)[1].replace(
        "http://127.0.0.1:8484", proxy.url
    )


def check(result, proxy, provider):
    assert (result.code, "All done." in result.out) == (0, True), result
    assert "from the file" in provider.received[-1].text
    assert all(sent.body["provider"]["zdr"] for sent in provider.received)
    [session] = {record.session for record in proxy.records if record.status == 200}
    assert len(session) > 30


async def test_claude_code(proxy, provider, env, tmp_path):
    env["PATH"] += f":{installed('claude-code/node_modules/.bin')}"
    file = write(tmp_path / "project/a.txt", "from the file")
    provider.script = [call("Read", file_path=str(file)), Say("All done.")]
    command = set_up("sh", proxy).rstrip() + " -p hi"
    check(await execute(["sh", "-c", command], env, file.parent), proxy, provider)


async def test_codex(proxy, provider, env, tmp_path):
    write(tmp_path / "home/.codex/config.toml", set_up("toml", proxy))
    file = write(tmp_path / "project/a.txt", "from the file")
    provider.script = [call("exec_command", cmd="cat a.txt"), Say("All done.")]
    command = [installed("codex/node_modules/.bin/codex"), "exec", "--skip-git-repo-check"]
    result = await execute([*command, "-s", "danger-full-access", "hi"], env, file.parent)
    check(result, proxy, provider)
