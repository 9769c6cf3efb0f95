import pytest

from tests.support.product import Arguments, UserError, behind_shim, merge, permissions


@pytest.mark.parametrize(
    "words",
    ["run --auto", "run --no-pure", "run --pure=false", "run --dir /", "run --command x", "serve",
     "run -f a ../b", "run --file=.env", "run --share", "..", "run --attach x"],
)  # fmt: skip
def test_read_only_refuses(words, tmp_path):
    with pytest.raises(UserError):
        Arguments(words.split()).check(tmp_path)


def test_reading_arguments(tmp_path):
    arguments = Arguments(["-m", "a/b", "run", "--format=json", "-f", "a", "--", "--auto"])
    arguments.check(tmp_path)
    assert (arguments.command, arguments.value("model")) == ("run", "a/b")
    assert arguments.with_flags("--pure").words[-3:] == ["--pure", "--", "--auto"]
    assert Arguments(["sub"]).folder(tmp_path) == tmp_path / "sub"


def test_the_windows_shim_is_passed_over(tmp_path):
    with pytest.raises(UserError, match="only the shim"):
        behind_shim(tmp_path / "opencode.cmd")
    (real := tmp_path / "node_modules/opencode-ai/bin/opencode.exe").parent.mkdir(parents=True)
    real.touch()
    assert behind_shim(tmp_path / "opencode.cmd") == real


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, {"*": "ask"}),
        ({"bash": "allow"}, {"*": "ask"}),
        ({"*": "deny"}, {"*": "deny"}),
        ({"bash": {"rm *": "deny", "ls": "allow"}}, {"*": "ask", "rm *": "deny", "ls": "allow"}),
    ],
)
def test_asking_keeps_the_users_patterns_last(own, expected):
    merged = merge(own, permissions.having_last_word(own, permissions.asking(own, ("bash",))))
    assert list(permissions.rules_for("bash", merged).items()) == list(expected.items())


def test_read_only_has_the_last_word():
    own = {"*": "ask", "bash": "allow", "read": {"secrets/*": "deny"}, "grep": "deny"}
    merged = merge(own, permissions.having_last_word(own, permissions.read_only(own)))
    denied = [
        tool
        for tool in ("bash", "mcp_x", "read", "glob", "grep")
        if permissions.is_denied(tool, merged)
    ]
    assert denied == ["bash", "mcp_x", "grep"]
    assert permissions.rules_for("read", merged)["secrets/*"] == "deny"


def test_flags_before_run_go_after_it():
    assert Arguments(["-m", "run", "-c", "run", "go"]).words == ["run", "-m", "run", "-c", "go"]
