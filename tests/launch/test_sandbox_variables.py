import random

import pytest

from tests.support.product import Variables
from tests.support.secrets import made_up, vendor_key

SECRET = {
    "AWS_SECRET_ACCESS_KEY": made_up(),
    "AWS_ACCESS_KEY_ID": "a",
    "PGPASSWORD": "abc",
    "GH_TOKEN": made_up(),
    "STRIPE_KEY": made_up(),
    "REDISCLI_AUTH": "plum-river-88",
    "BW_SESSION": f"{made_up()}+Uq/Io==",
    "OTEL_EXPORTER_OTLP_HEADERS": f"x-team={made_up()}",
    "OPENCODE_API_KEY": made_up(),
    "DATABASE_URL": f"postgres://app:{made_up()}@db/shop",
}
PLAIN = {
    "PATH": "/usr/bin",
    "PWD": "/home/me/app",
    "OLDPWD": "/home/me",
    "DATABASE_URL": "postgres://db/shop",
    "TOKENIZERS_PARALLELISM": "false",
    "USE_TOKEN": "true",
    "GITHUB_SHA": "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "TERM_SESSION_ID": "w0t0p0:6F1C2A3B-9D4E-4F50-8A61-7B2C3D4E5F60",
    "NIX_CC": "/nix/store/0c5l9z1h8w7k2m4v6x3b1n8q5r7s9d2f-gcc",
    "AWS_REGION": "eu-west-1",
    "GIT_CONFIG_KEY_0": "user.name",
    "GIT_AUTHOR_NAME": "Ann",
    "OPENCODE_SERVER_PASSWORD": made_up(),
}


@pytest.mark.parametrize("name", SECRET)
def test_a_secret_stays_outside_until_it_is_lent(name):
    env = {"EDITOR": "vi", name: SECRET[name]}
    closed = Variables(env, [])
    assert closed.inside(env) == {"EDITOR": "vi"}
    [note] = closed.notes()
    assert f'sandbox.variables = ["{name}"]' in note
    lent = Variables(env, [name])
    assert (lent.inside(env), lent.notes(), lent.lent_secrets) == (env, [], [name])


def test_a_key_under_any_name():
    env = {"MY_THING": vendor_key(random.Random(0))}
    assert Variables(env, []).inside(env) == {}


def test_the_rest_pass():
    variables = Variables(PLAIN, [])
    assert (variables.inside(PLAIN), variables.notes()) == (PLAIN, [])
