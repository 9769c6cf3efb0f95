import json
import subprocess

import pytest

from tests.support.formats import CHAT
from tests.support.placeholders import PLACEHOLDER
from tests.support.private import Project, lay_out
from tests.support.product import Secrets, nearby_secrets
from tests.support.secrets import made_up

VALUE = "Otterbrook24!"


def found_in(folder, files, **env):
    project = Project(folder, files, secrets={"mode": "auto"})
    return {*project.files.secrets.values(), *nearby_secrets.in_variables(Secrets(), env)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "\ufeffPORT=8080\r\nexport DB_PASSWORD='§' # ours\r\n"),
        ("a/b/c/.env.local", "DATABASE_URL=postgres://app:Otterbrook24%21@db/shop"),
        ("config/secrets.json", '{"smtp": {"password":\n"Otterbrook24\\u0021"}}'),
        ("config/local.toml", "[encryption]\nkey = '''\n§'''"),
        ("src/main/resources/application-local.properties", "db.password : §"),
        ("app/local_settings.py", "DB = {'PASSWORD': '§'}"),
        ("wp-config.php", "define('DB_PASSWORD', '§');"),
        ("config/master.key", "§\n"),
        (".pgpass", "db:6432:*:app:§\n"),
        ("k8s/secret.yaml", "kind: Secret\ndata:\n  smtp: T3R0ZXJicm9vazI0IQ==\n"),
        (".envs/.production/.django", "# General\nDJANGO_ADMIN_PASSWORD=§\n"),
        (".dev.vars", "API_TOKEN=§"),
        ("setenv.sh", "#!/bin/sh\nexport DB_PASSWORD='§'\n"),
        ("build/.env", "DB_PASSWORD=§"),
        ("bin/setenv.sh", "DB_PASSWORD='§'"),
        ("local/env.ps1", "$env:DB_PASSWORD = '§'"),
        ("env.csh", "setenv DB_PASSWORD '§'"),
        ("flat.json", '{"db.pw":\n"§"}'),
        ("broken.yml", "password: §\n\t{{ ]"),
    ],
)
def test_each_kind_of_file(tmp_path, name, text):
    assert VALUE in found_in(tmp_path, {name: text.replace("§", VALUE)})


def test_variables_and_unnamed_values(tmp_path):
    files = {".env": f"PORT=8080\nSTRIPE={made_up()}\nA_PASSWORD=secret123"}
    assert found_in(tmp_path, files, GH_TOKEN=VALUE, EDITOR="vi") == {made_up(), VALUE}


@pytest.mark.parametrize("parent", ["github-oauth", "gitlab-token", "bearer", "integrity"])
@pytest.mark.parametrize("host", ["git.shop.example:8443", "satis", "10.0.0.5"])
def test_a_token_for_each_host(tmp_path, parent, host):
    table = {host: made_up(), "client_id": made_up()[::-1], "issuer": "shop-2024-main"}
    files = {"auth.json": json.dumps({parent: table}, indent=2)}
    assert found_in(tmp_path, files) == (set() if parent == "integrity" else {made_up()})


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        ("STRIPE_PUBLISHABLE_KEY", False),
        ("RECAPTCHA_SITE_KEY", False),
        ("NEXT_PUBLIC_POSTHOG_KEY", False),
        ("NEXT_PUBLIC_SECRET", True),
        ("VITE_OPENAI_API_KEY", True),
    ],
)
def test_a_key_that_is_meant_to_be_seen(tmp_path, name, is_secret):
    assert bool(found_in(tmp_path, {".env": f"{name}={made_up()}"})) == is_secret


def test_the_part_of_a_value_that_cut_shows(tmp_path):
    first, second = made_up()[:12], made_up()[12:24]
    project = Project(tmp_path, {".env": f"FTP_PASSWORD={first}={second}"}, secrets={})
    sent = project.sent(("bash", {"command": "cut -d= -f2 .env"}, first))
    assert PLACEHOLDER.fullmatch(sent)


def test_a_key_that_ends_a_url(tmp_path):
    files = {
        ".env": f"RPC=https://rpc.test/v2/{made_up()}\nDOCS=https://a.test/getting-started-guide"
    }
    assert found_in(tmp_path, files) == {made_up()}


@pytest.mark.posix
def test_all_are_read_but_for_what_is_fetched(tmp_path):
    names = ("node_modules/a/b.yml", "tracked.yml", ".env.sample", "new/a.yml", "ignored.yml")
    names += ("vendor/library/.env",)
    files = {name: f"DB_PASSWORD: otter-{n}-brook" for n, name in enumerate(names)}
    found_in(tmp_path, files | {".gitignore": "ignored.yml"})
    subprocess.run(["git", "add", "tracked.yml"], cwd=tmp_path / "project", check=True)
    assert found_in(tmp_path, {}) == {f"otter-{n}-brook" for n in range(1, 5)}


def test_however_it_is_printed_and_whenever_it_came(tmp_path):
    pair = "- name: DB_PASSWORD\n  value: {}\n".format
    project = Project(tmp_path, {"pod.yml": pair(VALUE) + pair("sunshine")}, secrets={})
    files = {".env": f"A_PASSWORD={made_up()}\r\nB_PASSWORD=changeme\r\n".encode("utf-16")}
    lay_out(project.folder, files)
    shown = f"pod.yml:2:  value: {VALUE}\npod.yml:4:  value: sunshine\ngot {made_up()}\n"
    sent = project.sent(("bash", {"command": "make"}, f"{shown}changeme in the sunshine"))
    masked = "pod.yml:2:  value: §\npod.yml:4:  value: §\ngot §\nchangeme in the sunshine"
    assert PLACEHOLDER.sub("§", sent) == masked


async def test_under_serve(proxy, provider, tmp_path):
    lay_out(tmp_path / "shop", {".env": f"DB_PASSWORD={VALUE}"})
    await proxy.ask(CHAT.body([f"got {VALUE}"], system=f"Working directory: {tmp_path / 'shop'}"))
    assert VALUE not in provider.received[0].text


def test_aliases_that_never_end(tmp_path):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    assert found_in(tmp_path, {"a.yml": f"password: &a0 {VALUE}\n{levels}"}) == {VALUE}
