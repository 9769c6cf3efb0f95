"""Earlier releases, from the repository's history, which write what today's code must open."""

import json
import shutil
import subprocess
import zipfile
from io import BytesIO

import pytest

from tests.support.proxy import ROOT, execute


def checkout_of(commit, folder):
    archive = (
        shutil.which("git")
        and subprocess.run(
            ["git", "archive", "--format=zip", commit], cwd=ROOT, capture_output=True
        ).stdout
    )
    if not archive:
        pytest.skip("needs the repository's history")
    with zipfile.ZipFile(BytesIO(archive)) as files:
        files.extractall(folder)
    return folder


async def reports(command, env):
    groupings = ("day", "model", "provider", "session")
    return [
        json.loads((await execute([*command, "report", "--by", by, "--json"], env)).out)
        for by in groupings
    ]
