"""What an entry of `projects` may set, and what it makes of the general settings."""

import json

import pytest

from tests.support.private import lay_out
from tests.support.product import UserError, load_for_a_run
from tests.support.proxy import ZDRGATE, execute

CONFIG = """
secrets.patterns = ['ALL-\\d+']
sandbox.read = ["/opt/tools"]
budget.daily_usd = 20

[projects."{top}/acme"]
budget.daily_usd = 5
openrouter.key_file = "keys/acme"
sandbox.enabled = true
sandbox.read = ["/opt/acme"]
origins.default = "deny"
secrets.patterns = ['(?i)acme']

[projects."{top}/acme/api"]
models.allow = ["z-ai/*"]

[projects."{top}/globex"]
openrouter.key_file = "keys/gone"
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-or-general")
    files = {"config.toml": CONFIG.format(top=tmp_path.as_posix()), "keys/acme": "sk-or-acme\n"}
    lay_out(tmp_path, files | {"acme/api/a": "", "globex/a": ""})
    return tmp_path / "config.toml"


def test_they_are_laid_over_each_other(file):
    settings = load_for_a_run(file, file.parent / "acme/api")
    config = settings.config
    assert settings.key.get_secret_value() == "sk-or-acme"
    assert {"sk-or-acme", "sk-or-general"} <= set(settings.own_secrets)
    assert config.secrets.patterns == [r"ALL-\d+", "(?i)acme"]
    assert config.sandbox.read == ["/opt/tools", "/opt/acme"] and config.sandbox.enabled
    assert (config.origins.default, config.models.allow) == ("deny", ["z-ai/*"])
    assert config.budget.daily_usd == 20


def test_another_folder_gets_none_of_it(file):
    settings = load_for_a_run(file, file.parent)
    assert settings.key.get_secret_value() == "sk-or-general"
    assert settings.config.sandbox.read == ["/opt/tools"] and not settings.config.entries


@pytest.mark.parametrize("named", ["acme/.git", "acme/gone/.git"])
def test_a_repository_cannot_claim_another_project_as_its_worktree(file, named):
    claim = {"other/.git/HEAD": "", "other/.git/worktrees/a/gitdir": str(file.parent / named)}
    lay_out(file.parent, claim | {"acme/.git/HEAD": ""})
    assert not load_for_a_run(file, file.parent / "other").config.entries


def test_a_flag_wins(file):
    assert not load_for_a_run(file, file.parent / "acme", sandbox=False).config.sandbox.enabled


def test_a_missing_key_stops_only_its_own_project(file):
    with pytest.raises(UserError, match="gone"):
        load_for_a_run(file, file.parent / "globex")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("server.port = 1", "server cannot differ by project, since one proxy serves them all"),
        ("egress.port = 1", "egress.port cannot differ"),
        ("ledger.retention_days = 1", "the overall budget needs one ledger"),
        ("routes.a.base_url = 'http://localhost'", "choose among them with models.allow"),
        ("budget.daily = 1", "did you mean budget.daily_usd"),
        ("tools.profile = 'none'", "there is no profile 'none'"),
        ("privacy = 1", "privacy"),
    ],
)
def test_what_is_refused(tmp_path, line, said):
    lay_out(tmp_path, {"config.toml": f'[projects."/a"]\n{line}'})
    with pytest.raises(UserError, match=said):
        load_for_a_run(tmp_path / "config.toml", tmp_path)


@pytest.mark.parametrize("words", ["config show", "models", "explain z-ai/glm-5.3-flash"])
async def test_commands_say_which_entry_holds(file, env, words):
    result = await execute([*ZDRGATE, *words.split(), "--config", file], env, file.parent / "acme")
    assert result.code == 0 and "origins.default" in result.output, result
    assert "sk-or-acme" not in result.output
    if words == "config show":
        shown = json.loads(result.out)
        assert shown["origins"]["default"] == "deny"
        assert list(shown["set_here_by"]) == [f"{file.parent.as_posix()}/acme"]
