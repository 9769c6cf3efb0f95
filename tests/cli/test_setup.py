"""`zdrgate setup`, with its answers on standard input."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.support.proxy import ZDRGATE

pytestmark = pytest.mark.linux


@pytest.fixture
def home(env):
    return Path(env["HOME"])


@pytest.fixture
def config(home):
    return home / ".config/zdrgate/config.toml"


@pytest.fixture
def setup(env):
    def run(*answers, shell="/bin/bash", **more):
        """With an empty PATH there is no sandbox to ask about."""
        typed, its_env = "".join(f"{a}\n" for a in answers), env | {"SHELL": shell, "PATH": ""}
        options = {"input": typed, "env": its_env | more, "capture_output": True, "text": True}
        return subprocess.run([*ZDRGATE, "setup"], **options)

    return run


@pytest.mark.parametrize(
    ("shell", "file"),
    [("bash", ".bashrc"), ("zsh", ".zshrc"), ("fish", ".config/fish/config.fish")],
)
def test_a_fresh_home_and_a_second_time(setup, home, config, shell, file):
    first = setup("", "", "", shell=f"/usr/bin/{shell}")
    assert first.returncode == 0 and "+ daily_usd = 20" in first.stdout
    assert tomllib.loads(config.read_text()) == {"budget": {"daily_usd": 20}}
    written = (home / file).read_text(), config.read_text()
    assert written[0].count("zdrgate run --") == 1
    assert "Nothing to change" in setup("", "", "", shell=f"/usr/bin/{shell}").stdout
    assert ((home / file).read_text(), config.read_text()) == written


@pytest.mark.parametrize(
    "before",
    [
        "# mine\n[budget]  # money\nsession_usd = 2\n\n[server]\ntoken = 'otter-41'",
        "\ufeff# mine\r\nbudget.session_usd = 2\r\nserver.token = 'otter-41'\r\n",
        "# mine\nbudget = { session_usd = 2, daily_usd = 3 }\nserver.token = 'otter-41'\n",
    ],
)
def test_what_is_in_the_files_stays(setup, home, config, before):
    config.parent.mkdir(parents=True)
    config.write_bytes(before.encode())
    (dotfile := home / "dotfile").write_bytes(rc := b"# caf\xe9\nexport A=1")
    dotfile.chmod(0o640)
    (home / ".bashrc").symlink_to(dotfile)
    result = setup("y", "lots", "$7.50", "y")
    assert tomllib.loads(text := config.read_text("utf-8-sig")) == {
        "budget": {"session_usd": 2, "daily_usd": 7.5},
        "server": {"token": "otter-41"},
    }
    assert text.startswith("# mine") and "otter" not in result.stdout
    assert dotfile.read_bytes().startswith(rc + b"\n") and dotfile.stat().st_mode & 0o777 == 0o640
    assert (home / ".bashrc").is_symlink() and b"opencode()" in dotfile.read_bytes()
    setup("none", "y")
    assert tomllib.loads(config.read_text("utf-8-sig"))["budget"] == {"session_usd": 2}


@pytest.mark.parametrize("answers", [("y", "5", "n"), ("y", "5"), ("n", "none")])
def test_nothing_is_written_without_a_yes(setup, home, config, answers):
    setup(*answers)
    assert not config.exists() and not (home / ".bashrc").exists()


def test_a_no_is_remembered(setup, config):
    setup("n", "none")
    assert "Nothing to change" in setup("n", "", "").stdout and not config.exists()


def test_a_login_shell_that_reads_no_bashrc(setup, home):
    (home / ".bash_profile").write_text("export A=1")
    setup("y", "none", "y")
    assert all("zdrgate run" in (home / name).read_text() for name in (".bashrc", ".bash_profile"))


def test_an_alias_of_the_users_own_stays(setup, home):
    (home / ".bashrc").write_text(own := "alias opencode='~/bin/oc'\n")
    assert "is your own" in setup("none").stdout
    assert (home / ".bashrc").read_text() == own
