"""What a sandbox would show, decided with no bubblewrap."""

import json
import os
import sys

import pytest

from tests.support.git import git, repository
from tests.support.product import (
    Config,
    Entry,
    Layout,
    Settings,
    UserError,
    bubblewrap,
    files,
    git_config,
    proxy_variables,
    without_secrets,
)
from tests.support.secrets import made_up

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox is for Linux")
TOKEN = made_up()
FILES = {
    ".gitconfig": f"""[core]\nexcludesFile = ~/ignored\n[credential]\nhelper = store\n[github]\ntoken = a
[url "https://{TOKEN}@a.test/"]\ninsteadOf = a:\n[diff "d"]\ntextconv = ~/scripts/conv.py --all
[secrets]\npatterns = AKIA[0-9A-Z]+""",
    ".npmrc": f"registry=http://localhost:4873/\n//localhost:4873/:_authToken={TOKEN}\ncafile=~/ca.pem\n",
    ".config/opencode/opencode.json": json.dumps(
        {"mcp": {"a": {"command": ["node", "{env:HOME}/src/mcp/dist/a.js"]}}}
    ),
    **dict.fromkeys(
        """
        ignored ca.pem scripts/conv.py src/mcp/dist/a.js .ssh/id .cargo/bin/cargo .cargo/credentials.toml
        .pyenv/shims/python .pyenv/versions/3/a dotfiles/skill/SKILL.md dotfiles/skill/.env dotfiles/bashrc
        src/tool/bin/tool src/tool/VERSION src/tool/.env .local/share/uv/python/3.12/a .local/share/opencode/auth.json
        src/app/.venv/pyvenv.cfg src/app/.venv/bin/app src/app/.env
        """.split(),
        "",
    ),
}
LINKS = {
    ".config/opencode/skills/mine": "../../../dotfiles/skill",
    ".config/opencode/skills/careless": "../../..",
    "bin/tool": "../src/tool/bin/tool",
    "bin/app": "../src/app/.venv/bin/app",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("lived-in").resolve() / "me"
    for name in (*FILES, *LINKS):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(LINKS[name]) if name in LINKS else (home / name).write_text(
            FILES[name]
        )
    for name in "src/shop", "src/tool", "src/app", "src/mcp", ".pyenv":
        repository(home / name)
    git(home / "src/shop", "worktree", "add", "../hotfix")
    return home


def plan_of(home, folder="src/shop", **sections):
    config = Config.model_validate(sections)
    settings = Settings(config, None, home / ".local/state/zdrgate", None, {})
    path = f"{home}/bin:{home}/.cargo/bin:{home}/.pyenv/shims:{home}:{os.environ['PATH']}"
    return Layout(settings, home / folder, {"HOME": str(home), "PATH": path}).plan


@pytest.fixture(scope="module")
def plan(home):
    return plan_of(home)


ACCESS = {
    "WRITE": "src/shop/a src/shop/opencode.json src/shop/.opencode/a src/shop/.git/index",
    "READ": """
        /usr/bin src/shop/.git/config src/shop/.git/commondir ignored ca.pem
        .cargo/bin/cargo .pyenv/versions/3/a dotfiles/skill/SKILL.md src/tool/bin/tool
        src/app/.venv/bin/app .local/share/uv/python/3.12/a .config/opencode/opencode.json
    """,
    "TEXT": ".gitconfig .npmrc src/hotfix/.git",
    "HIDDEN": "dotfiles/skill/.env",
    "OWN": """
        /tmp/a .ssh/id .cargo/credentials.toml .local/share/opencode/auth.json .local/state/zdrgate
        .local/share/uv/python/3.13 .npm/a .cache/a src/shop/.git/hooks/pre-commit
    """,
    "CLOSED": """
        /srv/a notes.txt src/fresh src/hotfix/a src/tool/.env src/tool/VERSION src/app/.env dotfiles/bashrc
        src/mcp/dist/a.js .config/opencode/new
    """,
}


@pytest.mark.parametrize(
    ("name", "access"), [(n, a) for a, names in ACCESS.items() for n in names.split()]
)
def test_access(home, plan, name, access):
    assert plan.access(home / name).name == access


@pytest.mark.parametrize(
    ("folder", "sections", "name", "access"),
    [
        ("src/hotfix", {}, "src/shop/.git/worktrees/hotfix/index", "WRITE"),
        ("src/hotfix", {}, "src/shop/.git/worktrees/hotfix/commondir", "READ"),
        ("src/hotfix", {}, "src/hotfix/.git", "READ"),
        ("src/hotfix", {}, "src/shop/a", "CLOSED"),
        ("src/shop", {"tools": {"profile": "read-only"}}, "src/shop/.git/index", "READ"),
        ("src/shop", {"sandbox": {"read": [".npmrc"]}}, ".npmrc", "READ"),
        ("src/shop", {"sandbox": {"write": ["src/tool"]}}, "src/tool/.env", "WRITE"),
    ],
)
def test_other_starts(home, folder, sections, name, access):
    lent = {
        kind: [str(home / n) for n in names] for kind, names in sections.get("sandbox", {}).items()
    }
    assert plan_of(home, folder, **sections | {"sandbox": lent}).access(home / name).name == access


@pytest.mark.parametrize(
    "line",
    [
        'sandbox.read = ["~/src/mcp"]',
        'sandbox.read = ["~/src/tool"]',
        'sandbox.read = ["~/scripts"]',
        'sandbox.read = ["~/.npmrc"]',
        "sandbox.ports = [4873]",
        "without credential.helper, github.token;",
    ],
)
def test_what_is_missing_is_named_with_the_line_that_lends_it(plan, line):
    assert [note for note in plan.notes if line in note]


def test_no_login_comes_in(home, plan):
    texts = "".join(mount.text for mount in plan.mounts.values())
    assert TOKEN not in texts + str(plan.notes) and "credential" not in texts
    for kept in 'url "https://a.test/"', "AKIA[0-9A-Z]+", "registry=http://localhost:4873/":
        assert kept in texts


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("ignore-scripts=true\r\n@a:registry=https://a.test/\r\nalways-auth=true", None),
        ("//a.test/:_authToken=${NPM_TOKEN}\n", None),
        ("keyring-provider = subprocess\n", None),
        ("a=1\n//a.test/:_authToken=S\n_auth = S\n//a.test/:_password=S\nkey=S\n", "a=1\n"),
        ("index-url = https://me:S@a.test/simple\n", "index-url = https://a.test/simple\n"),
        ("npmScopes:\n  a:\n    npmAuthToken: S\n    npmAuthIdent: S\n", "npmScopes:\n  a:\n"),
        ('[registries.a]\ntoken = "S"\n', "[registries.a]\n"),
        ('a = { url = "u", token = "S" }', 'a = { url = "u", token = "" }'),
        ("<id>a</id><password>S</password>", "<id>a</id><password></password>"),
        ("nexusPassword=S\nsigning.keyId=1\n", "signing.keyId=1\n"),
        ('BUNDLE_GEMS__A__TEST: "me:S"\n', ""),
    ],
)
def test_settings_without_secrets(text, kept):
    assert without_secrets(text) == (text if kept is None else kept)


