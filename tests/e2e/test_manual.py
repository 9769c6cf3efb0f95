"""Every `console` block in the manual is what its commands print, with the real OpenCode 2.

The pages run in order, in one project, so a report shows the sessions before it. After a change of
output, `UPDATE_MANUAL=1` writes the blocks afresh.
"""

import os
import re
import shlex
from subprocess import STDOUT

import pytest

from tests.support.programs import LATEST_2
from tests.support.provider import Say, call
from tests.support.proxy import ROOT, finish

PAGES = ["README.md", "docs/opencode.md", "docs/privacy.md", "docs/guards.md", "docs/metrics.md"]
BLOCK = re.compile(r"```console\n(.*?)```", re.S)


def test_no_page_is_left_out():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert {page for page in pages if BLOCK.search(page.read_text())} == {ROOT / p for p in PAGES}


@pytest.mark.parametrize("version", [LATEST_2])
async def test_the_samples(opencode, provider):
    (opencode.project / ".env").write_text("DB_PASSWORD=correct-horse-battery\n")
    provider.script = [
        call("shell", command="cat .env"),
        Say("The deploy fails because .env has no DB_HOST."),
        call("webfetch", url="file:///etc/hosts"),
        Say("I may not open local files that way."),
    ]
    del opencode.env["ZDRGATE_SERVER__PORT"], opencode.env["ZDRGATE_EGRESS__PORT"]

    def as_at_home(text):
        """With a user's names for what is the test's own."""
        text = text.replace(provider.url, "https://openrouter.ai/api/v1")
        text = text.replace(str(opencode.project), "/home/me/app")
        text = text.replace(str(opencode.home), "/home/me")
        text = re.sub(r"; read: [^;]+", "; read: ...", text)  # this machine's toolchains
        text = re.sub(r"\x1b\[[\d;]*m| +$", "", text, flags=re.M)
        return re.sub(r"\n{3,}", "\n\n", text).strip()

    for page in PAGES:
        shown = fresh = (ROOT / page).read_text()
        for block in BLOCK.findall(shown):
            printed = ""
            for command in re.findall(r"^\$ (zdrgate .*)", block, re.M):
                process = await opencode.start_zdrgate(*shlex.split(command)[1:], stderr=STDOUT)
                printed += f"$ {command}\n{as_at_home((await finish(process)).out)}\n"
            fresh = fresh.replace(block, printed)
        if os.environ.get("UPDATE_MANUAL"):
            (ROOT / page).write_text(fresh)
        else:
            assert fresh == shown
    assert not any("correct-horse" in sent.text for sent in provider.received)
