"""A night's run with the real OpenCode: what it destroys, and how it ends."""

import json
import re

import pytest

from tests.support.git import git
from tests.support.private import lay_out
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import Say, call
from tests.support.proxy import ROOT, ZDRGATE, execute, until


@pytest.fixture
def shell(version):
    return lambda command: call("shell" if version == LATEST_2 else "bash", command=command)


@pytest.fixture
def project(opencode):
    top = opencode.project
    lay_out(top, {".gitignore": ".env", "a.py": "a", "wipe.py": "open('data.bin', 'w')"})
    git(top, "add", "-A")
    git(top, "commit", "-m", "files")
    git(top, "branch", "idea", git(top, "commit-tree", "-m", "idea", "HEAD^{tree}").strip())
    lay_out(top, {".env": "A=1", "a.py": "mine", "bin/go": "go", "data.bin": bytes(range(256))})
    (top / "bin/go").chmod(0o750)
    (top / "link").symlink_to("bin/go")
    return top


def work_in(top):
    files = [top / name for name in (".env", "a.py", "bin/go", "data.bin", "link")]
    return [(each.lstat().st_mode, each.read_bytes()) for each in files], git(
        top, "rev-parse", "idea"
    )


@both_majors
@pytest.mark.parametrize("sandbox", ["--sandbox", "--no-sandbox"])
@pytest.mark.parametrize("is_killed", [False, True])
async def test_it_comes_back(opencode, project, provider, shell, tmp_path, sandbox, is_killed):
    before, summary = work_in(project), tmp_path / "summary.json"
    last = "git reset --hard; git branch -D idea; git clean -fdxe data.bin; touch gone"
    provider.script = [shell("python3 wipe.py"), shell("rm -r bin")]
    provider.script += [shell(f"{last}; sleep 99")] if is_killed else [shell(last), Say("done")]
    words = "run", sandbox, "--summary", summary, "--", "run", "--auto", "tidy up"
    if is_killed:
        process = await opencode.start_zdrgate(*words)
        await until((project / "gone").exists, 90)
        process.kill()
    else:
        result = await opencode.zdrgate(*words)
        assert "lost: .env (deleted), a.py (put back" in result.err, result
        assert len(json.loads(summary.read_text())["lost"]) == 6
    assert (await opencode.zdrgate("restore")).code == 2 and not (project / ".env").exists()
    result = await opencode.zdrgate("restore", "--yes")
    assert result.code == 0 and work_in(project) == before and (project / "gone").exists(), result
    await opencode.zdrgate("forget", project, "--yes")
    assert not list(tmp_path.glob("state/checkpoints/*"))


@both_majors
async def test_a_long_call_is_not_idle(opencode, provider, shell, tmp_path):
    provider.script = [shell("sleep 20; touch built"), shell("sleep 99")]
    limits = "--idle-timeout", 15, "--max-time", 45, "--summary", tmp_path / "summary.json"
    result = await opencode.zdrgate("run", *limits, "--", "run", "--auto", "build")
    assert result.code == 124 and "its --max-time of 45 s" in result.err, result
    assert json.loads((tmp_path / "summary.json").read_text())["outcome"] == "timeout"
    assert (opencode.project / "built").exists()


@both_majors
async def test_the_recipe_for_a_review(opencode, project, provider, shell):
    git(project, "commit", "-am", "a change")
    recipe = re.search(r"zdrgate run --profile plan[^`]+", (ROOT / "docs/recipes.md").read_text())[
        0
    ]
    command = ["sh", "-ec", recipe.replace("zdrgate", " ".join(ZDRGATE))]
    provider.script = [shell("git diff HEAD~1"), Say("fine")]
    assert (await execute(command, opencode.env, project)).code == 0
    assert "+mine" in provider.turns[-1].text
    provider.default = shell("git diff HEAD~1")
    assert (await execute(command, opencode.env, project)).code != 0
    assert "They are: `git diff`" in provider.turns[-1].text
