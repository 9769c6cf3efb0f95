"""No program is started from the working folder, and none of our own words is expanded."""

import ast
import os
import plistlib
import sys

import pytest

from tests.support.product import (
    UserError,
    administrators_folders,
    bubblewrap,
    find_program,
    snippets,
)
from tests.support.proxy import ROOT, ZDRGATE, execute


@pytest.mark.parametrize("entry", ["", ".", "bin"])
def test_the_working_folder_is_not_searched(tmp_path, monkeypatch, entry):
    name = "opencode.exe" if os.name == "nt" else "opencode"
    for folder in tmp_path, tmp_path / "bin", tmp_path / "real":
        folder.mkdir(exist_ok=True)
        (folder / name).touch(0o755)
    monkeypatch.chdir(tmp_path)
    path = f"{entry}{os.pathsep}{tmp_path / 'real'}"
    assert find_program("opencode", {"PATH": path}) == str(tmp_path / "real" / name)


def test_no_program_is_started_by_its_bare_name():
    for file in ROOT.glob("proxy/**/*.py"):
        text = file.read_text("utf-8")
        assert "shutil.which(" not in text, file
        for node in ast.walk(ast.parse(text)) if "subprocess" in text else ():
            if isinstance(node, ast.Call) and "subprocess" in ast.unparse(node.func) and node.args:
                assert not ast.unparse(node.args[0]).lstrip("[").startswith("'"), file


async def test_words_are_not_expanded_and_any_letter_can_be_printed(env):
    env |= {"X": "its-value", "PYTHONIOENCODING": "cp1252"}
    result = await execute([*ZDRGATE, "explain", "проект-$X-%X%"], env)
    assert (result.code, "проект-$X-%X%" in result.out) == (1, True), result


@pytest.mark.parametrize(
    ("system", "folder", "way_out"),
    [("darwin", "Application Support", "Docker Desktop"), ("win32", "ProgramData", "WSL 2")],
)
def test_other_systems(monkeypatch, system, folder, way_out):
    monkeypatch.setattr(sys, "platform", system)
    assert administrators_folders({})[0].parts[-2:] == (folder, "opencode")
    with pytest.raises(UserError, match=way_out):
        bubblewrap.command({})


def test_the_launchd_unit_keeps_a_log():
    assert plistlib.loads(snippets.launchd(None).encode())["StandardErrorPath"].endswith(".log")


@pytest.mark.posix
async def test_the_shell_function_once_zdrgate_is_gone():
    result = await execute(["/bin/bash", "-c", f"{snippets.FUNCTIONS['bash']}\nopencode"], {})
    assert (result.code, "delete the function opencode" in result.err) == (127, True)
