"""A file is under the rules of the project that holds it, wherever the run began."""

import pytest

from tests.support import views, ways
from tests.support.formats import CHAT, FORMATS
from tests.support.git import git, repository
from tests.support.private import MARKER, TELLTALE, Project, lay_out, prose
from tests.support.product import DIALECTS, ToolCall

LOCAL = {"privacy": {"local_only": True}}
FILES = {"lib/main.txt": prose(1), "legal/plan.md": prose(2), "dist/out.log": prose(3)}


def blocked(project, command):
    _, gate = project.admit(CHAT.body(["go"], ["shell"]))
    refusal = gate.judge(ToolCall("id", "shell", {"command": command}))
    return refusal and refusal.reason


def beside(tmp_path, entry, files=FILES, **config):
    lay_out(globex := repository(tmp_path / "globex"), files)
    entries = {str(globex): entry} if entry else {}
    return Project(tmp_path, {"src/a": "", "README.md": "a"}, projects=entries, **config)


def printed(text):
    return "shell", {"command": "make report"}, text


@pytest.mark.parametrize("kind", ["shows", "writes", "uploads"])
@pytest.mark.parametrize("place", ["../globex", "globex"])
def test_a_closed_project(tmp_path, place, kind):
    lay_out(globex := repository(tmp_path / "project" / place), FILES)
    project = Project(tmp_path, {"src/a": ""}, projects={str(globex): LOCAL})
    commands = ways.commands("bash", kind, f"{place}/lib/main.txt")
    assert [each for each in commands if blocked(project, each) != "private_file"] == []
    assert not blocked(project, "cat src/a") and not blocked(project, f"ls {place}")
    assert not any(TELLTALE.search(project.sent(printed(text))) for text in FILES.values())


@pytest.mark.parametrize(
    ("entry", "general", "is_closed"),
    [
        ({"models": {"allow": ["own/*"]}}, {}, True),
        ({"models": {"deny": ["z-ai/*"]}}, {}, True),
        ({"openrouter": {"provider": {"only": ["azure"]}}}, {}, True),
        ({"gateway": {"url": "https://gate.test"}}, {}, True),
        ({"models": {"allow": ["*/*"]}}, {"models": {"allow": ["z-ai/*"]}}, False),
        ({"budget": {"daily_usd": 1}, "sandbox": {"enabled": True}}, {}, False),
    ],
)
def test_what_closes_one(tmp_path, entry, general, is_closed):
    project = beside(tmp_path, entry, **general)
    assert bool(blocked(project, "cat ../globex/lib/main.txt")) == is_closed


def test_its_history_and_its_other_worktrees(tmp_path):
    lay_out(globex := repository(tmp_path / "clients/globex"), FILES)
    git(globex, "add", "-A")
    git(globex, "commit", "-m", "files")
    git(globex, "worktree", "add", tmp_path / "hotfix")
    project = Project(tmp_path, projects={str(tmp_path / "clients"): LOCAL})
    assert blocked(project, "cat ../hotfix/lib/main.txt") == "private_file"
    assert project.sent(("shell", {"command": "git add . && git log"}, prose(7))) == prose(7)
    for command in (
        "git -C ../clients/globex log -p",
        "cd ../hotfix && git show HEAD~1:old.txt",
        "for d in ../*/; do git -C $d log -p | grep ^-; done",
        r"find .. -name .git -maxdepth 3 -execdir git log --format=%s \;",
    ):
        assert MARKER.fullmatch(project.sent(("shell", {"command": command}, prose(7))))


def test_an_open_project_within_a_closed_folder(tmp_path):
    lay_out(tmp_path / "globex", FILES)
    entries = {str(tmp_path): LOCAL, str(tmp_path / "project"): {"local_only": False}}
    project = Project(tmp_path, {"a.md": prose(5)}, projects=entries)
    assert blocked(project, "cat ../globex/lib/main.txt") and not blocked(project, "cat a.md")
    assert project.sent(views.cat("a.md", prose(5))) == prose(5)


def test_it_opens_again_with_its_entry(tmp_path):
    assert MARKER.search(beside(tmp_path, LOCAL).sent(printed(prose(1))))
    assert Project(tmp_path).sent(printed(prose(1))) == prose(1)
    assert Project(tmp_path, {".aiignore": "a"}).sent(printed(prose(2))) == prose(2)


REACHING_IN = pytest.mark.parametrize(
    "command",
    [
        "cat ../globex/legal/plan.md",
        "grep -rh . ..",
        "cd .. && rg zq",
        "cd ../globex && make report",
        """python3 -c 'print(open("../globex/legal/plan.md").read())'""",
    ],
)


@REACHING_IN
def test_the_list_of_a_project_with_no_entry(tmp_path, command):
    project = beside(tmp_path, None, FILES | {".aiignore": "legal/"})
    assert bool(blocked(project, command)) == command.startswith("cat")
    for _ in range(2):
        assert MARKER.search(project.sent(printed(prose(2))))
        assert project.sent(printed(prose(1))) == prose(1)
        project.restart()


@REACHING_IN
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_a_call_from_before_the_session_came_to_us(tmp_path, command, form):
    project = beside(tmp_path, None, FILES | {".aiignore": "legal/"})
    steps = [("shell", {"command": f"cat ../{n}/a ../{n}/b"}, "") for n in range(300)]
    history = ["go", printed(prose(2)), *steps, ("shell", {"command": command}, prose(2))]
    [dialect] = [each for each in DIALECTS if each.path == form.path]
    sent, _ = project.admit(form.body(history), dialect)
    assert not TELLTALE.search(str(sent)) and MARKER.search(str(sent))


def test_an_entrys_own_list_and_patterns(tmp_path):
    entry = {"privacy": {"private_files": ["/legal"]}, "secrets": {"patterns": [r"GX-\d+"]}}
    project = beside(tmp_path, entry, secrets={"mode": "mask"})
    assert MARKER.search(project.sent(printed(prose(2))))
    assert project.sent(printed("see GX-12")) == "see GX-12"
    assert not blocked(project, "cat ../globex/lib/main.txt")
    assert "GX-13" not in project.sent(printed("see GX-13"))
