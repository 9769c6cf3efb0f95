"""A settings file spells a value by its own rules, and a program prints it by others."""

import base64
import html
import json
import random
import re
import shlex
import subprocess
from urllib.parse import quote

import pytest

from tests.support import views
from tests.support.placeholders import PLACEHOLDER
from tests.support.private import Project
from tests.support.secrets import ALNUM, made_up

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


@pytest.mark.parametrize(
    ("name", "line", "value"),
    [
        (".env", "DB_PASSWORD='§'", "Zürich Velo 88"),
        (".env", "DB_PASSWORD=§", "Correct Horse Battery Staple"),
        ("env.sh", 'export MAIL_PASSWORD="§"', "Tom & Jerry for ever"),
        ("compose.yml", "POSTGRES_PASSWORD: §", "Café au lait"),
        ("app.yml", "password: §", "my d0g is Rufus"),
        ("app.xml", "<password>§</password>", "Crème brûlée 4 Zoë!"),
        ("app.properties", "db.password=Contrase\\u00f1a2024!", "Contraseña2024!"),
    ],
)
def test_words_and_accents(tmp_path, name, line, value):
    project = Project(tmp_path, {name: line.replace("§", value)}, secrets={})
    assert PLACEHOLDER.fullmatch(project.sent(("bash", {"command": "make"}, value)))


def by_number(form):
    return lambda value: re.sub(r"(?a)\W", lambda sign: form.format(ord(sign[0])), value)


def printed_by(*command):
    def printed(value):
        return subprocess.run([*command, value], capture_output=True).stdout.decode()

    return pytest.param(printed, marks=pytest.mark.posix, id=command[0])


@pytest.mark.parametrize(
    "printed",
    [
        lambda value: quote(quote(value)),  # a redirect's URL
        lambda value: json.dumps(json.dumps(value)),
        lambda value: repr(json.dumps(value)),
        by_number("%{:02x}"),  # .NET's URLs
        by_number("\\u{:04x}"),  # Gson
        by_number("&#x{:X};"),
        escaping("\\:=#!"),  # Java's properties
        doubling('"'),  # CSV
        re.escape,
        ascii,
        printed_by("bash", "-c", 'printf %q "$0"'),
        printed_by("perl", "-MData::Dumper", "-e", "$Data::Dumper::Useqq = 1; print Dumper(@ARGV)"),
    ],
)
def test_however_its_signs_are_printed(tmp_path, printed):
    pairs = zip(SIGNS, reversed(SIGNS), strict=True)
    values = [f"Otter{n}x{one}maple{n}{two}brook" for n, (one, two) in enumerate(pairs, 10)]
    values += ["k#9'Otter\"2\\maple&7@brook", "Ötter&Größe#maple77", "Otter maple 41 brook"]
    files = {f"{n}/app.json": json.dumps({"password": value}) for n, value in enumerate(values)}
    log = "".join(f"got {printed(value)}\n" for value in values)
    sent = Project(tmp_path, files, secrets={}).sent(("bash", {"command": "make"}, log))
    assert len(PLACEHOLDER.findall(sent)) == len(values)
    assert not re.search("Otter|maple|brook", sent)


@pytest.mark.parametrize("printed", [re.escape, by_number("%25{:02X}"), by_number("&#{};")])
def test_generated_passwords_whose_words_are_short(tmp_path, printed):
    choose = random.Random(0)
    values = [made_up(choose, 16, ALNUM + SIGNS) for _ in range(100)]
    files = {f"{n}/app.json": json.dumps({"password": value}) for n, value in enumerate(values)}
    project = Project(tmp_path, files, secrets={})
    known = set(values).intersection(project.files.secrets.values())
    assert len(known) > 95
    sent = project.sent(("bash", {"command": "make"}, "\n".join(map(printed, known))))
    assert all(PLACEHOLDER.search(line) for line in sent.splitlines())


@pytest.mark.parametrize("user", ["", "app:", "root:", "admin:"])
@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize("value", ["Otterbrook24!", "maple_otter", made_up()])
def test_in_base64_beside_other_text(tmp_path, user, value, end):
    project = Project(tmp_path, {".env": f"DB_PASSWORD={value}"}, secrets={})
    encoded = base64.b64encode(f"{user}{value}{end}".encode()).decode()
    before, after = PLACEHOLDER.split(project.sent(("bash", {"command": "make"}, encoded)))
    assert len(before) <= len(user) * 4 / 3 + 2 and not after.strip("=")


@pytest.mark.parametrize(
    ("value", "shown", "sent"),
    [
        ("Otterbrook24!", '"Otterbrook24%2521"', '"§%2521"'),
        ("Otterbrook24!", "'Otterbrook24!'", "'§'"),
        ("Otter$brook24&", "<a>Otter$brook24&amp;</a>", "<a>§</a>"),
        ("shop-db-01!", 'host = "shop-db-01"', None),
        ("otter@maple41", "otter/maple41 otter@maple412 spotter@maple41", None),
        (made_up()[:20], f"starts with {made_up()[:10]}...", "starts with §..."),
        (made_up()[:20], f"ends with ...{made_up()[8:20]}", "ends with ...§"),
        (made_up(), f"starts with {made_up()[:15]}...", None),
        (f"warehouse-{made_up()[:12]}", "cd warehouse-", None),
    ],
)
def test_how_much_is_masked(tmp_path, value, shown, sent):
    project = Project(tmp_path, {".env": f"DB_PASSWORD={value}"}, secrets={})
    assert value in project.files.secrets.values()
    masked = project.sent(("bash", {"command": "make"}, shown))
    assert PLACEHOLDER.sub("§", masked) == (sent or shown)


def test_values_that_start_alike(tmp_path):
    values = [f"{made_up()[:11]}{end}" for end in ("-1#E", "!N!l", "@x@y")]
    files = {f"{n}/.env": f"DB_PASSWORD='{value}'" for n, value in enumerate(values)}
    sent = Project(tmp_path, files, secrets={}).sent(("bash", {"command": "ls"}, " ".join(values)))
    assert PLACEHOLDER.sub("§", sent) == "§ § §"


@pytest.mark.parametrize("label", ["At least 8 characters", "Mindestens 12 Zeichen"])
def test_a_least_length_is_no_passphrase(tmp_path, label):
    project = Project(tmp_path, {"form.yml": f"password: {label}"}, secrets={})
    assert label in project.sent(views.cat("form.yml", f"password: {label}"))