@pytest.mark.parametrize(
    ("key", "value", "is_harmless"),
    [
        ("branch.a/b.merge", "refs/heads/a", True),
        ("branch.a.remote", "origin", True),
        ("branch.a.remote", "./nested", False),
        ("remote.a.url", "https://a.test/a.git", True),
        ("remote.a.url", "git@a.test:a/b.git", True),
        ("remote.a.url", "ext::sh -c a", False),
        ("remote.a.url", "ssh://-oProxyCommand=a/b", False),
        ("remote.a.url", "file:///a", False),
        ("remote.a.url", "nested", False),
        ("remote.a.uploadpack", "a", False),
        ("submodule.a.update", "!a", False),
        ("core.hookspath", ".husky/_", False),
        ("core.fsmonitor", "a", False),
        ("alias.a", "!a", False),
        ("include.path", "a", False),
    ],
)
def test_which_git_settings_are_carried_over(key, value, is_harmless):
    assert git_config.is_harmless(Entry(key, value)) == is_harmless


def test_a_git_setting_stays_text(tmp_path):
    entries = [
        Entry('branch.a"b\\.c.description', ' x"\n[core]\n\tpager = \\ # ; '),
        Entry("a.b", ""),
    ]
    (tmp_path / "config").write_text(git_config.as_text(entries))
    assert git_config.in_file(tmp_path / "config") == entries


def test_java_and_node_are_told_of_the_proxy():
    told = proxy_variables({"HTTPS_PROXY": "http://127.0.0.1:8485", "JAVA_TOOL_OPTIONS": "-Xmx1g"})
    assert {"-Dhttps.proxyPort=8485", "-Xmx1g"} <= set(told["JAVA_TOOL_OPTIONS"].split())
    assert told["NODE_USE_ENV_PROXY"] == "1"


def test_the_advice_for_ubuntu(tmp_path, monkeypatch):
    (bwrap := tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1")
    bwrap.chmod(0o755)
    (restricted := tmp_path / "restricted").write_text("1\n")
    monkeypatch.setattr(bubblewrap, "APPARMOR_SWITCH", restricted)
    monkeypatch.setattr(files, "SYSTEM_PATH", str(tmp_path))
    with pytest.raises(
        UserError, match=r"install apparmor-profiles && sudo cp .* apparmor_parser -r"
    ):
        bubblewrap.command({"PATH": str(tmp_path)})
