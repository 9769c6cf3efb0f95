import asyncio
import os
import shutil
import subprocess
from unittest.mock import AsyncMock

import pytest

from tests.support.product import (
    Ask,
    Config,
    Desktop,
    OpenCodeApi,
    RepositoryFacts,
    Reviewer,
    ReviewFailed,
    approver,
    parse_verdict,
)
from tests.support.provider import COST, MODEL, Raw, Say
from tests.support.proxy import until

SAFE = '{"verdict": "safe", "reason": "routine"}'


@pytest.mark.parametrize(
    "text",
    ["safe", f"Sure! {SAFE}", f"{SAFE}{SAFE}", '{"verdict": "SAFE"}', '[["verdict", "safe"]]', "",
     '{"verdict": "risky", "verdict": "safe"}', '{"verdict": "safe", "unless": 1}'],
)  # fmt: skip
def test_only_a_strict_verdict_counts(text):
    with pytest.raises(ReviewFailed):
        parse_verdict(text)


async def test_its_calls_take_the_route_the_budget_and_the_ledger(start, provider, http):
    proxy, provider.default = (
        await start(budget={"session_usd": COST}),
        Say(f"```json\n{SAFE}\n```"),
    )
    reviewer = Reviewer(http, proxy.url, "", 5)
    assert await reviewer.ask(MODEL, "ses", {}) == (True, "routine")
    with pytest.raises(ReviewFailed, match="session_budget"):
        await reviewer.ask(MODEL, "ses", {})
    [sent] = provider.received
    assert (sent.body["provider"]["zdr"], "tools" in sent.body, proxy.ledger()[0]["kind"]) == (
        True,
        False,
        "review",
    )


@pytest.mark.skipif(
    os.name == "nt" or not shutil.which("git"), reason="needs git and a POSIX shell"
)
async def test_the_pinned_pull_request(tmp_path, monkeypatch):
    def gh_knows(number):
        answer = f'{{"url": "https://github.com/a/b/pull/{number}", "state": "OPEN"}}'
        (tmp_path / "gh").write_text(f"#!/bin/sh\necho '{answer}'")
        (tmp_path / "gh").chmod(0o755)

    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert await (await RepositoryFacts.at(tmp_path)).evidence("git push", tmp_path) == {}
    monkeypatch.setenv("PATH", f"{tmp_path}:{path}")
    subprocess.run(["git", "init", "-qb", "work", tmp_path], check=True)
    gh_knows(1)
    pinned = await RepositoryFacts.at(tmp_path)
    assert (await pinned.evidence("git push", tmp_path))["pull_request"].endswith("/a/b/pull/1")
    for command in "gh pr comment -R c/d", "git push git@github.com:c/d.git", "cd .. && git push":
        assert await pinned.evidence(command, tmp_path) == {}
    gh_knows(2)
    assert await pinned.evidence("git push", tmp_path) == {}
    gh_knows(1)
    subprocess.run(["git", "-C", tmp_path, "checkout", "-qb", "other"], check=True)
    assert await pinned.evidence("git push", tmp_path) == {}


async def test_a_refused_password_is_said_once(provider, http, caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(approver, "RECONNECT_SECONDS", 0.01)
    provider.default, desktop = Raw([], 401), AsyncMock()
    api = OpenCodeApi(http, provider.url, "opencode", "wrong")
    following = asyncio.create_task(
        approver.Approver(Config(), api, None, desktop, None, 0).follow(tmp_path)
    )
    await until(lambda: len(provider.received) > 3)
    following.cancel()
    assert (caplog.text.count("refused the password"), desktop.tell.await_count) == (1, 1)


@pytest.mark.parametrize("verdict", [SAFE, SAFE.replace("safe", "risky")])
async def test_a_long_command_is_still_announced(proxy, provider, http, verdict):
    ask = Ask("1", "s", "/w", "bash", [], None, command=f"echo {'x' * 999}; make deploy")
    api, desktop, provider.default = AsyncMock(), Desktop(), Say(verdict)
    api.root_session.return_value, api.history.return_value = "s", ([], MODEL)
    desktop.tell = AsyncMock(return_value=None)
    reviewer = Reviewer(http, proxy.url, "", 5)
    approver.Approver(Config(), api, reviewer, desktop, RepositoryFacts("", "", ""), 1).on_ask(ask)
    await until(lambda: desktop.tell.await_count)
    _, text, buttons = desktop.tell.await_args.args
    assert text.startswith("echo x") and "make deploy (1,017 characters)" in text
    assert "Approve" not in buttons
