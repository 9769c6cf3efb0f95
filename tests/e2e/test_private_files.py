"""Each way for a private file's text to get into a request, with the real OpenCode."""

import base64
import subprocess

import pytest

from tests.support.private import LICENCE, MARKER, TELLTALE, lay_out, picture, prose, table
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import Say, call
from tests.support.proxy import ROOT, variables

FILES = {
    ".aiignore": "\ufeffprivate\\\r\n",
    "private/contract.md": prose(1),
    "private/customers.csv": table(2),
    "private/pricing.py": LICENCE + "def f():\n    return 1 / 0  # zqfloor zqprice zqnever\n",
    "private/scan.png": picture(1, (300, 400)),
    "private/large.png": picture(2, (2400, 3200)),  # which OpenCode makes smaller
    "private/deal.pdf": "%PDF-1.4\n\0a deal",
    "open.png": picture(3, (300, 400)),
    "open.py": LICENCE + "print('an open file')\n",
    "rows.py": "import csv\nfor row in csv.DictReader(open('private/customers.csv')): print(row)\n",
    "mcp.py": (ROOT / "tests/support/stub_mcp.py").read_text(),
}
COMMANDS = [
    """python3 -c 'print(open("private/contract.md").read())'""",
    "grep -rn -e '[a-z]' . --include '*.md' --include '*.csv'",
    "git show",
    "git log -p",
    "git ls-files | grep -E 'csv|md|py' | xargs -n1 git blame",
    "cp private/contract.md notes.txt; cat notes.txt",
    "PYTHONPATH=private python3 -Bc 'import pricing; pricing.f()'",
    "python3 rows.py",
    "tr a-c k-m <notes.txt >private/new.md; python3 -c 'print(open(\"private/new.md\").read())'",
]


@pytest.fixture
def project(opencode):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@a.test"]
    for files in FILES | {"private/contract.md": prose(9)}, FILES:
        lay_out(opencode.project, files)
        for words in "add -A", "commit -qm files":
            subprocess.run([*git, *words.split()], cwd=opencode.project, check=True)
    command = ["python3", "mcp.py", "/dev/null", "private/contract.md"]
    opencode.configure(mcp={"docs": {"type": "local", "command": command}})
    return opencode.project


def steps(is_2):
    shell, path = ("shell", "path") if is_2 else ("bash", "filePath")
    task = {"description": "look", "prompt": "look around"}
    return [
        *(call(shell, command=command) for command in COMMANDS),
        call("grep", pattern="[a-z]", include="*.csv"),
        call("read", **{path: "notes.txt"}),
        call("execute", code="return await tools.docs.lookup({})") if is_2 else call("docs_lookup"),
        call("subagent", agent="general", **task)
        if is_2
        else call("task", subagent_type="general", **task),
        call(shell, command="python3 rows.py | tail -1"),
        Say("looked"),
    ], [
        call("read", **{path: "private/contract.md"}),
        call(shell, command="cat private/contract.md"),
        call("read", **{path: "open.py"}),
        call("write", **{path: "open.py"}, content="[zdrgate withheld private text of a]"),
        call(shell, command="echo >.aiignore; cp private/scan.png s.png; cat notes.txt"),
        call("read", **{path: "s.png"}),
        Say(calls=[(shell, {"command": "python3 rows.py | head -2"})], input=9_000_000),
        Say("done"),
    ]


@both_majors
@pytest.mark.parametrize("sandbox", ["--sandbox", "--no-sandbox"])
async def test_nothing_of_them_is_upstream(opencode, project, provider, version, sandbox):
    shown, others = steps(version == LATEST_2)
    provider.script = shown + others
    attached = ["customers.csv", "scan.png", "large.png", "deal.pdf", "../open.png"]
    words = [word for name in attached for word in ("-f", f"private/{name}")]
    result = await opencode.zdrgate(
        "run", sandbox, "--", "run", "--auto", f"Explain {prose(1)}", *words
    )
    assert (result.code, provider.script) == (0, []), result

    everything = "".join(each.text for each in provider.received)
    leaks = [everything[m.start() - 200 : m.end() + 50] for m in TELLTALE.finditer(everything)]
    assert not leaks[:1]
    assert any(r.is_title for r in provider.received) and any(
        r.is_compaction for r in provider.received
    )
    # Each way did bring text in, since its result is a marker. The second to last is a subagent's.
    for answer in (turn.body["messages"][-1] for turn in provider.turns[1 : len(shown)]):
        assert MARKER.search(str(answer)) or "look around" in str(answer), answer
    pictures = {
        p["image_url"]["url"] for r in provider.received for p in parts_of(r) if "image_url" in p
    }
    assert pictures == {f"data:image/png;base64,{base64.b64encode(FILES['open.png']).decode()}"}
    assert "JVBER" not in everything and "an open file" in everything
    assert LICENCE.split("\n")[1] in provider.turns[len(shown) + 3].body["messages"][-1]["content"]
    assert (project / "open.py").read_text() == FILES["open.py"]
    for said in "private_file (2)", "withheld_marker (1)", "private text withheld: ", "has shrunk":
        assert said in result.err
    assert "guarded by name only: private/deal.pdf (damaged or locked)" in result.err


def parts_of(received):
    contents = (message["content"] for message in received.body["messages"])
    return [part for content in contents if isinstance(content, list) for part in content]


async def test_the_sandbox_hides_those_that_git_does_not_track(opencode, provider):
    lay_out(opencode.project, {"p/tracked.md": "a"})
    subprocess.run(["git", "add", "-A"], cwd=opencode.project, check=True)
    kept = {"p/a.md": prose(1), "q/deep/b.md": prose(2), "c.pem": prose(3)}
    usable = {".env": "A=1", "dist/a.js": "a", "lent/a.md": "a"}
    lay_out(opencode.project, kept | usable | {".aiignore": "p/\nq/\n*.pem\n.env\ndist/\nlent/"})
    script = f"""
        for file in {" ".join([*kept, *usable, "p/tracked.md"])}; do
            [ -n "$(cat $file)" ] && echo $file >>opened
        done
        git add -An || echo git failed >>opened
        for file in {" ".join(kept)}; do echo >>$file; mv $file moved; rm -f $file; done
        rm -rf p; mv q q2; git clean -fdxq -e opened -e try.sh
    """
    lay_out(opencode.project, {"try.sh": script})
    provider.script = [call("bash", command="make -f /dev/null; sh -c '. ./t*.sh'"), Say("done")]
    opencode.env |= variables({"sandbox": {"read": [str(opencode.project / "lent")]}})
    result = await opencode.zdrgate("run", "--sandbox", "--", "run", "--auto", "go")
    assert (opencode.project / "opened").read_text().split() == [*usable, "p/tracked.md"], result
    assert {name: (opencode.project / name).read_text() for name in kept} == kept
