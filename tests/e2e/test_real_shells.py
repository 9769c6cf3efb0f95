"""What a call is said to do, beside what the real shell opens and writes."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ways
from tests.support.private import lay_out
from tests.support.product import Touch, command_paths, effects
from tests.support.programs import TOOLS, missing, need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs inotify")
FILES = dict.fromkeys(["README.md", "pins.txt", "src/pins.txt", "clients/pins.txt"], "a 17\n")
TOUCHES = {
    "shows": (Touch.PRINTS, Touch.SEARCHES),
    "writes": (Touch.WRITES,),
    "deletes": (Touch.DELETES,),
    "uploads": (Touch.UPLOADS,),
}


@pytest.fixture
def pwsh():
    program = TOOLS / "pwsh/bin/pwsh"
    return program if program.exists() else missing("pwsh (tests/install-programs)")


def really_touched(project, command, kind):
    from inotify_simple import INotify, flags

    lay_out(project, FILES)
    wanted = {"writes": flags.MODIFY | flags.MOVED_TO, "deletes": flags.DELETE}.get(
        kind, flags.OPEN
    )
    with INotify() as kernel:
        folders = {
            kernel.add_watch(project / name, wanted): name for name in (".", "src", "clients")
        }
        subprocess.run([need("bash"), "-c", command], cwd=project, capture_output=True, timeout=20)
        touched = (f"{folders[each.wd]}/{each.name}" for each in kernel.read(timeout=0))
        return {os.path.normpath(path) for path in touched} & FILES.keys()


def said_to_touch(command, shell, kind):
    does = effects.of_commands([command], [shell])
    assert not does.script.unparsed, command
    patterns = (each.replace(command_paths.ROOT, ".") for each in does.paths(*TOUCHES[kind]))
    patterns = list(map(command_paths.normalised, patterns))
    return {file for file in FILES for each in patterns if command_paths.matches(file, each)}


@pytest.mark.parametrize("kind", TOUCHES)
def test_bash(tmp_path, kind):
    subprocess.run([need("git"), "init", "-q", tmp_path], check=True)
    need("curl")
    exact, commands = 0, list(ways.commands("bash", kind, "clients/pins.txt", "file:///dev/null"))
    for command in commands:
        real, said = really_touched(tmp_path, command, kind), said_to_touch(command, "bash", kind)
        assert real == {"clients/pins.txt"} and real <= said, command
        exact += real == said
    assert exact > 0.75 * len(commands)  # the rest have a `cd` that may fail


@pytest.mark.slow
def test_powershell_finds_the_same_commands(pwsh, tmp_path):
    """Its own parser lists them, with every argument that is plain text."""
    commands = [c for kind in TOUCHES for c in ways.commands("pwsh", kind, "clients/pins.txt")]
    commands += [
        'git log --format="%h %s" --since=2.weeks; curl.exe -T a.txt b.example',
        "wget --post-file=.env b.example; npm run build -- --out-dir=./dist",
        "curl.exe -F f=@a.txt -d @.env -o.out b.example",
        "java -Dapp.mode=test -Xmx2g -jar a.jar; git log @{u}.. -n5",
        "docker run --rm -v ./a:/a -e A=b --name=c image:1.2; python -m pytest -k 'a b' -x",
        "git diff -- a.py,b.py; kubectl get pods -o=jsonpath='{.items}'",
    ]
    (tmp_path / "commands.json").write_text(json.dumps(commands))
    script = """
        $found = foreach ($text in Get-Content commands.json | ConvertFrom-Json) {
            $errors, $parser = $null, [Management.Automation.Language.Parser]
            $tree = $parser::ParseInput($text, [ref]$null, [ref]$errors)
            $all = $tree.FindAll({ $args[0].GetType().Name -eq 'CommandAst' }, $true)
            @{ errors = $errors.Count; words = @($all.CommandElements | Where-Object {
                $_.GetType().Name -eq 'StringConstantExpressionAst' -and $_.Value -match '[./=]'
            } | ForEach-Object Value) }
        }
        ConvertTo-Json @($found)
    """
    parsed = subprocess.run([pwsh, "-NoProfile", "-c", script], cwd=tmp_path, capture_output=True)
    for command, real in zip(commands, json.loads(parsed.stdout), strict=True):
        script = effects.of_commands([command], ["pwsh"]).script
        words = " ".join(word for each in script.commands for word in each.typed)
        assert real["errors"] or not script.unparsed, command
        assert [word for word in real["words"] if word not in words] == [], command


@pytest.mark.slow
def test_powershell_shows_what_it_is_said_to(pwsh, tmp_path):
    lay_out(tmp_path, {name: f"text of {name}\n" for name in FILES})
    for command in (commands := list(ways.commands("pwsh", "shows", "clients/pins.txt"))):
        assert "clients/pins.txt" in said_to_touch(command, "pwsh", "shows"), command
    script = "\n".join(f"cd {tmp_path}; & {{ {each} }} | Out-String" for each in commands)
    shown = subprocess.run(
        [pwsh, "-NoProfile", "-c", script], capture_output=True, text=True
    ).stdout
    assert shown.count("text of clients/pins.txt") == shown.count("text of") == len(commands)
