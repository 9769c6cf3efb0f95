"""Text stays private, whatever becomes of its file. What is generated blinds nobody."""

import mmap
import os
import random
import shutil
import subprocess
import textwrap
import time

import pytest

from tests.support.formats import CHAT
from tests.support.private import LICENCE, MARKER, TELLTALE, Project, lay_out, prose, table
from tests.support.product import ToolCall, contents

SOURCE = "export const total = (items) => items.reduce((sum, each) => sum + each.price, 0);\n"


def is_withheld(project, text):
    return not TELLTALE.search(project.sent(("bash", {"command": "make report"}, text)))


@pytest.mark.posix
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 12))))
def test_a_random_history(tmp_path, seed):
    choose, private = random.Random(seed), [prose(1), table(2)]
    files = {"p/a.md": private[0], "p/b.csv": private[1], "a.js": SOURCE, ".aiignore": "p/"}
    project, history = Project(tmp_path, files), []
    folder = project.folder

    def a_name(*folders):
        path = folder / choose.choice(folders) / f"{choose.randrange(6)}{choose.choice(endings)}"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    endings, anywhere = [".md", ".csv", ".txt", ".bak"], ["p", "p/deep", "", "docs", "out"]
    for step in range(25):
        known = sorted(f for f in folder.rglob("*.*") if f.suffix in endings)
        action = choose.choice(["write", "append", "copy", "move", "delete", "commit", "restart"])
        old, new = choose.choice(known or [None]), a_name(*anywhere)
        if action in ("write", "append"):
            private.append(choose.choice([prose, table])(seed * 100 + step + 10))
            with (new := a_name("p", "p/deep")).open(action[0]) as file:
                file.write(private[-1])
        elif action == "restart":
            project.restart()
        elif action == "commit":
            subprocess.run(["git", "add", "-A"], cwd=folder, check=True)
        elif old and old != new:
            {"copy": shutil.copy, "move": os.rename, "delete": lambda a, _: a.unlink()}[action](
                old, new
            )
        history.append((action, old, new))
        assert project.sent(SOURCE) == SOURCE
        on_disk = "".join(f.read_text() for f in folder.rglob("*.*") if f.suffix in endings)
        for text in (each for each in private if each in on_disk):
            assert is_withheld(project, text), history


def test_a_copy_from_before_the_first_run(tmp_path):
    files = {"p/a.csv": table(1), "sample.csv": table(1, 3), "p/b.py": LICENCE + prose(2)}
    files |= {f"{n}.py": f"{LICENCE}print('part', {n}, 'is ready')\n" for n in range(3)}
    project = Project(tmp_path, files | {".aiignore": "p/"})
    assert is_withheld(project, table(1)) and project.sent(LICENCE) == LICENCE


@pytest.mark.posix
def test_a_converted_copy_that_git_tracks(tmp_path):
    project = Project(tmp_path, {"p/a.md": prose(1, 20), "a.md": textwrap.fill(prose(1, 20), 50)})
    subprocess.run(["git", "add", "a.md"], cwd=project.folder, check=True)
    project.restart(meanwhile={".aiignore": "p/"})
    assert is_withheld(project, prose(1, 20))


def test_a_file_whose_text_is_not_known_under_another_name(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a.pkl": b"\x80\4\0\0rows"})
    (project.folder / "p/a.pkl").rename(project.folder / "b.pkl")
    project.restart()
    assert MARKER.fullmatch(project.sent(("bash", {"command": "show b.pkl"}, "rows")))


def test_a_list_that_shrank_holds_until_it_is_accepted(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a": prose(1)})
    (project.folder / ".aiignore").unlink()
    for _ in range(2):
        project.restart()
        assert is_withheld(project, prose(1)) and "zdrgate accept" in project.notes[-1]


def test_a_file_that_is_shown_again_and_again_pushes_nothing_out(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a": prose(1), "p/b": prose(2, 2000)})
    assert is_withheld(project, prose(1))
    assert all(is_withheld(project, f"{n}\n{prose(2, 2000)}") for n in range(80))
    (project.folder / "p/a").unlink()
    project.restart()
    assert is_withheld(project, prose(1).replace("\n", " "))


def test_files_that_are_gone_use_up_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MAX_TEXT", len(prose(0, 150)))
    project = Project(tmp_path, {".aiignore": "p/", "p/0": prose(0, 100)})
    for n in range(1, 8):
        (project.folder / f"p/{n - 1}").rename(project.folder / f"p/{n}")
        assert is_withheld(project, prose(n - 1))
        lay_out(project.folder, {f"p/{n}": prose(n, 100)})
        assert is_withheld(project, prose(n)) and not project.notes


@pytest.mark.posix
def test_changes_that_send_no_event(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a": prose(1)})
    os.link(file := project.folder / "p/a", tmp_path / "link")
    (tmp_path / "link").write_text(prose(2))
    assert is_withheld(project, prose(2))
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as memory:
        for seed in 3, 4:
            memory[:] = prose(seed).encode()
            assert is_withheld(project, prose(seed))
    file.write_text(prose(5))
    os.utime(file, (time.time() - 9999,) * 2)
    assert is_withheld(project, prose(5))


def test_what_a_run_generates(tmp_path):
    files = {".aiignore": "dist/\n*.log\np/", "dist/old.js": "a", "p/a.csv": table(1)}
    project = Project(tmp_path, files)
    output = "test_cart.py::test_total_of_an_empty_cart PASSED in a blink\n"
    made = {"src/cart.js": SOURCE, "dist/cart.js": SOURCE, "test.log": output + table(1)}
    lay_out(project.folder, made)
    assert project.sent(SOURCE + output) == SOURCE + output
    sent = project.sent(("bash", {"command": "cat test.log"}, made["test.log"]))
    assert sent.startswith(output) and not TELLTALE.search(sent)
    assert list(filter(project.is_private, [*made, "dist/old.js"])) == ["dist/old.js"]
    project.restart()
    assert not project.admit(CHAT.body())[1].judge(ToolCall("", "bash", {"command": "a >test.log"}))
    assert project.is_private("test.log") and project.sent(SOURCE + output) == SOURCE + output


def test_a_traceback_through_a_listed_dependency(tmp_path):
    project = Project(tmp_path, {".aiignore": ".venv/\nconfig.yaml", ".venv/lib/a.py": "a"})
    for text in 'File ".venv/lib/a.py", line 1, in f\n    g()', "+  - ./config.yaml:/config.yaml":
        assert project.sent(("bash", {"command": "pytest"}, text)) == text
    assert MARKER.search(project.sent(("bash", {"command": "grep -r a"}, ".venv/lib/a.py:a")))


def test_what_the_model_wrote_never_becomes_private(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a": prose(1)})
    _, gate = project.admit(CHAT.body())
    assert not gate.judge(ToolCall("id", "write", {"filePath": "draft.md", "content": prose(2)}))
    lay_out(project.folder, {"p/a": prose(1) + prose(2)})
    assert MARKER.sub("", project.sent(prose(1) + prose(2))) == f"\n{prose(2)}"


@pytest.mark.posix
@pytest.mark.parametrize("backup", ["cart.js.bak", "temp/cart.js"])
def test_a_listed_backup_does_not_hide_its_original(tmp_path, backup):
    project = Project(tmp_path, {"cart.js": SOURCE, backup: SOURCE})
    subprocess.run(["git", "add", "cart.js"], cwd=project.folder, check=True)
    project.restart(meanwhile={".aiignore": "*.bak\ntemp/"})
    assert project.is_private(backup) and project.sent(SOURCE) == SOURCE
