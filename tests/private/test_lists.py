"""Which paths are private, and how that changes during a run."""

import os
import random
import shutil
import subprocess
import sys
import time
import unicodedata

import pytest

from tests.support.private import MARKER, TELLTALE, Project, lay_out, prose
from tests.support.product import (
    Config,
    Refusal,
    UserError,
    Workspace,
    listen,
)
from tests.support.proxy import ZDRGATE

TEXT = prose(1)


def is_withheld(project, text=TEXT, **more):
    return not TELLTALE.search(project.sent(text, **more))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 40))))
@pytest.mark.posix
def test_as_git_reads_them(tmp_path, seed):
    choose, folders = random.Random(seed), ["", "a/", "b/", "a/b/", "a/a/", "b/c/"]
    pieces = r"""
        a b a/ b/ /a /b/c a/* a/** **/b *.csv x.* a/b/x.csv * */ /* **/c/*.md [xy].md ?.csv a/**/y*
        r\(1\).pdf *[[:digit:]]* [!x].* [a-c]/ ä/ *ä* **/ a**b \#n .* r(?).* {x,y}.*
    """
    folders, names = [*folders, "ä/", "a/.d/"], ["x.csv", "y.md", "r(1).pdf", "#n", ".e"]

    def some_list():
        lines = choose.choices(pieces.split(), k=choose.randint(1, 6))
        return "\n".join("!" * (choose.random() < 0.4) + line for line in lines)

    lists = {folder: some_list() for folder in ["", *choose.sample(folders, 2)]}
    paths = [folder + name for folder in folders for name in names]
    files = {f + name: text for f, text in lists.items() for name in (".aiignore", ".gitignore")}
    project = Project(tmp_path, files | dict.fromkeys(paths, "x"))
    ignored = subprocess.run(
        ["git", "-c", "core.quotePath=false", "check-ignore", *paths],
        cwd=project.folder,
        capture_output=True,
        text=True,
    )
    assert list(filter(project.is_private, paths)) == ignored.stdout.split(), lists


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffdata/clients/\r\n# a remark\r\n",
        "data\\clients\\\r\n",
        "data\\clients\\*.md",
        "./data/clients",
        "  data/clients/\xa0\t",
        "data/clients/  # never send these",
        "old\rdata/clients/\r",
        "data/clients/\r\n".encode("utf-16"),
        "# Verträge\r\ndata/clients/\r\n".encode("cp1252"),
    ],
)
def test_as_people_save_them(tmp_path, saved):
    project = Project(tmp_path, {".aiignore": saved, "data/clients/a.md": TEXT, "data/b.md": "b"})
    assert is_withheld(project) and not project.is_private("data/b.md")


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ("a/".encode("utf-16-le"), "save it as UTF-8"),
        ("ok\na[b", "line 2 of .*aiignore is not a pattern"),
        ("a\n" * 200_000, "over 256 KiB"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_list_that_cannot_be_read(tmp_path, saved, said):
    with pytest.raises(UserError, match=said):
        Project(tmp_path, {".aiignore": saved})
    project = Project(tmp_path, {".aiignore": "b/"})
    lay_out(project.folder, {"deep/.aiignore": saved})
    for _ in range(2):
        with pytest.raises(Refusal, match="private_unknown"):
            project.sent("hi")
    lay_out(project.folder, {"deep/.aiignore": "c/"})
    assert project.sent("hi") == "hi"


def test_the_settings_and_other_lists(tmp_path):
    lay_out(tmp_path, {"firm.list": "*.xls", "outside/d.md": TEXT})
    privacy = {
        "private_files": ["*.csv", "/top", f"{tmp_path}/outside/*.md"],
        "ignore_files": [".cursorignore", f"{tmp_path}/firm.list", "conf/ai.list"],
    }
    files = {".aiignore": "!*.csv\n!b", "sub/.cursorignore": "b", "conf/ai.list": "/c"}
    project = Project(tmp_path, files, privacy=privacy)
    private = ["x/a.csv", "top/a", "sub/b", "c", "a.xls", "../outside/d.md"]
    assert list(filter(project.is_private, [*private, "x/top/a", "b", "conf/c"])) == private
    assert is_withheld(project)


def test_a_list_in_a_subfolder_alone(tmp_path):
    project = Project(tmp_path, {"a/b/.aiignore": "c.md", "a/b/c.md": TEXT, "c.md": "public"})
    assert is_withheld(project) and not project.is_private("c.md")


def test_a_run_in_a_subfolder(tmp_path):
    project = Project(tmp_path, {".aiignore": "/p/", "p/a.md": TEXT, "src/b": ""}, inside="src")
    assert is_withheld(project) and project.is_private("../p/a.md")
    assert is_withheld(
        project, ("bash", {"command": "git log -p"}, "+++ b/p/old.md\n@@ -1\n+zqalpha")
    )


@pytest.mark.posix
def test_links(tmp_path):
    texts = {"outside/a.md": prose(1), "outside/more/b.md": prose(2), "project/p/c.md": prose(3)}
    lay_out(tmp_path, texts | {"project/.aiignore": "p/"})
    folder = tmp_path / "project"
    for link, target in {
        "p/a": "../../outside/a.md",
        "p/more": "../../outside/more",
        "p/up": "..",
        "soft": "p/c.md",
    }.items():
        (folder / link).symlink_to(target)
    os.link(folder / "p/c.md", folder / "hard")
    project = Project(tmp_path)
    assert all(is_withheld(project, text) for text in texts.values())
    assert all(map(project.is_private, ["soft", "hard", "../outside/a.md", "../outside/more/b.md"]))
    assert not project.is_private(".aiignore")
    (tmp_path / "outside/a.md").write_text(prose(4))
    assert is_withheld(project, prose(4))


@pytest.mark.posix
def test_a_sandboxed_agents_link_is_not_followed(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a": "a"}, sandbox={"enabled": True})
    lay_out(tmp_path, {"outside.md": TEXT})
    (project.folder / "p/b").symlink_to(tmp_path / "outside.md")
    assert project.sent(TEXT) == TEXT


@pytest.mark.posix
def test_worktrees(tmp_path):
    lay_out(main := tmp_path / "main", {"tracked.md": prose(2), "p/a.md": TEXT})
    git = ["git", "-C", main, "-c", "user.name=a", "-c", "user.email=a@a.test"]
    for words in "init -q", "add tracked.md", "commit -qm a":
        subprocess.run([*git, *words.split()], check=True)
    for tree in "project", "other":
        subprocess.run([*git, "worktree", "add", "-q", tmp_path / tree], check=True)
    lay_out(main, {".aiignore": "/p/\n/tracked.md"})  # which git does not track
    project = Project(tmp_path)
    assert is_withheld(project) and is_withheld(project, prose(2))
    assert all(map(project.is_private, ["p/new.md", "tracked.md", "../other/tracked.md"]))


def test_files_that_come_change_and_go(tmp_path):
    project = Project(tmp_path, {".aiignore": "*.secret\np/", "p/a": TEXT, "open.md": prose(9)})
    folder = project.folder
    for seed, name in enumerate(["p/a", "p/a", "p/b/c/d", "p/b/c/d", "new/deep/e.secret"], 2):
        lay_out(folder, {name: prose(seed)})
        assert is_withheld(project, prose(seed))
    lay_out(tmp_path, {"staged/c/d": prose(7)})
    (folder / "p/b").rename(tmp_path / "away")
    (tmp_path / "staged").rename(folder / "p/b")
    assert is_withheld(project, prose(7))
    lay_out(folder, {"p/b/c/d": prose(8)})
    assert is_withheld(project, prose(8)) and not is_withheld(project, prose(9))
    (folder / "open.md").rename(folder / "p/moved.md")
    assert is_withheld(project, prose(9))
    shutil.rmtree(folder / "p")
    assert all(is_withheld(project, prose(seed)) for seed in range(1, 10))


@pytest.mark.parametrize("loosened", [{".aiignore": ""}, {"p/.aiignore": "!a"}, {}])
def test_a_list_shrinks_only_at_a_reload(tmp_path, loosened):
    project = Project(tmp_path, {".aiignore": "p/*", "p/a": TEXT})
    lay_out(project.folder, loosened) if loosened else (project.folder / ".aiignore").unlink()
    assert is_withheld(project, session="s") and project.is_private("p/a")
    assert any("has shrunk" in note for note in project.notes) or "p/.aiignore" in loosened
    project.files.reload(project.rules.config)
    assert project.sent(TEXT, session="s") == TEXT and not project.is_private("p/a")


@pytest.mark.parametrize("at_first", [{}, {".aiignore": "other"}])
def test_a_list_that_grows_counts_at_once(tmp_path, at_first):
    project = Project(tmp_path, {"a.md": TEXT} | at_first)
    assert not is_withheld(project, session="s")
    lay_out(project.folder, {".aiignore": "other\na.md"})
    assert is_withheld(project, session="s")


def test_a_message_is_sent_the_same_way_again(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a": TEXT})
    message = f"{TEXT}\nand\n{prose(2)}"
    first = project.sent(message, session="s")
    lay_out(project.folder, {"p/a": prose(2)})
    assert project.sent(message, session="s") == first and is_withheld(
        project, prose(2), session="s"
    )


def test_a_resumed_session_after_its_files_have_changed(tmp_path):
    files = {"p/a": prose(1), "p/b": prose(2), "c": prose(3)}
    project = Project(tmp_path, files | {".aiignore": "p/\nc"})
    assert all(is_withheld(project, text) for text in files.values())
    lay_out(project.folder, {"p/a": "new", "c": "new"})
    (project.folder / "p/b").unlink()
    project.restart(meanwhile={".aiignore": "p/"})
    names = [MARKER.findall(project.sent(text)) for text in files.values()]
    assert names == [["p/a"], ["a file that is gone"], []]
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").glob("withheld/*"))
    assert stored and b"p/a" not in stored and TEXT[:7].encode() not in stored


def test_what_is_guarded_by_name_only(tmp_path):
    files = {f"node_modules/{n}/a.js": prose(n + 10) for n in range(50)}
    files |= {".aiignore": "node_modules\np/", "p/a.md": TEXT, "p/a.pdf": b"%PDF-1.7 a"}
    lay_out(tmp_path / "project", files | {"p/dump.sql": prose(2, 1000)})
    os.truncate(tmp_path / "project/p/dump.sql", 2**31)
    began = time.process_time()
    project = Project(tmp_path)
    assert time.process_time() - began < 2
    assert project.notes == [
        "private, but guarded by name only: p/a.pdf (damaged or locked), p/dump.sql (too large)"
    ]
    assert is_withheld(project) and all(
        map(project.is_private, ["p/dump.sql", "node_modules/1/a.js"])
    )
    assert is_withheld(project, ("bash", {"command": "grep -r a"}, "p/dump.sql:zqalpha"))


def test_with_no_list_nothing_is_loaded(tmp_path):
    script = (
        f"import sys, pathlib, {listen.__module__}; from {Config.__module__} import Config;"
        f"from {Workspace.__module__} import Workspace;"
        "here = pathlib.Path(sys.argv[1]);"
        "assert not Workspace(Config(), here, here, b'').refresh();"
        "sys.exit(bool({'numpy', 'wcmatch'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0


OTHER_AGENTS = {
    ".cursorignore": "p/",
    ".aiexclude": "p/",
    ".geminiignore": "p/",
    ".clineignore": "p/",
    "opencode.json": '{"permission": {"read": {"*": "allow", "p/*": "deny"}}}',
    "opencode.jsonc": '{"permissions": [{"action": "read", "resource": "p/*", "effect": "deny"},]}',
    ".claude/settings.json": '{"permissions": {"deny": ["Read(./p/**)", "Bash(b.md)"]}}',
}


@pytest.mark.parametrize("name", OTHER_AGENTS)
def test_the_lists_of_other_agents(tmp_path, name):
    files = {name: OTHER_AGENTS[name], "p/deep/a.md": TEXT, "b.md": "b"}
    project = Project(tmp_path, files)
    assert is_withheld(project) and not project.is_private("b.md")
    assert not is_withheld(Project(tmp_path, privacy={"skip_lists": [name]}))


@pytest.mark.linux
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_an_accented_name_in_an_ascii_locale(tmp_path, env, form):
    name = unicodedata.normalize(form, "Verträge/a.md")
    lay_out(tmp_path, {".aiignore": "Verträge/", name: TEXT})
    env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([*ZDRGATE, "explain", name], env=env, cwd=tmp_path, capture_output=True)
    assert done.stdout.startswith(b"private"), done
