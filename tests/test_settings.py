import os
import tomllib

import pytest

from tests.support.product import Config, UserError, settings
from tests.support.proxy import ROOT


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ZDRGATE_", "OPENROUTER_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))

    def load(text=None, variables=(), **flags):
        for name in variables:
            monkeypatch.setenv(name, variables[name])
        if text is None:
            return settings.load(**flags)
        (tmp_path / "c.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return settings.load(tmp_path / "c.toml", **flags)

    return load


def test_precedence(load):
    text = "[server]\nport = 1\nstall_seconds = 1\nlog_format = 'json'"
    variables = {"ZDRGATE_SERVER__PORT": "2", "ZDRGATE_SERVER__STALL_SECONDS": "2"}
    server = load(text, variables, server={"port": 3, "host": None}).config.server
    assert (server.port, server.stall_seconds, server.log_format, server.host) == (
        3,
        2,
        "json",
        "127.0.0.1",
    )


def test_the_working_directory_sets_nothing(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("zdrgate.toml", "config.toml"):
        (tmp_path / name).write_text("[server]\nport = 1")
    (tmp_path / ".env").write_text("ZDRGATE_SERVER__PORT=1")
    assert load().config.server.port == 8484
    assert load(variables={"ZDRGATE_CONFIG": "config.toml"}).config.server.port == 1


def test_variables_hold_lists_tables_and_numeric_tokens(load):
    variables = {
        "ZDRGATE_MODELS__DENY": '["a/*"]',
        "ZDRGATE_ROUTES__OLLAMA__BASE_URL": "http://localhost:1/v1/",
        "ZDRGATE_SERVER__TOKEN": "12345",
    }
    config = load(variables=variables).config
    assert (config.models.deny, config.routes["ollama"].base_url) == (
        ["a/*"],
        "http://localhost:1/v1",
    )
    assert config.server.token.get_secret_value() == "12345"


def test_files_as_windows_saves_them(load, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsk-or-1\r\n")
    loaded = load(b'\xef\xbb\xbf[openrouter]\r\nkey_file = "key"\r\n')
    assert loaded.key.get_secret_value() == "sk-or-1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[server]\nprot = 1", "unknown key server.prot; did you mean server.port?"),
        ("[budgets]\ndaily_usd = 1", "did you mean budget"),
        ("daily_usd = 1", "did you mean budget.daily_usd?"),
        ("[server\n", "not valid TOML"),
        ("[server]\nstate_dir = '~.local/state'", "names no home folder"),
        ("[tools]\nworkspace = '~nobody-here/x'", "absolute path"),
        ("[server]\nport =\xa01", "no-break space"),
        ("[server]".encode("utf-16"), "save it as UTF-8"),
        ("[server]\nport = 99999", "server.port"),
        ("[server]\nhost = '0.0.0.0'", "needs server.token"),
        ("[budget]\ndaily_usd = nan", "budget.daily_usd"),
        ("[openrouter]\nbase_url = 'http://example.com/v1'", "only on loopback"),
        ("[openrouter]\nbase_url = 'https://opencode.ai/zen/v1'", "Zen or Go"),
        ("[openrouter]\nprovider = {zdr = false}", "openrouter.provider.zdr"),
        ("[openrouter]\nprovider = {data_collection = 'allow'}", "provider.data_collection"),
        ("[openrouter]\nkey_file = 'absent'", "cannot read"),
        ("[routes.a]\nbase_url = 'https://API.OpenCode.ai./v1'\ntrusted = true", "Zen or Go"),
        ("[routes.a]\nbase_url = 'https://openrouter.ai/api/v1'\ntrusted = true", "OpenRouter"),
        ("[routes.a]\nbase_url = 'http://localhost/v1'\napi_key = 'sk-or-1'", "OpenRouter"),
        ("[routes.a]\nbase_url = 'http://203.0.113.5/v1'", "trusted = true"),
        ("[routes.a]\nbase_url = 'http://100.100.100.200/v1'", "not a private address"),
        ("[routes.a]\nbase_url = 'localhost:11434'", "http(s) URL"),
        ("[routes.opencode]\nbase_url = 'http://localhost/v1'", "reserved"),
        ("[origins]\nblock = ['https://a.test']", "leave out any scheme"),
        ("[origins]\nblock = ['a.test:80']", "leave out any scheme or port"),
        ("[tools]\nprofile = 'readonly'", "choose from standard, read-only"),
        ("[tools]\nworkspace = 'src'", "absolute path"),
    ],
)
def test_mistakes(load, text, message):
    if "'~" in str(text) and os.name == "nt":
        pytest.skip("on Windows, any name after ~ is taken for a user's")
    with pytest.raises(UserError) as error:
        load(text)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["ZDRGATE_BUGDET__DAILY_USD", "ZDRGATE_BUDGET_DAILY_USD"])
def test_a_misspelt_variable(load, name):
    with pytest.raises(UserError, match="did you mean ZDRGATE_BUDGET__DAILY_USD"):
        load(variables={name: "1"})


def test_the_example_shows_the_defaults():
    example = tomllib.loads((ROOT / "config/zdrgate.example.toml").read_text())
    assert Config.model_validate(example).model_dump() == Config().model_dump()


@pytest.mark.posix
def test_an_empty_proxy_variable_hides_no_other(load):
    variables = {"https_proxy": "", "HTTPS_PROXY": "a:1", "no_proxy": "", "NO_PROXY": "corp.test"}
    loaded = load(variables=variables)
    chosen = [loaded.proxy_for("https", host, 443) for host in ("a.test", "corp.test")]
    assert chosen == ["http://a:1", None]
