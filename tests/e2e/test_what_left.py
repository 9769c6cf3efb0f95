"""What zdrgate says has left, against what the provider received from the real OpenCode."""

import json
import re
import stat

import pytest

from tests.support.git import git
from tests.support.private import lay_out, prose
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import COST, Raw, Say, as_json, call
from tests.support.proxy import variables
from tests.support.secrets import made_up
from tests.support.site import Site

SECRET = made_up()
SHOWN = ["AGENTS.md", "attached.md", "conf/app.env", "found.py", "read.py", "shown.py", "sub.py"]
FILES = {name: f"# text-of-{name}\n" for name in (*SHOWN, "only-listed.py", "unread.py")} | {
    "conf/app.env": f"# text-of-conf/app.env\nSHOP_API_KEY={SECRET}\n",
    "found.py": "needle = 1  # text-of-found.py\n",
    ".aiignore": "deal.md\n",
    "deal.md": prose(1),
}


@pytest.fixture
async def job(opencode, provider, version, cleanup):
    lay_out(opencode.project, FILES)
    git(opencode.project, "add", "deal.md")  # or a sandbox would not have it
    site, is_2 = await Site().start("127.0.0.2", cleanup), version == LATEST_2
    shell, path = ("shell", "path") if is_2 else ("bash", "filePath")
    task = {"description": "look", "prompt": "look around"}
    provider.script = [
        call("read", **{path: "read.py"}),
        call("read", **{path: "missing.py"}),
        call(shell, command="cat shown.py conf/app.env"),
        call(shell, command="ls only*; wc -l unread.py"),
        call("grep", pattern="needle"),
        call(shell, command="cp deal.md /tmp/copy.md; cat /tmp/copy.md"),
        call("webfetch", url=site.url, format="text"),
        call("subagent", agent="general", **task)
        if is_2
        else call("task", subagent_type="general", **task),
        call("read", **{path: "sub.py"}),
        Say("looked"),
        Say("done"),
    ]
    return ["--", "run", "--auto", "go", "-f", "attached.md"]


@both_majors
@pytest.mark.parametrize("sandbox", ["--sandbox", "--no-sandbox"])
async def test_the_lists_and_the_capture(opencode, provider, job, tmp_path, sandbox):
    summary, capture = tmp_path / "summary.json", tmp_path / "capture"
    flags = sandbox, "--summary", summary, "--capture", capture
    result = await opencode.zdrgate("run", *flags, *job)
    assert (result.code, provider.script) == (0, []), result
    assert f"capturing every prompt in {capture}" in result.err

    kept = [file.read_text() for file in capture.iterdir()]
    assert sorted(kept) == sorted(each.raw.decode() for each in provider.received)
    assert {stat.S_IMODE(each.stat().st_mode) for each in (capture, *capture.iterdir())} == {
        0o700,
        0o600,
    }

    facts, received = json.loads(summary.read_text()), "".join(kept)
    assert facts["files"] == sorted(set(re.findall(r"text-of-([\w/.-]+)", received))) == SHOWN
    assert [(each["name"], each["masked"]) for each in facts["secrets"]] == [("SHOP_API_KEY", True)]
    assert [each["file"] for each in facts["withheld"]] == ["deal.md"]
    assert facts["hosts"] == ["127.0.0.2"] and SECRET not in received + summary.read_text()
    assert (facts["outcome"], facts["providers"]) == ("ok", {"Fireworks": len(kept)})
    assert facts["cost_usd"] == pytest.approx(COST * len(kept))


@both_majors
async def test_no_name_and_no_text_need_be_on_disk(opencode, job, tmp_path):
    opencode.env |= variables({"checkpoints": {"enabled": False}, "ledger": {"file_names": False}})
    assert (await opencode.zdrgate("run", *job)).code == 0
    ours = [*(tmp_path / "state").rglob("*"), *opencode.home.glob("**/zdrgate/**/*")]
    stored = b"".join(file.read_bytes() for file in ours if file.is_file())
    assert b"Fireworks" in stored
    for word in *SHOWN, "text-of", "deal.md":
        assert str(word).encode() not in stored


@both_majors
@pytest.mark.parametrize("outcome", ["budget", "loop", "refused", "timeout", "error", "step_limit"])
async def test_how_a_run_ended(opencode, provider, version, tmp_path, outcome):
    flags, provider.default = {
        "budget": (["--budget", 2.5 * COST], call("glob", pattern="*")),
        "loop": ([], call("glob", pattern="*")),
        "step_limit": ([], call("glob", pattern="*")),
        "refused": ([], as_json({"error": {"message": "matching your data policy"}}, 404)),
        "timeout": (["--idle-timeout", 8], Raw([60])),
        "error": ([], as_json({"error": {"message": "no"}}, 400)),
    }[outcome]
    summary = tmp_path / "summary.json"
    opencode.env |= variables({"loops": {"max_steps": 2}}) if outcome == "step_limit" else {}
    result = await opencode.zdrgate("run", "--summary", summary, *flags, "--", "run", "--auto", "a")
    facts = json.loads(summary.read_text())
    assert (facts["outcome"], facts["exit_code"]) == (outcome, result.code), result
    assert outcome != "budget" or facts["cost_usd"] <= 4 * COST
