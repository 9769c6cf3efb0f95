"""A settings file spells a value by its own rules, and a program prints what was meant."""

import html
import json
import re
import shlex
from urllib.parse import quote

import pytest

from tests.support import views
from tests.support.private import Project

SIGNS = "!#$%&*@^:;=+'\"\\<?"


def escaping(signs, escape="\\"):
    return lambda value: "".join(escape * (each in signs) + each for each in value)


def doubling(signs):
    return lambda value: "".join(each * (1 + (each in signs)) for each in value)


def in_json(value):
    return json.dumps(value)[1:-1]


FILES = [
    ("compose.yml", 'environment:\n  DB_PASSWORD: "§"', [doubling("$"), in_json]),
    ("compose.yml", "environment:\n  - DB_PASSWORD=§", [doubling("$")]),
    ("database.yml", "production:\n  password: '§'", [doubling("'")]),
    ("parameters.yml", 'parameters:\n  database_password: "§"', [doubling("%"), in_json]),
    ("app.properties", "db.password=§", [escaping("\\:=#!")]),
    ("alembic.ini", "[alembic]\nurl = postgresql://app:§@db/shop", [quote, doubling("%")]),
    ("app.service", '[Service]\nEnvironment="DB_PASSWORD=§"', [escaping('"\\'), doubling("%")]),
    ("settings.xml", "<server><password>§</password></server>", [html.escape]),
    ("app.json", '{"Db": "Server=db;User Id=sa;Password=§;"}', [in_json]),
    ("env.sh", "export DB_PASSWORD=§", [shlex.quote]),
    ("env.sh", "export DB_PASSWORD=§", [escaping(SIGNS)]),
    ("env.sh", 'export DB_PASSWORD="§"', [escaping('"\\$`')]),
    (".env", 'DB_PASSWORD="§"', [escaping('"\\$')]),
    (".env", "DB_PASSWORD=§", [doubling("$")]),
    ("wp-config.php", "<?php\ndefine('DB_PASSWORD', '§');", [escaping("'\\")]),
    ("config.php", '<?php\n$password = "§";', [escaping('"\\$')]),
    ("env.ps1", "$env:DB_PASSWORD = '§'", [doubling("'")]),
    ("env.ps1", '$env:DB_PASSWORD = "§"', [escaping('`$"', "`")]),
    ("env.bat", "set DB_PASSWORD=§", [escaping("&|<>^", "^"), doubling("%")]),
    ("Makefile", "DB_PASSWORD := §", [doubling("$"), escaping("#")]),
    (".pgpass", "db:5432:*:app:§", [escaping(":\\")]),
]


@pytest.mark.parametrize(("name", "template", "steps"), FILES)
def test_no_half_of_the_value_leaves(tmp_path, name, template, steps):
    signs = re.sub('[;"]', "", SIGNS) if "Server=" in template else SIGNS
    values = [f"Otter{number}x{sign}maple{number}" for number, sign in enumerate(signs, 10)]
    files = {}
    for number, spelled in enumerate(values):
        for step in steps:
            spelled = step(spelled)
        files[f"app{number}/{name}"] = template.replace("§", spelled) + "\n"
    project = Project(tmp_path, files, secrets={})

    log = "".join(f"login failed with {value} at db\n" for value in values)
    for path, text in {"out.log": log, **files}.items():
        sent = project.sent(views.cat(path, text, {1}), session=path)
        assert "ZDRSECRET_" in sent and not re.search("Otter|maple", sent)
