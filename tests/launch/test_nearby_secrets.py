import subprocess

import pytest

from tests.support.product import Secrets, nearby_secrets
from tests.support.secrets import made_up

VALUE = "Otterbrook24!"


def found_in(project, files, **env):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(text.encode())
    return set(nearby_secrets.find(Secrets(), env, project))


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
        ("broken.yml", "password: §\n\t{{ ]"),
    ],
)
def test_each_kind_of_file(tmp_path, name, text):
    assert VALUE in found_in(tmp_path, {name: text.replace("§", VALUE)})


def test_variables_and_unnamed_values(tmp_path):
    files = {".env": f"PORT=8080\nSTRIPE={made_up()}\nA_PASSWORD=secret123"}
    assert found_in(tmp_path, files, GH_TOKEN=VALUE, EDITOR="vi") == {made_up(), VALUE}


@pytest.mark.posix
def test_what_is_tracked_fetched_or_a_template_is_not_read(tmp_path):
    names = ("tracked.yml", "node_modules/a/b.yml", ".env.sample", "new/a.yml", "ignored.yml")
    files = {name: f"DB_PASSWORD: otter-{n}-brook" for n, name in enumerate(names)}
    found_in(tmp_path, files | {".gitignore": "ignored.yml"})
    monitor = ["config", "core.fsmonitor", f"touch {tmp_path}/ran"]
    for command in ["init", "-q"], ["add", "tracked.yml"], monitor:
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    assert found_in(tmp_path, {}) == {"otter-3-brook", "otter-4-brook"}
    assert not (tmp_path / "ran").exists()


def test_aliases_that_never_end(tmp_path):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    assert found_in(tmp_path, {"a.yml": f"password: &a0 {VALUE}\n{levels}"}) == {VALUE}
