"""The compose file, as Compose itself reads it."""

import json
import shutil
import subprocess

import pytest

from tests.support.programs import installed
from tests.support.proxy import ROOT

DEPLOY = ROOT / "deploy"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def compose(tmp_path, env):
    program = installed("compose/bin/docker-compose")
    folder = shutil.copytree(
        DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns(".env", "secrets")
    )
    run(folder / "setup", env=env)

    def resolve(*files):
        options = [word for file in ("compose.yaml", *files) for word in ("-f", file)]
        command = [program, *options, "--profile", "*", "config"]
        return json.loads(run(*command, "--format", "json", cwd=folder))

    return resolve
