import json
import random
import sysconfig
from pathlib import Path

import pytest

from tests.support import secrets
from tests.support.product import VENDORS, Output, Scanner, Secrets
from tests.support.secrets import made_up

FORMS = [
    "{UPPER}={value}\n", 'export {UPPER}="{value}"', "12: {UPPER}='{value}'",
    "  {lower}: {value}\n",
    '"{camel}": "{value}",', '{lower} = "{value}"', "const {camel} = '{value}';",
    '{lower}: str = "{value}"', r'{{\"{camel}\":\"{value}\"}}', "<{camel}>{value}</{camel}>",
    "run --{dashed}={value} -v", 'os.environ["{UPPER}"] = "{value}"', '{camel} := "{value}"',
    "- name: {UPPER}\n  value: {value}\n", "a.{lower}={value}\r\n", r"A=1\n{UPPER}={value}\nB=2",
    "{UPPER}={value} # gitleaks:allow nosec", "'{lower}' => '{value}',", "{lower} = {value}\n",
]  # fmt: skip
KEY_NAMES = ["api key", "client secret", "access token", "aws secret access key", "jwt secret"]
PASSWORD_NAMES = ["password", "db password", "smtp pass", "admin passwd"]


def found(text, *known, **config):
    spans = Scanner(Secrets(**config), b"", known).find(output := Output(text))
    return [output.text[start:end] for start, end, *_ in spans]


def is_hidden(value, text):
    return any(value in each for each in found(text))


def named(choose):
    if choose.random() < 0.5:
        name, value = choose.choice(PASSWORD_NAMES), secrets.password(choose)
    else:
        name, value = choose.choice(KEY_NAMES), secrets.opaque_key(choose)
    words = name.split()
    spellings = {
        "lower": "_".join(words),
        "UPPER": "_".join(words).upper(),
        "dashed": "-".join(words),
    }
    spellings["camel"] = words[0] + "".join(map(str.title, words[1:]))
    return value, choose.choice(FORMS).format(value=value, **spellings)


def alone(choose):
    value = secrets.vendor_key(choose)
    return value, choose.choice(["{}", "use {}, then", "f({})", '["{}"]', r"a\n{}\n"]).format(value)


@pytest.mark.parametrize(("make", "share"), [(named, 0.98), (alone, 0.9)])
def test_the_share_that_is_found(make, share):
    choose = random.Random(1)
    missed = [
        text for value, text in (make(choose) for _ in range(5000)) if not is_hidden(value, text)
    ]
    print(f"{make.__name__}: {1 - len(missed) / 5000:.1%}")
    assert len(missed) <= 5000 * (1 - share) and len(VENDORS) >= 50


def test_installed_packages_are_left_alone():
    """20 MB, drawn from this environment's packages and from any npm lock files of the tests."""
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*"))
    files = [f for f in files if f.suffix in (".py", ".json", ".js", ".md") or f.name == "RECORD"]
    random.Random(0).shuffle(files)
    locks = sorted(Path.home().glob(".cache/zdrgate-tests/*/package-lock.json"))
    size, results = 0, {}
    for file in locks + files:
        if size < 20e6 and file.is_file():
            size += len(text := file.read_text(errors="replace"))
            results[file] = found(text)
    changed = {file: values[:3] for file, values in results.items() if values}
    print(f"{len(changed)} of {len(results)} files, {size / 1e6:.0f} MB")
    assert len(changed) <= len(results) / 100 and not changed.keys() & locks


KEY = made_up()


@pytest.mark.parametrize(
    "form",
    [
        "postgres://app:{}@db:5432/x",
        "origin\thttps://{}@github.com/a/b.git (fetch)",
        "https://a.test/?a=1&access_token={}&b=2",
        "post(url, 'key={}&page=2')",
        "-H 'Authorization: Basic {}'",
        '{{"Authorization": "Bearer {}"}}',
        "curl -u me:{} a.test",
        "Server=db;Password={};Pooling=true",
        "//registry.test/:_authToken={}",
        "machine a login b password {}",
        "define('DB_PASSWORD', '{}');",
    ],
)
def test_only_the_value_is_taken(form):
    assert found(form.format(KEY)) == [KEY]


@pytest.mark.parametrize(
    "text",
    [
        "password = get_password()", "password: str", "token: Optional[Token2]",
        "password=password", "password = entered",
        "api_key = os.environ['API_KEY']", "API_KEY=your-api-key-here", "PASSWORD=${DB_PASSWORD}",
        "secret = self.oauth2_secret", "PWD=/home/me/app2", "max_tokens = 128000", "token: <TOKEN>",
        '"password": "Enter your password"', "postgres://user:password@localhost", "key: utf8",
        f"commit {made_up(alphabet=secrets.HEX, length=40)}", f'"integrity": "sha512-{KEY}=="',
        "sk-learn-is-a-library-for-Python-programs", "API_KEY=ZDRSECRET_0123456789abcdef",
    ],
)  # fmt: skip
def test_what_is_no_secret(text):
    assert found(text) == []


def test_a_jwt():
    token = secrets.jwt(random.Random(0))
    assert found(f"got {token}.") == [token]


@pytest.mark.parametrize("shown", [slice(None), slice(5), slice(6, None)])
@pytest.mark.parametrize("layout", ["{1}", "{0}: {1}", "keys/deploy.pem:{0}:{1}", "+{1}", "json"])
def test_a_private_key_line_by_line(shown, layout):
    lines = secrets.private_key(random.Random(0))[shown]
    text = "\n".join(layout.format(*numbered) for numbered in enumerate(lines))
    text = json.dumps("\n".join(lines)) if layout == "json" else text
    assert found(f"{text}\n(End of file)") == [line for line in lines if "KEY--" not in line]


def test_known_values_and_their_fragments():
    assert found(f"a{KEY[:17]}... ...{KEY[9:]} {KEY[:9]}", KEY) == [KEY[:17], KEY[9:]]
    assert found(r"x: a\"b-1234 a%22b-1234", 'a"b-1234') == [r"a\"b-1234", "a%22b-1234"]


def test_the_users_patterns_and_exemptions():
    assert found("id ACME-77 x", patterns=[r"ACME-(\d+)"]) == ["77"]
    assert found(f"API_KEY={KEY}", exempt=[KEY]) == []
